"""Time the product's other shapes, interfaces and deployments, each on a fresh deployment."""

import argparse

from benchmarks import rig
from benchmarks.wide import callers, commands, deployments, neighbours, shapes  # noqa: F401  (they register cases)
from benchmarks.wide.table import CASES


async def print_rows(names):
    print("| Case | Figures |\n|---|---|")
    for name in names:
        rows, options = CASES[name]
        async with rig.deployed(**options) as deployment:
            async for title, figures in rows(deployment):
                print(f"| {title} | {figures} |", flush=True)
            await deployment.check_published()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=CASES, default=sorted(CASES))
rig.run(print_rows(parser.parse_args().only))
