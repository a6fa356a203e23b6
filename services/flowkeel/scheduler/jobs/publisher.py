"""Follows the log of each partition that this replica owns, and puts its events on the bus."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Final

from flowkeel.bus.bus import Bus
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import MIB
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.rows import Lease, LogRow, RunFilter, RunRow
from flowkeel.store.store import Store

_QUEUE_BYTES: Final = 16 * MIB
_ROW_OVERHEAD_BYTES: Final = 200
_READ_BYTES: Final = MIB
_ENOUGH_ROWS: Final = 24
_GATHER_S: Final = 0.01  # a window costs as much as a dozen events, and competes with the runs
_SAVE_EVERY_S: Final = 0.25
_RETRY_S: Final = 0.25
_REPUBLISH_PATIENCE_S: Final = 15.0
_REPUBLISH_PAGE: Final = 200


@dataclass(slots=True)
class _Follower:
    """Positions in one partition: `cursor` <= `head`. Rows up to `unread_until` are only in the store."""

    partition: int
    cursor: int
    head: int
    unread_until: int
    queue: list[LogRow] = field(default_factory=list)
    queued_bytes: int = 0


class Publisher:
    def __init__(self, store: Store, bus: Bus, queue_bytes: int = _QUEUE_BYTES) -> None:
        self._store = store
        self._bus = bus
        self._room = queue_bytes
        self._followers: dict[int, _Follower] = {}
        self._unsaved: dict[int, int] = {}
        self._work = asyncio.Event()
        self._advanced = asyncio.Event()
        self._idle = asyncio.Event()
        self._turn = 0
        self._gathered_rows = 0
        self._gathering: asyncio.TimerHandle | None = None

    @property
    def lag_rows(self) -> int:
        return sum(follower.head - follower.cursor for follower in self._followers.values())

    def adopt(self, lease: Lease) -> None:
        self.drop(lease.partition)
        self._followers[lease.partition] = _Follower(lease.partition, lease.cursor, lease.head, lease.head)
        self._work.set()

    def drop(self, partition: int) -> None:
        if follower := self._followers.pop(partition, None):
            self._take(follower)
            self._work.set()

    def offer(self, rows: Sequence[LogRow]) -> None:
        """Hand over committed rows, in order, to save reading them back."""
        for row in rows:
            follower = self._followers.get(row.partition)
            if follower is None or row.position <= follower.head:
                continue
            follower.head = row.position
            size = len(row.data) + _ROW_OVERHEAD_BYTES
            if size > self._room:
                self._take(follower)
                follower.unread_until = row.position
            else:
                follower.queue.append(row)
                follower.queued_bytes += size
                self._room -= size
        self._gathered_rows += len(rows)
        if rows and self._gathering is None:
            self._gathering = asyncio.get_running_loop().call_later(_GATHER_S, self.hurry)

    def use_lull(self) -> None:
        """A commit is going out, and rendering events while it is in flight delays no run."""
        if self._gathered_rows >= _ENOUGH_ROWS:
            self.hurry()

    def hurry(self) -> None:
        """Gather no longer, as when a parent waits for one of these events."""
        if self._gathering:
            self._gathering.cancel()
            self._gathering = None
        self._gathered_rows = 0
        self._work.set()

    async def run(self) -> None:
        for follower in self._followers.values():  # a `run` that failed may have had rows in hand
            self._take(follower)
            follower.unread_until = follower.head
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_saving())
            while True:
                self._work.clear()
                await self._publish_queued()
                if await self._publish_unread():
                    await asyncio.sleep(0)  # an in-memory store and bus never yield
                elif not self._work.is_set():
                    self._idle.set()
                    await self._work.wait()

    async def drain(self, timeout_s: float) -> bool:
        """Wait for `run` to catch up, and save the cursors. Returns whether it did catch up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while self.lag_rows:
                    self._idle.clear()
                    await self._idle.wait()
        with suppress(StoreUnavailable, TimeoutError):
            await asyncio.wait_for(self._save(), max(timeout_s, 1))
        return not self.lag_rows

    async def republish(self, tenant: str, created_from_ms: int | None) -> AsyncIterator[int]:
        """Publish the tenant's events again, oldest run first. Yields how many the stream has so far."""
        if not self._bus.has_stream:
            raise FlowkeelError(
                "capability_required", "expected a scheduler with --nats, found one that publishes nothing"
            )
        count = 0
        async for rows in self._history(tenant, created_from_ms):
            publishing = asyncio.create_task(self._bus.publish([row for row in rows if row.published]))
            try:
                while not (await asyncio.wait([publishing], timeout=_REPUBLISH_PATIENCE_S))[0]:
                    if cause := self._bus.trouble:
                        message = f"NATS stopped taking events after {count}: {cause}"
                        raise FlowkeelError("service_unavailable", message, retry_after_ms=1000)
            finally:
                publishing.cancel()
            count += publishing.result()
            yield count

    async def _history(self, tenant: str, created_from_ms: int | None) -> AsyncIterator[list[LogRow]]:
        rows: list[LogRow] = []
        size = 0
        async for run in self._runs_so_far(tenant, created_from_ms):
            async for row in self._store.outbox.of_run(run.run_id, _READ_BYTES):
                rows.append(row)
                size += len(row.data)
                if size >= _READ_BYTES:
                    yield rows
                    rows, size = [], 0
        yield rows

    async def _runs_so_far(self, tenant: str, created_from_ms: int | None) -> AsyncIterator[RunRow]:
        newest, _ = await self._store.runs.list(RunFilter(tenant), "", 1)
        if not newest:
            return
        until_ms = newest[0].created_at_ms + 1
        wanted = RunFilter(tenant, created_from_ms=created_from_ms, created_before_ms=until_ms)
        token = ""
        while True:
            runs, token = await self._store.runs.list(wanted, token, _REPUBLISH_PAGE, oldest_first=True)
            for run in runs:
                yield run
            if not token:
                return

    async def _publish_queued(self) -> None:
        rows: list[LogRow] = []
        reached = []
        for follower in self._followers.values():
            if follower.queue and follower.cursor >= follower.unread_until:
                rows += self._take(follower)
                reached.append((follower, follower.head))
        await self._publish(rows, reached)

    async def _publish_unread(self) -> bool:
        """One read for one partition, in turn, so that a backlog does not hold up fresh events."""
        behind = [each for each in self._followers.values() if each.cursor < each.unread_until]
        if not behind:
            return False
        self._turn += 1
        follower = behind[self._turn % len(behind)]
        until = follower.unread_until
        try:
            rows = await self._store.outbox.read(follower.partition, follower.cursor, until, _READ_BYTES)
        except StoreUnavailable:
            await asyncio.sleep(_RETRY_S)
        else:
            await self._publish(rows, [(follower, rows[-1].position if rows else until)])
        return True

    async def _publish(self, rows: list[LogRow], reached: list[tuple[_Follower, int]]) -> None:
        if published := [row for row in rows if row.published]:
            await self._bus.publish(published)
        for follower, position in reached:
            follower.cursor = self._unsaved[follower.partition] = position
            self._advanced.set()

    def _take(self, follower: _Follower) -> list[LogRow]:
        self._room += follower.queued_bytes
        rows, follower.queue, follower.queued_bytes = follower.queue, [], 0
        return rows

    async def _keep_saving(self) -> None:
        while True:
            await self._advanced.wait()
            await asyncio.sleep(_SAVE_EVERY_S)
            self._advanced.clear()
            try:
                await self._save()
            except StoreUnavailable:
                self._advanced.set()

    async def _save(self) -> None:
        saving = dict(self._unsaved)
        await self._store.outbox.advance(saving)
        self._unsaved = dict(self._unsaved.items() - saving.items())
