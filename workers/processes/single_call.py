"""An isolated tool under `offpath call`, which has no worker."""

from typing import Any

from offpath import jsontext
from offpath.errors import SetupError
from offpath.formats.blobs import ToolContext
from offpath.settings import Settings
from offpath.toolkit import Context, Outcome, Tool, Toolbox
from offpath.toolkit.results.outcome import failure

from .messages import CallFacts, Run
from .process import Assignment, Lost, NotStarted
from .supervisor import Group, Supervisor


async def run_isolated(settings: Settings, toolbox: Toolbox, tool: Tool, arguments: Any, ctx: Context) -> Outcome:
    """Raises Rejected, TimeoutError or SetupError."""
    context = ToolContext(vars=dict(ctx.vars), origin="")  # There is no API to call back.
    facts = CallFacts(ctx.call_id, ctx.tenant, jsontext.dumps(context).decode())
    assignment = Assignment(Run(tool.name, jsontext.dumps(arguments).decode(), facts), tool.options.timeout)
    assignment.on_progress = ctx.on_progress
    processes, group = Supervisor(settings, toolbox, "offpath-call"), Group(isolated=True, mcp=tool.needs_mcp)
    try:
        await processes.start(group)
        await processes.wait_until_ready()
        outcome: Outcome | None = await processes.run(assignment, group)
    except NotStarted as refusal:
        raise SetupError(f"The tool's process did not take the call. {refusal.detail}") from None
    except Lost as loss:
        return failure("tool_crashed", f"The tool's process {loss.how}.")
    finally:
        await processes.aclose()
    if outcome is None:
        raise TimeoutError
    return outcome
