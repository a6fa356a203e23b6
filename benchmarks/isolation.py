"""What one tenant's large runs cost another's small ones, on two schedulers with --max-live-runs 20.

python -m benchmarks.isolation [SCALE]

It fails if a small run is refused or takes over a quarter of a second. A SCALE of 0.1 is a tenth of the work.
"""

import asyncio
import sys
from base64 import b64encode
from random import Random
from time import perf_counter
from urllib.parse import urlsplit

from benchmarks import workflows
from benchmarks.rig import NODES, run
from benchmarks.workflows import Workload
from flowkeel.model.limits import MIB
from tests.support import records
from tests.support.cluster import Cluster
from tests.support.links import Link
from tests.support.servers import Nats, Postgres

LONGEST_WAIT_S = 0.25
DATABASE_BYTES_PER_S = 100_000_000
PAUSE_S = 0.02


def slow_map(count):
    """Each item searches a list that is as long as the map."""
    found = "{{ inputs.parts.filter(p, p.id == item.part)[0].name }}"
    config = {"items": "inputs.items", "typeId": "bench.echo"}
    node = {"id": "each", "typeId": "core.map", "config": config, "inputs": {"x": found}}
    parts = [{"id": number, "name": f"part {number}"} for number in range(count)]
    inputs = {"parts": parts, "items": [{"part": part["id"]} for part in parts]}
    return Workload([{"id": "slow-map", "nodes": [node]}], {"each": [part["name"] for part in parts]}, inputs)


def map_of_children(count):
    child = workflows.chain(1, name="child").definitions[0]
    config = {"items": "inputs.items", "workflowId": "child"}
    node = {"id": "each", "typeId": "core.map", "config": config, "inputs": {"x": "{{ item }}"}}
    outputs = {"each": [{"s0": x + 1} for x in range(count)]}
    return Workload([{"id": "children", "nodes": [node]}, child], outputs, {"items": list(range(count))})


def long_log(rounds):
    """Each round logs 1 MiB that does not compress. Then the run waits for the signal `go`."""
    [definition] = workflows.loop(rounds).definitions
    step, keep, test, answer = definition["nodes"]
    echo = {"id": "echo", "typeId": "bench.echo", "inputs": {"x": "{{ inputs.text }}"}, "next": "keep"}
    gate = workflows.held_back().definitions[0]["nodes"][0] | {"next": "answer"}
    step["next"], test["config"]["default"] = "echo", "gate"
    nodes = [step, echo, keep, test, gate, answer]
    definition = {"id": "long-log", "variables": [{"name": "x"}, {"name": "text"}], "nodes": nodes}
    text = b64encode(Random(1).randbytes(MIB * 3 // 4)).decode()
    return Workload([definition], {"answer": rounds}, {"x": 0, "text": text})


async def beside(name, work, small_runs):
    """Makes small runs through each scheduler in turn until `work` is done. Returns the longest."""
    began, working, took_s = perf_counter(), asyncio.ensure_future(work), []
    while not working.done():
        for small_run in small_runs:
            asked = perf_counter()
            await small_run()
            took_s.append(perf_counter() - asked)
            await asyncio.sleep(PAUSE_S)
    await working
    took_s.sort()
    print(
        f"{name}: {perf_counter() - began:.1f} s. Beside it, {len(took_s):,} small runs took "
        f"{took_s[len(took_s) // 2] * 1000:.0f} ms at the median and {took_s[-1] * 1000:.0f} ms at most.",
        flush=True,
    )
    return took_s[-1]


async def measure(cluster, database_url, link, scale):
    small = workflows.chain(3)
    mapped, children, looped = (
        make(round(size * scale))
        for make, size in ((slow_map, 2000), (map_of_children, 5000), (long_log, 1100))
    )
    first, second = cluster.schedulers
    # With no patience, a refusal is an error and not a wait.
    async with (
        cluster.client() as loud,
        cluster.client(first, tenant="quiet", patience_s=0) as at_first,
        cluster.client(second, tenant="quiet", patience_s=0) as at_second,
    ):
        await records.shared_among(database_url, cluster.schedulers)
        await loud.register(*mapped.definitions, *children.definitions, *looped.definitions)
        await at_first.register(*small.definitions)
        small_runs = [small.through(at_first), small.through(at_second)]
        for small_run in small_runs * 10:
            await small_run()
        longest = [
            await beside("The slow map", mapped.through(loud)(), small_runs),
            await beside("The map of children", children.through(loud)(), small_runs),
        ]
        run_id = (await loud.start(looped.workflow_id, looped.inputs)).run_id

        async def reach_gate():
            while not (await loud.list_runs(status="waiting-external")).items:
                await asyncio.sleep(0.2)

        async def finish():
            await loud.signal(run_id, "go")
            result = await loud.result(run_id)
            looped.check(result.status, result.compensation_status, result.outputs)

        longest.append(await beside("Writing the long log", reach_gate(), small_runs))
        for scheduler in cluster.schedulers:
            slowed = database_url.replace(link.target, link.address)
            scheduler.command[scheduler.command.index(database_url)] = slowed
            await asyncio.to_thread(scheduler.restart)
        await records.shared_among(database_url, cluster.schedulers)
        await asyncio.sleep(3)  # the workers and clients are back, and the workers' grace is over
        link.slow(bytes_per_s=DATABASE_BYTES_PER_S)
        longest.append(await beside("Reading it back at 100 MB/s", finish(), small_runs))
    return max(longest)


def main(scale=1.0):
    with Postgres() as postgres, Nats() as bus:
        database_url = postgres.create_database()
        address = urlsplit(database_url).netloc.rpartition("@")[2]
        options = {"nodes": [NODES], "schedulers": 2, "environment": {"FLOWKEEL_MAX_LIVE_RUNS": 20}}
        with (
            Link(address) as link,
            Cluster(database_url, bus.url, **options) as cluster,
        ):
            cluster.add_worker(NODES, "--tenant", "quiet")
            longest_s = run(measure(cluster, database_url, link, float(scale)))
    if longest_s > LONGEST_WAIT_S:
        sys.exit(f"A small run took {longest_s:.2f} s, and the most allowed is {LONGEST_WAIT_S} s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
