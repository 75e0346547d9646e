"""Errors that are the operator's to mend."""

# `offpath up` names a file here for each child's SetupError, so that a fault they share is shown once.
FAULT_FILE_VARIABLE = "_OFFPATH_FAULT_FILE"


class SetupError(Exception):
    """Start-up cannot go on. The message says what is wrong and what to do, and is shown without a traceback."""
