"""One round of chaos: a steady load on three schedulers, faults among it, and then the audit."""

import asyncio
import random
import shutil
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from flowkeel.sdk import FlowkeelError
from tests.chaos import audit
from tests.chaos.deployment import Deployment
from tests.chaos.faults import draw_faults, groups_of
from tests.chaos.workflows import DEFINITIONS, kind_of
from tests.support import records

_FAULTS_AT_ONCE = 2
_IN_FLIGHT = 2000
_STEP_S = 0.05
_STUCK_S = 90  # with every process back and no run ending
_STEERING = {
    "signalled": lambda client, run_id: client.signal(run_id, "paid"),
    "approved": lambda client, run_id: client.resolve(run_id, {"action": "accept"}),
    "cancelled": lambda client, run_id: client.cancel(run_id),
}


@dataclass
class Report:
    figures: dict = field(default_factory=dict)
    problems: list = field(default_factory=list)


class Load:
    def __init__(self, clients, chance):
        self._clients = clients
        self._chance = chance
        self._places = asyncio.Semaphore(_IN_FLIGHT)
        self._tasks = set()
        self.run_ids = {}
        self.results = {}
        self.failed_calls = []

    async def place(self, orders, spread_s):
        steps = round(spread_s / _STEP_S)
        for step in range(steps):
            for order in orders[step::steps]:
                await self._places.acquire()
                task = asyncio.create_task(self._see_through(order))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            await asyncio.sleep(_STEP_S)

    async def finish(self):
        """Gives up on the runs that are left once none ends any more."""
        while self._tasks and (await asyncio.wait(self._tasks, timeout=_STUCK_S))[0]:
            pass
        for task in self._tasks:
            task.cancel()

    async def _see_through(self, order):
        client, workflow_id = self._chance.choice(self._clients), kind_of(order).workflow_id
        key = f"order-{order}" if order % 3 == 0 else None
        try:
            handle = await client.start(workflow_id, {"order": order}, idempotency_key=key)
            run_id = self.run_ids[order] = handle.run_id
            if steer := _STEERING.get(workflow_id):
                await asyncio.sleep(self._chance.uniform(0, 0.5))
                await steer(client, run_id)
            self.results[order] = (await client.result(run_id)).status
        except FlowkeelError as error:
            self.failed_calls.append(f"order {order}: a call failed with {error.code}: {error.message}")
        finally:
            self._places.release()


async def run_round(
    runs, faults, seed, *, nats="system", spacing_s=3.0, long_outages=True, keep=None, say=print
):
    """`keep` is a folder for the logs and the ledger."""
    chance = random.Random(seed)
    with ExitStack() as stack:
        ledger = Path(stack.enter_context(tempfile.NamedTemporaryFile(prefix="flowkeel-ledger-")).name)
        deployment = Deployment(stack, nats, ledger)
        cluster = deployment.cluster
        await records.watch_writers(deployment.database.url)
        if keep:
            sockets = shutil.ignore_patterns("127.0.0.1:*")
            stack.callback(shutil.copytree, cluster.directory, keep, ignore=sockets, dirs_exist_ok=True)
            stack.callback(shutil.copy, ledger, cluster.directory / "ledger")

        clients = deployment.clients(patience_s=_STUCK_S)
        drawn = draw_faults(faults, groups_of(deployment), chance, long_outages)
        load = Load(clients, chance)
        began = time.monotonic()
        try:
            for client in clients:
                await client.register(*DEFINITIONS)
            await _strike_under_load(drawn, load, runs, spacing_s, say)
            await load.finish()
        finally:
            for client in clients:
                await client.close()
        report = Report({"seed": seed, "faults": faults, "seconds": round(time.monotonic() - began)})
        await deployment.nats.leader()
        await _audit(report, load, audit.read_ledger(ledger), deployment.database.url, deployment.nats.url)
        report.problems += audit.processes(cluster)
        return report


async def _strike_under_load(faults, load, runs, spacing_s, say):
    """Each fault has its share of the runs, and strikes while they are being placed."""
    loop = asyncio.get_running_loop()
    turns, victims = asyncio.Semaphore(_FAULTS_AT_ONCE), defaultdict(asyncio.Lock)

    async def strike(number, fault):
        await asyncio.sleep(spacing_s / 3)
        ended = f"{len(load.results)} of {len(load.run_ids)} runs have ended"
        say(f"{time.strftime('%T')} fault {number + 1}: {fault.description}; {ended}")
        await loop.run_in_executor(threads, fault.strike)
        victims[fault.lock].release()
        turns.release()

    with ThreadPoolExecutor(_FAULTS_AT_ONCE) as threads:
        async with asyncio.TaskGroup() as group:
            for number, fault in enumerate(faults):
                await turns.acquire()
                await victims[fault.lock].acquire()
                group.create_task(strike(number, fault))
                share = range(runs * number // len(faults), runs * (number + 1) // len(faults))
                async with asyncio.timeout(2 * _STUCK_S):
                    await load.place(share, spacing_s)


async def _audit(report, load, ledger, database_url, nats_url):
    await records.publishers_caught_up(database_url)
    rows = await records.query(database_url, "SELECT * FROM flowkeel.runs")
    logged, published = await records.logged_events(database_url), await records.published_events(nats_url)
    requests = [request for each in ledger.values() for request in each]
    report.figures |= {
        "runs": len(load.run_ids),
        "child runs": len(rows) - len(load.run_ids),
        "events": sum(map(len, logged.values())),
        "effects": len(set(requests)),
        "undos among them": sum(undoes is not None for _, _, undoes in set(requests)),
        "requests repeated under the same id": len(requests) - len(set(requests)),
    }
    report.problems += [
        *load.failed_calls,
        *audit.outcomes(load.run_ids, load.results, rows),
        *audit.effects(load.run_ids, ledger),
        *audit.events(logged, published),
    ]
    for writer in await records.deposed_writers(database_url):
        report.problems.append(f"{writer} wrote to a partition that it did not own")
