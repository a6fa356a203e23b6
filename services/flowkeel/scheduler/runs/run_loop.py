"""Handles each request about a run: step the engine in memory, commit, and only then answer and act."""

import asyncio
from collections.abc import Callable
from typing import Protocol

import structlog

from flowkeel.engine import commands, machine
from flowkeel.engine.effects import AskCompensationService
from flowkeel.engine.step import Step
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import partition_of
from flowkeel.scheduler.background import Background
from flowkeel.scheduler.cluster.requests import (
    Await,
    Begin,
    IsWanted,
    Queued,
    Redo,
    Reissue,
    Reply,
    Retry,
    RunRequest,
    Tell,
    Terminate,
    ignore,
)
from flowkeel.scheduler.runs.children.quota_queue import ChildQueue
from flowkeel.scheduler.runs.compensation_client import CompensationClient, Decider
from flowkeel.scheduler.runs.fairness.tenant_quotas import Quotas
from flowkeel.scheduler.runs.fairness.time_slicer import TimeSlicer
from flowkeel.scheduler.runs.group_commit import GroupCommit
from flowkeel.scheduler.runs.live_run import LiveRun, RunChange
from flowkeel.scheduler.runs.loading.plan_cache import PlanCache
from flowkeel.scheduler.runs.loading.run_loader import Rebuilt, RunLoader, no_such_run
from flowkeel.scheduler.runs.long_polls import Waiters
from flowkeel.scheduler.runs.run_cache import RunCache
from flowkeel.scheduler.runs.run_creation import RunCreator, scheduler_failed
from flowkeel.scheduler.runs.stuck.set_aside_runs import SetAsideRuns, not_set_aside
from flowkeel.store.errors import CommitRefused
from flowkeel.store.rows import Commit
from flowkeel.store.store import Store

log = structlog.get_logger()


class Surroundings(Protocol):
    """What the run loop needs of its replica."""

    def tell(self, run_id: str, command: commands.AnyCommand) -> None: ...

    def perform(self, change: RunChange) -> None: ...

    def terminating(self, change: RunChange) -> None: ...

    def committing(self) -> None: ...

    def committed(self, commit: Commit) -> None: ...

    def lose(self, partitions: set[int]) -> None: ...


