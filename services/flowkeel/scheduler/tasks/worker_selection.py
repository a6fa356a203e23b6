"""Chooses the worker for a task, and isolates a task that may be crashing its workers.

One loss is ordinary, and changes nothing. Tasks that were lost twice go to a worker a few at a time. One
that was lost three times gets a worker to itself, and only a loss there fails it.
"""

from typing import Final

from flowkeel.engine.effects import RunTask
from flowkeel.scheduler.tasks.queues_and_sessions import (
    ALONE_LOSSES,
    SUSPECT_LOSSES,
    Phase,
    Session,
    TrackedAttempt,
    TypeQueue,
)

_SUSPECTS_SHARE: Final = 16  # they get one in this many of a worker's places
_ALONE_S: Final = 10.0
_CLAIM_S: Final = 1.0  # for a task to take the worker that was kept for it, once its wait is over


class WorkerSelector:
    """A worker is reserved for one task only briefly, or a long task would hold up all others.

    The time grows whenever the task is again lost with others, so one that crashes late is caught too.
    """

    def __init__(self) -> None:
        self._alone_s: dict[str, float] = {}  # by effect id

    def session_for(
        self, queue: TypeQueue, attempt: TrackedAttempt, task: RunTask, now: float
    ) -> Session | None:
        """Workers take turns."""
        if task.losses >= ALONE_LOSSES:
            return self._session_alone(queue, attempt, task, now)
        sessions = queue.sessions
        for _ in range(len(sessions)):
            session = sessions[0]
            sessions.rotate(-1)
            if _has_place(session, task) and not (session.kept_for and _is_kept(session, now)):
                return session
        return None

    def keep(self, session: Session, attempt: TrackedAttempt, task: RunTask, now: float) -> None:
        """The session gets no other task for a while."""
        session.kept_for = attempt
        session.kept_until = now + self._alone_s.get(task.effect_id, _ALONE_S) + _CLAIM_S

    def lost_together(self, task: RunTask) -> None:
        self._alone_s[task.effect_id] = 4 * self._alone_s.get(task.effect_id, _ALONE_S)

    def _session_alone(
        self, queue: TypeQueue, attempt: TrackedAttempt, task: RunTask, now: float
    ) -> Session | None:
        kept = [session for session in queue.sessions if _is_kept(session, now)]
        session = next((each for each in kept if each.kept_for is attempt), None)
        if session is None:
            others = (each for each in queue.sessions if each not in kept)
            session = min(others, key=lambda each: len(each.held), default=None)
            if session is None:
                return None
            self.keep(session, attempt, task, now)
        has_waited = now >= session.kept_until - _CLAIM_S
        return session if not session.held or (has_waited and _has_place(session, task)) else None


def _is_kept(session: Session, now: float) -> bool:
    if session.kept_for and (now >= session.kept_until or session.kept_for.phase is Phase.REPORTED):
        session.kept_for = None
    return session.kept_for is not None


def _has_place(session: Session, task: RunTask) -> bool:
    held = session.held
    if len(held) >= session.capacity:
        return False
    if task.losses == SUSPECT_LOSSES:
        suspects = sum(1 for other in held.values() if other and other.losses == SUSPECT_LOSSES)
        if suspects * _SUSPECTS_SHARE >= session.capacity:
            return False
    most = session.type_capacities.get(task.type_id)
    return most is None or sum(1 for other in held.values() if other and other.type_id == task.type_id) < most
