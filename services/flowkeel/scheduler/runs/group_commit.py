"""Group commit. All that arrives while one commit is in flight goes in the next. A lone run never waits."""

import asyncio
from collections.abc import Callable
from time import perf_counter
from typing import Final, Protocol

import structlog

from flowkeel.engine.effects import ForgetChild, StartChild
from flowkeel.model.limits import MIB
from flowkeel.model.records import encode_records
from flowkeel.scheduler.background import RETRY_S
from flowkeel.scheduler.runs.live_run import LiveRun, RunChange
from flowkeel.store.errors import CommitRefused, StoreUnavailable, Unstorable
from flowkeel.store.rows import ChildWait, Commit, Lease, LogRow, RunRow, Slot
from flowkeel.store.store import Store

_RUNS_PER_COMMIT: Final = 2000
_BYTES_PER_COMMIT: Final = 16 * MIB
_DEFER_S: Final = 0.02
_GATHER_PAUSE_S: Final = 0.001
_GATHER_PAUSES: Final = 10

log = structlog.get_logger()


class Listener(Protocol):
    def committed(self, commit: Commit, changes: list[RunChange]) -> None: ...

    def refused(self, refusal: CommitRefused, changes: list[RunChange]) -> None:
        """Discard the runs at fault. The others' changes are then committed without them."""

    def abandoned(self, change: RunChange) -> None:
        """The change was not written, and never will be."""

    def unwritable(self, change: RunChange) -> None:
        """The change cannot be put into a row."""


