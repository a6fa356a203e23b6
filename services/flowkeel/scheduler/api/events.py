"""Reading a run's events: from the store, and then from its owner as each commit lands."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Final

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import MIB
from flowkeel.model.records import TERMINAL_TYPES, Event, decode_events, event_id
from flowkeel.scheduler.cluster.requests import AwaitEvents, Progress
from flowkeel.scheduler.replica import Replica
from flowkeel.scheduler.runs.loading.run_loader import UNREADABLE, no_such_run
from flowkeel.serving.auth import Caller
from flowkeel.store.runs import SHORT_LOG_RECORDS, ShortLog
from flowkeel.v1 import run_pb2
from flowkeel.wire.enums import RUN_STATUS
from flowkeel.wire.send_queue import BATCH_BYTES
from flowkeel.wire.timestamps import milliseconds

_READ_BYTES: Final = MIB
_LONGEST_WAIT_MS: Final = 60_000
_LAST_SEQUENCE: Final = 2**31 - 1
_EVENT_OVERHEAD_BYTES: Final = 256


class Events:
    """A slow watcher holds nothing in the scheduler: it reads the store at its own pace."""

    def __init__(self, replica: Replica) -> None:
        self._router = replica.router
        self._runs = replica.world.store.runs
        self._short_logs = replica.short_logs
        self._publisher = replica.publisher

    async def stream_run_events(
        self, request: run_pb2.StreamRunEventsRequest, caller: Caller
    ) -> AsyncIterator[run_pb2.StreamRunEventsResponse]:
        run_id, sequence = request.run_id, min(request.from_sequence, _LAST_SEQUENCE)
        caller.check_run_id(run_id)
        events, more = await self._read(run_id, sequence)
        while True:
            end = next((at for at, event in enumerate(events) if event.type in TERMINAL_TYPES), None)
            for page in _pages(run_id, events if end is None else events[: end + 1]):
                yield run_pb2.StreamRunEventsResponse(events=page)
            if end is not None:
                return
            sequence = events[-1].sequence + 1 if events else sequence
            if more:
                events, more = await self._read(run_id, sequence)
                continue
            progress = await self._progress(run_id, sequence, until_end=True)
            events, more = await self._news(run_id, sequence, progress)
            if not events and not more:
                return

    async def list_run_events(
        self, request: run_pb2.ListRunEventsRequest, caller: Caller
    ) -> run_pb2.ListRunEventsResponse:
        run_id, sequence = request.run_id, min(request.from_sequence, _LAST_SEQUENCE)
        caller.check_run_id(run_id)
        # The status is never read last: a caller who sees a final one must also be given the last event.
        if short := await self._short_log(run_id, sequence):
            status, events, more = short.status, _from(sequence, short.chunks), False
        elif row := (await self._runs.rows([run_id])).get(run_id):
            status = row.summary.status
            events, more = await self._read_part(run_id, sequence)
        else:
            raise no_such_run(run_id)
        if not events and request.wait_ms:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(request.wait_ms, _LONGEST_WAIT_MS) / 1000):
                    progress = await self._progress(run_id, sequence, until_end=False)
                    events, more = await self._news(run_id, sequence, progress)
                    status = progress.status
        page = next(iter(_pages(run_id, events)), [])
        return run_pb2.ListRunEventsResponse(
            events=page, more=more or len(page) < len(events), status=RUN_STATUS.number[status]
        )

    async def republish_events(
        self, request: run_pb2.RepublishEventsRequest, caller: Caller
    ) -> AsyncIterator[run_pb2.RepublishEventsResponse]:
        async for events in self._publisher.republish(caller.tenant, milliseconds(request, "created_from")):
            yield run_pb2.RepublishEventsResponse(events=events)

    async def _progress(self, run_id: str, sequence: int, *, until_end: bool) -> Progress:
        while True:
            progress: Progress | None = await self._router.ask(run_id, AwaitEvents(sequence, until_end))
            if progress:
                return progress

    async def _news(self, run_id: str, sequence: int, progress: Progress) -> tuple[list[Event], bool]:
        if progress.records is None:
            return await self._read(run_id, sequence)
        return _from(sequence, [progress.records]), False

    async def _read(self, run_id: str, sequence: int) -> tuple[list[Event], bool]:
        if short := await self._short_log(run_id, sequence):
            return _from(sequence, short.chunks), False
        return await self._read_part(run_id, sequence)

    async def _short_log(self, run_id: str, sequence: int) -> ShortLog | None:
        """Short logs of many runs share one query, while each part of a long log takes its own."""
        return await self._short_logs.get(run_id) if sequence < SHORT_LOG_RECORDS else None

    async def _read_part(self, run_id: str, sequence: int) -> tuple[list[Event], bool]:
        chunks, more = await self._runs.read_log(run_id, sequence, _READ_BYTES)
        return _from(sequence, chunks), more


def _from(sequence: int, chunks: list[bytes]) -> list[Event]:
    try:
        return [event for chunk in chunks for event in decode_events(chunk) if event.sequence >= sequence]
    except ValueError:
        message = f"the run's events from {sequence} on cannot be read, since a row of its log is corrupt"
        raise FlowkeelError(UNREADABLE, message) from None


def _pages(run_id: str, events: list[Event]) -> list[list[run_pb2.Event]]:
    pages: list[list[run_pb2.Event]] = []
    room = 0
    for event in events:
        size_bytes = len(event.payload) + _EVENT_OVERHEAD_BYTES
        if size_bytes > room:
            pages.append([])
            room = BATCH_BYTES
        room -= size_bytes
        pages[-1].append(
            run_pb2.Event(
                event_id=event_id(run_id, event.sequence),
                run_id=run_id,
                sequence=event.sequence,
                type=event.type,
                node_id=event.node_id or "",
                time_unix_ms=event.at_ms,
                payload_json=str(event.payload, "utf-8"),
            )
        )
    return pages
