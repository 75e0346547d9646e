"""The ways a call can end other than with a result."""

import math
from collections.abc import Iterable
from datetime import timedelta

from offpath.toolkit.text import clip, one_line

MAX_PROBLEMS = 20


class ToolError(Exception):
    """Fail the call with a message that the model sees."""


class Retry(Exception):
    """Ask for another attempt, `after` so many seconds or with back-off. It counts against the tool's `retries`."""

    def __init__(self, message: str = "", after: float | timedelta | None = None) -> None:
        super().__init__(message)
        self.after = _seconds(after)


class Defer(Exception):
    """The work goes on elsewhere, and its result will be posted to `ctx.callback_url` within `timeout` seconds."""

    def __init__(self, timeout: float | timedelta | None = None) -> None:
        super().__init__()
        self.timeout = _seconds(timeout)


class Rejected(Exception):
    """A call may not run. The message tells the model what to mend."""

    def __init__(self, code: str, message: str, problems: Iterable[tuple[str, str]] = ()) -> None:
        self.code = code
        self.message = clip(message, 8000)
        self.problems = list(problems)
        super().__init__(self.message)

    def __reduce__(self) -> tuple[object, ...]:
        return Rejected, (self.code, self.message, self.problems)


def invalid_arguments(problems: list[tuple[str, str]]) -> Rejected:
    """Each problem is a place in the arguments, or "" for the whole, and what is wrong there."""
    shown = [(one_line(place, 100), one_line(cause, 300)) for place, cause in problems[:MAX_PROBLEMS]]
    listed = "; ".join(f"{place}: {cause}" if place else cause for place, cause in shown)
    more = "; and more" if len(problems) > MAX_PROBLEMS else ""
    return Rejected("invalid_arguments", f"The tool did not run. Mend its arguments: {listed}{more}.", shown)


def _seconds(span: float | timedelta | None) -> float | None:
    if span is None:
        return None
    seconds = span.total_seconds() if isinstance(span, timedelta) else float(span)
    if not math.isfinite(seconds):
        raise ValueError("a delay must be a finite number of seconds")
    return max(seconds, 0.0)
