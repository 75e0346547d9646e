"""Errors that are the operator's to mend."""


class SetupError(Exception):
    """Start-up cannot go on. The message says what is wrong and what to do, and is shown without a traceback."""
