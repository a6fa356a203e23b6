"""The bus against a stream with three replicas, which refuses, forgets and loses its leader.

`make test` runs these on the system's NATS, and `make test-nats` on the versions in NATS_VERSIONS.
"""

import asyncio
import json
import os
from contextlib import asynccontextmanager, suppress

import nats
import pytest
from nats.js.errors import NotFoundError
from structlog.testing import capture_logs

from tests.store.writer import run_row
from tests.support.nats_cluster import NatsCluster
from tests.support.records import published_events

RUNS = [f"t/r{n}" for n in range(6)]
STEP = ("node.started", "node.completed")
LARGE = {"outputs": "x" * 20_000}


@pytest.fixture(scope="module", params=os.environ.get("NATS_VERSIONS", "system").split())
def cluster(request):
    with NatsCluster(request.param) as servers:
        yield servers


@pytest.fixture
def nats_url(cluster):
    return cluster.url


@pytest.fixture
async def bus(rig, cluster):
    bus, connected = await rig.bus(replicas=3, ack_timeout_s=1), asyncio.Event()
    bus.on_reconnect(connected.set)
    if not bus.connected:
        await connected.wait()
    await cluster.leader()
    yield bus
    await bus.close()
    async with rig.jetstream() as jetstream:
        with suppress(NotFoundError):
            await jetstream.delete_stream("FLOWKEEL")


@asynccontextmanager
async def stream_with(rig, **changes):
    async with rig.jetstream() as jetstream:
        config = (await jetstream.stream_info("FLOWKEEL")).config
        await jetstream.update_stream(config.evolve(**changes))
        yield
        await jetstream.update_stream(config)


async def complaint(logs):
    while not (causes := [line["cause"] for line in logs if "cause" in line]):
        await asyncio.sleep(0.01)
    return causes[0]


@pytest.fixture
def limits_read_each_time(monkeypatch):
    """As when a change to the stream is older than a moment."""
    monkeypatch.setattr("flowkeel.bus.connection._LIMITS_FRESH_S", 0)


@pytest.fixture
def limits_read_once(monkeypatch):
    """As when the stream changes just before a window is sent."""
    monkeypatch.setattr("flowkeel.bus.connection._LIMITS_FRESH_S", 60)


@pytest.mark.parametrize("limit", [{"max_msgs": 8}, {"max_bytes": 30_000}], ids=["messages", "bytes"])
async def test_a_briefly_full_stream_loses_nothing_and_keeps_each_runs_order(
    rig, bus, limit, limits_read_each_time
):
    payloads = ({}, LARGE, {}, {})  # the small ones would fit where the large one does not
    rows = [rig.writer.row(run, "node.completed", payload=each) for run in RUNS for each in payloads]
    with capture_logs() as logs:
        async with stream_with(rig, discard="new", **limit):
            publishing = asyncio.create_task(bus.publish(rows))
            assert "maximum" in await complaint(logs)
    assert await publishing == len(rows)
    assert await rig.sequences() == {run_id: [0, 1, 2, 3] for run_id in RUNS}


async def test_events_that_were_refused_in_flight_are_stored_later(rig, bus, limits_read_once):
    rows = [rig.writer.row(run_id, *STEP * 3) for run_id in RUNS]
    with capture_logs() as logs:
        async with stream_with(rig, discard="new", max_msgs=8):
            publishing = asyncio.create_task(bus.publish(rows))
            assert "maximum" in await complaint(logs)
    await publishing
    assert await rig.sequences() == {run_id: list(range(6)) for run_id in RUNS}


async def test_a_new_owner_sends_again_what_overtook_a_refused_event(rig, bus):
    rows = [rig.writer.row("t/a", kind) for kind in ("run.started", *STEP, "run.completed")]
    await bus.publish([rows[0], *rows[2:]])  # all that the old owner got in before it died
    successor = await rig.bus()
    await successor.publish(rows[:2])
    await successor.publish(rows[2:])
    assert await rig.sequences() == {"t/a": [0, 2, 3, 1, 2, 3]}


async def test_a_new_owner_repeats_nothing_that_is_in_its_place(rig, bus):
    rows = [rig.writer.row(run_id, *STEP) for _ in range(3) for run_id in RUNS]
    await bus.publish(rows[:10])
    for owner in (await rig.bus(), bus):
        await owner.publish(rows[3:])
    assert await rig.sequences() == {run_id: list(range(6)) for run_id in RUNS}


