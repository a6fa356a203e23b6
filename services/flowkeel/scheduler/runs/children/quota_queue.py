"""Children that wait for room in their tenant's quota. After a failover, their parents start them again."""

import asyncio
from collections.abc import Callable
from typing import Final

from flowkeel.model.ids import tenant_of
from flowkeel.scheduler.cluster.requests import Queued, Redo
from flowkeel.scheduler.runs.fairness.fair_queue import FairQueue
from flowkeel.scheduler.runs.fairness.tenant_quotas import Quotas

_STARTS_PER_TURN: Final = 32


class ChildQueue:
    """A parent may always have one child in memory, so parents that fill the quota cannot block for good."""

    def __init__(self, quotas: Quotas, admit: Callable[[str, int, Queued], None]) -> None:
        self._quotas = quotas
        self._admit = admit
        self._queues: dict[str, FairQueue[str]] = {}  # by tenant: children's ids, by parent
        self._childless: dict[str, None] = {}  # parents of which a child has left memory
        self._will_look = False
        self.waiting: dict[str, tuple[int, Queued]] = {}  # by child: its start, then requests that came since

    def must_wait(self, parent_id: str) -> bool:
        quotas = self._quotas
        return parent_id in quotas.children and not quotas.has_room_for_children(tenant_of(parent_id))

    def add(self, run_id: str, partition: int, parent_id: str, queued: Queued) -> None:
        self.waiting[run_id] = (partition, queued)
        self._queues.setdefault(tenant_of(run_id), FairQueue()).put(parent_id, run_id)

    def room_was_made(self, parent_id: str = "") -> None:
        """`parent_id` is the parent of the run that left memory, if it has one."""
        if self._queues:
            if parent_id:
                self._childless[parent_id] = None
            self._look_soon()

    def drop(self, partitions: set[int]) -> None:
        for run_id in [run_id for run_id, (partition, _) in self.waiting.items() if partition in partitions]:
            for _, reply in self.waiting.pop(run_id)[1]:
                reply(Redo.NOT_TAKEN)

    def _look_soon(self) -> None:
        if not self._will_look:
            self._will_look = True
            asyncio.get_running_loop().call_soon(self._look)

    def _look(self) -> None:
        self._will_look = False
        for _ in range(_STARTS_PER_TURN):
            if (run_id := self._next()) is None:
                return
            if waiting := self.waiting.pop(run_id, None):  # else its partition has gone
                self._admit(run_id, *waiting)
        self._look_soon()

    def _next(self) -> str | None:
        while self._childless:
            parent_id = next(iter(self._childless))
            queue = self._queues.get(tenant := tenant_of(parent_id))
            if queue and parent_id in queue.lines and parent_id not in self._quotas.children:
                return self._take(tenant, parent_id)
            del self._childless[parent_id]
        with_room = next(filter(self._quotas.has_room_for_children, self._queues), None)
        return None if with_room is None else self._take(with_room, None)

    def _take(self, tenant: str, parent_id: str | None) -> str:
        queue = self._queues.pop(tenant)
        run_id = queue.take(parent_id)
        if queue.lines:
            self._queues[tenant] = queue
        return run_id
