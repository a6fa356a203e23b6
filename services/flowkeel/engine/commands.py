"""All that can be asked of one run. Commands travel between replicas, so each can be encoded."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.masking import Secret
from flowkeel.model.operator import OperatorAction
from flowkeel.model.records import Record

Allowance = tuple[int, int | None]  # node executions, and loop rounds unless those have no limit


class Command(Struct, tag=True, array_like=True, gc=False):
    pass


class Start(Command):
    """Create the run. Refused, with no record, when the inputs or options are wrong."""

    workflow_id: str
    inputs_json: str
    principal: str = ""
    plan_digest: str = ""  # a child's is its parent's; empty means the latest
    configurable_json: str = ""
    tags: tuple[str, ...] = ()
    metadata_json: str = ""
    fingerprint: str = ""  # of a keyed request, to tell its repeat from another use of the key
    parent_id: str = ""
    depth: int = 0
    unset: tuple[str, ...] = ()  # variables that arrive unset, whatever their default
    slot_key: str = ""  # of a schedule that queues: a limit of 1, on this key if the plan has none
    traceparent: str = ""
    tracestate: str = ""
    secret_parts: dict[str, list[Any]] | None = None  # what a parent built each sensitive input from
    echoes: Sequence[Secret] = ()  # secrets that a task repeated, and that are among a child's inputs
    held_slots: tuple[str, ...] = ()  # the concurrency keys that a child's ancestors hold
    limits: dict[str, int] | None = None  # those that a child's parent runs under, as `Program.pinned`
    allowance: Allowance | None = None  # a child's first share of its parent's budgets


class Fork(Command):
    """Create the run from another run's log."""

    source_id: str
    source_records: list[Record]
    mode: Literal["replay", "branch", "resume"]
    from_sequence: int | None = None
    overlay_json: str = ""
    principal: str = ""
    fingerprint: str = ""


class ReserveResume(Command):
    """A fork's claim to resume this failed run. Once it is granted, the effects are the fork's to undo."""

    fork_id: str
    principal: str


class Admit(Command):
    """A run that waited for a concurrency slot has one."""


class Tick(Command):
    """Fire every timer that is due."""


class Cancel(Command):
    reason: str = ""
    principal: str = ""
    parent_id: str = ""


class Pause(Command):
    reason: str = ""
    immediate: bool = False


class Resume(Command):
    reason: str = ""


class TaskSucceeded(Command):
    token: str
    outputs_json: str


class TaskFailed(Command):
    """`declared` is a NodeError: the node itself says that it had no effect."""

    token: str
    code: str
    message: str
    details_json: str = ""
    retryable: bool = True
    declared: bool = False


class TaskStreamed(Command):
    token: str
    index: int  # from 0; one seen before is dropped
    chunk_json: str


class TaskInterrupted(Command):
    """An attempt ended with no report from a worker. The causes:

    - `timeout`, `lost`: a worker had it. Only `lost` counts against its redeliveries.
    - `lost_together`: its worker was lost while it held other tasks too.
    - `orphaned`: a scheduler that may have handed it out is gone.
    - `withdrawn`, `circuit_open`: it was stopped, or refused, before any worker saw it.
    - `shelved` ends nothing. It says that no worker has had the task, so a later `orphaned` leaves no doubt.
    """

    token: str
    cause: Literal["timeout", "lost", "lost_together", "orphaned", "withdrawn", "circuit_open", "shelved"]


class ChildOutcome(Struct, array_like=True):
    """What a parent may know of an ended child. Values are not masked."""

    status: str
    outputs: dict[str, Any]
    variables: dict[str, Any]
    error: Failure | None = None
    skipped_terminals: tuple[str, ...] = ()
    compensation_status: str = "none"
    has_effects: bool = False  # some compensable or irreversible effect still stands
    secret_parts: dict[str, list[Any]] | None = None  # what each sensitive variable was built from
    traits: tuple[str, ...] = ()  # what its caller's own undo must know: see compensation/facts.py
    echoes: Sequence[Secret] = ()  # secrets that a task repeated, and that are among these values
    spent: tuple[int, int] = (0, 0)  # node executions and loop rounds, its own children's included


class AskBudget(Command):
    """A child needs this much in all. The answer is a `GrantBudget`, once the parent can spare it."""

    child_id: str
    needed: Allowance


class GrantBudget(Command):
    allowance: Allowance


class ParentEnded(Command):
    """The parent reached a `core.end`, so the child ends in the same way, with nothing undone."""


class ChildEnded(Command):
    child_id: str
    outcome: ChildOutcome


class ChildRefused(Command):
    child_id: str
    failure: Failure


class ResolveInterrupt(Command):
    """Names the interrupt by its id, or by its node. Replies with the run's status."""

    node_id: str
    interrupt_id: str
    resume_json: str
    principal: str
    request_id: str = ""  # a repeat changes nothing, even if a loop has opened the same gate again

    def check_node(self, asker: str | None) -> None:
        if self.node_id and self.node_id != asker:
            message = f"that interrupt is not one of the node {self.node_id}; name the node or the interrupt"
            raise FlowkeelError("validation_error", message)


class Signal(Command):
    """Replies with whether the signal was new."""

    name: str
    payload_json: str
    signal_id: str = ""
    principal: str = ""


class Operate(Command):
    action: OperatorAction


class NoteRefusal(Command):
    """Audit an action that was refused before it reached the run."""

    principal: str
    action: str
    reason: str


class CompensationDecided(Command):
    """The compensation service's answer. It changes the plan only if the log has not grown since."""

    decision: Any  # a compensation_decisions_pb2.Decision; it never travels between replicas
    action: OperatorAction | None = None  # of the `AskCompensationService` that it answers


class CedeEffect(Command):
    """A fork asks for the sole right to undo an effect that it inherited from this run."""

    effect_id: str
    fork_id: str


class Answered(Command):
    """The other run has taken, or refused, what a `Send` effect asked of it."""

    key: str
    refusal: Failure | None = None


class ChildCompensated(Command):
    """A child's compensation has finished or is held. `compensation_status` says how far it got."""

    child_id: str
    compensation_status: str


AnyCommand = (
    Start
    | ReserveResume
    | Admit
    | Tick
    | Cancel
    | Pause
    | Resume
    | TaskSucceeded
    | TaskFailed
    | TaskStreamed
    | TaskInterrupted
    | AskBudget
    | GrantBudget
    | ParentEnded
    | ChildEnded
    | ChildRefused
    | ResolveInterrupt
    | Signal
    | Operate
    | NoteRefusal
    | CompensationDecided
    | CedeEffect
    | Answered
    | ChildCompensated
)
