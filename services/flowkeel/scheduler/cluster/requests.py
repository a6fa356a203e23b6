"""What can be asked of whichever replica owns a run, or hosts a tenant's task queues."""

import enum
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from flowkeel.engine.commands import AnyCommand, Fork, Start
from flowkeel.engine.effects import RunTask


class _Request(Struct, tag=True, array_like=True, gc=False):
    pass


class Begin(_Request):
    """Create the run unless it exists. Answered with `Progress`.

    `expect_new` skips the look-up and leaves it to the commit to notice a run that does exist.
    """

    command: Start | Fork
    workflow_id: str
    plan_digest: str = ""
    expect_new: bool = False
    wait: bool = False


class Tell(_Request):
    """Decide these in order. Answered, once durable, with the last one's reply."""

    commands: list[AnyCommand]
    from_caller: bool = False  # someone waits, and is refused while the run is set aside


class Retry(_Request):
    """Read a run that is set aside again, now. Answered with whether it was set aside."""


class Terminate(_Request):
    """End a run that is set aside, and undo nothing. Answered with its status."""

    reason: str
    principal: str
    is_forced: bool = True  # by `keep_effects`, as opposed to a cancel that has nothing to undo


class Explain(_Request):
    """Why the run does not move, as its owner sees it. Answered with pairs of a kind and a reason."""

    is_overdue: bool = False
    child_ids: tuple[str, ...] = ()


class Reissue(_Request):
    """Perform again every effect whose answer the run waits for."""


class IsWanted(_Request):
    """Whether the run still awaits this task's report."""

    token: str


class Await(_Request):
    """A long poll. Answered with `Progress`, or with None when the caller should ask again."""


class AwaitEnd(Await):
    pass


class AwaitCompensated(Await):
    """The run has ended and no compensation is under way."""


class AwaitEvents(Await):
    from_sequence: int
    until_end: bool


class Offer(_Request):
    """Queue a task. One that is `recovered` may be with a worker already, so it is never handed out."""

    task: RunTask
    epoch: int
    recovered: bool
    stopped: bool = False


class StopAttempt(_Request):
    token: str
    abandon: bool


class WhyQueued(_Request):
    """Answered with a dict from token to sentence, for those of these tasks that no worker runs."""

    tokens: list[str]


class Withdraw(_Request):
    """Stop and abandon every task of this run."""

    run_id: str


RunRequest = Begin | Tell | Reissue | IsWanted | AwaitEnd | AwaitCompensated | AwaitEvents | Retry | Terminate
QueueRequest = Offer | StopAttempt | WhyQueued | Withdraw
Request = RunRequest | QueueRequest | Explain


class Progress(Struct, array_like=True, gc=False):
    status: str
    compensation_status: str
    existed: bool = False
    result: bytes | None = None  # an encoded RunResult, once the run has ended
    records: bytes | None = None  # the log from the awaited event on, when one commit holds it


class Redo(enum.Enum):
    """An outcome that is no answer: the request must be routed again."""

    AT_ONCE = enum.auto()  # nothing was done, and what stood in the way is gone
    LOOK_UP = enum.auto()  # a Begin must no longer expect its run to be new
    NOT_TAKEN = enum.auto()
    MAYBE_TAKEN = enum.auto()


# Gets the answer, a FlowkeelError or a Redo.
Reply = Callable[[Any], None]
Queued = list[tuple[RunRequest, Reply]]


def ignore(outcome: Any) -> None:
    """The reply for a request whose sender does not wait."""
