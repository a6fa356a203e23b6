"""The loop around the core: decide in memory, commit, and only then answer and act."""

import asyncio
from collections.abc import Callable
from typing import Final, Protocol

import structlog

from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.ids import partition_of
from flowkeel.scheduler.background import Background
from flowkeel.scheduler.consultant import Consultant, Decider
from flowkeel.scheduler.core import commands, machine
from flowkeel.scheduler.core.effects import Consult, RunTask
from flowkeel.scheduler.core.step import Step
from flowkeel.scheduler.creator import INTERNAL, Creator
from flowkeel.scheduler.journal import Journal
from flowkeel.scheduler.live_run import Change, LiveRun
from flowkeel.scheduler.occupancy import Occupancy
from flowkeel.scheduler.plans import Plans
from flowkeel.scheduler.reader import Reader, no_such_run
from flowkeel.scheduler.requests import (
    Await,
    Begin,
    IsWanted,
    Redo,
    Reissue,
    Reply,
    RunRequest,
    Tell,
    ignore,
)
from flowkeel.scheduler.residents import Queued, Residents
from flowkeel.scheduler.waiters import Waiters
from flowkeel.store.errors import CommitRefused
from flowkeel.store.rows import Commit
from flowkeel.store.store import Store

# Nobody would send these again, so a run that cannot take one is failed and not left stuck.
_ENGINE_COMMANDS: Final = (
    commands.Tick,
    commands.Admit,
    commands.TaskSucceeded,
    commands.TaskFailed,
    commands.TaskInterrupted,
    commands.ChildEnded,
    commands.ChildRefused,
)

log = structlog.get_logger()


class Surroundings(Protocol):
    """What the engine needs of its replica."""

    def tell(self, run_id: str, command: commands.AnyCommand) -> None: ...

    def perform(self, change: Change) -> None: ...

    def committing(self) -> None: ...

    def committed(self, commit: Commit) -> None: ...

    def lose(self, partitions: set[int]) -> None: ...


