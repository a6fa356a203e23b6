import asyncio
import json

import pytest
from cloudevents.core.formats.json import JSONFormat
from structlog.testing import capture_logs

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.records import PRIVATE, Record, encode_records
from tests.store.writer import EVERY_PARTITION, run_row

RUNS = [f"t/r{n}" for n in range(40)]
STEP = ("node.started", "node.completed")


def in_order(count, run_ids=RUNS, first=0):
    return {run_id: list(range(first, count)) for run_id in run_ids}


async def test_a_stock_consumer_reads_public_events_and_nothing_else(rig):
    publisher = await rig.publisher()
    await rig.write(publisher, ["t/a"], "run.started", "node.completed", payload={"outputs": {"n": 2**60}})
    await rig.write(publisher, ["t/replay"], "run.started", published=False)
    private, damaged = rig.writer.row("t/a"), rig.writer.row("t/damaged", "run.started")
    private.data = encode_records([Record("secret", PRIVATE, 1, None, {"card": "4242"})])
    damaged.data = b"[[not json"
    big = rig.writer.row("t/big", "run.completed", payload={"outputs": "x" * 4_000_000})
    publisher.offer(await rig.writer.commit(log=[private, damaged, big]))
    assert await publisher.drain(10)

    messages = sorted(await rig.messages(), key=lambda message: message.headers["Nats-Msg-Id"])
    events = [JSONFormat().read(None, message.data) for message in messages]
    assert [message.subject for message in messages] == [
        f"flowkeel.t.order.{kind}" for kind in ("run.started", "node.completed", "run.completed")
    ]
    assert [message.headers for message in messages] == [
        {"Content-Type": "application/cloudevents+json", "Nats-Msg-Id": event.get_id()} for event in events
    ]
    assert events[1].get_data()["payload"] == {"outputs": {"n": 2**60}}
    assert events[2].get_data()["payload"] == {"x-omitted": ["outputs"]}


async def test_a_new_owner_goes_on_from_the_saved_cursor(rig):
    first = await rig.publisher()
    await rig.write(first, RUNS, *STEP)
    assert await first.drain(10)
    for partition in EVERY_PARTITION:
        first.drop(partition)
    await rig.write(first, RUNS, *STEP)
    async with rig.jetstream() as jetstream:
        await jetstream.delete_stream("FLOWKEEL")

    leases = await rig.store.leases.acquire("one", EVERY_PARTITION)
    rig.writer.epochs = {lease.partition: lease.epoch for lease in leases}
    second = await rig.publisher(leases=leases)
    await rig.write(second, RUNS, *STEP)
    assert await second.drain(10)
    assert await rig.sequences() == in_order(6, first=2)


async def test_it_starts_without_nats_and_catches_up_from_the_store(rig, nats_server):
    nats_server.stop()
    bus = await rig.bus()
    publisher = await rig.publisher(bus, queue_bytes=20_000)
    for _ in range(30):
        await rig.write(publisher, RUNS, *STEP)
        await asyncio.sleep(0)
    assert not await publisher.drain(0)
    assert (bus.connected, publisher.lag_rows) == (False, 1200)
    assert set((await rig.store.outbox.cursors()).values()) == {0}

    nats_server.start()
    assert await publisher.drain(20)
    assert await rig.sequences() == in_order(60)


@pytest.mark.parametrize("fault", ["restart", "freeze"])
async def test_order_survives_losing_the_server_in_mid_flow(rig, nats_server, fault):
    bus = await rig.bus(ack_timeout_s=0.5)
    publisher = await rig.publisher(bus)
    for step in range(40):
        await rig.write(publisher, RUNS, *STEP)
        await asyncio.sleep(0.001)
        if step == 15:
            await asyncio.to_thread(getattr(nats_server, fault))
    while fault == "freeze" and bus.connected:
        await asyncio.sleep(0.02)
    nats_server.thaw()
    assert await publisher.drain(20)
    firsts = {run_id: list(dict.fromkeys(seen)) for run_id, seen in (await rig.sequences()).items()}
    assert firsts == in_order(80)


