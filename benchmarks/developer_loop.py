"""How long a developer waits: for a test in the sandbox, and for the command line to start.

python -m benchmarks.developer_loop
"""

import resource
import subprocess
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

from flowkeel.sdk.testing import Sandbox
from tests.kit import shop
from tests.support.cluster import FLOWKEEL

TRIP = Path(__file__).parents[1] / "examples" / "trip"


def saga():
    with Sandbox() as flowkeel:
        flowkeel.register(shop.TRIAL, nodes=shop)
        flowkeel.fail("ship")
        run = flowkeel.run("flow")
        assert (run.status, run.elapsed.days, run.undone) == ("failed", 30, ["charge"])


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return process_time() + children.ru_utime + children.ru_stime


def report(name, work, count):
    walls, cpus = [], []
    for _ in range(count):
        wall, cpu = perf_counter(), cpu_seconds()
        work()
        walls.append(perf_counter() - wall)
        cpus.append(cpu_seconds() - cpu)
    print(f"{name:<44} {median(walls) * 1000:6.0f} ms, {median(cpus) * 1000:4.0f} ms of CPU")


def command(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*FLOWKEEL, *arguments], cwd=folder, check=True, capture_output=True)


if __name__ == "__main__":
    report("A saga with a 30-day wait, the first test", saga, 1)
    report("A saga with a 30-day wait, each later test", saga, 25)
    report("flowkeel --help", lambda: command("--help"), 5)
    report("flowkeel validate", lambda: command("validate", TRIP / "trip.yaml"), 5)
    report("flowkeel run", lambda: command("run", TRIP / "trip.yaml", "--nodes", TRIP / "nodes.py"), 5)