class Engine:
    def __init__(
        self,
        store: Store,
        plans: Plans,
        reader: Reader,
        decider: Decider,
        occupancy: Occupancy,
        surroundings: Surroundings,
        background: Background,
        now_ms: Callable[[], int],
    ) -> None:
        self._plans = plans
        self._surroundings = surroundings
        self._now_ms = now_ms
        self.journal = Journal(store, self, occupancy.grew, surroundings.committing)
        self.residents = Residents(reader, self.journal, occupancy, background, self._arrived)
        self._creator = Creator(plans, occupancy, self.residents, background, now_ms, self._created)
        self.consultant = Consultant(decider, self.decide, now_ms)
        self.waiters = Waiters()

    def handle(self, run_id: str, partition: int, request: RunRequest, reply: Reply) -> None:
        run = self.residents.live.get(run_id)
        if run is not None:
            self._handle_live(run, request, reply)
        elif type(request) is Begin and request.expect_new and run_id not in self.residents.loading:
            self._creator.begin(run_id, partition, request, reply)
        else:
            self.residents.enqueue(run_id, partition, request, reply)

    def decide(self, run: LiveRun, command: commands.AnyCommand, reply: Reply) -> None:
        state = run.state
        change = self.journal.change_of(run, state.next_sequence)
        try:
            step = machine.decide(state, command, self._now_ms())
        except FlowkeelError as refusal:
            change.answers.append((reply, refusal))
            return
        except Exception:
            log.exception("the run could not take a command", run_id=run.run_id, kind=type(command).__name__)
            self._crashed(run, command, reply)
            return
        change.records += step.records
        for effect in step.effects:
            if type(effect) is not Consult:
                change.effects.append(effect)
            elif effect.action is None:
                self.consultant.ask(run, None, ignore)
            else:
                self.consultant.ask(run, effect.action, reply)
                reply = ignore
        change.answers.append((reply, step.refusal or step.reply))
        if run.consults and not change.effects:
            self.journal.defer(run)  # until the unwind's next decision

    def reissue(self, run: LiveRun) -> None:
        change = self.journal.change_of(run, run.state.next_sequence)
        change.reissued = machine.outstanding(run.state)
        if any(type(effect) is Consult for effect in change.reissued):
            self.consultant.ask(run, None, ignore)

    def _handle_live(self, run: LiveRun, request: RunRequest, reply: Reply) -> None:
        if type(request) is Tell:
            for command in request.commands[:-1]:
                if not run.discarded:
                    self.decide(run, command, ignore)
            if run.discarded:
                reply(Redo.NOT_TAKEN)
            else:
                self.decide(run, request.commands[-1], reply)
        elif isinstance(request, Await):
            self._await(run, request, reply)
        elif type(request) is Begin:
            self._begin_again(run, request, reply)
        elif type(request) is Reissue:
            self.reissue(run)
            reply(None)
        elif type(request) is IsWanted:
            tokens = (effect.token for effect in machine.outstanding(run.state) if type(effect) is RunTask)
            change = self.journal.change_of(run, run.state.next_sequence)
            change.answers.append((reply, request.token in tokens))

    def _await(self, run: LiveRun, request: Await, reply: Reply) -> None:
        if run.changes:
            self.waiters.add(run.run_id, request, reply)
        else:
            self.waiters.answer_or_add(_unchanged(run), request, reply, existed=False)

    def _created(self, run: LiveRun, step: Step, request: Begin, reply: Reply) -> None:
        self.residents.add(run)
        change = self.journal.change_of(run, 0)
        change.records = step.records
        change.begins = [(reply, request, False)]
        for effect in step.effects:
            if type(effect) is Consult:
                self.consultant.ask(run, None, ignore)
            else:
                change.effects.append(effect)

    def _begin_again(self, run: LiveRun, request: Begin, reply: Reply) -> None:
        state = run.state
        change = self.journal.change_of(run, state.next_sequence)
        if (state.fingerprint, state.program.workflow_id) == (
            request.command.fingerprint,
            request.workflow_id,
        ):
            change.begins = [*(change.begins or ()), (reply, request, True)]
        else:
            message = "the idempotency key or request id was already used for a different request"
            change.answers.append((reply, FlowkeelError("idempotency_key_mismatch", message)))

    def _arrived(
        self, run_id: str, partition: int, run: LiveRun | None, fault: Failure | None, queued: Queued
    ) -> None:
        if run:
            if fault:
                self.decide(run, commands.Abort(fault), ignore)
            self.reissue(run)
        for request, reply in queued:
            if run_id in self.residents.live or run_id in self.residents.loading:
                self.handle(run_id, partition, request, reply)
            elif type(request) is Begin:
                self._creator.begin(run_id, partition, request, reply)
            else:
                reply(no_such_run(run_id))

    def _crashed(self, run: LiveRun, command: commands.AnyCommand, reply: Reply) -> None:
        """The state may be half changed, so the run is read back. No other run is touched."""
        self.residents.discard(run)
        queued = self.residents.load(run.run_id, run.partition, after_commit=True)
        if isinstance(command, _ENGINE_COMMANDS):
            queued.append((Tell([commands.Abort(INTERNAL)]), reply))
        else:
            reply(FlowkeelError(INTERNAL.code, INTERNAL.message))

    def committed(self, commit: Commit, changes: list[Change]) -> None:
        now_ms = self._now_ms()
        for change in changes:
            change.run.changes -= 1
            change.run.stored = change.standing
            try:
                self._release(change, now_ms)
            except Exception:
                log.exception("acting on a commit failed", run_id=change.run.run_id)
        self._surroundings.committed(commit)

    def _release(self, change: Change, now_ms: int) -> None:
        run = change.run
        if not run.discarded:
            self._surroundings.perform(change)
            if change.due_at_ms != run.timer_due_ms:
                self._arm(run, change.due_at_ms, now_ms)
        for reply, answer in change.answers:
            reply(answer)
        self.waiters.notify(change)
        for reply, request, existed in change.begins or ():
            if run.discarded:
                reply(Redo.MAYBE_TAKEN)
            else:
                self.waiters.answer_or_add(change, request, reply, existed)
        if not run.changes and not run.discarded:
            self.residents.rest(change, now_ms)

    def refused(self, refusal: CommitRefused, changes: list[Change]) -> None:
        for tenant in refusal.stale_tenants:
            self._plans.doubt_latest(tenant)
        self._surroundings.lose(refusal.lost_partitions)
        for change in changes:
            run = change.run
            if run.discarded:
                continue
            if run.run_id in refusal.existing_runs:
                self.residents.discard(run)
                self.residents.load(run.run_id, run.partition)
            elif run.stored is None and run.revision is not None and run.tenant in refusal.stale_tenants:
                self.residents.discard(run)

    def abandoned(self, change: Change) -> None:
        for reply, *_ in (*(change.begins or ()), *change.answers):
            reply(Redo.AT_ONCE)

    def unwritable(self, change: Change) -> None:
        self._crashed(change.run, commands.Tick(), ignore)
        for reply, *_ in (*(change.begins or ()), *change.answers):
            reply(FlowkeelError(INTERNAL.code, INTERNAL.message))

    def drop(self, partitions: set[int]) -> None:
        self.residents.discard_partitions(partitions)
        self.waiters.redirect(lambda run_id: partition_of(run_id) in partitions)

    def _arm(self, run: LiveRun, due_at_ms: int | None, now_ms: int) -> None:
        if run.timer:
            run.timer.cancel()
        run.timer, run.timer_due_ms = None, due_at_ms
        if due_at_ms is not None:
            delay_s = max(due_at_ms - now_ms, 1) / 1000
            run.timer = asyncio.get_running_loop().call_later(delay_s, self._fire, run)

    def _fire(self, run: LiveRun) -> None:
        run.timer = run.timer_due_ms = None
        self._surroundings.tell(run.run_id, commands.Tick())


def _unchanged(run: LiveRun) -> Change:
    change = Change(run, run.state.next_sequence)
    change.seal()
    return change
