"""What a tenant's broker saves for the one that follows it: throttles, and a horizon for each node type.

No task that was created after its type's saved horizon goes to a worker. So the next broker knows that
such a task had no effect, however this one ended and however far the replicas' clocks are apart. While
tasks flow, the horizon is kept ahead of them and none waits for a write. When they queue, it is pulled
back to those that are about to start.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from math import ceil
from typing import Final

import msgspec
import structlog
from msgspec import Struct

from flowkeel.engine.effects import RunTask
from flowkeel.scheduler.background import persist
from flowkeel.scheduler.tasks.queues_and_sessions import TypeQueue
from flowkeel.scheduler.tasks.throttles import SavedThrottle, ThrottleState
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.task_queues import TaskQueues

_AHEAD_MS: Final = 10_000
_BACKLOG_S: Final = 0.5  # a queue whose oldest task has waited this long no longer flows

log = structlog.get_logger()


class _Saved(Struct):
    """Part of the stored format."""

    least_horizon_ms: int = 0
    horizons_ms: dict[str, int] = {}
    throttles: dict[str, SavedThrottle] = {}


class Checkpoint:
    def __init__(self, table: TaskQueues, tenant: str, epoch: int, now_ms: Callable[[], int]) -> None:
        self._table = table
        self._tenant = tenant
        self._epoch = epoch
        self.queues: defaultdict[str, TypeQueue] = defaultdict(TypeQueue)
        self._now_ms = now_ms
        self._loop = asyncio.get_running_loop()
        self._due = asyncio.Event()
        self._edition = 0
        self._least_horizon_ms = 0  # applies to every type when no horizons were saved, as in format 1
        self._closed = False
        self.loaded = False

    def has_predecessor(self, queue: TypeQueue) -> bool:
        """Whether an earlier broker may have handed out tasks of the type."""
        return bool(self._least_horizon_ms or queue.inherited_ms)

    def may_have_left(self, task: RunTask) -> bool:
        """Whether a task that this broker does not know may have reached a worker."""
        return task.created_at_ms <= max(self._least_horizon_ms, self.queues[task.type_id].inherited_ms)

    def save_soon(self) -> None:
        self._due.set()

    def review(self) -> None:
        """Call a few times a second."""
        now = self._loop.time()
        for queue in self.queues.values():
            queue.pace //= 2
            shortfall_ms = self._horizon_ms(queue, now) - queue.horizon_ms
            slack_ms = _AHEAD_MS // 2 if _flows(queue, now) else 0
            if not 0 <= shortfall_ms <= slack_ms or (queue.throttle and queue.throttle.unsaved):
                self.save_soon()

    def close(self) -> None:
        self._closed = True
        self.save_soon()

    async def run(self, on_saved: Callable[[], None]) -> None:
        """Ends when it is closed, or another broker has taken over."""
        if not self.loaded and not await persist(self._load):
            return
        while not self._closed:
            self._due.clear()
            if not await persist(self._save):
                return
            on_saved()
            await self._due.wait()
        with suppress(StoreUnavailable):  # without it, the next broker only counts more outcomes as unknown
            await self._save()

    async def _load(self) -> bool:
        row = None if self._closed else await self._table.claim(self._tenant, self._epoch)
        if row is None:
            return False
        saved = _Saved(self._now_ms() + _AHEAD_MS)  # with nothing to go by, any task so far may have left
        try:
            if row.state is not None:
                saved = msgspec.msgpack.decode(row.state, type=_Saved) if row.state else _Saved()
        except msgspec.DecodeError:
            log.error("a tenant's saved task queues are corrupt, and start afresh", tenant=self._tenant)
        now = self._loop.time()
        for type_id, horizon_ms in saved.horizons_ms.items():
            queue = self.queues[type_id]
            queue.inherited_ms = max(queue.inherited_ms, horizon_ms)
        for type_id, throttle in saved.throttles.items():
            queue = self.queues[type_id]
            queue.throttle = queue.throttle or ThrottleState(throttle.limits)
            queue.throttle.restore(throttle, now - max(row.age_ms, 0) / 1000, now)
        self._edition, self._least_horizon_ms, self.loaded = row.edition, saved.least_horizon_ms, True
        return True

    async def _save(self) -> bool:
        """Until the write is confirmed, only what both the old row and the new one allow may start."""
        now, saved = self._loop.time(), _Saved(self._least_horizon_ms)
        grants = []
        for type_id, queue in self.queues.items():
            horizon_ms, more_permits = self._horizon_ms(queue, now), 0
            queue.horizon_ms = min(queue.horizon_ms, horizon_ms)
            if horizon_ms:
                saved.horizons_ms[type_id] = horizon_ms
            if throttle := queue.throttle:
                permits = throttle.permits_for(_able_to_start(queue, now)) if queue.sessions else 0
                throttle.permits = min(throttle.permits, permits)
                more_permits = permits - throttle.permits
                saved.throttles[type_id] = throttle.saved(now, permits)
                throttle.unsaved = more_permits > 0  # so that any which go unused are given back
            grants.append((queue, horizon_ms, more_permits))
        self._edition += 1
        if not await self._table.save(
            self._tenant, self._epoch, self._edition, msgspec.msgpack.encode(saved)
        ):
            return False
        for queue, horizon_ms, more_permits in grants:
            queue.horizon_ms, queue.awaits_save = horizon_ms, False
            if queue.throttle:
                queue.throttle.permits += more_permits
        return True

    def _horizon_ms(self, queue: TypeQueue, now: float) -> int:
        """Where the horizon should be now: just past the tasks that will start soon."""
        newest_ms = queue.newest_ms
        if queue.sessions and queue.waiting:
            each = ceil((_able_to_start(queue, now) + 2 * queue.pace) / len(queue.waiting))
            upcoming = (
                attempt.task for line in queue.waiting.values() for attempt in islice(line.values(), each)
            )
            newest_ms = max([newest_ms, *(task.created_at_ms for task in upcoming if task)])
        if _flows(queue, now):
            newest_ms = max(newest_ms, self._now_ms()) + _AHEAD_MS
        return max(newest_ms, queue.inherited_ms)


def _flows(queue: TypeQueue, now: float) -> bool:
    return bool(queue.sessions) and all(now - attempt.queued_at < _BACKLOG_S for attempt in queue.heads())


def _able_to_start(queue: TypeQueue, now: float) -> int:
    places = sum(max(session.capacity - len(session.held), 0) for session in queue.sessions)
    most: float = min(places, sum(map(len, queue.waiting.values())))
    if queue.throttle:
        most = min(most, queue.throttle.room_under_cap(), queue.throttle.room_in_window(now))
    return max(int(most), int(queue.awaits_save))