class GroupCommit:
    """A change with no records is committed too, so that a replica which lost its lease answers nothing."""

    def __init__(
        self,
        store: Store,
        listener: Listener,
        grew: Callable[[LiveRun, int], None],
        committing: Callable[[], None],
    ) -> None:
        self._store = store
        self._listener = listener
        self._grew = grew
        self._committing = committing
        self._open: dict[LiveRun, RunChange] = {}
        self._opened = asyncio.Event()
        self._deferred: dict[LiveRun, RunChange] = {}
        self._deferring = False
        self.single_calls = 0  # unary starts since the last commit
        self._settling: list[asyncio.Future[None]] = []
        self.epochs: dict[int, int] = {}
        self._positions: dict[int, int] = {}
        # Called with each commit's changes and duration, while `run.stored` is still the old summary.
        self.watchers: list[Callable[[list[RunChange], float], None]] = []
        self.writing_since: float | None = None

    def adopt(self, lease: Lease) -> None:
        self.epochs[lease.partition] = lease.epoch
        self._positions[lease.partition] = lease.head

    def change_of(self, run: LiveRun, first_sequence: int) -> RunChange:
        change = self._open.get(run)
        if change is None:
            if not self._open:
                self._opened.set()
            change = self._deferred.pop(run, None)
            if change is None:
                change = RunChange(run, first_sequence)
                run.changes += 1
            self._open[run] = change
        return change

    def defer(self, run: LiveRun) -> None:
        """Hold the run's change back for up to `_DEFER_S`, so that its next change shares the log row."""
        if not self._settling and (change := self._open.pop(run, None)):
            self._deferred[run] = change
            if not self._deferring:
                self._deferring = True
                asyncio.get_running_loop().call_later(_DEFER_S, self._reopen_deferred)

    def abandon(self, run: LiveRun) -> None:
        if change := self._open.pop(run, None) or self._deferred.pop(run, None):
            self._listener.abandoned(change)

    async def settled(self) -> None:
        """Wait until every change made so far is committed or abandoned."""
        settled = asyncio.get_running_loop().create_future()
        self._settling.append(settled)
        self._reopen_deferred()
        await settled

    async def run(self) -> None:
        while True:
            await self._opened.wait()
            await self._gather_more_starts()
            self._opened.clear()
            settling = len(self._settling)
            left = len(self._open)
            while left > 0 and self._open:
                left -= await self._commit_some()
            if self._open:  # `change_of` sets the event only for the first change, so set it for these
                self._opened.set()
            for _ in range(settling):
                if not (settled := self._settling.pop(0)).done():
                    settled.set_result(None)

    async def _commit_some(self) -> int:
        changes, rows = self._seal()
        try:
            await self._write(changes, rows)
        except Exception:  # the replica now reads all its runs again, and their callers ask anew
            for change in changes:
                self._listener.abandoned(change)
            raise
        await asyncio.sleep(0)  # let their tasks and answers be sent before the next commit is prepared
        return len(changes)

    async def _gather_more_starts(self) -> None:
        """gRPC accepts one call per turn of the loop, so a burst of starts would get many tiny commits."""
        for _ in range(_GATHER_PAUSES):
            calls, self.single_calls = self.single_calls, 0
            if calls < 2:
                return
            await asyncio.sleep(_GATHER_PAUSE_S)

    def _reopen_deferred(self) -> None:
        self._deferring = False
        self._open |= self._deferred
        self._deferred = {}
        self._opened.set()

    def _seal(self) -> tuple[list[RunChange], dict[RunChange, LogRow]]:
        changes: list[RunChange] = []
        rows: dict[RunChange, LogRow] = {}
        unwritable: list[RunChange] = []
        room = _BYTES_PER_COMMIT
        for run, change in self._open.items():
            try:
                change.seal()
                data = change.data = encode_records(change.records) if change.records else None
            except Exception:
                log.exception("the run's change cannot be written", run_id=run.run_id)
                unwritable.append(change)
                continue
            changes.append(change)
            if data:
                state, partition = run.state, run.partition
                position = self._positions[partition] = self._positions[partition] + 1
                rows[change] = LogRow(
                    run.run_id,
                    state.record_count - len(change.records),
                    state.next_sequence,
                    partition,
                    position,
                    state.program.workflow_id,
                    state.publishes,
                    data,
                )
                self._grew(run, len(data))
                room -= len(data)
            if room < 0 or len(changes) == _RUNS_PER_COMMIT:
                break
        taken = len(changes) + len(unwritable)
        self._open = {} if taken == len(self._open) else dict(list(self._open.items())[taken:])
        for change in unwritable:
            self._listener.unwritable(change)
        return changes, rows

    async def _write(self, changes: list[RunChange], rows: dict[RunChange, LogRow]) -> None:
        while changes:
            commit = self._assemble(changes, rows)
            self._committing()
            began = self.writing_since = perf_counter()
            try:
                await self._commit(commit)
            except CommitRefused as refusal:
                self._listener.refused(refusal, changes)
            except Unstorable:
                await self._write_apart(changes, rows)
                return
            else:
                for watch in self.watchers:
                    watch(changes, perf_counter() - began)
                self._listener.committed(commit, changes)
                return
            finally:
                self.writing_since = None
            changes = self._still_wanted(changes)

    async def _write_apart(self, changes: list[RunChange], rows: dict[RunChange, LogRow]) -> None:
        """The database does not say whose change it cannot store, so halve them until one is left."""
        if len(changes) == 1:
            log.error("the database cannot store the run's change", run_id=changes[0].run.run_id)
            self._listener.unwritable(changes[0])
            return
        middle = len(changes) // 2
        for half in (changes[:middle], changes[middle:]):
            await self._write(self._still_wanted(half), rows)

    def _still_wanted(self, changes: list[RunChange]) -> list[RunChange]:
        for change in changes:
            if change.run.discarded:
                self._listener.abandoned(change)
        return [change for change in changes if not change.run.discarded]

    async def _commit(self, commit: Commit) -> None:
        """Send the commit until its outcome is known. The store recognises one that it already has."""
        cause = ""  # the last that was logged
        while True:
            try:
                await self._store.runs.commit(commit)
                break
            except StoreUnavailable as error:
                if error.message != cause:
                    log.warning("the database is unreachable; runs wait for it", cause=error.message)
                cause = error.message
            except (CommitRefused, Unstorable):
                raise
            except Exception:
                log.exception("a commit failed; its partitions will be read again")
                raise CommitRefused(set(commit.epochs), set(), set()) from None
            await asyncio.sleep(RETRY_S)
        if cause:
            log.info("the database is back")

    def _assemble(self, changes: list[RunChange], rows: dict[RunChange, LogRow]) -> Commit:
        commit = Commit(log=[rows[change] for change in changes if change.records])
        waits: dict[str, ChildWait] = {}
        for change in changes:
            run = change.run
            commit.epochs[run.partition] = self.epochs[run.partition]
            if run.stored is None:
                _create(commit, change)
            # Retention may delete a run that is at rest, and only a write to its row would notice.
            elif change.summary != run.stored or (
                change.records and run.stored.ended_at_ms is not None and run.stored.wake_at_ms is None
            ):
                commit.changed.append((run.run_id, change.summary))
                if run.state.slot and change.summary.ended_at_ms is not None:
                    commit.slots_left.append(run.run_id)
            for effect in change.effects:
                if type(effect) is StartChild:
                    child_id = effect.child_id
                    waits[child_id] = ChildWait(child_id, run.run_id, run.partition, effect.start.workflow_id)
                elif type(effect) is ForgetChild and not waits.pop(effect.child_id, None):
                    commit.waits_ended.append(effect.child_id)
        commit.waits_begun = list(waits.values())
        return commit


def _create(commit: Commit, change: RunChange) -> None:
    run = change.run
    state = run.state
    commit.created.append(
        RunRow(
            run.run_id,
            run.tenant,
            run.partition,
            state.program.workflow_id,
            state.program.digest,
            state.created_at_ms,
            change.summary,
            state.parent_id or None,
            state.source_id or None,
            state.tags,
        )
    )
    if run.revision is not None and run.revision <= commit.revisions.get(run.tenant, run.revision):
        commit.revisions[run.tenant] = run.revision
    if state.slot and change.summary.ended_at_ms is None:
        commit.slots_joined.append(Slot(run.run_id, run.partition, *state.slot))
