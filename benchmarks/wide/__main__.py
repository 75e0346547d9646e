"""Time each feature, small and large. Each case has a fresh stack with default settings, and checks its answers.

Run it on a machine that is doing nothing else.
"""

import signal
import sys
from argparse import ArgumentParser

import uvloop

from offpath.runtime.process import prepare_to_serve

from ..harness import BenchmarkError
from .bad_tools import stalls
from .crowds import full, limited, readers, slow
from .interfaces import cancel, chunks, sources, tasks, ways
from .neighbours import photos, tenants
from .overload import burst
from .shapes import calls, conversation, sizes, tools
from .stalled import stalled
from .starting import flower, start

CASES = {
    case.__name__: case
    for case in (
        calls,
        conversation,
        tools,
        sizes,
        ways,
        chunks,
        sources,
        tasks,
        cancel,
        slow,
        stalls,
        readers,
        stalled,
        limited,
        tenants,
        photos,
        burst,
        full,
        flower,
        start,
    )
}


async def run(names: list[str]) -> None:
    print("| case | figures |\n|---|---|")
    for name in names:
        async for case, figures in CASES[name]():
            print(f"| {case} | {figures} |", flush=True)


def main() -> None:
    parser = ArgumentParser("python -m benchmarks.wide", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # Either stops the stack first.
    prepare_to_serve()
    try:
        uvloop.run(run(parser.parse_args().cases))
    except BenchmarkError as error:
        sys.exit(str(error))


main()
