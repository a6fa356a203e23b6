"""Streams and polls: every event once and in order, wherever the connection breaks."""

import asyncio
import weakref
from unittest.mock import MagicMock

import pytest

from flowkeel.gateway import sse
from flowkeel.gateway.api.openwop import events
from flowkeel.gateway.serve import hosted
from flowkeel.v1 import run_pb2
from tests.gateway.support import ACCEPT, Http, frames_of


def ids(frames):
    return [int(frame["id"]) for frame in frames]


async def test_a_stream_resumes_after_any_event(http):
    run = await http.start("gates")
    for gate in ("one", "two"):
        await http.post(f"{run}/interrupts/{gate}", ACCEPT)
    log = (await http.get(f"{run}/events/poll"))["events"]
    everything, updates = (
        await http.frames(f"{run}/events?streamMode=debug"),
        await http.frames(f"{run}/events"),
    )
    assert [frame["data"] for frame in everything] == log
    assert [(frame["event"], int(frame["id"])) for frame in everything] == [
        (e["type"], e["sequence"]) for e in log
    ]
    assert updates == [
        frame for frame in everything if frame["event"] not in ("node.started", "authorization.decided")
    ]

    for seen in range(len(log) + 1):
        cursor = {"Last-Event-ID": str(seen)}
        assert await http.frames(f"{run}/events?streamMode=updates,debug", cursor) == everything[seen + 1 :]
        assert ids(await http.frames(f"{run}/events", cursor)) == [n for n in ids(updates) if n > seen]

    batches = await http.frames(f"{run}/events?streamMode=debug&bufferMs=100")
    assert [event for frame in batches for event in frame["data"]] == log
    assert (batches[-1]["event"], ids(batches)[-1]) == ("batch", len(log) - 1)


async def test_values_are_snapshots_up_to_the_end(http):
    run = await http.start("gates")
    async with http.stream(f"{run}/events?streamMode=values") as response:
        frames = frames_of(response)
        for gate in ("one", "two"):
            assert (await anext(frames))["data"]["currentNodeId"] == gate
            await http.post(f"{run}/interrupts/{gate}", ACCEPT)
        [last] = [frame async for frame in frames]
    assert (last["event"], last["data"]) == ("state.snapshot", await http.get(run))
    assert await http.frames(f"{run}/events?streamMode=values") == [last]


@pytest.mark.parametrize("mode", ["updates", "debug", "values"])
async def test_reconnecting_at_the_end_of_a_finished_run_gets_204(http, mode):
    path = f"{await http.finish('echo', v=1)}/events?streamMode={mode}"
    last = ids(await http.frames(path))[-1]
    replies = [await http.send("GET", path, None, {"Last-Event-ID": str(last + n)}) for n in (-1, 0, 1)]
    assert [reply.status for reply in replies] == [200, 204, 204]


async def test_a_quiet_stream_is_kept_alive(http, monkeypatch):
    monkeypatch.setattr(sse, "KEEP_ALIVE_S", 0.01)
    async with http.stream(f"{await http.start('gates')}/events", {"Last-Event-ID": "99"}) as response:
        assert [await response.content.readuntil(b"\n\n") for _ in range(3)] == [b": keep-alive\n\n"] * 3


async def test_a_resumed_stream_has_a_frame_unless_its_run_is_over(http):
    run, cursor = await http.start("gates"), {"Last-Event-ID": "99"}
    async with http.stream(f"{run}/events?resumable=true", cursor) as response:
        assert await anext(frames_of(response)) == {"event": "flowkeel.stream-resumed", "data": {}}
    await http.post(f"{run}/cancel")
    assert await http.frames(f"{run}/events?resumable=true", cursor) == []


async def test_a_stopping_gateway_says_so_to_streams_and_waits(engine, http):
    run = await http.start("gates")
    async with hosted("127.0.0.1:0", engine.endpoint) as gateway:
        other = Http(http.session, f"http://{gateway.address}")
        waiting = asyncio.create_task(other.send("GET", f"/host/flowkeel{run}/result"))
        response = await other.stream(f"{run}/events", {"Last-Event-ID": "99"})
    [frame] = [frame async for frame in frames_of(response)]
    assert (frame["event"], "id" in frame) == ("flowkeel.stream-broken", False)
    assert ((await waiting).status, (await waiting).body) == (503, frame["data"])


async def test_a_poll_waits_for_news(http):
    run = await http.start("gates")
    last = (await http.get(f"{run}/events/poll"))["lastSequence"]
    polling = asyncio.create_task(http.get(f"{run}/events/poll?afterSequence={last}"))
    beyond = await http.get(f"{run}/events/poll?afterSequence=99&timeout=1")
    assert (beyond["events"], beyond["lastSequence"], polling.done()) == ([], last, False)

    await http.post(f"{run}/cancel")
    news = await polling
    assert (news["events"][0]["sequence"], news["status"], news["isTerminal"]) == (
        last + 1,
        "cancelled",
        True,
    )
    after = await http.get(f"{run}/events/poll?afterSequence={news['lastSequence']}")
    assert after == news | {"events": []}


async def test_a_long_log_is_polled_whole_or_in_parts_that_miss_nothing(http, monkeypatch):
    run = await http.finish("echo", v="x" * 1_500_000)
    whole = await http.get(f"{run}/events/poll")
    assert (whole["events"][-1]["type"], whole["isTerminal"]) == ("run.completed", True)

    monkeypatch.setattr(events, "POLL_BYTES", 1)
    parts = [await http.get(f"{run}/events/poll")]
    while not parts[-1]["isTerminal"]:
        parts.append(await http.get(f"{run}/events/poll?afterSequence={parts[-1]['lastSequence']}"))
    assert len(parts) > 1 and [event for part in parts for event in part["events"]] == whole["events"]


async def test_a_stream_lets_go_of_its_first_page():
    class Page(list):
        pass

    async def later():
        yield run_pb2.StreamRunEventsResponse(events=[run_pb2.Event(sequence=1)])

    asked = MagicMock(run_id="default/a")
    asked.upstream.runs.StreamRunEvents.return_value.__aiter__ = lambda _: later()
    first = Page([run_pb2.Event(type="run.started")])
    pages, held = events._follow(asked, 0, first), weakref.ref(first)
    del first
    assert [(await anext(pages))[0].sequence for _ in range(2)] == [0, 1]
    assert held() is None
    await pages.aclose()
