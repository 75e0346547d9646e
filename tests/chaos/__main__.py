import argparse
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from .checker import RULES
from .driver import Options, PromisesBroken, run_chaos
from .faults import FAULTS

MEASURES = {
    "death": "From a worker's death until its call ran elsewhere (target 10 s)",
    "return": "From Redis's return until a waiting turn had its answer (target 3 s)",
    "silence": "The same after a network fault that left every connection open but silent",
}


def read_options():
    parser = argparse.ArgumentParser("python -m tests.chaos", description="Check the promises under faults.")
    parser.add_argument("--seed", type=int, default=Options.seed, help="decides the traffic and the order of faults")
    parser.add_argument("--turns", type=int, default=Options.turns, help="faults add a few of their own")
    parser.add_argument("--faults", type=int, default=Options.faults)
    parser.add_argument("--kinds", nargs="+", choices=FAULTS, default=Options.kinds, metavar="KIND", help="%(choices)s")
    parser.add_argument("--overlap", action="store_true", help="let faults coincide; recovery is then not timed")
    return Options(**vars(parser.parse_args()))


def report(run, seconds):
    found = run.evidence
    starts = sum(map(len, found.starts.values()))
    print(f"\nSeed {run.options.seed}: {run.injected.total()} faults of {len(run.injected)} kinds in {seconds:.0f} s")
    print(f"{len(found.turns)} turns: {counted(found.turns.values())}")
    print(
        f"{len(found.calls)} calls, {starts} starts, {len(found.batches)} batches: {counted(c for c, _ in found.calls)}"
    )
    print(f"{len(found.deliveries)} deliveries, received {len(found.hooks)} times")
    for measure, what in MEASURES.items():
        spans = run.resumed_after[measure]
        if spans and not run.options.overlap:
            print(f"{what}: median {statistics.median(spans):.2f} s, worst {max(spans):.2f} s, of {len(spans)}")
    print("Held:", ", ".join(name.replace("_", " ") for name in RULES))


def counted(records):
    return ", ".join(f"{count} {status}" for status, count in Counter(r["status"] for r in records).most_common())


def main():
    options, began = read_options(), time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="offpath-chaos-"))
    try:
        run = run_chaos(folder, options, lambda text: print(text, flush=True))
    except PromisesBroken as broken:
        sys.exit(f"\nBROKEN\n{broken}\nThe logs, the ledger and Redis's files are in {folder}")
    report(run, time.monotonic() - began)
    shutil.rmtree(folder)


main()
