"""Flowkeel beside its peers in one sitting: medians of alternating rounds, against the best peer on each row.

DRIVERS holds `bench_<peer>.py` for each peer, which takes a workload's name and prints one line of JSON.
INSTALLED is where the drivers' `setup.sh` put the peers. With no DRIVERS, Flowkeel is timed alone.
"""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple


class Row(NamedTuple):
    title: str
    ours: str
    theirs: str
    figure: str
    goal: float
    floor: float

    @property
    def is_rate(self):
        return self.figure.endswith("_per_s")

    def meets(self, ratio, bound):
        return ratio >= bound if self.is_rate else ratio <= bound


ROWS = (
    Row("3-step chain, 256 in flight, runs/s", "chain", "w1-256", "runs_per_s", 3, 2),
    Row("10-step chain, 64 in flight, steps/s", "long_chain", "w1-chain10", "steps_per_s", 3, 2),
    Row("A lone 3-step run, p50 ms", "lone", "w2", "p50_ms", 0.5, 0.7),
    Row("A lone 3-step run, p99 ms", "lone", "w2", "p99_ms", 0.5, 0.7),
    Row("Fan-out of 1,000 and join, ms", "fan_out", "w3-1000", "median_ms", 0.1, 0.15),
    Row("Saga of 3 steps, a failure and 3 undos, runs/s", "saga", "w4", "runs_per_s", 3, 2),
    Row("Parent and child, p50 ms", "parent", "w5", "p50_ms", 0.5, 0.8),
    Row("3-step chain, one unary call per run, runs/s", "unary", "w1-256", "runs_per_s", 1.5, 1),
)
# DBOS comes near Restate only in latency, so it is measured only there.
PEERS = {"restate": {row.theirs for row in ROWS}, "dbos": {"w2", "w5"}}


def figures_of(*command):
    line = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1]
    print(line, file=sys.stderr)
    return json.loads(line)


def measure(rows, drivers, installed, rounds):
    peers = PEERS if drivers.is_dir() else {}
    results = defaultdict(list)
    for _ in range(rounds):
        taken = set()
        for ours, theirs in dict.fromkeys((row.ours, row.theirs) for row in rows):
            results["flowkeel", ours].append(figures_of(sys.executable, "-m", "benchmarks.headline", ours))
            for peer in (peer for peer in peers if theirs in peers[peer] and (peer, theirs) not in taken):
                taken.add((peer, theirs))
                driver = (installed / f"venv-{peer}/bin/python", drivers / f"bench_{peer}.py", theirs)
                results[peer, theirs].append(
                    figures_of("bash", "-c", '. "$0" && exec "$@"', installed / "env.sh", *driver)
                )
    return results


def report(rows, results):
    """Prints the table, and returns whether every row meets its floor."""
    print("| Workload | Flowkeel | Best peer | Ratio | Goal | Floor | |\n|---|---|---|---|---|---|---|")
    all_met = True
    for row in rows:
        ours = median(each[row.figure] for each in results["flowkeel", row.ours])
        peers = {
            peer: median(each[row.figure] for each in results[peer, row.theirs])
            for peer in PEERS
            if results[peer, row.theirs]
        }
        digits = 0 if ours > 100 else 1
        if not peers:
            print(f"| {row.title} | {ours:,.{digits}f} | not measured | | {row.goal}x | {row.floor}x | |")
            continue
        best = (max if row.is_rate else min)(peers, key=peers.get)
        # Round by round, since a shared machine's speed drifts between rounds.
        pairs = zip(results["flowkeel", row.ours], results[best, row.theirs], strict=True)
        ratio = median(one[row.figure] / other[row.figure] for one, other in pairs)
        verdict = (
            "goal" if row.meets(ratio, row.goal) else "floor" if row.meets(ratio, row.floor) else "SHORT"
        )
        all_met &= verdict != "SHORT"
        print(
            f"| {row.title} | {ours:,.{digits}f} | {peers[best]:,.{digits}f} ({best}) | {ratio:.2f}x"
            f" | {row.goal}x | {row.floor}x | {verdict} |"
        )
    return all_met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("drivers", type=Path, metavar="DRIVERS")
    parser.add_argument("installed", type=Path, metavar="INSTALLED")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=sorted({row.ours for row in ROWS}))
    arguments = parser.parse_args()
    chosen = [row for row in ROWS if not arguments.only or row.ours in arguments.only]
    measured = measure(chosen, arguments.drivers.resolve(), arguments.installed.resolve(), arguments.rounds)
    sys.exit(not report(chosen, measured))
