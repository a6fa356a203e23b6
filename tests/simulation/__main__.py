"""Runs many seeds, and says how to repeat each that fails."""

import argparse
import sys
import time
from collections import Counter

from tests.simulation.scenario import simulate
from tests.simulation.stage import Violation


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--trace", action="store_true", help="print all that happens")
    parser.add_argument("--counts", action="store_true", help="print how often each thing happened")
    options = parser.parse_args()
    seen, failed, began = Counter(), 0, time.process_time()
    for seed in range(options.first, options.first + options.seeds):
        try:
            seen += simulate(seed, print if options.trace else None).seen
        except Violation as violation:
            failed += 1
            print(f"{parser.prog} --first {seed} --trace\n    {violation}", flush=True)
        if (seed + 1) % 1000 == 0:
            print(f"up to seed {seed}: {failed} failed", flush=True)
    for what, times in sorted(seen.items()) if options.counts else ():
        print(f"{times:9} {what}")
    each_ms = 1000 * (time.process_time() - began) / options.seeds
    print(f"{options.seeds - failed} of {options.seeds} seeds passed, {each_ms:.0f} ms each")
    return bool(failed)


sys.exit(main())
