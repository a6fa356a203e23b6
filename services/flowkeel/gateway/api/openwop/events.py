"""A run's events, as a stream and by polling. The cursor of both is an event's sequence."""

import asyncio
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Final

from msgspec import Raw
from starlette.responses import Response

from flowkeel.gateway.api.openwop import queries, schemas
from flowkeel.gateway.api.operations import ApiRequest
from flowkeel.gateway.errors import REFUSALS, error_body, refusal_of, stopping
from flowkeel.gateway.sse import event_stream, frame, while_connected
from flowkeel.model import records
from flowkeel.model.envelope import Envelope, envelope
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import MIB
from flowkeel.model.values import encode
from flowkeel.v1 import run_pb2
from flowkeel.wire.enums import RUN_STATUS

Frames = AsyncGenerator[bytes, None]
Pages = AsyncGenerator[Sequence[run_pb2.Event], None]

POLL_BYTES: Final = 32 * MIB

_MODES: Final = ["updates", "debug", "values"]
_ENDED: Final = frozenset(RUN_STATUS.number[word] for word in records.TERMINAL_STATUSES)
_UPDATES: Final = re.compile(
    r"(run|interrupt|compensation)\..*|node\.(completed|failed|skipped|cancelled|suspended|resumed)"
)
_SEQUENCE: Final = re.compile(r"[0-9]{1,18}")
_DEFAULT_POLL_S: Final = 25  # clients' sockets commonly time out at 30


async def poll(asked: ApiRequest) -> schemas.Polled:
    query: schemas.Poll = asked.given
    last = query.after_sequence
    page = await _page(asked, last + 1)
    wait_s = query.timeout or (0 if page.status in _ENDED else _DEFAULT_POLL_S)
    if not page.events and wait_s:
        page = await while_connected(asked.receive, _page(asked, last + 1, wait_s * 1000))
    events, size_bytes = list(page.events), page.ByteSize()
    while page.more and size_bytes < POLL_BYTES:
        page = await _page(asked, events[-1].sequence + 1)
        events += page.events
        size_bytes += page.ByteSize()
    # Callers go on from this, so it never passes an event that they have not been given.
    last = (
        events[-1].sequence
        if events
        else min(last, (await queries.read_run(asked, asked.run_id)).last_sequence)
    )
    is_terminal = page.status in _ENDED and not page.more
    return schemas.Polled(asked.run_id, RUN_STATUS.word[page.status], _envelopes(events), last, is_terminal)


async def stream(asked: ApiRequest) -> Response:
    modes = set(asked.given.stream_mode.split(","))
    if modes != {"values"} and not modes <= {"updates", "debug"}:
        message = "streamMode: expected updates, debug, both with a comma, or values"
        raise FlowkeelError("unsupported_stream_mode", message, details={"supported": _MODES})
    cursor = asked.headers.get("last-event-id")
    if cursor and not _SEQUENCE.fullmatch(cursor):
        raise FlowkeelError("validation_error", "Last-Event-ID: expected the sequence of an event")
    # Whatever is refused must be refused before the stream's status is sent.
    if modes == {"values"}:
        run = await queries.read_run(asked, asked.run_id)
        if cursor and run.summary.status in _ENDED and int(cursor) >= run.last_sequence:
            return _no_more()
        frames = _snapshots(asked, run)
    else:
        sequence = int(cursor) + 1 if cursor else 0
        stored = await _page(asked, sequence)
        if cursor and stored.status in _ENDED and await _is_past_end(asked, stored):
            return _no_more()
        greets = bool(cursor and stored.status not in _ENDED and asked.given.resumable)
        pages = _follow(asked, sequence, stored.events)
        frames = _events(asked, pages, everything="debug" in modes, greets=greets)
    return event_stream(_saying_why_it_broke(asked, frames))


def _no_more() -> Response:
    """The one answer after which a browser's EventSource stops reconnecting."""
    return Response(status_code=204)


async def _is_past_end(asked: ApiRequest, page: run_pb2.ListRunEventsResponse) -> bool:
    """Whether an ended run's terminal event lies before this page. Later events are never streamed."""
    while not any(event.type in records.TERMINAL_TYPES for event in page.events):
        if not page.more:
            return True
        page = await _page(asked, page.events[-1].sequence + 1)
    return False


async def _saying_why_it_broke(asked: ApiRequest, frames: Frames) -> Frames:
    """Clients take a stream that closes with no frame to mean that the run is over."""
    try:
        async with aclosing(frames):
            async for data in frames:
                yield data
    except REFUSALS as failed:
        yield _broken(refusal_of(failed))
    except asyncio.CancelledError:
        if not asked.upstream.stopping:
            raise
        yield _broken(stopping())


def _broken(cause: FlowkeelError) -> bytes:
    return frame("flowkeel.stream-broken", encode(error_body(cause)))


async def _events(asked: ApiRequest, pages: Pages, *, everything: bool, greets: bool) -> Frames:
    if greets:  # so that there has been a frame, should a crash or a proxy cut the stream
        yield frame("flowkeel.stream-resumed", b"{}")
    async with aclosing(pages):
        async for events in pages:
            wanted = _envelopes([event for event in events if everything or _UPDATES.fullmatch(event.type)])
            if wanted and asked.given.buffer_ms:
                yield frame("batch", encode(wanted), wanted[-1].sequence)
            elif wanted:
                yield b"".join(frame(event.type, encode(event), event.sequence) for event in wanted)


async def _snapshots(asked: ApiRequest, run: run_pb2.Run) -> Frames:
    def shown() -> bytes:
        return frame("state.snapshot", encode(queries.snapshot(run)), run.last_sequence)

    yield shown()
    if run.summary.status in _ENDED:
        return
    async with aclosing(_follow(asked, run.last_sequence + 1)) as pages:
        async for events in pages:
            if any(event.sequence > run.last_sequence and _UPDATES.fullmatch(event.type) for event in events):
                run = await queries.read_run(asked, asked.run_id)
                yield shown()


async def _follow(asked: ApiRequest, sequence: int, in_hand: Sequence[run_pb2.Event] = ()) -> Pages:
    """Yield events up to the terminal one. `in_hand` were read already, and may make a stream needless."""
    end = next((at for at, event in enumerate(in_hand) if event.type in records.TERMINAL_TYPES), None)
    if end is not None:
        yield in_hand[: end + 1]
        return
    if in_hand:
        yield in_hand
        sequence = in_hand[-1].sequence + 1
    del in_hand  # it can be megabytes, and the stream can last for days
    request = run_pb2.StreamRunEventsRequest(run_id=asked.run_id, from_sequence=sequence)
    call = asked.upstream.runs.StreamRunEvents(request, metadata=asked.metadata)
    try:
        async for response in call:
            yield response.events
    finally:
        call.cancel()


async def _page(asked: ApiRequest, sequence: int, wait_ms: int = 0) -> run_pb2.ListRunEventsResponse:
    request = run_pb2.ListRunEventsRequest(run_id=asked.run_id, from_sequence=sequence, wait_ms=wait_ms)
    return await asked.upstream.runs.ListRunEvents(request, metadata=asked.metadata)


def _envelopes(events: Sequence[run_pb2.Event]) -> list[Envelope]:
    return [
        envelope(
            event.run_id,
            records.Event(
                sequence=event.sequence,
                at_ms=event.time_unix_ms,
                type=event.type,
                node_id=event.node_id,
                payload=Raw(event.payload_json),
            ),
        )
        for event in events
    ]
