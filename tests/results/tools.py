"""Tools whose results, errors and delays must cross a process and the store."""

import pandas

from offpath import Context, Defer, Retry, ToolError, tool


@tool
def stock() -> object:
    """Return a table with a missing date."""
    return pandas.DataFrame({"stock": [3, 4], "due": pandas.to_datetime(["2027-01-01", None])})


@tool
def cut_text(where: str, ctx: Context) -> object:
    """End with half an emoji."""
    text = "cut \ud83d"
    ctx.progress(text)
    if where == "result":
        return {text: text}
    raise {"tool_error": ToolError, "exception": ValueError}[where](text)


@tool
def wait(how: str, seconds: float) -> None:
    """Ask to be retried, or defer."""
    raise Retry(after=seconds) if how == "retry" else Defer(timeout=seconds)
