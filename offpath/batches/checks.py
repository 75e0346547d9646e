"""Checks each row against its tool before it becomes a call."""

from collections.abc import Mapping
from difflib import get_close_matches

from offpath import jsontext
from offpath.routing import call_queue
from offpath.store.batches import Row
from offpath.store.calls import CallPlan
from offpath.store.work import milliseconds
from offpath.toolkit import Context, Rejected, Tool, Toolbox
from offpath.toolkit.arguments.checks import to_approve
from offpath.toolkit.text import one_line

from .rows import MAX_CUSTOM_ID_CHARS, Problem, RawRow

MAX_PROBLEMS = 20
_MAX_NAME_CHARS = 128


def no_such_tool(name: str, toolbox: Toolbox) -> str:
    name = name[:_MAX_NAME_CHARS]
    nearest = get_close_matches(name, toolbox.tools, 3)
    return f"there is no tool named {name!r}" + (f" (nearest: {', '.join(nearest)})" if nearest else "")


class Checker:
    """`headings` gives the column of each argument, where rows have columns."""

    def __init__(self, toolbox: Toolbox, context: Context, headings: Mapping[str, str]) -> None:
        self._toolbox = toolbox
        self._context = context
        self._headings = headings
        self._used: dict[str, Tool] = {}
        self.total = self.invalid = self.needs_approval = 0
        self.problems: list[Problem] = []  # The first MAX_PROBLEMS only.

    def check(self, raw: RawRow) -> Row:
        self.total += 1
        tool = self._toolbox.tools.get(raw.tool)
        arguments, carried = jsontext.dumps(raw.arguments), jsontext.dumps([raw.custom_id, raw.cells])
        code, faults = "invalid_arguments", list(raw.faults)
        if raw.custom_id is not None and len(str(raw.custom_id)) > MAX_CUSTOM_ID_CHARS:
            faults.append(("custom_id", f"it is longer than {MAX_CUSTOM_ID_CHARS} characters"))
        if tool is None and faults:
            code = "invalid_row"
        elif tool is None:
            code, faults = "unknown_tool", [("tool", no_such_tool(raw.tool, self._toolbox))]
        elif not any(place == "" for place, _ in faults):
            try:
                validated = tool.validate(raw.arguments)
            except Rejected as rejection:
                known = {place for place, _ in faults}
                faults += [fault for fault in rejection.problems or [("", rejection.message)] if fault[0] not in known]
            if not faults:
                self._used[tool.name] = tool
                shown = to_approve(tool, raw.arguments, validated, self._context)
                self.needs_approval += shown is not None
                return Row(tool.name, shown or arguments, carried, shown is not None)
        return Row(one_line(raw.tool, _MAX_NAME_CHARS), arguments, carried, error=self._reject(raw.line, code, faults))

    def plans(self, wait_timeout: float) -> list[CallPlan]:
        """How to call each tool that a good row named."""
        return [
            CallPlan(
                name=tool.name,
                queue=call_queue(tool, "batch"),
                timeout=milliseconds(tool.options.timeout),
                idempotent=tool.options.idempotent,
                defaults_shown=True,
                approver=tool.options.approver,
                wait=milliseconds(tool.options.wait_timeout or wait_timeout),
            )
            for tool in self._used.values()
        ]

    def _reject(self, line: int, code: str, faults: list[tuple[str, str]]) -> bytes:
        self.invalid += 1
        problems = [Problem(line, self._headings.get(place, place) or None, cause) for place, cause in faults]
        self.problems += problems[: MAX_PROBLEMS - len(self.problems)]
        return jsontext.dumps({"code": code, "message": "; ".join(map(str, problems))})
