import asyncio
import os
import subprocess
import sys
from pathlib import Path

import psutil

from offpath import Context

from .support import Bench, result_of, until

TOOLS = """
    import subprocess

    @lifespan
    def pool():
        yield os.getpid()
        open(f"closed-{os.getpid()}", "w").close()

    @tool(isolate=True)
    def where(ctx: Context):
        "Say where it runs."
        print("noise on standard output")
        ctx.progress("here")
        return [os.getpid(), ctx.state, ctx.vars, ctx.callback_url]

    @tool(isolate=True)
    def die(signal: int):
        "Die."
        os.kill(os.getpid(), signal)

    @tool(isolate=True)
    def fail(text: str):
        "Fail."
        raise ValueError(text)

    @tool(isolate=True)
    def spin(ctx: Context):
        "Start a child, and never return."
        ctx.progress(f"{os.getpid()} {subprocess.Popen(['sleep', '600']).pid}")
        sum(range(10**15))  # It holds the GIL.
"""


def all_gone(pids):
    def gone(pid):
        try:
            return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return until(lambda: all(map(gone, pids.split())))


def test_an_isolated_process_is_reused_until_it_dies_and_then_replaced(write, caplog):
    bench, reports = Bench(tools=[write(TOOLS)]), []
    ctx = Context(vars={"user": 7}, on_progress=reports.append, make_callback_url=lambda: "the URL")

    async def scenario():
        pid, *rest = result_of(await bench.call("where", ctx=ctx))
        assert pid != os.getpid()
        assert rest == [pid, {"user": 7}, "the URL"]
        assert reports == ["here"]

        assert (await bench.call("fail", {"text": "s3cret"})).error["message"] == "ValueError: s3cret"
        assert "Tool fail raised ValueError" in caplog.text
        assert "s3cret" not in caplog.text
        assert result_of(await bench.call("where", ctx=ctx))[0] == pid

        died = await bench.call("die", {"signal": 9})
        assert (died.status, died.error["code"]) == ("crashed", "tool_crashed")
        assert "signal 9" in died.error["message"]
        return result_of(await bench.call("where", ctx=ctx))[0]

    assert Path(f"closed-{bench.run(scenario)}").exists()


def test_cancelling_kills_a_busy_process_and_its_children(write):
    bench = Bench(tools=[write(TOOLS)])

    async def scenario():
        task, ctx, pids = await bench.start("spin")
        await bench.cancel(task, ctx)
        await all_gone(pids)

    bench.run(scenario)


def test_a_killed_parent_leaves_no_isolated_process(write):
    command = [sys.executable, "-m", "offpath", "call", "spin", "--tools", write(TOOLS)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as parent:
        pids = parent.stderr.readline()
        parent.kill()
    assert len(pids.split()) == 2
    asyncio.run(all_gone(pids))


def test_a_process_that_cannot_load_the_tools_says_that_the_tool_did_not_run(write):
    bench = Bench(tools=[write(TOOLS)])
    write("import no_such_module")
    outcome = bench.once("die", {"signal": 9})
    assert outcome.status == "failed"
    assert "no_such_module" in outcome.error["message"]
    assert outcome.told == "The tool did not run, because its process could not start."
