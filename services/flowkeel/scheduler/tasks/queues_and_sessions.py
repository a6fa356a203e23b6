"""What a tenant's broker keeps track of: its workers, its tasks, and a queue for each node type."""

import asyncio
import enum
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Final, Literal, Protocol

from flowkeel.engine.commands import AnyCommand
from flowkeel.engine.effects import RunTask
from flowkeel.engine.nodes.task import MAX_REDELIVERIES
from flowkeel.scheduler.tasks.throttles import ThrottleState
from flowkeel.wire.send_queue import SendQueue

# A task to run, or a notice with the token that it is about.
ToWorker = RunTask | tuple[Literal["acknowledged", "stop", "abandoned", "draining", "alive"], str]

# A task that has lost two workers is a suspect, and runs beside few others. After three, it runs alone.
SUSPECT_LOSSES: Final = 2
ALONE_LOSSES: Final = MAX_REDELIVERIES


class TaskWatcher(Protocol):
    def started(self, type_id: str, waited_s: float) -> None: ...

    def ended(self, type_id: str, outcome: str, ran_s: float | None) -> None: ...


class Session:
    """One worker's stream."""

    def __init__(self, capacity: int, type_capacities: Mapping[str, int]) -> None:
        self.capacity = capacity
        self.type_capacities = type_capacities
        self.queues: deque[TypeQueue] = deque()
        self.held: dict[str, RunTask | None] = {}  # each takes up a place until the worker reports it
        self.kept_for: TrackedAttempt | None = None  # a task that is to run alone
        self.kept_until = 0.0
        self.outbox: SendQueue[ToWorker] = SendQueue()


class Phase(enum.Enum):
    QUEUED = enum.auto()
    HELD = enum.auto()
    UNCLAIMED = enum.auto()  # some worker may have it, and has a little while to say so
    REPORTED = enum.auto()  # its outcome is on the way to the log


@dataclass(slots=True, eq=False)
class TrackedAttempt:
    """One attempt at a task, from its offer until its outcome is in its run's log."""

    token: str
    task: RunTask | None  # None while a worker has reported holding it, and its run has yet to offer it
    phase: Phase
    epoch: int = 0  # of its run's owner, when that last offered it
    session: Session | None = None
    reporters: tuple[Session, ...] = ()  # all are acknowledged, since any of them may be a broken stream
    queued_at: float = 0.0
    started_at: float = 0.0
    stopping: bool = False
    timer: asyncio.TimerHandle | None = None
    counted_by: "TypeQueue | None" = None  # whose concurrency cap it counts against
    backlog: list[AnyCommand] | None = None  # reports that wait; None unless one is in flight


class TypeQueue:
    """Workflows take turns, so that one's large map or flood of runs does not hold up another."""

    def __init__(self) -> None:
        # A line for each workflow, next turn first. Each holds attempts by token, oldest first.
        self.waiting: OrderedDict[str | int, OrderedDict[str, TrackedAttempt]] = OrderedDict()
        self.sessions: deque[Session] = deque()
        self.throttle: ThrottleState | None = None
        self.timer: asyncio.TimerHandle | None = None
        # These three are times at which tasks were created. See failover_checkpoint.py.
        self.horizon_ms = -1  # no later task may be handed out until a later horizon is saved
        self.newest_ms = 0  # of the tasks that were handed out
        self.inherited_ms = 0  # an earlier broker may have handed out any task up to this
        self.pace = 0  # tasks that left the queue lately
        self.awaits_save = False  # a task waits only for the checkpoint to be saved

    def add(self, task: RunTask, attempt: TrackedAttempt) -> None:
        key = _line_of(task)
        if key not in self.waiting:
            self.waiting[key] = OrderedDict()
        self.waiting[key][task.token] = attempt

    def remove(self, task: RunTask) -> None:
        key = _line_of(task)
        line = self.waiting[key]
        del line[task.token]
        if not line:
            del self.waiting[key]

    def take_turn(self, task: RunTask) -> None:
        # Suspects keep their turn until a worker has its share of them. If they gave way after one, a task
        # that is to run alone would reserve the worker, and each suspect would run alone too.
        if task.losses != SUSPECT_LOSSES:
            self.waiting.move_to_end(_line_of(task))
        self.remove(task)
        self.pace += 1

    def heads(self) -> Iterator[TrackedAttempt]:
        """Each line's oldest, in the order of their turns."""
        return (next(iter(line.values())) for line in self.waiting.values())

    def has_suspects(self) -> bool:
        return SUSPECT_LOSSES in self.waiting or ALONE_LOSSES in self.waiting


def _line_of(task: RunTask) -> str | int:
    """Each workflow has a line. Suspects have their own, since they must wait where others can go."""
    return task.workflow_id if task.losses < SUSPECT_LOSSES else min(task.losses, ALONE_LOSSES)
