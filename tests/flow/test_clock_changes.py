"""Two whole replicas fire schedules through each clock change, while one of them crashes and comes back."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from flowkeel.bus.bus import LocalBus
from flowkeel.planner.service import Planner
from flowkeel.scheduler.replica import Replica, World
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.serving.auth import Caller
from flowkeel.store.open import open_store
from flowkeel.store.rows import RunFilter
from flowkeel.testing.clock import VirtualLoop
from flowkeel.v1.workflow_pb2 import Document, RegisterWorkflowsRequest
from flowkeel.wire.channels import Endpoint
from tests.kit.shop import core, flow

HALF_HOUR_MS = 1_800_000
CRONS = {"nightly": "30 2 * * *", "hourly": "30 * * * *"}


class Pair:
    """Only the seconds around each half hour are lived through. The wall clock jumps the rest."""

    async def open(self, wall_ms):
        self.loop = asyncio.get_running_loop()
        self.jumped_ms = wall_ms
        self.store = await open_store("sqlite://:memory:", now_ms=self.now_ms)
        self.planner = Planner(self.store)
        self.replicas = {}
        for address in "ab":
            await self.start(address)
        await asyncio.sleep(5)
        return self

    def now_ms(self):
        return self.jumped_ms + self.loop.elapsed_ms()

    async def start(self, address):
        def plans(tenant, request):
            return self.planner.get_plan(request, Caller(tenant))

        settings = SchedulerSettings(peer=Endpoint(address))
        world = World(self.store, LocalBus(), plans, None, self, self.now_ms)
        self.replicas[address] = Replica(f"{address}-{self.now_ms()}", world, settings)
        await self.replicas[address].start()

    def send(self, address, key, request, reply):
        self.loop.call_later(0.002, lambda: self.replicas[address].router.take_relayed(key, request, reply))

    async def probes(self, address, replica_id):
        while True:
            yield None

    def keep(self, addresses):
        pass

    async def live_through_next_half_hour(self, victim, crash_after_s):
        self.jumped_ms += -(self.now_ms() + 3000) % HALF_HOUR_MS
        await asyncio.sleep(3 + crash_after_s)
        assert all(replica.router.open for replica in self.replicas.values())
        await self.replicas[victim].halt()
        await self.start(victim)
        await asyncio.sleep(3)


async def started_at(begin):
    """The UTC times at which each trigger started a run, in the five hours from `begin`."""
    pair = await Pair().open(int(datetime.fromisoformat(begin).timestamp() * 1000))
    config = {"timezone": "Europe/Berlin", "overlap": "allow"}
    triggers = [
        {"id": name, "type": "schedule", "config": config | {"cron": cron}} for name, cron in CRONS.items()
    ]
    document = Document(text=json.dumps(flow(core("work", "noop"), triggers=triggers)))
    await pair.planner.register_workflows(RegisterWorkflowsRequest(documents=[document]), Caller())
    for turn in range(10):
        await pair.live_through_next_half_hour("ab"[turn // 2 % 2], crash_after_s=turn % 3 / 1000)
    found = {}
    for name in CRONS:
        runs, _ = await pair.store.runs.list(
            RunFilter("default", tag=f"schedule:{name}"), "", 99, oldest_first=True
        )
        assert {run.summary.status for run in runs} == {"completed"}
        found[name] = [f"{datetime.fromtimestamp(run.created_at_ms / 1000, UTC):%H:%M}" for run in runs]
    for replica in pair.replicas.values():
        await replica.halt()
    await pair.store.close()
    return found


@pytest.mark.parametrize(
    ("begin", "nightly"), [("2027-03-27T22:00Z", "01:00"), ("2027-10-30T22:00Z", "00:30")]
)
def test_each_slot_starts_one_run(begin, nightly):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        found = runner.run(started_at(begin))
    assert found == {"nightly": [nightly], "hourly": ["22:30", "23:30", "00:30", "01:30", "02:30"]}
