"""Cuts long work into slices, so that no run holds the event loop from other runs or the lease."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from time import thread_time
from typing import Final, cast

from flowkeel.engine import machine
from flowkeel.engine.commands import AnyCommand
from flowkeel.engine.effects import Effect
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Result, Sliced, Step
from flowkeel.model.ids import partition_of, tenant_of
from flowkeel.scheduler.cluster.requests import Redo, Reply, RunRequest
from flowkeel.scheduler.runs.fairness.fair_queue import FairQueue

SLICE_MS: Final = 5  # for one step, and for all the steps of one turn while some are queued
# A turn may take longer while nothing is queued, since steps that share a turn also share a commit.
BURST_MS: Final = 5 * SLICE_MS
EFFECTS_PER_SLICE: Final = 512  # performing them takes time too, after the commit
RECORDS_PER_SLICE: Final = 128
_LARGE_JOB: Final = 4096  # records
_PAUSE_S: Final = 0.001  # between slices, so that a commit or an answer gets the several turns that it needs
# One expression cannot be cut short. A run whose step took this long then rests for as long again.
_LONG_STEP_MS: Final = 4 * SLICE_MS
_LONGEST_REST_S: Final = 1.0  # the clock may have jumped

_Waiting = tuple[str, int, RunRequest, Reply]


class TimeSlicer:
    """A request is handled at once while the turn has time left. The others take turns by tenant and run."""

    def __init__(
        self,
        handle: Callable[[str, int, RunRequest, Reply], None],
        now_ms: Callable[[], int],
        cpu_s: Callable[[], float] = thread_time,
    ) -> None:
        self._handle = handle
        self._now_ms = now_ms
        self._cpu_s = cpu_s
        self._cpu_read_at_ms = -1
        self._last_cpu_s = 0.0
        self._spent_ms = 0
        self._step_began_ms = 0
        self._backlogs: dict[str, FairQueue[_Waiting]] = {}  # by tenant
        self._resting: dict[str, list[_Waiting]] = {}  # by run
        self._will_go_on = False

    def submit(self, run_id: str, partition: int, request: RunRequest, reply: Reply) -> None:
        if run_id in self._resting:
            self._resting[run_id].append((run_id, partition, request, reply))
        elif self._has_time_for(run_id) if self._backlogs else self._spent_ms < BURST_MS:
            self._timed(run_id, partition, request, reply)
        else:
            self._queue((run_id, partition, request, reply))

    def step(self, state: RunState, command: AnyCommand) -> Step:
        """A step that outlasts its slice stops, and the run goes on after its commit."""
        self._step_began_ms = now_ms = self._now_ms()
        return machine.decide(state, command, now_ms, self._is_late)

    def take(self, effects: Iterator[Effect]) -> tuple[list[Effect], bool]:
        """As many effects as fit one slice, and whether there may be more."""
        self._step_began_ms = self._now_ms()
        taken = []
        for effect in effects:
            taken.append(effect)
            if len(taken) == EFFECTS_PER_SLICE or self._is_late():
                return taken, True
        return taken, False

    def drop(self, partitions: set[int]) -> None:
        run_ids = [*self._resting, *(run_id for each in self._backlogs.values() for run_id in each.lines)]
        for run_id in run_ids:
            if partition_of(run_id) in partitions:
                for *_, reply in (*self._resting.pop(run_id, ()), *self._take_backlog(run_id)):
                    reply(Redo.NOT_TAKEN)

    def _is_late(self) -> bool:
        return self._now_ms() - self._step_began_ms > SLICE_MS

    def _has_time_for(self, run_id: str) -> bool:
        return self._spent_ms < SLICE_MS and not self._has_backlog(run_id)

    def _has_backlog(self, run_id: str) -> bool:
        backlog = self._backlogs.get(tenant_of(run_id))
        return backlog is not None and run_id in backlog.lines

    def _queue(self, waiting: _Waiting) -> None:
        self._backlogs.setdefault(tenant_of(waiting[0]), FairQueue()).put(waiting[0], waiting)
        self._go_on_later()

    def _take_backlog(self, run_id: str) -> list[_Waiting]:
        if not self._has_backlog(run_id):
            return []
        backlog = self._backlogs[tenant := tenant_of(run_id)]
        line = backlog.lines.pop(run_id)
        if not backlog.lines:
            del self._backlogs[tenant]
        return list(line)

    def _timed(self, run_id: str, partition: int, request: RunRequest, reply: Reply) -> None:
        if (began_ms := self._now_ms()) != self._cpu_read_at_ms:  # the CPU clock is slow to read
            self._cpu_read_at_ms, self._last_cpu_s = began_ms, self._cpu_s()
        self._handle(run_id, partition, request, reply)
        if (spent_ms := self._now_ms() - began_ms) > 0:
            # A step is not charged for time that went to other processes.
            spent_ms = min(spent_ms, round((self._cpu_s() - self._last_cpu_s) * 1000))
            if not self._spent_ms:
                asyncio.get_running_loop().call_soon(self._begin_turn)
            self._spent_ms += spent_ms if spent_ms < SLICE_MS else BURST_MS  # a slow step ends the turn
            if spent_ms > _LONG_STEP_MS and run_id not in self._resting:
                self._resting[run_id] = self._take_backlog(run_id)
                _after(min(spent_ms / 1000, _LONGEST_REST_S), partial(self._end_rest, run_id))

    def _begin_turn(self) -> None:
        self._spent_ms = 0

    def _end_rest(self, run_id: str) -> None:
        for waiting in self._resting.pop(run_id, ()):
            self._queue(waiting)

    def _go_on_later(self) -> None:
        if self._backlogs and not self._will_go_on:
            self._will_go_on = True
            _after(_PAUSE_S, self._go_on)

    def _go_on(self) -> None:
        self._will_go_on = False
        self._spent_ms = 0
        try:
            while self._backlogs and self._spent_ms < SLICE_MS:
                backlog = self._backlogs.pop(tenant := next(iter(self._backlogs)))
                waiting = backlog.take()
                if backlog.lines:
                    self._backlogs[tenant] = backlog
                self._timed(*waiting)
        finally:
            self._go_on_later()


def _after(delay_s: float, callback: Callable[[], None]) -> None:
    """From the next turn, since uvloop counts a delay from when this one began."""
    loop = asyncio.get_running_loop()
    loop.call_soon(loop.call_later, delay_s, callback)


class SlicedJobs:
    """Does long jobs, such as rebuilding a run. Large ones go one at a time, to bound their memory."""

    def __init__(self) -> None:
        self._large = asyncio.Lock()

    async def do(self, work: Sliced[Result]) -> Result:
        try:
            done = 0
            while (done := done + _slice_of(work)) < _LARGE_JOB:
                await asyncio.sleep(0)
            async with self._large:
                while True:
                    await asyncio.sleep(0)
                    _slice_of(work)
        except StopIteration as end:
            return cast(Result, end.value)


def _slice_of(work: Sliced[Result]) -> int:
    size = 0
    while size < RECORDS_PER_SLICE:
        size += next(work)
    return size
