"""Errors that the operator or the caller must fix."""

# `offpath up` sets this to a file for each child to write its SetupError to, so that a shared fault is shown once.
FAULT_FILE_VARIABLE = "_OFFPATH_FAULT_FILE"


class SetupError(Exception):
    """Start-up cannot continue. The message says what is wrong and what to do, and is shown without a traceback."""


class InvalidRequest(Exception):
    """A turn, a message or a batch cannot be accepted. Each fault is a field's name and what is wrong with it."""

    def __init__(self, faults: list[tuple[str, str]], code: str = "invalid_request") -> None:
        super().__init__(code)
        self.faults = faults
        self.code = code
