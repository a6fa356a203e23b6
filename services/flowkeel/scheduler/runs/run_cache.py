"""Which runs are in memory. One that only waits is evicted, and read back when something is asked of it."""

import asyncio
from collections.abc import Callable
from typing import Final

import structlog

from flowkeel.scheduler.background import Background
from flowkeel.scheduler.cluster.requests import Await, Begin, Queued, Redo, Reply, RunRequest
from flowkeel.scheduler.runs.fairness.tenant_quotas import Quotas, overloaded
from flowkeel.scheduler.runs.group_commit import GroupCommit
from flowkeel.scheduler.runs.live_run import LiveRun, RunChange
from flowkeel.scheduler.runs.loading.run_loader import Rebuilt, RunLoader
from flowkeel.store.rows import BUSY

# A run stays in memory if its timer is this near. Evicted runs are read back at half this distance.
STAY_FOR_TIMER_MS: Final = 4000
_IDLE_MS: Final = 1000
_QUEUED_PER_RUN: Final = 100_000
_LOADING: Final = 100_000
_CHEAP_RECORDS: Final = 64  # a log this short is read back at little cost
_AFTER_FAULT_S: Final = 5.0

# Gets what was read, or None when there is no such run, with the requests that waited.
Arrival = Callable[[str, int, Rebuilt | None, Queued], None]

log = structlog.get_logger()


class RunCache:
    def __init__(
        self,
        reader: RunLoader,
        group_commit: GroupCommit,
        quotas: Quotas,
        background: Background,
        arrived: Arrival,
        left: Callable[[str], None],
    ) -> None:
        self._reader = reader
        self._group_commit = group_commit
        self._quotas = quotas
        self._background = background
        self._arrived = arrived
        self._left = left  # given the parent of a run that leaves memory
        self.live: dict[str, LiveRun] = {}
        self.loading: dict[str, tuple[int, Queued]] = {}
        self._evict_at_ms: dict[LiveRun, int] = {}

    def add(self, run: LiveRun) -> None:
        self.live[run.run_id] = run
        self._quotas.count(run.tenant, 1, run.size_bytes, run.state.parent_id)

    def discard(self, run: LiveRun) -> None:
        """Drop the run from memory, with its uncommitted changes, which nobody has been told of."""
        if run.discarded:
            return
        run.discarded = True
        del self.live[run.run_id]
        self._quotas.count(run.tenant, -1, -run.size_bytes, run.state.parent_id)
        run.size_bytes = 0
        self._evict_at_ms.pop(run, None)
        if run.timer:
            run.timer.cancel()
        if run.changes:
            self._group_commit.abandon(run)
        for _, reply in run.consults or ():
            reply(Redo.NOT_TAKEN)
        for _, reply in run.aside.held if run.aside else ():
            reply(Redo.NOT_TAKEN)
        self._left(run.state.parent_id)

    def discard_partitions(self, partitions: set[int]) -> None:
        for run in [run for run in self.live.values() if run.partition in partitions]:
            self.discard(run)
        for run_id in [run_id for run_id, (partition, _) in self.loading.items() if partition in partitions]:
            for _, reply in self.loading.pop(run_id)[1]:
                reply(Redo.NOT_TAKEN)

    def rest(self, change: RunChange, now_ms: int) -> None:
        """Evict a run that has no more changes to commit, now or after a while, unless it is busy."""
        run, summary = change.run, change.summary
        if summary.wake_at_ms == BUSY:
            return
        is_over = summary.ended_at_ms is not None and summary.wake_at_ms is None and not run.consults
        if is_over or self._should_make_room(run, now_ms):
            self.discard(run)
        else:
            # A long log is slow to read back, so its run stays for 1 ms more for each record.
            self._evict_at_ms[run] = now_ms + _IDLE_MS + run.state.record_count

    def evict_idle(self, now_ms: int) -> None:
        for run in [run for run, at_ms in self._evict_at_ms.items() if at_ms <= now_ms and not run.consults]:
            del self._evict_at_ms[run]
            if _only_waits(run, now_ms):
                self.discard(run)

    def load(self, run_id: str, partition: int, *, after_commit: bool = False) -> Queued:
        """Start reading the run, unless that has begun, and return the requests that wait for it."""
        if run_id not in self.loading:
            self.loading[run_id] = (partition, [])
            self._background.spawn(self._load(run_id, *self.loading[run_id], after_commit))
        return self.loading[run_id][1]

    def hold(self, run_id: str, partition: int, request: Begin, reply: Reply) -> Queued:
        """Have requests wait behind the one that is making the run, as they do for a run that is read."""
        self.loading[run_id] = (partition, [(request, reply)])
        return self.loading[run_id][1]

    def release(self, run_id: str, queued: Queued) -> bool:
        """End the wait. False if the partition has moved meanwhile, and the requests with it."""
        if run_id not in self.loading or self.loading[run_id][1] is not queued:
            return False
        del self.loading[run_id]
        return True

    def enqueue(self, run_id: str, partition: int, request: RunRequest, reply: Reply) -> None:
        # Only starts and waits are refused: they come by the thousand, and their callers try again.
        if len(self.loading) >= _LOADING and isinstance(request, Begin | Await):
            reply(overloaded("too many runs wait to be read from the database"))
            return
        queued = self.load(run_id, partition)
        if len(queued) < _QUEUED_PER_RUN:
            queued.append((request, reply))
        else:
            reply(overloaded("too many requests wait for this run"))

    def _should_make_room(self, run: LiveRun, now_ms: int) -> bool:
        """A small idle run leaves at once if children may be waiting for its share of the quota."""
        is_cheap = run.state.record_count < _CHEAP_RECORDS
        return is_cheap and not self._quotas.has_room_for_children(run.tenant) and _only_waits(run, now_ms)

    async def _load(self, run_id: str, partition: int, queued: Queued, after_commit: bool) -> None:
        if after_commit:
            await self._group_commit.settled()
        while True:
            try:
                rebuilt = await self._reader.salvage(run_id)
                break
            except Exception:  # refusing the waiting requests would lose tasks' results
                log.exception("the run could not be read back, and will be tried again", run_id=run_id)
                await asyncio.sleep(_AFTER_FAULT_S)
        if self.release(run_id, queued):
            self._arrived(run_id, partition, rebuilt, queued)


def _only_waits(run: LiveRun, now_ms: int) -> bool:
    wake_at_ms = run.stored.wake_at_ms if run.stored else BUSY
    far_off = wake_at_ms is None or wake_at_ms > now_ms + STAY_FOR_TIMER_MS
    return far_off and not run.changes and not run.consults
