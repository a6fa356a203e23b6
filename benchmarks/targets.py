"""Figures that must stay under a limit, and the command line of a benchmark that yields them."""

import argparse
import inspect
import sys
from typing import NamedTuple

from benchmarks import rig


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    limit: float | None = None

    @property
    def missed(self):
        return self.limit is not None and self.value > self.limit

    def __str__(self):
        verdict = "" if self.limit is None else f" ({'MISSED: ' * self.missed}at most {self.limit:g})"
        return f"{self.name}: {round(self.value, 2):g} {self.unit}".rstrip() + verdict


def measure_chosen(description, measurements, **defaults):
    """Each of `defaults` becomes an option, and goes to the measurements that have it as a keyword."""
    by_name = {measurement.__name__: measurement for measurement in measurements}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="all, if none is named")
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{default} by default")
    given = vars(parser.parse_args())
    if unknown := set(given["names"]) - by_name.keys():
        parser.error(f"expected any of {', '.join(by_name)}, found {', '.join(unknown)}")

    async def measure():
        missed = False
        for measurement in map(by_name.get, given["names"] or by_name):
            options = {name: given[name] for name in inspect.signature(measurement).parameters}
            async for figure in measurement(**options):
                print(figure, flush=True)
                missed |= figure.missed
        return missed

    sys.exit(rig.run(measure()))
