"""How long faults hold runs up, with default settings. Exits with 1 if a target is missed.

python -m benchmarks.failover [scheduler] [worker] [rolling] [silent]
"""

import asyncio
import sys
from contextlib import asynccontextmanager
from time import perf_counter

from benchmarks import rig, workflows
from benchmarks.targets import Figure, measure_chosen
from flowkeel.model.ids import DEFAULT_TENANT, partition_of
from flowkeel.sdk import FlowkeelError
from tests.processes.sagas import in_order, step
from tests.support import downstream, records

IN_FLIGHT = 30
WORKLOADS = (workflows.chain(3), workflows.saga(2), workflows.parent_and_child())
GATED = in_order("gated", {"id": "gate", "typeId": "core.approvalGate"})


class Load:
    """Callers on every scheduler, each of which notes how long it waits."""

    def __init__(self):
        self.waits_s = []
        self.failures = []
        self.stopping = False

    async def keep_calling(self, call):
        while not self.stopping:
            began = perf_counter()
            try:
                await call()
            except FlowkeelError as error:
                self.failures.append(error)
                print(f"a call failed with {error.code}: {error.message}", file=sys.stderr)
            self.waits_s.append(perf_counter() - began)


def steering(client):
    """The calls that must not act twice."""

    async def steer():
        approved, cancelled = [(await client.start("gated")).run_id for _ in range(2)]
        await client.pause(approved)
        await client.resume(approved)
        await client.resolve(approved, {"action": "accept"})
        await client.cancel(cancelled)
        assert [event.type async for event in client.events(approved)][-1] == "run.completed"

    return steer


@asynccontextmanager
async def under_load(deployment):
    cluster, load = deployment.cluster, Load()
    await deployment.client.register(
        GATED, *(each for workload in WORKLOADS for each in workload.definitions)
    )
    clients = [cluster.client(scheduler) for scheduler in cluster.schedulers]
    calls = [workload.through(client) for client in clients for workload in WORKLOADS]
    calls += map(steering, clients)
    async with asyncio.TaskGroup() as group:
        for number in range(max(IN_FLIGHT, len(calls))):
            group.create_task(load.keep_calling(calls[number % len(calls)]))
        await asyncio.sleep(1)
        yield load
        load.stopping = True
    for client in clients:
        await client.close()


def replicated(**options):
    return rig.deployed(schedulers=3, workers=3, balanced=True, **options)


async def home_and_other(deployment):
    """The scheduler that hands out the tenant's tasks, and one that relays to it."""
    schedulers = deployment.cluster.schedulers
    home = (await records.shared_among(deployment.database_url, schedulers))[partition_of(DEFAULT_TENANT)]
    return home, next(each for each in schedulers if each is not home)


async def scheduler():
    async with replicated() as deployment:
        for role, name in enumerate(("the scheduler that hands out the tasks", "another scheduler")):
            victim = (await home_and_other(deployment))[role]
            async with under_load(deployment) as load:
                victim.kill()
                await asyncio.sleep(4)
            yield Figure(f"kill -9 of {name}: the longest run", max(load.waits_s), "s", 5)
            yield Figure(f"kill -9 of {name}: failed calls", len(load.failures), "", 0)
            await asyncio.to_thread(victim.start)


async def silent():
    """As when its machine loses power: no connection is closed, so callers on it must time out."""
    async with replicated() as deployment:
        victim, _ = await home_and_other(deployment)
        async with under_load(deployment) as load:
            victim.freeze()
            await asyncio.sleep(4)
        yield Figure("a scheduler that falls silent: the longest run", max(load.waits_s), "s", 25)
        yield Figure("a scheduler that falls silent: failed calls", len(load.failures), "", 0)


async def worker():
    with downstream.Downstream() as bank:
        async with rig.deployed(schedulers=2, workers=0, environment=bank.environment) as deployment:
            cluster, client = deployment.cluster, deployment.client
            for entry, name in zip(await home_and_other(deployment), ("directly", "by a relay"), strict=True):
                victim = cluster.add_worker(downstream.NODES, scheduler=entry)
                await client.register(in_order("charge", step("charge")))
                first, second = bank.hold("charge"), bank.hold("charge")
                handle = await client.start("charge")
                first.wait()
                successor = cluster.add_worker(downstream.NODES, scheduler=entry)
                killed_at = perf_counter()
                victim.kill()
                second.wait()
                taken_s = perf_counter() - killed_at
                second.release.set()
                assert (await client.result(handle.run_id)).status == "completed"
                successor.stop()
                yield Figure(f"kill -9 of a worker connected {name}: its task runs again", taken_s, "s", 0.5)


async def rolling():
    async with replicated(planners=2, compensations=2) as deployment:
        async with under_load(deployment) as load:
            for process in deployment.cluster.processes:
                await asyncio.to_thread(process.stop)
                await asyncio.to_thread(process.start)
        yield Figure(
            f"a rolling restart of all: failed calls in {len(load.waits_s)} runs", len(load.failures), "", 0
        )
        yield Figure("a rolling restart of all: the longest run", max(load.waits_s), "s")


if __name__ == "__main__":
    measure_chosen(__doc__, [scheduler, worker, rolling, silent])
