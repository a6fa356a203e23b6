"""Tracks one tenant's tasks and workers: offers, connections, results, timeouts and lost workers."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Final, Literal

from flowkeel.engine.commands import TaskFailed, TaskInterrupted, TaskStreamed, TaskSucceeded
from flowkeel.engine.effects import RunTask
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import partition_of, run_of_token
from flowkeel.scheduler.background import RETRY_S
from flowkeel.scheduler.cluster.requests import IsWanted
from flowkeel.scheduler.cluster.router import Router
from flowkeel.scheduler.tasks.dispatcher import Dispatcher, WaitReason
from flowkeel.scheduler.tasks.failover_checkpoint import Checkpoint
from flowkeel.scheduler.tasks.queues_and_sessions import (
    ALONE_LOSSES,
    Phase,
    Session,
    TaskWatcher,
    TrackedAttempt,
    TypeQueue,
)
from flowkeel.scheduler.tasks.result_delivery import ResultDelivery
from flowkeel.scheduler.tasks.throttles import ThrottleState

Cause = Literal["timeout", "lost", "lost_together", "orphaned", "withdrawn", "circuit_open", "shelved"]

# A task that its run's present owner has not offered by then may be stale, so its run is asked.
_UNOFFERED_S: Final = 5.0
_BACKLOG_CHUNKS: Final = 1000
_CATCH_UP_S: Final = 0.005


class Broker:
    def __init__(
        self, router: Router, checkpoint: Checkpoint, lease_ends_at: Callable[[], float], grace_ends_at: float
    ) -> None:
        self._router = router
        self._checkpoint = checkpoint
        refused = partial(self._interrupt, cause="circuit_open")
        self._dispatcher = Dispatcher(checkpoint, lease_ends_at, grace_ends_at, self._started, refused)
        self._reports = ResultDelivery(router, self._all_recorded, self._report_dropped)
        self._loop = asyncio.get_running_loop()
        self._attempts: dict[str, TrackedAttempt] = {}
        self._sessions: dict[Session, None] = {}
        self._never_delivered: set[str] = (
            set()
        )  # their runs were told so, so a late offer must not start them
        self.closed = False
        self.watcher: TaskWatcher | None = None
        self.queues = checkpoint.queues

    def offer(self, task: RunTask, epoch: int, *, recovered: bool, stopped: bool = False) -> None:
        attempt = self._attempts.get(task.token)
        if attempt is not None:
            attempt.epoch = epoch
            if attempt.task is None:
                attempt.task = task
                self._dispatcher.unoffered.discard(task.token)
                if attempt.phase is Phase.HELD:
                    self._watch(attempt)
        elif recovered or task.token in self._never_delivered:
            attempt = self._attempts[task.token] = TrackedAttempt(task.token, task, Phase.UNCLAIMED, epoch)
            self._count_against_cap(attempt, task)
            self._interrupt_at(max(self._dispatcher.grace_ends_at, self._loop.time()), attempt, "orphaned")
        else:
            queue = self._queue_of(task)
            attempt = self._attempts[task.token] = TrackedAttempt(task.token, task, Phase.QUEUED, epoch)
            attempt.queued_at = now = self._loop.time()
            may_skip_queue = not (
                stopped or queue.waiting or task.throttle or now > self._dispatcher.lease_ends_at()
            )
            if may_skip_queue and self._dispatcher.hand_out(queue, task, attempt, now):
                return
            queue.add(task, attempt)
            if not stopped and not (
                queue.throttle and self._dispatcher.refuse_if_open(queue.throttle, attempt)
            ):
                self._dispatcher.dispatch(queue)
        if stopped:
            self.stop(task.token, abandon=False)

    def stop(self, token: str, *, abandon: bool) -> None:
        attempt = self._attempts.get(token)
        if attempt is None or attempt.phase is Phase.REPORTED:
            return
        attempt.stopping = True
        if attempt.phase is Phase.QUEUED:
            self._interrupt(attempt, "withdrawn")
            return
        if attempt.session:
            attempt.session.outbox.put(("abandoned" if abandon else "stop", token))
        if abandon:
            self._settle(attempt)
            del self._attempts[token]

    def withdraw(self, run_id: str) -> None:
        for token in [token for token in self._attempts if run_of_token(token) == run_id]:
            self.stop(token, abandon=True)

    def owners_changed(self) -> None:
        """A run's former owner may have died after it gave a task up, and before it said so."""
        self._loop.call_later(_UNOFFERED_S, self._check_former_owners_tasks)

    def connect(
        self,
        type_ids: Iterable[str],
        capacity: int,
        held: dict[str, float],
        type_capacities: Mapping[str, int] | None = None,
    ) -> Session:
        """`held` gives the seconds that each of the worker's tasks has run. Call `fill` after its results."""
        session = Session(capacity, type_capacities or {})
        self._sessions[session] = None
        for type_id in dict.fromkeys(type_ids):
            session.queues.append(self.queues[type_id])
            self.queues[type_id].sessions.append(session)
        for token, elapsed_s in held.items():
            self._present(session, token, elapsed_s)
        self._checkpoint.save_soon()
        return session

    def drain(self, session: Session) -> None:
        while session.queues:
            session.queues.pop().sessions.remove(session)
            self._checkpoint.save_soon()

    def disconnect(self, session: Session, grace_s: float) -> None:
        if session not in self._sessions:
            return
        self.drain(session)
        del self._sessions[session]
        for token in session.held:
            attempt = self._attempts.get(token)
            if attempt and attempt.session is session and attempt.phase is Phase.HELD:
                # The worker may have reconnected already, and hold the task on another stream.
                attempt.session = next((other for other in self._sessions if token in other.held), None)
                if attempt.session is None:
                    attempt.phase = Phase.UNCLAIMED
                    in_company = len(session.held) > 1
                    self._interrupt_at(
                        self._loop.time() + grace_s, attempt, "lost_together" if in_company else "lost"
                    )

    def streamed(self, session: Session, chunk: TaskStreamed) -> None:
        attempt = self._attempts.get(chunk.token)
        if attempt is None:
            attempt = self._attempts[chunk.token] = TrackedAttempt(chunk.token, None, Phase.UNCLAIMED)
            self._present(session, chunk.token, 0)
        if attempt.phase in (Phase.HELD, Phase.UNCLAIMED):
            self._reports.add(attempt, chunk)

    async def catch_up(self, token: str) -> None:
        """Wait while too many of the attempt's chunks are on their way to the log."""
        while (attempt := self._attempts.get(token)) and len(attempt.backlog or ()) > _BACKLOG_CHUNKS:
            await asyncio.sleep(_CATCH_UP_S)

    def finished(self, session: Session, result: TaskSucceeded | TaskFailed) -> None:
        """Call `fill` afterwards."""
        token = result.token
        session.held.pop(token, None)
        attempt = self._attempts.get(token)
        if attempt is None:
            attempt = self._attempts[token] = TrackedAttempt(token, None, Phase.UNCLAIMED)
        elif attempt.phase is Phase.QUEUED:  # no worker has had it, so the result is of some other task
            session.outbox.put(("acknowledged", token))
            return
        attempt.reporters += (session,)
        if attempt.phase is Phase.REPORTED:
            return
        if attempt.counted_by and (isinstance(result, TaskSucceeded) or result.retryable):
            self._count_outcome(attempt, failed=isinstance(result, TaskFailed))
        if self.watcher and attempt.task:
            outcome = "failed" if isinstance(result, TaskFailed) else "succeeded"
            ran_s = self._loop.time() - attempt.started_at if attempt.phase is Phase.HELD else None
            self.watcher.ended(attempt.task.type_id, outcome, ran_s)
        self._settle(attempt)
        self._reports.add(attempt, result)

    def fill(self, session: Session) -> None:
        """Node types take turns, so that a deep queue of one does not starve the worker's others."""
        if self.closed:
            return
        queues = [queue for queue in session.queues if queue.waiting]
        session.queues.rotate(-1)
        while queues and len(session.held) < session.capacity:
            queues = [queue for queue in queues if self._dispatcher.start_one(queue)]

    def tick(self) -> None:
        """Call a few times a second."""
        self.dispatch_all()
        self._checkpoint.review()

    def dispatch_all(self) -> None:
        for queue in [] if self.closed else list(self.queues.values()):
            self._dispatcher.dispatch(queue)

    def why_queued(self, token: str) -> WaitReason | None:
        """None when it is not held up: a worker runs it, or its outcome is on the way to the log."""
        attempt = self._attempts.get(token)
        if attempt is None or attempt.task is None or attempt.phase in (Phase.HELD, Phase.REPORTED):
            return None
        if attempt.phase is Phase.UNCLAIMED:
            return WaitReason("worker", "waits for a worker that may have it to connect again")
        return self._dispatcher.why_queued(attempt.task)

    def close(self) -> list[str]:
        """Send the workers elsewhere, and return the tokens that none of them ever saw."""
        self.closed = True
        unseen = [
            token for queue in self.queues.values() for line in queue.waiting.values() for token in line
        ]
        for session in list(self._sessions):
            self.drain(session)
            session.outbox.close()
        for attempt in self._attempts.values():
            self._settle(attempt)
        self._checkpoint.close()
        return unseen

    def _queue_of(self, task: RunTask) -> TypeQueue:
        queue = self.queues[task.type_id]
        if task.throttle:
            # The latest task brings the type's latest declaration.
            queue.throttle = queue.throttle or ThrottleState(task.throttle)
            queue.throttle.limits = task.throttle
        return queue

    def _started(self, attempt: TrackedAttempt, task: RunTask) -> None:
        if self.watcher:
            self.watcher.started(task.type_id, attempt.started_at - attempt.queued_at)
        if task.throttle or task.timeout_ms:
            self._watch(attempt)

    def _present(self, session: Session, token: str, elapsed_s: float) -> None:
        session.held[token] = None
        attempt = self._attempts.setdefault(token, TrackedAttempt(token, None, Phase.UNCLAIMED))
        if attempt.phase in (Phase.HELD, Phase.UNCLAIMED):
            attempt.phase, attempt.session = Phase.HELD, session
            attempt.started_at = self._loop.time() - elapsed_s
            self._watch(attempt)
        if attempt.phase is not Phase.HELD:
            session.outbox.put(("abandoned", token))
        elif attempt.stopping:
            session.outbox.put(("stop", token))

    def _watch(self, attempt: TrackedAttempt) -> None:
        """Count a task that a worker holds against its cap, and start its clock."""
        if attempt.timer:
            attempt.timer.cancel()
            attempt.timer = None
        task = attempt.task
        if task is None:
            self._dispatcher.unoffered.add(attempt.token)
            attempt.timer = self._loop.call_later(_UNOFFERED_S, self._ask_if_wanted, attempt)
            return
        if attempt.session and attempt.token in attempt.session.held:
            attempt.session.held[attempt.token] = task
        self._count_against_cap(attempt, task)
        if task.timeout_ms:
            self._interrupt_at(attempt.started_at + task.timeout_ms / 1000, attempt, "timeout")

    def _count_against_cap(self, attempt: TrackedAttempt, task: RunTask) -> None:
        if task.throttle and not attempt.counted_by:
            attempt.counted_by = self._queue_of(task)
            assert attempt.counted_by.throttle
            attempt.counted_by.throttle.running += 1

    def _check_former_owners_tasks(self) -> None:
        for token, attempt in [] if self.closed else list(self._attempts.items()):
            if attempt.task and attempt.epoch < self._router.epoch_of(partition_of(run_of_token(token))):
                self._ask_if_wanted(attempt)

    def _ask_if_wanted(self, attempt: TrackedAttempt) -> None:
        def answered(wanted: Any) -> None:
            is_stale = wanted is False or (isinstance(wanted, FlowkeelError) and wanted.code == "not_found")
            if is_stale and not self.closed:
                self.stop(attempt.token, abandon=True)

        self._router.call(run_of_token(attempt.token), IsWanted(attempt.token), answered)

    def _count_outcome(self, attempt: TrackedAttempt, *, failed: bool) -> None:
        throttle = attempt.counted_by.throttle if attempt.counted_by else None
        if throttle and attempt.task and not attempt.task.forward_effect_id and not attempt.stopping:
            if failed:
                throttle.failed(self._loop.time())
                if throttle.limits.circuit_breaker:
                    self._checkpoint.save_soon()
            else:
                throttle.succeeded()

    def _interrupt_at(self, when: float, attempt: TrackedAttempt, cause: Cause) -> None:
        if attempt.timer:
            attempt.timer.cancel()
        attempt.timer = self._loop.call_at(when, self._interrupt, attempt, cause)

    def _interrupt(self, attempt: TrackedAttempt, cause: Cause) -> None:
        task, token = attempt.task, attempt.token
        earlier: list[TaskInterrupted] = []
        if cause == "orphaned" and not self._checkpoint.loaded:
            self._interrupt_at(self._loop.time() + RETRY_S, attempt, cause)
            return
        if cause == "orphaned" and task and not self._checkpoint.may_have_left(task):
            self._never_delivered.add(token)
            earlier.append(TaskInterrupted(token, "shelved"))
        elif cause == "lost_together" and task and task.losses < ALONE_LOSSES:
            cause = "lost"  # it counts, which moves the task towards running alone, and cannot yet fail it
        elif cause == "lost_together" and task:
            self._dispatcher.selector.lost_together(task)
        elif cause == "timeout":
            self._count_outcome(attempt, failed=True)
        if self.watcher and task:
            self.watcher.ended(task.type_id, cause, None)
        if attempt.session:
            attempt.session.outbox.put(("abandoned", token))
        self._settle(attempt)
        self._reports.add(attempt, *earlier, TaskInterrupted(token, cause))

    def _settle(self, attempt: TrackedAttempt) -> None:
        if attempt.phase is Phase.QUEUED and attempt.task:
            self.queues[attempt.task.type_id].remove(attempt.task)
        elif attempt.task is None:
            self._dispatcher.unoffered.discard(attempt.token)
        attempt.phase = Phase.REPORTED
        if attempt.timer:
            attempt.timer.cancel()
            attempt.timer = None
        if (queue := attempt.counted_by) and queue.throttle:
            attempt.counted_by = None
            queue.throttle.running -= 1
            if queue.waiting:
                self._loop.call_soon(self._dispatcher.dispatch, queue)

    def _report_dropped(self, attempt: TrackedAttempt) -> None:
        """Its run may offer the task again, and must not then be told that no worker ever had it."""
        if task := attempt.task:
            queue = self.queues[task.type_id]
            queue.inherited_ms = max(queue.inherited_ms, min(task.created_at_ms, queue.newest_ms))

    def _all_recorded(self, attempt: TrackedAttempt) -> None:
        if attempt.phase is Phase.REPORTED and not self.closed:
            self._attempts.pop(attempt.token, None)
            for session in attempt.reporters:
                session.outbox.put_unhurried(("acknowledged", attempt.token))
