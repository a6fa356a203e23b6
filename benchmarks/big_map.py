"""What a map of 50,000 items costs beside one of 5,000, each with its scheduler killed half way.

python -m benchmarks.big_map
"""

from time import perf_counter

import psutil

from tests.flow.big_map import NODES, map_through
from tests.support.cluster import Cluster
from tests.support.servers import Nats, Postgres


def cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def measure(cluster, client, items):
    """The scheduler's CPU time over both its lives, less that of starting a process."""
    scheduler = cluster.scheduler
    scheduler.restart()
    start_up_s = cpu_seconds(scheduler)
    first_life_s = 0.0

    def kill():
        nonlocal first_life_s
        first_life_s = cpu_seconds(scheduler)
        scheduler.kill()
        scheduler.start()

    began = perf_counter()
    repeats = map_through(client, items, kill)
    wall_s, cpu_s = perf_counter() - began, first_life_s + cpu_seconds(scheduler) - 2 * start_up_s
    print(f"{items:>6,} items: {wall_s:5.1f} s in all, {cpu_s:5.2f} s of CPU, {repeats} delivered twice")
    return cpu_s


def main():
    with (
        Postgres() as postgres,
        Nats() as bus,
        Cluster(postgres.create_database(), bus.url, nodes=[NODES]) as cluster,
        cluster.client(blocking=True) as client,
    ):
        small, large = (measure(cluster, client, items) for items in (5_000, 50_000))
    print(f"Ten times the items cost the scheduler {large / small:.1f} times the CPU.")


if __name__ == "__main__":
    main()
