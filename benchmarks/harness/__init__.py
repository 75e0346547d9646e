"""What every benchmark needs: a stack to measure, and the model, client and webhook receiver around it.

async with open_rig(respond) as rig, offpath_stack(rig, "benchmarks/turn_tools.py") as stack:
    before = stack.cpu_seconds()
    ended = await rig.turn(stack, {"message": "Where is order 7?"})
    print(ended.data["answer"], ended.webhook_seconds, stack.cpu_since(before), stack.memory_bytes())
"""

from .errors import BenchmarkError
from .rig import Rig, open_rig, run_many
from .stack import Stack, offpath_stack, open_stack

__all__ = ["BenchmarkError", "Rig", "Stack", "offpath_stack", "open_rig", "open_stack", "run_many"]