class RunLoop:
    def __init__(
        self,
        store: Store,
        plans: PlanCache,
        reader: RunLoader,
        decider: Decider,
        quotas: Quotas,
        surroundings: Surroundings,
        background: Background,
        now_ms: Callable[[], int],
    ) -> None:
        self._plans = plans
        self._surroundings = surroundings
        self._now_ms = now_ms
        self._slicer = TimeSlicer(self._handle_now, now_ms)
        self.handle = self._slicer.submit
        self.group_commit = GroupCommit(store, self, quotas.grew, surroundings.committing)
        self.child_queue = children = ChildQueue(quotas, self._take_queued)
        self.run_cache = RunCache(
            reader, self.group_commit, quotas, background, self._arrived, children.room_was_made
        )
        self._run_creator = RunCreator(
            plans, quotas, self.run_cache, children, self._slicer, background, now_ms, self._created
        )
        self.set_aside_runs = SetAsideRuns(
            self.run_cache, self.group_commit, now_ms, surroundings.terminating
        )
        self.compensation_client = CompensationClient(
            decider, self.decide, now_ms, self.set_aside_runs.crashed
        )
        self.waiters = Waiters()

    def _handle_now(self, run_id: str, partition: int, request: RunRequest, reply: Reply) -> None:
        run = self.run_cache.live.get(run_id)
        if run is not None:
            self._handle_live(run, request, reply)
        elif waiting := self.child_queue.waiting.get(run_id):
            waiting[1].append((request, reply))
        elif type(request) is Begin and request.expect_new and run_id not in self.run_cache.loading:
            self._run_creator.begin(run_id, partition, request, reply)
        else:
            self.run_cache.enqueue(run_id, partition, request, reply)

    def decide(self, run: LiveRun, command: commands.AnyCommand, reply: Reply) -> None:
        state = run.state
        change = self.group_commit.change_of(run, state.next_sequence)
        record_count = state.record_count
        try:
            step = self._slicer.step(state, command)
        except Exception as error:
            is_refusal = isinstance(error, FlowkeelError) and state.record_count == record_count
            if is_refusal and not _would_come_again(command):
                change.answers.append((reply, error))
            else:
                self.set_aside_runs.crashed(run, f"taking the command {type(command).__name__}", error)
                again = FlowkeelError("service_unavailable", "the run is being recreated", retry_after_ms=100)
                reply(Redo.AT_ONCE if run.stored else again)
            return
        change.records += step.records
        for effect in step.effects:
            if type(effect) is not AskCompensationService:
                change.effects.append(effect)
            elif effect.action is None:
                self.compensation_client.ask(run, None, ignore)
            else:
                self.compensation_client.ask(run, effect.action, reply)
                reply = ignore
        change.answers.append((reply, step.refusal or step.reply))
        if run.consults and not change.effects:
            self.group_commit.defer(run)  # until the compensation service's next decision

    def _reissue(self, run: LiveRun, *, from_start: bool = True) -> None:
        """Perform again what the run is waiting on. A large map's tasks take several commits."""
        change = self.group_commit.change_of(run, run.state.next_sequence)
        try:
            if from_start or not run.to_reissue:
                run.to_reissue = iter(machine.outstanding(run.state))
            effects, has_more = self._slicer.take(run.to_reissue)
        except Exception as error:
            self.set_aside_runs.crashed(run, "taking up its work", error)
            return
        change.reissued = effects if from_start else (change.reissued or []) + effects
        if not has_more:
            run.to_reissue = None
        if any(type(effect) is AskCompensationService for effect in effects):
            self.compensation_client.ask(run, None, ignore)

    def _handle_live(self, run: LiveRun, request: RunRequest, reply: Reply) -> None:
        if run.aside and not _needs_no_step(run, request):
            self.set_aside_runs.handle(run, run.aside, request, reply)
        elif type(request) is Tell:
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
            self._reissue(run)
            reply(None)
        elif type(request) is IsWanted:
            state = run.state
            is_wanted = request.token in state.tasks or bool(
                state.compensation and request.token in state.compensation.tokens
            )
            self.group_commit.change_of(run, state.next_sequence).answers.append((reply, is_wanted))
        elif type(request) is Retry:
            reply(False)
        elif type(request) is Terminate:
            reply(not_set_aside())

    def _await(self, run: LiveRun, request: Await, reply: Reply) -> None:
        if run.changes:
            self.waiters.add(run.run_id, request, reply)
        else:
            self.waiters.answer_or_add(_unchanged(run), request, reply, existed=False)

    def _created(self, run: LiveRun, step: Step, request: Begin, reply: Reply) -> None:
        self.run_cache.add(run)
        change = self.group_commit.change_of(run, 0)
        change.records = step.records
        change.begins = [(reply, request, False)]
        for effect in step.effects:
            if type(effect) is AskCompensationService:
                self.compensation_client.ask(run, None, ignore)
            else:
                change.effects.append(effect)

    def _begin_again(self, run: LiveRun, request: Begin, reply: Reply) -> None:
        state = run.state
        change = self.group_commit.change_of(run, state.next_sequence)
        if (state.fingerprint, state.program.workflow_id) == (
            request.command.fingerprint,
            request.workflow_id,
        ):
            change.begins = [*(change.begins or ()), (reply, request, True)]
        else:
            message = "the idempotency key or request id was already used for a different request"
            change.answers.append((reply, FlowkeelError("idempotency_key_mismatch", message)))

    def _arrived(self, run_id: str, partition: int, rebuilt: Rebuilt | None, queued: Queued) -> None:
        if rebuilt is None:
            self.set_aside_runs.forget(run_id)
        else:
            row = rebuilt.row
            run = LiveRun(run_id, rebuilt.state, row.tenant, partition, row.summary, rebuilt.size_bytes)
            self.run_cache.add(run)
            self.set_aside_runs.arrived(run, rebuilt)
            if not run.aside:
                self._reissue(run)
        self._take_queued(run_id, partition, queued)

    def _take_queued(self, run_id: str, partition: int, queued: Queued) -> None:
        """Handle the requests that waited. A run that is neither in memory nor coming does not exist."""
        for request, reply in queued:
            if (
                run_id in self.run_cache.live
                or run_id in self.run_cache.loading
                or run_id in self.child_queue.waiting
            ):
                self.handle(run_id, partition, request, reply)
            elif type(request) is Begin:
                self._run_creator.begin(run_id, partition, request, reply)
            else:
                reply(no_such_run(run_id))

    def committed(self, commit: Commit, changes: list[RunChange]) -> None:
        now_ms = self._now_ms()
        for change in changes:
            change.run.changes -= 1
            change.run.stored = change.summary
            try:
                self._release(change, now_ms)
            except Exception:
                log.exception("acting on a commit failed", run_id=change.run.run_id)
        self._surroundings.committed(commit)

    def _release(self, change: RunChange, now_ms: int) -> None:
        run = change.run
        if not run.discarded:
            if self.set_aside_runs.retries and change.records:
                self.set_aside_runs.forget(run.run_id)
            try:
                self._surroundings.perform(change)
            except Exception as error:
                self.set_aside_runs.crashed(run, "handing out its work", error)
        if not run.discarded and change.due_at_ms != run.timer_due_ms:
            self._arm(run, change.due_at_ms, now_ms)
        for reply, answer in change.answers:
            reply(answer)
        self.waiters.notify(change)
        for reply, request, existed in change.begins or ():
            if run.discarded:
                reply(Redo.MAYBE_TAKEN)
            else:
                self.waiters.answer_or_add(change, request, reply, existed)
        if run.to_reissue and change.reissued and not run.discarded:
            self._reissue(run, from_start=False)
        if not run.changes and not run.discarded:
            self.run_cache.rest(change, now_ms)

    def refused(self, refusal: CommitRefused, changes: list[RunChange]) -> None:
        for tenant in refusal.stale_tenants:
            self._plans.doubt_latest(tenant)
        self._surroundings.lose(refusal.lost_partitions)
        for change in changes:
            run = change.run
            if run.discarded:
                continue
            if run.run_id in refusal.existing_runs:
                self.run_cache.discard(run)
                self.run_cache.load(run.run_id, run.partition)
            elif run.stored is None and run.revision is not None and run.tenant in refusal.stale_tenants:
                self.run_cache.discard(run)

    def abandoned(self, change: RunChange) -> None:
        for reply, *_ in (*(change.begins or ()), *change.answers):
            reply(Redo.AT_ONCE)

    def unwritable(self, change: RunChange) -> None:
        run = change.run
        self.set_aside_runs.crashed(run, "storing its next step")
        for reply, *_ in (*(change.begins or ()), *change.answers):
            reply(Redo.AT_ONCE if run.stored and not run.aside else scheduler_failed())

    def drop(self, partitions: set[int]) -> None:
        for part in (self._slicer, self.child_queue, self.set_aside_runs):
            part.drop(partitions)
        self.run_cache.discard_partitions(partitions)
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


def _would_come_again(command: commands.AnyCommand) -> bool:
    """Refusing these would only repeat them: the run cannot move without them, and no caller waits."""
    return type(command) is commands.Tick or (
        type(command) is commands.CompensationDecided and not command.action
    )


def _needs_no_step(run: LiveRun, request: RunRequest) -> bool:
    """A wait is answered from the run's row, unless it is for a result that cannot be read."""
    assert run.aside
    has_lost_result = run.aside.summary.ended_at_ms is not None and run.state.terminal is None
    return isinstance(request, Await | Begin) and not has_lost_result


def _unchanged(run: LiveRun) -> RunChange:
    change = RunChange(run, run.state.next_sequence)
    change.seal()
    return change