@pytest.mark.parametrize(
    "remove",
    [
        lambda jetstream: jetstream.purge_stream("FLOWKEEL"),
        lambda jetstream: jetstream.purge_stream("FLOWKEEL", subject="flowkeel.t.>"),
        lambda jetstream: jetstream.delete_stream("FLOWKEEL"),
    ],
    ids=["purged", "tenant purged", "deleted"],
)
async def test_republishing_at_once_refills_the_stream(rig, bus, remove):
    publisher = await rig.publisher(bus)
    await rig.write(publisher, ["other/a"], "run.started")
    assert await publisher.drain(10)
    publisher.offer(await rig.writer.start(*map(run_row, RUNS)))
    await rig.write(publisher, RUNS, *STEP)
    assert await publisher.drain(10)
    async with rig.jetstream() as jetstream:
        await remove(jetstream)

    assert [count async for count in publisher.republish("t", None)][-1] == 18
    held = await rig.sequences()
    held.pop("other/a", None)
    assert held == {run_id: [0, 1, 2] for run_id in RUNS}


@pytest.mark.parametrize("gaps_listed", [100, 0])
async def test_republishing_restores_one_deleted_event_with_those_that_follow_it(
    rig, bus, monkeypatch, gaps_listed
):
    monkeypatch.setattr("flowkeel.bus.connection._MOST_GAPS_LISTED", gaps_listed)
    rows = [rig.writer.row("t/a", "run.started", *STEP)]
    await bus.publish(rows)
    async with rig.jetstream() as jetstream:
        await jetstream.delete_msg("FLOWKEEL", 2)
    await bus.publish(rows)
    assert await rig.sequences() == {"t/a": [0, 2, 1, 2] if gaps_listed else [0, 2, 0, 1, 2]}


@pytest.mark.parametrize(
    ("when", "expected"), [("limits_read_each_time", [0, 1, 2]), ("limits_read_once", [0, 2, 1, 2])]
)
async def test_lowering_the_largest_message_stalls_nothing(rig, bus, request, when, expected):
    request.getfixturevalue(when)
    rows = [rig.writer.row("t/a", "node.completed", payload=each) for each in ({}, LARGE, {"outputs": 1})]
    async with stream_with(rig, max_msg_size=1024):
        await bus.publish(rows)
    assert await rig.sequences() == {"t/a": expected}
    payloads = [json.loads(message.data)["data"]["payload"] for message in await rig.messages()]
    assert payloads[-2:] == [{"x-omitted": ["outputs"]}, {"outputs": 1}]


async def test_a_limit_that_no_event_fits_is_named_and_loses_nothing(rig, bus, limits_read_each_time):
    with capture_logs() as logs:
        async with stream_with(rig, max_msg_size=100):
            publishing = asyncio.create_task(bus.publish([rig.writer.row("t/a", *STEP, payload={"n": 1})]))
            assert "raise the stream's max_msg_size" in await complaint(logs)
    await publishing
    assert [json.loads(each.data)["data"]["payload"] for each in await rig.messages()] == [{"n": 1}] * 2


async def test_a_plain_subscribers_reply_is_not_taken_for_the_streams(rig, bus):
    async def reply(message):
        await message.respond(b'{"seq":1}')

    async with await nats.connect(rig.url.split(",")) as client:
        await client.subscribe("flowkeel.>", cb=reply)
        await client.flush()
        with capture_logs() as logs:
            await bus.publish([rig.writer.row(run_id, *STEP) for run_id in RUNS])
    assert logs == []
    assert await rig.sequences() == {run_id: [0, 1] for run_id in RUNS}


@pytest.mark.parametrize("fault", ["kill", "freeze"])
async def test_losing_the_leader_in_mid_flow_loses_nothing(rig, bus, cluster, fault):
    publisher = await rig.publisher(bus)
    leader = cluster.servers[await cluster.leader()]
    for step in range(40):
        await rig.write(publisher, RUNS, *STEP)
        await asyncio.sleep(0.002)
        if step == 15:
            await asyncio.to_thread(getattr(leader, fault))
    assert await publisher.drain(90)
    await asyncio.to_thread(leader.start if fault == "kill" else leader.thaw)
    await cluster.leader()
    held = await published_events(cluster.url)
    assert {run_id: len(events) for run_id, events in held.items()} == dict.fromkeys(RUNS, 80)
