"""Rebuilds runs from their stored logs. Any replica may: it sees only what is committed."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Final, NamedTuple

from flowkeel.engine import machine
from flowkeel.engine.appliers.table import APPLIERS
from flowkeel.engine.compensation.audit import AUDITED
from flowkeel.engine.compensation.state import compensation_of
from flowkeel.engine.program import Program
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Result, Sliced
from flowkeel.model.errors import FlowkeelError, conflict
from flowkeel.model.records import Record, decode_records
from flowkeel.scheduler.runs.fairness.time_slicer import SlicedJobs
from flowkeel.scheduler.runs.loading.log_reader import LogReader
from flowkeel.scheduler.runs.loading.plan_cache import Loaded, PlanCache
from flowkeel.scheduler.runs.stuck.forced_end import TERMINATED
from flowkeel.store.rows import RunRow
from flowkeel.store.runs import StoredRun
from flowkeel.store.store import Store

UNREADABLE: Final = "flowkeel.run_unreadable"
_BYTES_LIKE_A_RECORD: Final = 512  # decoding these takes as long as applying one


class Rebuilt(NamedTuple):
    row: RunRow
    state: RunState
    size_bytes: int
    program: Program
    fault: str = ""  # why the plan or the log cannot be read; `state` is then a placeholder with no nodes
    termination: str = ""  # how an operator ended it; `state` must then never take a step


class _DecodedLog(NamedTuple):
    records: list[Record]  # those that could be read
    fault: str
    termination: str
    next_start: int  # where another row would go


def no_such_run(run_id: str) -> FlowkeelError:
    return FlowkeelError("not_found", f"there is no run {run_id}")


def _unreadable(run_id: str, fault: str) -> FlowkeelError:
    return FlowkeelError(UNREADABLE, f"{run_id} cannot be read: {fault}")


class RunLoader:
    """Refuses a run that cannot be read whole, unless a method says otherwise."""

    def __init__(self, store: Store, plans: PlanCache, *, patient: bool) -> None:
        self._plans = plans
        self.jobs = SlicedJobs()
        self.logs = LogReader(store, patient=patient)

    def stored(self, run_id: str) -> Awaitable[StoredRun | None]:
        return self.logs.read(run_id)

    async def records_of(self, stored: StoredRun) -> list[Record]:
        decoded, run_id = await self.jobs.do(_decoded(stored)), stored.row.run_id
        if decoded.termination:
            raise conflict(f"cannot fork {run_id}: it was ended while set aside, so its log is incomplete")
        if decoded.fault:
            raise _unreadable(run_id, decoded.fault)
        return decoded.records

    async def rebuilt(self, run_id: str) -> Rebuilt | None:
        stored = await self.stored(run_id)
        return None if stored is None else await self.rebuild(stored)

    async def rebuild(self, stored: StoredRun) -> Rebuilt:
        return await self.view(stored, _whole)

    async def existing(self, run_id: str) -> Rebuilt:
        return await self.shown(run_id, _as_it_is)

    async def shown(
        self, run_id: str, view: Callable[[Rebuilt], Sliced[Result]], *, or_terminated: bool = False
    ) -> Result:
        """With `or_terminated`, a run that an operator ended is shown even if it cannot be read."""

        def view_if_whole(run: Rebuilt) -> Sliced[Result]:
            return (yield from view(run if or_terminated and run.termination else (yield from _whole(run))))

        if (stored := await self.stored(run_id)) is None:
            raise no_such_run(run_id)
        return await self.view(stored, view_if_whole)

    async def salvage(self, run_id: str) -> Rebuilt | None:
        """The run as far as it can be read. Check its `fault`."""
        stored = await self.stored(run_id)
        return None if stored is None else await self.view(stored, _as_it_is)

    async def view(self, stored: StoredRun, view: Callable[[Rebuilt], Sliced[Result]]) -> Result:
        """Rebuild and view in one job, so that no large run waits in memory. `view` may see a `fault`."""

        def rebuild_and_show() -> Sliced[Result]:
            return (yield from view((yield from _rebuilt(stored, loaded))))

        row = stored.row
        loaded = await self.logs.query(partial(self._plans.get, row.tenant, row.workflow_id, row.plan_digest))
        return await self.jobs.do(rebuild_and_show())


def _as_it_is(run: Rebuilt) -> Sliced[Rebuilt]:
    yield 0
    return run


def _whole(run: Rebuilt) -> Sliced[Rebuilt]:
    if run.fault:
        raise _unreadable(run.row.run_id, run.fault)
    return _as_it_is(run)


def _decoded(stored: StoredRun) -> Sliced[_DecodedLog]:
    records: list[Record] = []
    fault, next_start = "" if stored.chunks else "its log is missing", 0
    for start, chunk in zip(stored.starts, stored.chunks, strict=True):
        yield 1 + len(chunk) // _BYTES_LIKE_A_RECORD
        if start != next_start:
            fault = fault or f"its log lacks the row whose first_record is {next_start}"
        try:
            more = decode_records(chunk)
        except (ValueError, RecursionError):  # the decoder's words could quote a sensitive value
            fault, more = fault or f"the row of its log whose first_record is {start} is corrupt", []
        records += more
        next_start = start + max(len(more), 1)
    if next_start < stored.row.summary.least_records:
        fault = fault or f"its log lacks the row whose first_record is {next_start}"
    termination = ""
    # Only an operator's write-off can follow a termination.
    for place in range(max(len(records) - 2, 0), len(records)):
        if records[place].type == TERMINATED:
            termination = records.pop(place).private
            break
    return _DecodedLog(records, fault, termination, next_start)


def _rebuilt(stored: StoredRun, loaded: Loaded) -> Sliced[Rebuilt]:
    decoded = yield from _decoded(stored)
    row, program = stored.row, loaded.program
    fault = loaded.fault.message if loaded.fault else decoded.fault
    if not fault:
        try:
            state = yield from machine.rebuild(row.run_id, program, decoded.records)
        except Exception as error:
            fault = _why_not_applied(decoded.records, error)
    if fault:
        state = yield from _placeholder(stored, program, decoded)
    if decoded.termination:
        state.record_count = max(state.record_count, decoded.next_start)
        compensation_of(state).status = row.summary.compensation_status
    size_bytes = 0 if fault else sum(map(len, stored.chunks))
    return Rebuilt(row, state, size_bytes, program, fault, decoded.termination)


def _why_not_applied(records: list[Record], error: Exception) -> str:
    if unknown := {record.type for record in records} - APPLIERS.keys():
        return (
            f"its log has a record of the type {min(unknown)[:100]}, which a newer release may have written"
        )
    return f"its log does not fit its plan ({type(error).__name__})"


def _placeholder(stored: StoredRun, program: Program, decoded: _DecodedLog) -> Sliced[RunState]:
    """What is known of a run without its plan: how it began and ended, if those records can be read."""
    row = stored.row
    planless = Program.untrusted(row.workflow_id, row.plan_digest, program.limits)
    state = RunState(row.run_id, planless)
    with suppress(Exception):
        state = yield from machine.rebuild(row.run_id, planless, decoded.records)
        for record in decoded.records:
            if record.type == AUDITED:
                APPLIERS[AUDITED](state, record)
    state.parent_id, state.source_id = row.parent_id or "", row.source_id or ""
    state.created_at_ms = row.created_at_ms
    # New records go after the gap that missing ones leave, so that the log never looks whole again. The
    # store also needs a run to have at least as many records as events.
    state.record_count = max(decoded.next_start, stored.next_sequence, row.summary.least_records, 1)
    # Events that were lost with the log's tail may have been published, so their numbers are not reused.
    is_cut_short = decoded.next_start < row.summary.least_records
    state.next_sequence = state.record_count if is_cut_short else stored.next_sequence
    return state
