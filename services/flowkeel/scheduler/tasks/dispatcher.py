"""Hands queued tasks to workers as far as capacities and throttles allow, and says why one must wait."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil
from typing import Literal, NamedTuple

from flowkeel.engine.effects import RunTask
from flowkeel.scheduler.tasks.failover_checkpoint import Checkpoint
from flowkeel.scheduler.tasks.queues_and_sessions import (
    ALONE_LOSSES,
    SUSPECT_LOSSES,
    Phase,
    TrackedAttempt,
    TypeQueue,
)
from flowkeel.scheduler.tasks.throttles import ThrottleState
from flowkeel.scheduler.tasks.worker_selection import WorkerSelector


class WaitReason(NamedTuple):
    kind: Literal["worker", "limit", "database", "peer"]
    sentence: str


@dataclass
class Dispatcher:
    checkpoint: Checkpoint
    lease_ends_at: Callable[[], float]  # after this, another replica may be hosting the tenant's queues
    grace_ends_at: float  # until this, workers may still present tasks that an earlier broker gave them
    started: Callable[[TrackedAttempt, RunTask], None]
    refused: Callable[[TrackedAttempt], None]  # by an open circuit breaker
    selector: WorkerSelector = field(default_factory=WorkerSelector)
    unoffered: set[str] = field(default_factory=set)  # tokens that workers hold, of types not known yet
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)

    def dispatch(self, queue: TypeQueue) -> None:
        """Start all of the queue's tasks that can start."""
        while queue.waiting and self.start_one(queue):
            pass

    def start_one(self, queue: TypeQueue) -> bool:
        """Returns whether a task left the queue."""
        now = self._loop.time()
        if now > self.lease_ends_at():
            return False
        for attempt in queue.heads():
            task = attempt.task
            assert task
            throttle = queue.throttle if task.throttle else None
            if throttle and self.refuse_if_open(throttle, attempt):
                return True
            if throttle and self._is_throttled(queue, throttle, now):
                return False
            if self.hand_out(queue, task, attempt, now):
                queue.take_turn(task)
                if throttle:
                    throttle.started(now)
                return True
            if not queue.has_suspects():  # the other lines' tasks would fare the same
                break
        return False

    def refuse_if_open(self, throttle: ThrottleState, attempt: TrackedAttempt) -> bool:
        """An undo is never refused by a circuit breaker."""
        task = attempt.task
        if not (
            task and task.throttle and not task.forward_effect_id and throttle.is_open(self._loop.time())
        ):
            return False
        self.refused(attempt)
        return True

    def why_queued(self, task: RunTask) -> WaitReason:
        type_id, now = task.type_id, self._loop.time()
        queue = self.checkpoint.queues[type_id]
        throttle = queue.throttle if task.throttle else None
        if not queue.sessions:
            return WaitReason("worker", f"waits for a worker: none serves {type_id}")
        if throttle and self._is_at_cap(queue, now):
            cap = throttle.limits.max_concurrency
            return WaitReason("limit", f"waits for the concurrency cap of {type_id} ({cap} at once)")
        if throttle and (rate := throttle.limits.rate_limit) and (wait_s := throttle.rate_wait_s(now)):
            limit = f"the rate limit of {type_id} ({rate.count} in {rate.per_ms} ms)"
            return WaitReason("limit", f"waits for {limit}, for at least {ceil(wait_s)} s more")
        if queue.awaits_save or now > self.lease_ends_at():
            why = "waits for the database, which must confirm that tasks may be handed out"
            return WaitReason("database", why)
        if task.losses >= SUSPECT_LOSSES:
            why = f"waits to run apart from other tasks, since it lost {task.losses} workers"
            return WaitReason("worker", why)
        workers = len(queue.sessions)
        who = (
            f"the one that serves {type_id} is" if workers == 1 else f"the {workers} that serve {type_id} are"
        )
        return WaitReason("worker", f"waits for a worker: {who} busy")

    def hand_out(self, queue: TypeQueue, task: RunTask, attempt: TrackedAttempt, now: float) -> bool:
        if (session := self.selector.session_for(queue, attempt, task, now)) is None:
            return False
        if task.created_at_ms > queue.horizon_ms or (
            task.throttle and queue.throttle and queue.throttle.lacks_permit()
        ):
            queue.awaits_save = True
            self.checkpoint.save_soon()
            return False
        queue.newest_ms = max(queue.newest_ms, task.created_at_ms)
        attempt.phase, attempt.session, attempt.started_at = Phase.HELD, session, now
        session.held[task.token] = task
        session.outbox.put(task, len(task.inputs_json))
        if task.losses >= ALONE_LOSSES:
            self.selector.keep(session, attempt, task, now)
        self.started(attempt, task)
        return True

    def _is_throttled(self, queue: TypeQueue, throttle: ThrottleState, now: float) -> bool:
        if self._is_at_cap(queue, now):
            return True
        wait_s = throttle.rate_wait_s(now)
        if wait_s and not queue.timer:
            queue.timer = self._loop.call_later(max(wait_s, 0.001), self._dispatch_when_due, queue)
        return wait_s > 0

    def _is_at_cap(self, queue: TypeQueue, now: float) -> bool:
        """After a failover, any running task whose type is not known yet may be of this one."""
        if queue.throttle is None or queue.throttle.limits.max_concurrency is None:
            return False
        if now < self.grace_ends_at and self.checkpoint.has_predecessor(queue):
            return True
        return queue.throttle.room_under_cap() <= len(self.unoffered)

    def _dispatch_when_due(self, queue: TypeQueue) -> None:
        queue.timer = None
        self.dispatch(queue)
