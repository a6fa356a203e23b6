"""Starts child runs and tells their parents when they end.

The child's terminal event on the bus is what wakes a parent. The store is also swept, so a lost
message costs time and never the run.
"""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

from flowkeel.bus.bus import Bus
from flowkeel.engine import views
from flowkeel.engine.commands import Cancel, ChildEnded, ChildOutcome, ChildRefused
from flowkeel.engine.effects import ForgetChild, Send, StartChild
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import tenant_of
from flowkeel.model.records import TERMINAL_STATUSES
from flowkeel.scheduler.background import Background, persist
from flowkeel.scheduler.cluster.requests import Begin, Progress, Reissue, Tell, ignore
from flowkeel.scheduler.cluster.router import Router
from flowkeel.scheduler.runs.live_run import LiveRun, RunChange
from flowkeel.scheduler.runs.loading.plan_cache import INVALID_PLAN
from flowkeel.scheduler.runs.loading.run_loader import Rebuilt, RunLoader
from flowkeel.store.store import Store
from flowkeel.wire.errors import RETRYABLE_CODES

_FIRST_PAUSE_S: Final = 0.5
_LONGEST_PAUSE_S: Final = 30.0
_SCHEDULER_FAULTS: Final = RETRYABLE_CODES | {"internal_error", INVALID_PLAN}  # these fail no parent


@dataclass(slots=True)
class _Wait:
    parent_id: str
    partition: int
    starting: bool = False
    refusal: str = ""  # why it could not start yet
    is_cancelled: bool = False
    pause_s: float = _FIRST_PAUSE_S
    collecting: bool = False
    outcome: ChildOutcome | None = None  # kept when this replica committed it, to spare a read


