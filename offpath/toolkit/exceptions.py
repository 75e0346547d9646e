"""The ways a call can end other than with a result."""

from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal
from numbers import Real

from offpath.toolkit.text import clip, one_line

MAX_PROBLEMS = 20
MAX_DELAY_SECONDS = 10 * 365 * 86_400  # Anything longer is a timestamp or a mistake.


class ToolError(Exception):
    """Fail the call with a message that the model sees."""


class Retry(Exception):
    """Ask for another attempt, `after` so many seconds or with back-off. It counts against the tool's `retries`."""

    after: float | None = None

    def __init__(self, message: str = "", after: float | timedelta | None = None) -> None:
        if isinstance(message, Real | timedelta):
            raise TypeError("Retry's first argument is its message: pass a wait as Retry(after=…)")
        super().__init__(message)
        self.after = retry_seconds(after)


class Defer(Exception):
    """The work goes on elsewhere, and its result will be posted to `ctx.callback_url` within `timeout` seconds."""

    timeout: float | None = None

    def __init__(self, timeout: float | timedelta | None = None) -> None:
        super().__init__()
        self.timeout = defer_seconds(timeout)


class Rejected(Exception):
    """A call may not run. The message tells the model what to fix."""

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
    return Rejected(
        "invalid_arguments", f"The tool did not run. Fix the arguments and call it again: {listed}{more}.", shown
    )


def retry_seconds(after: object) -> float | None:
    return None if after is None else _seconds("Retry's after", after, zero_allowed=True)


def defer_seconds(timeout: object) -> float | None:
    return None if timeout is None else _seconds("Defer's timeout", timeout, zero_allowed=False)


def _seconds(name: str, span: object, zero_allowed: bool) -> float:
    """Raises TypeError or ValueError."""
    if isinstance(span, timedelta):
        span = span.total_seconds()
    # NumPy's timedelta64 counts as an integer, whatever its unit.
    if not isinstance(span, float | Real | Decimal) or type(span).__name__ in ("bool", "timedelta64"):
        raise TypeError(f"{name} must be a number of seconds or a timedelta, not {type(span).__name__}")
    try:
        seconds = float(span)
    except OverflowError:
        seconds = float("-inf" if span < 0 else "inf")
    if not (0 < seconds <= MAX_DELAY_SECONDS or (zero_allowed and seconds == 0)):
        least = "at least 0" if zero_allowed else "more than 0"
        raise ValueError(
            f"{name} must be {least} and at most {MAX_DELAY_SECONDS:,} seconds (10 years), not {seconds:g}"
        )
    return seconds
