"""A tool that calls os.fork() leaves two copies of its process, each with all the calls that were running."""

import os


def end_forked_copy(original: int, _type: object, error: BaseException | None, _traceback: object) -> None:
    """An exit callback for the tool's code. A copy that went past it would do those calls' work a second time."""
    if os.getpid() != original:
        code = error.code if isinstance(error, SystemExit) else error
        os._exit(code if isinstance(code, int) else int(code is not None))