class Children:
    def __init__(
        self, store: Store, bus: Bus, reader: RunLoader, router: Router, background: Background
    ) -> None:
        self._store = store
        self._bus = bus
        self._reader = reader
        self._router = router
        self._background = background
        self._watched: set[tuple[str, str]] = set()
        self._forgotten: dict[object, set[str]] = {}  # since each read of the waits began
        self.awaited: dict[str, _Wait] = {}

    async def adopt(self, partitions: set[int]) -> None:
        """Read which children these partitions' runs wait for, without the waits that end meanwhile."""
        epochs = {partition: self._router.epoch_of(partition) for partition in partitions}
        forgotten = self._forgotten[reading := object()] = set()
        try:
            waits = await persist(lambda: self._store.runs.waits(sorted(partitions)))
        finally:
            del self._forgotten[reading]
        kept = {key for key in partitions & self._router.open if self._router.epoch_of(key) == epochs[key]}
        waits = [wait for wait in waits if wait.partition in kept and wait.child_id not in forgotten]
        for wait in waits:
            self.awaited.setdefault(wait.child_id, _Wait(wait.parent_id, wait.partition))
        for wait in waits:
            await self._watch(tenant_of(wait.child_id), wait.workflow_id)
        await persist(self.sweep)

    def drop(self, partitions: set[int]) -> None:
        self.awaited = {
            child: wait for child, wait in self.awaited.items() if wait.partition not in partitions
        }

    def start(self, parent: LiveRun, effect: StartChild, *, again: bool) -> None:
        if again and effect.child_id in self.awaited:
            return
        wait = self.awaited[effect.child_id] = _Wait(parent.run_id, parent.partition, starting=True)
        start = effect.start
        begin = Begin(start, start.workflow_id, start.plan_digest, expect_new=not again)
        if (parent.tenant, start.workflow_id) in self._watched:
            self._begin(effect.child_id, begin, wait)
        else:
            self._background.spawn(self._watch_and_begin(effect.child_id, begin, wait))

    def forget(self, child_id: str) -> None:
        self.awaited.pop(child_id, None)
        for forgotten in self._forgotten.values():
            forgotten.add(child_id)

    def note_cancel(self, child_id: str) -> None:
        """From now on, a failure to start the child is final, so that its parent can stop."""
        if wait := self.awaited.get(child_id):
            wait.is_cancelled = True

    def cancel_all(self, parent_id: str) -> list[ForgetChild | Send]:
        """The effects that cancel a terminated parent's children, which its own state may not list."""
        cancel = Cancel("parent-cancelled", parent_id=parent_id)
        child_ids = [child_id for child_id, wait in self.awaited.items() if wait.parent_id == parent_id]
        return [effect for each in child_ids for effect in (Send(each, cancel), ForgetChild(each))]

    def note_end(self, change: RunChange) -> None:
        wait = self.awaited.get(change.run.run_id)
        if wait and not change.run.changes and not change.run.aside:
            wait.outcome = views.child_outcome(change.run.state)

    async def sweep(self) -> None:
        if not self.awaited:
            return
        parents: dict[str, None] = {}
        for stored, has_ended in await self._store.runs.unsettled_waits(sorted(self._router.open)):
            wait = self.awaited.get(stored.child_id)
            if has_ended:
                self._ended(stored.child_id)
            elif wait and not wait.starting:
                del self.awaited[stored.child_id]
                parents[wait.parent_id] = None
        for parent_id in parents:
            self._router.call(parent_id, Reissue(), ignore)

    async def _watch(self, tenant: str, workflow_id: str) -> None:
        if (tenant, workflow_id) not in self._watched:
            await self._bus.watch_endings(tenant, workflow_id, self._ended)
            self._watched.add((tenant, workflow_id))

    async def _watch_and_begin(self, child_id: str, begin: Begin, wait: _Wait) -> None:
        await self._watch(tenant_of(child_id), begin.workflow_id)
        self._begin(child_id, begin, wait)

    def _begin(self, child_id: str, begin: Begin, wait: _Wait) -> None:
        self._router.call(child_id, begin, partial(self._begun, child_id, begin, wait))

    def _begun(self, child_id: str, begin: Begin, wait: _Wait, outcome: Progress | FlowkeelError) -> None:
        if not isinstance(outcome, FlowkeelError):
            wait.starting, wait.refusal = False, ""
            if outcome.existed and outcome.status in TERMINAL_STATUSES:
                self._ended(child_id)
        elif outcome.code not in (RETRYABLE_CODES if wait.is_cancelled else _SCHEDULER_FAULTS):
            self._router.call(wait.parent_id, Tell([ChildRefused(child_id, outcome.as_failure())]), ignore)
        elif self.awaited.get(child_id) is wait:
            asyncio.get_running_loop().call_later(wait.pause_s, self._begin_again, child_id, begin, wait)
            wait.refusal, wait.pause_s = outcome.message, min(2 * wait.pause_s, _LONGEST_PAUSE_S)

    def _begin_again(self, child_id: str, begin: Begin, wait: _Wait) -> None:
        if self.awaited.get(child_id) is wait:
            self._begin(child_id, begin, wait)

    def _ended(self, child_id: str) -> None:
        wait = self.awaited.get(child_id)
        if wait is None or wait.collecting:
            return
        wait.collecting = True
        if wait.outcome:
            self._tell_parent(child_id, wait, wait.outcome)
        else:
            self._background.spawn(self._collect(child_id, wait))

    async def _collect(self, child_id: str, wait: _Wait) -> None:
        """Anyone on the bus could send the event, so the database says whether and how the child ended."""
        try:
            child = await self._reader.salvage(child_id)
        finally:
            wait.collecting = False
        if child and child.fault and not child.termination:
            self._router.call(child_id, Reissue(), ignore)  # its owner sets it aside, and a sweep looks again
        elif child and child.row.summary.ended_at_ms is not None:
            wait.collecting = True
            self._tell_parent(child_id, wait, _outcome(child))

    def _tell_parent(self, child_id: str, wait: _Wait, outcome: ChildOutcome) -> None:
        def told(answer: Any) -> None:
            wait.collecting = False
            if not isinstance(answer, FlowkeelError):
                self.forget(child_id)

        self._router.call(wait.parent_id, Tell([ChildEnded(child_id, outcome)]), told)


def _outcome(child: Rebuilt) -> ChildOutcome:
    if not child.termination:
        return views.child_outcome(child.state)
    rollup = child.row.summary.compensation_status
    has_effects = rollup not in ("none", "completed")
    return ChildOutcome("cancelled", {}, {}, compensation_status=rollup, has_effects=has_effects)
