"""What the engine asks the scheduler to do once a step's records are durable. Each is safe to repeat."""

from msgspec import Struct

from flowkeel.engine.commands import AnyCommand, Start
from flowkeel.model.node_types import Throttle
from flowkeel.model.operator import OperatorAction


class RunTask(Struct, array_like=True, gc=False):
    """Hand one attempt to a worker. `timeout_ms` runs from the moment that a worker gets it."""

    token: str
    type_id: str
    workflow_id: str
    node_id: str
    visit: int
    item: int | None
    attempt: int  # from 1
    effect_id: str
    inputs_json: str
    timeout_ms: int | None = None
    throttle: Throttle | None = None
    forward_effect_id: str = ""  # set on an undo, which ignores circuit breakers
    traceparent: str = ""
    tracestate: str = ""
    created_at_ms: int = 0  # of its delivery, as the log has it, so every owner of the run says the same
    losses: int = 0  # how often its worker was lost


class StopTask(Struct, gc=False):
    """Withdraw the task, or ask its worker to stop. With `abandon` no report is awaited."""

    token: str
    abandon: bool = False


class StartChild(Struct, gc=False):
    """Start the child and answer with `ChildEnded` or `ChildRefused`."""

    child_id: str
    start: Start


class ForgetChild(Struct, gc=False):
    """The child's end is no longer awaited. Every `StartChild` is followed by one."""

    child_id: str


class CompensateChild(Struct, gc=False):
    """Have a child undo its effects, and answer with `ChildCompensated` when that is finished or held."""

    child_id: str


class Send(Struct, gc=False):
    """Deliver a command to another run. With a `key`, answer with `Answered`."""

    run_id: str
    command: AnyCommand
    key: str = ""


class AskCompensationService(Struct, gc=False):
    """Ask the compensation service what to do next, and answer with `CompensationDecided`.

    With an `action`, whoever sent the command gets the reply of the step that applies the decision.
    """

    action: OperatorAction | None = None


Effect = RunTask | StopTask | StartChild | ForgetChild | CompensateChild | Send | AskCompensationService
