"""What a tenant's broker keeps track of: its workers, its tasks, and a queue for each node type."""

import asyncio
import enum
from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import Literal, Protocol

from flowkeel.scheduler.core.commands import AnyCommand
from flowkeel.scheduler.core.effects import RunTask
from flowkeel.scheduler.tasks.throttles import ThrottleState
from flowkeel.wire.outbox import Outbox

# A task to run, a word for the worker with the token that it is about.
ToWorker = RunTask | tuple[Literal["acknowledged", "stop", "draining"], str]


class TaskWatcher(Protocol):
    def started(self, type_id: str, waited_s: float) -> None: ...

    def ended(self, type_id: str, outcome: str, ran_s: float | None) -> None: ...


class Session:
    """One worker's stream."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.queues: deque[TypeQueue] = deque()
        self.held: dict[str, None] = {}  # tokens that take up a place until the worker reports them
        self.outbox: Outbox[ToWorker] = Outbox()


class Phase(enum.Enum):
    QUEUED = enum.auto()
    HELD = enum.auto()
    UNCLAIMED = enum.auto()  # some worker may have it, and has a little while to say so
    REPORTED = enum.auto()  # its outcome is on the way to the log


class Attempt:
    __slots__ = (
        "backlog",
        "counted_by",
        "epoch",
        "phase",
        "queued_at",
        "reporters",
        "session",
        "started_at",
        "stopping",
        "task",
        "timer",
        "token",
    )

    def __init__(self, token: str, task: RunTask | None, phase: Phase, epoch: int = 0) -> None:
        self.token = token
        self.task = task  # None while only its worker has spoken of it
        self.phase = phase
        self.epoch = epoch  # of its run's owner, when that last offered it
        self.session: Session | None = None
        self.reporters: tuple[Session, ...] = ()  # a broken stream's copy of a result may be the last read
        self.queued_at = 0.0
        self.started_at = 0.0
        self.stopping = False
        self.timer: asyncio.TimerHandle | None = None
        self.counted_by: TypeQueue | None = None  # whose concurrency cap it counts against
        self.backlog: list[AnyCommand] | None = None  # not None while a report is in flight


class TypeQueue:
    """Workflows take turns, so that one's large map or flood of runs does not hold up another."""

    def __init__(self) -> None:
        # By workflow, next turn first, and then by token, oldest first.
        self.waiting: OrderedDict[str, OrderedDict[str, Attempt]] = OrderedDict()
        self.sessions: deque[Session] = deque()
        self.throttle: ThrottleState | None = None
        self.timer: asyncio.TimerHandle | None = None

    def add(self, task: RunTask, attempt: Attempt) -> None:
        if task.workflow_id not in self.waiting:
            self.waiting[task.workflow_id] = OrderedDict()
        self.waiting[task.workflow_id][task.token] = attempt

    def remove(self, task: RunTask) -> None:
        line = self.waiting[task.workflow_id]
        del line[task.token]
        if not line:
            del self.waiting[task.workflow_id]

    def take_turn(self, task: RunTask) -> None:
        self.waiting.move_to_end(task.workflow_id)
        self.remove(task)

    def heads(self) -> Iterator[Attempt]:
        """Each workflow's oldest, in the order of their turns."""
        return (next(iter(line.values())) for line in self.waiting.values())

    def free_session(self) -> Session | None:
        """Workers take turns."""
        sessions = self.sessions
        for _ in range(len(sessions)):
            session = sessions[0]
            sessions.rotate(-1)
            if len(session.held) < session.capacity:
                return session
        return None
