"""Schedulers relay for one another, and take over from one that leaves, dies or freezes."""

import asyncio

import pytest

from flowkeel.sdk import FlowkeelError, Worker, node
from tests.processes.replicas.conftest import MAX_LIVE_RUNS
from tests.processes.sagas import SHIPMENT, SHIPPED_ORDER, in_order, step
from tests.support import records

SHIPPED = ["reserve", "charge", "pack", "dispatch"]


@node("replicas.echo")
async def echo(text: str = "") -> str:
    return text


def echo_worker(fleet, scheduler, **options):
    return Worker([echo], scheduler.address, api_key=fleet.cluster.token, **options)


async def charging_on(scheduler, fleet, downstream):
    """An order of that scheduler's, whose charge has happened and not yet been answered."""
    client = fleet.client_beside(scheduler)
    await client.register(SHIPPED_ORDER, SHIPMENT)
    hold = downstream.hold("charge")
    handle = await client.start("shipped-order", idempotency_key=fleet.key_on(scheduler))
    await asyncio.to_thread(hold.wait)
    return asyncio.create_task(client.result(handle.run_id)), hold


async def test_a_client_or_worker_on_any_replica_reaches_every_run(fleet):
    gate = {"id": "gate", "typeId": "core.approvalGate"}
    gated = in_order("gated", gate, {"id": "echo", "typeId": "replicas.echo", "inputs": {"text": "hello"}})
    for entry, client in fleet.clients.items():
        async with echo_worker(fleet, entry):
            await client.register(gated)
            for owner in fleet.cluster.schedulers:
                run_id = (await client.start("gated", idempotency_key=fleet.key_on(owner))).run_id
                sequences = []
                async for event in client.events(run_id):
                    sequences.append(event.sequence)
                    if event.type == "interrupt.requested":
                        await client.resolve(run_id, {"action": "accept"})

                assert (await client.result(run_id)).outputs == {"echo": "hello"}
                assert sequences == list(range((await client.get_run(run_id)).last_sequence + 1))


async def test_a_scheduler_hands_over_on_sigterm_and_no_task_runs_twice(fleet, downstream):
    leaver = fleet.home
    result, hold = await charging_on(leaver, fleet, downstream)

    await asyncio.to_thread(leaver.stop)

    # Its lease has not had to lapse.
    assert not await records.query(
        fleet.database_url, "SELECT FROM flowkeel.replicas WHERE address = $1", leaver.address
    )
    await fleet.shared_among(fleet.others(leaver))
    hold.release.set()
    assert (await result).status == "completed"
    assert [request.action for request in downstream.requests] == SHIPPED
    await fleet.assert_all_is_published()


async def test_the_others_finish_the_unwind_of_a_killed_scheduler(fleet, downstream):
    downstream.script("dispatch", "declined")
    result, hold = await charging_on(fleet.home, fleet, downstream)

    fleet.home.kill()
    hold.release.set()

    assert (await result).compensation_status == "completed"
    assert [request.action for request in downstream.requests] == [*SHIPPED, "unpack", "refund", "release"]
    await fleet.assert_all_is_published()


async def test_a_scheduler_frozen_past_its_lease_writes_nothing_when_thawed(fleet):
    """The new owners cannot fetch the plan, so no row of theirs is in its way: only the epoch is."""
    sleeper = fleet.home
    client = fleet.client_beside(sleeper)
    await client.register(in_order("nap", {"id": "nap", "typeId": "core.delay", "config": {"delayMs": 2000}}))
    starts = (client.start("nap", idempotency_key=fleet.key_on(sleeper)) for _ in range(20))
    run_ids = [handle.run_id for handle in await asyncio.gather(*starts)]
    for planner in fleet.cluster.planners:
        planner.kill()

    sleeper.freeze()
    await fleet.shared_among(fleet.others(sleeper))
    sleeper.thaw()  # its timers are overdue, and fire before it hears that it was deposed
    await fleet.shared_among(fleet.cluster.schedulers)
    await asyncio.to_thread(fleet.cluster.start)

    assert {(await client.result(run_id)).status for run_id in run_ids} == {"completed"}
    assert await records.deposed_writers(fleet.database_url) == []
    await fleet.assert_all_is_published()


async def test_a_watcher_that_stops_reading_stalls_nobody_and_misses_nothing(fleet):
    client = fleet.clients[fleet.home]
    text = "x" * 200_000  # 40 MB in all, which no buffer on the way holds
    steps = [
        {"id": f"s{n}", "typeId": "replicas.echo", "inputs": {"text": "{{ inputs.text }}"}}
        for n in range(200)
    ]
    async with echo_worker(fleet, fleet.home):
        await client.register(in_order("loud", {"id": "gate", "typeId": "core.approvalGate"}, *steps))
        run_id = (await client.start("loud", {"text": text}, idempotency_key=fleet.key_on(fleet.home))).run_id
        watcher = client.events(run_id)
        first = await anext(watcher)

        await client.resolve(run_id, {"action": "accept"})

        assert (await client.result(run_id)).status == "completed"
    events = [first] + [event async for event in watcher]
    assert [event.sequence for event in events] == list(range(len(events)))
    assert sum(event.payload.get("outputs") == {"output": text} for event in events) == len(steps)


async def test_one_tenants_flood_is_refused_with_a_hint_and_leaves_room_for_another(fleet):
    owner = fleet.home
    async with fleet.cluster.client(owner, tenant="flood", patience_s=0) as flooder:
        async with echo_worker(fleet, owner, tenant="flood"):
            await flooder.register(in_order("unserved", {"id": "echo", "typeId": "replicas.echo"}))
        starts = (
            flooder.start("unserved", idempotency_key=fleet.key_on(owner, "flood"))
            for _ in range(MAX_LIVE_RUNS)
        )
        answers = await asyncio.gather(*starts, return_exceptions=True)
        accepted = [answer.run_id for answer in answers if not isinstance(answer, FlowkeelError)]
        with pytest.raises(FlowkeelError) as refused:
            await flooder.start("unserved", idempotency_key=fleet.key_on(owner, "flood"))

        client = fleet.clients[owner]
        await client.register(in_order("single", step("charge")))
        assert (await client.run("single", idempotency_key=fleet.key_on(owner))).status == "completed"
        await flooder.cancel_many(accepted)

    assert len(accepted) == MAX_LIVE_RUNS // 2
    assert (refused.value.code, refused.value.retry_after_ms) == ("rate_limited", 1000)
