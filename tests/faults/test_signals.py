"""A signal that races its wait is neither missed, nor counted twice, nor seen by another run."""

import asyncio

import pytest

from flowkeel.sdk import Worker, node
from tests.sdk.harness import first_event
from tests.support.core import core, flow, work

PAID = core("paid", "interrupt", {"kind": "external-event", "data": {"eventType": "paid"}})


@pytest.mark.parametrize("timing", ["before", "during", "after"])
async def test_only_the_order_that_was_paid_resumes(client, timing):
    placed = asyncio.Event()

    @node("test.work")
    async def place() -> None:
        await placed.wait()

    async with Worker([place], client.address):
        await client.register(flow(work("place", next="paid"), PAID))
        paid, unpaid = [(await client.start("main")).run_id for _ in range(2)]
        if timing != "before":
            placed.set()
        if timing == "after":
            await first_event(client, paid, "node.suspended")
        copies = [client.signal(paid, "paid", {"receipt": "r-77"}, signal_id="once") for _ in range(5)]
        were_new = await asyncio.gather(*copies)
        placed.set()

        assert (await client.result(paid)).outputs == {"paid": {"receipt": "r-77"}}
        await first_event(client, unpaid, "node.suspended")

    assert sum(were_new) == 1
    assert [event.type async for event in client.events(paid)].count("node.resumed") == 1
    assert (await client.get_run(unpaid)).status == "waiting-external"
    assert "r-77" not in repr(await client.list_events(unpaid))
