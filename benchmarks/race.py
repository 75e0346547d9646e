"""Race Offpath against its peers on one turn: 2 steps, 3 parallel calls and 1 signed webhook.

The model and tools are instant, every write is synced to disk, and every answer is checked.
Run it on a machine that is doing nothing else.
"""

import json
import os
import platform
import signal
import subprocess
import sys
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser, Namespace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil
import uvloop

from offpath.errors import SetupError

from . import report
from .contestants import CELERY_POOLS, CONTESTANTS
from .harness import BenchmarkError, open_rig
from .harness.chart import figure
from .harness.stack import DISK
from .measure import measure, respond
from .peers import postgres


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options(argv: list[str] | None = None) -> Namespace:
    parser = ArgumentParser(
        "python -m benchmarks.race", description=__doc__, formatter_class=ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS), help="who runs")
    add("--rounds", type=positive, default=3, help="fresh starts of each contestant, in alternation")
    add("--turns", type=positive, default=3000, help="turns under load, in each round")
    add("--in-flight", type=positive, default=100, help="turns under way at once")
    add("--workers", type=positive, help="worker processes for every contestant, in place of its own default")
    add("--warm-up", type=positive, default=300, help="turns before anything is measured")
    add("--idle-turns", type=positive, default=100, help="turns sent one at a time, for latency")
    add("--idle-seconds", type=positive, default=10, help="how long idle CPU is watched; the clock ticks every 10 ms")
    add("--disk", type=Path, default=DISK, help="a folder on a real disk, for the stores' files")
    add("--json", type=Path, metavar="FILE", help="write every round's figures here")
    add("--chart", type=Path, metavar="FILE", help="write an SVG chart here")
    add = parser.add_argument_group("tuning the peers").add_argument
    add("--postgres", type=Path, metavar="FOLDER", help="PostgreSQL's programs, if not on PATH or Debian's")
    add("--dbos-processes", type=positive, default=2, help="API processes, each running its own workflows")
    add("--dbos-pool", type=positive, default=4, help="database connections and threads in each process")
    add("--celery-workers", type=positive, default=1, help="Celery workers")
    add("--celery-pool", choices=CELERY_POOLS, default="prefork", help="each worker's pool")
    add("--celery-concurrency", type=positive, help=f"tasks at once in each worker, in place of {CELERY_POOLS}")
    options = parser.parse_args(argv)
    for folder in (options.disk, *(file.parent for file in (options.json, options.chart) if file)):
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    return options


def describe_setup(options: Namespace) -> dict[str, str]:
    """The machine and the versions. A missing contestant shows here, before any round has run."""
    memory = psutil.virtual_memory().total / 2**30
    setup = {
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB",
        "python": platform.python_version(),
    }
    needs_gevent = "celery" in options.contestants and options.celery_pool == "gevent"
    try:
        setup |= {name: version(name) for name in options.contestants + ["gevent"] * needs_gevent}
    except PackageNotFoundError as error:
        raise BenchmarkError(f"{error.name} is not installed. Run: pip install -e '.[bench]'") from None
    if "dbos" in options.contestants:
        server = postgres.find_programs(options.postgres) / "postgres"
        setup["postgres"] = subprocess.check_output([server, "--version"], text=True).split()[2]
    return setup


async def race(options: Namespace) -> report.Results:
    results: report.Results = {name: [] for name in options.contestants}
    for number in range(1, options.rounds + 1):
        for name, rounds in results.items():
            async with open_rig(respond) as rig, CONTESTANTS[name](rig, options) as stack:
                rounds.append(await measure(rig, stack, options))
            print(f"round {number}, {name}: {figure(rounds[-1].turns_per_second)} turns/s", file=sys.stderr)
    return results


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # Either stops the stack first.
    try:
        setup = describe_setup(options)
        results = uvloop.run(race(options))
    except (BenchmarkError, SetupError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
    print("; ".join(f"{name}: {value}" for name, value in setup.items()), report.table(results), sep="\n\n")
    if options.json:
        rounds = {name: [one._asdict() for one in rounds] for name, rounds in results.items()}
        record = {"setup": setup, "options": vars(options), "rounds": rounds}
        options.json.write_text(json.dumps(record, indent=2, default=str) + "\n")
    if options.chart:
        options.chart.write_text(report.chart(results))


if __name__ == "__main__":
    main()
