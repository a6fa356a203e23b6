"""What wakes a parent when its child ends."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from flowkeel.bus.jetstream import JetStreamBus
from flowkeel.hosting.single_process import embedded
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.sdk import Client

CHILD = {"id": "child", "nodes": [{"id": "gate", "typeId": "core.approvalGate"}]}
PARENT = {
    "id": "parent",
    "nodes": [{"id": "call", "typeId": "core.subWorkflow", "config": {"workflowId": "child"}}],
}


@pytest.fixture
def intercepted(monkeypatch):
    """Each terminal event that NATS delivers stops here, as a function that passes it on."""
    arrivals = asyncio.Queue()
    watch_endings = JetStreamBus.watch_endings

    async def intercept(bus, tenant, workflow_id, callback):
        await watch_endings(
            bus, tenant, workflow_id, lambda run_id: arrivals.put_nowait(lambda: callback(run_id))
        )

    monkeypatch.setattr(JetStreamBus, "watch_endings", intercept)
    return arrivals


@asynccontextmanager
async def parent_of_an_ended_child(nats_url, sweep_ms):
    settings = SchedulerSettings(sweep_ms=sweep_ms)
    async with (
        embedded("sqlite://:memory:", nats=nats_url, settings=settings) as engine,
        Client(engine.address) as client,
    ):
        await client.register(PARENT, CHILD)
        parent_id = (await client.start("parent")).run_id
        [child_id] = (await client.get_run(parent_id)).nodes[0].child_run_ids
        while not (await client.get_ancestry(parent_id)).children:
            pass
        await client.resolve(child_id, {"action": "accept"}, node_id="gate")
        assert (await client.result(child_id)).status == "completed"
        yield client, parent_id


async def test_the_childs_event_on_nats_wakes_the_parent_with_the_sweep_off(nats_url, intercepted):
    async with parent_of_an_ended_child(nats_url, sweep_ms=0) as (client, parent_id):
        deliver = await intercepted.get()
        assert (await client.get_run(parent_id)).status == "running"

        deliver()

        assert (await client.result(parent_id)).status == "completed"


async def test_the_parent_finishes_when_that_event_is_lost(nats_url, intercepted):
    async with parent_of_an_ended_child(nats_url, sweep_ms=100) as (client, parent_id):
        await intercepted.get()

        assert (await client.result(parent_id)).status == "completed"