async def test_a_refused_event_is_sent_again_with_all_that_overtook_it(rig):
    publisher = await rig.publisher()
    async with rig.jetstream() as jetstream:
        config = (await jetstream.stream_info("FLOWKEEL")).config
        await jetstream.update_stream(config.evolve(subjects=["flowkeel.*.*.run.*"]))
        with capture_logs() as logs:
            await rig.write(publisher, ["t/a"], "run.started", "node.started", "run.completed")
            while not logs:
                await asyncio.sleep(0.01)
        assert publisher.lag_rows == 1
        await jetstream.update_stream(config)
    assert await publisher.drain(10)
    assert await rig.sequences() == {"t/a": [0, 2, 1, 2]}


async def test_a_lost_stream_is_made_again_and_republishing_refills_it(rig, nats_server):
    publisher = await rig.publisher()
    runs = [run_row(run_id, at_ms=n) for n, run_id in enumerate(RUNS)]
    publisher.offer(await rig.writer.start(*runs, run_row("other/a")))
    await rig.writer.commit(created=[run_row("t/replay", at_ms=30)])
    await rig.write(publisher, ["t/replay"], "run.started", published=False)
    await rig.write(publisher, RUNS, *STEP)
    assert await publisher.drain(10)
    before = {message.data for message in await rig.messages()}

    nats_server.wipe()
    nats_server.start()
    for _ in range(2):
        assert [count async for count in publisher.republish("t", 10)][-1] == 90
    assert list((await rig.sequences()).items()) == list(in_order(3, RUNS[10:]).items())
    assert {message.data for message in await rig.messages()} < before

    async with rig.jetstream() as jetstream:
        await jetstream.delete_stream("FLOWKEEL")
    await rig.write(publisher, RUNS, *STEP)
    assert await publisher.drain(10)
    assert await rig.sequences() == in_order(5, first=3)


async def test_republishing_into_a_full_stream_fails_with_the_cause(rig, monkeypatch):
    monkeypatch.setattr("flowkeel.scheduler.jobs.publisher._REPUBLISH_PATIENCE_S", 0.05)
    await rig.writer.start(*map(run_row, RUNS))
    publisher = await rig.publisher()
    async with rig.jetstream() as jetstream:
        config = (await jetstream.stream_info("FLOWKEEL")).config
        await jetstream.update_stream(config.evolve(max_msgs=5, discard="new"))
    with pytest.raises(FlowkeelError, match="after 0: maximum messages exceeded"):
        await anext(publisher.republish("t", None))


async def test_a_stalled_consumer_holds_nothing_back_and_can_see_its_gap(rig):
    publisher = await rig.publisher(await rig.bus(max_bytes=2**20, max_age_s=60))
    async with rig.jetstream() as jetstream:
        stalled = await jetstream.pull_subscribe("flowkeel.>", "stalled")
        await rig.write(publisher, ["t/a"], *STEP * 3000)
        assert await publisher.drain(20)
        info = await jetstream.stream_info("FLOWKEEL")
        [oldest] = await stalled.fetch(1)
    assert (info.state.last_seq, info.config.max_age) == (6000, 60)
    assert info.state.bytes <= 2**20
    assert json.loads(oldest.data)["openwopseq"] == info.state.first_seq - 1 > 0


async def test_a_consumer_that_stalls_within_retention_catches_up_in_each_runs_order(rig):
    publisher = await rig.publisher()
    heard = {run_id: [] for run_id in RUNS}
    async with rig.jetstream() as jetstream:
        consumer = await jetstream.pull_subscribe("flowkeel.>", "slow")
        for _ in range(3):
            await rig.write(publisher, RUNS, *STEP * 5)
            assert await publisher.drain(10)
        assert (await consumer.consumer_info()).num_pending == 30 * len(RUNS)
        while (await consumer.consumer_info()).num_pending:
            for message in await consumer.fetch(100):
                event = json.loads(message.data)
                heard[event["openwoprunid"]].append(event["openwopseq"])
                await message.ack()
    assert heard == in_order(30)


async def test_without_nats_cursors_still_advance_and_republishing_is_refused(rig):
    publisher = await rig.publisher(await rig.bus(url=None))
    await rig.write(publisher, RUNS, *STEP)
    while sum((await rig.store.outbox.cursors()).values()) < len(RUNS):
        await asyncio.sleep(0.02)
    with pytest.raises(FlowkeelError, match="--nats"):
        await anext(publisher.republish("t", None))
