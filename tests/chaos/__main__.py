"""Kills, freezes, restarts and partitions real processes under load, and checks that nothing is lost."""

import argparse
import os
import random
import sys
from functools import partial
from pathlib import Path

import uvloop

from tests.support.nats_cluster import VERSIONS

_SHOWN = 40


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--runs", type=int, default=50_000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="chooses the faults")
    parser.add_argument("--nats", choices=VERSIONS, default="system", help="others need: make nats-versions")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="copy the logs and the ledger here")
    given = parser.parse_args()
    if not 1 <= given.faults <= given.runs:
        parser.error("expected at least one fault, and at least as many runs")
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # before gRPC is imported
    from tests.chaos.round import run_round

    say = partial(print, flush=True)
    say(f"seed {given.seed}")
    options = {"nats": given.nats, "keep": given.keep, "say": say}
    report = uvloop.run(run_round(given.runs, given.faults, given.seed, **options))
    for name, figure in report.figures.items():
        say(f"{name}: {figure}")
    for problem in report.problems[:_SHOWN]:
        say(problem)
    say(f"{len(report.problems)} problems" if report.problems else "Nothing was lost.")
    return bool(report.problems)


sys.exit(main())
