"""A run as a fold of its log. Only appliers change any of this, and nothing here forms a reference cycle."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, Literal

from msgspec import Struct, field

from flowkeel.expressions.scope import Scope
from flowkeel.model.errors import Failure
from flowkeel.model.masking import Secrets
from flowkeel.model.values import Json, JsonObject

if TYPE_CHECKING:
    from flowkeel.engine.compensation.state import CompensationState
    from flowkeel.engine.nodes.behaviour import Behaviour
    from flowkeel.engine.program import Program, ProgramNode

# A node's status. A ready node is about to start.
PENDING: Final = "pending"
READY: Final = "ready"
TO_SKIP: Final = "doomed"
RUNNING: Final = "running"
COMPLETED: Final = "completed"
FAILED: Final = "failed"
SKIPPED: Final = "skipped"
CANCELLED: Final = "cancelled"
UNSTARTED: Final = frozenset({PENDING, READY, TO_SKIP})
SETTLED: Final = frozenset({COMPLETED, FAILED, SKIPPED})  # the edges out of a cancelled node never settle

# Why a node was skipped, as its event's `x-cause`. The last two are also a cancelled node's `reason`.
DISABLED: Final = "disabled"
PARAMETER_MISSING: Final = "parameter-missing"
READ_UNAVAILABLE: Final = "read-unavailable"
UPSTREAM_FAILED: Final = "upstream-failed"
UPSTREAM_SKIPPED: Final = "upstream-skipped"
BRANCH_NOT_TAKEN: Final = "branch-not-taken"
CONDITION_FALSE: Final = "condition-false"
NO_FAILURE: Final = "no-failure"
RUN_STOPPING: Final = "run-stopping"
RUN_ENDED: Final = "run-ended"

# What is known of one delivery of a task, in the effect ledger's words.
CLAIMED: Final = "claimed"
RELEASED: Final = "released"
OUTCOME_UNKNOWN: Final = "escaped"

PARENT: Final = "its parent"  # in place of a `core.end` node's id

Parts = dict[str, list[Json]]  # by a sensitive value's name, the secrets that it was built from


def execution_key(node_id: str, visit: int, item: int | None) -> str:
    return f"{node_id}\0{visit}\0{item}"


class Interrupt(Struct):
    """An open question."""

    id: str
    payload: JsonObject  # of its `interrupt.requested`
    requested_at_ms: int
    votes: dict[str, str] = field(default_factory=dict)  # action by principal
    edit: JsonObject | None = None  # the `edit-accept` that the accepting votes are for


class Execution(Struct):
    """One visit of a node, or one item of a map, through all its attempts."""

    node: ProgramNode
    behaviour: Behaviour
    visit: int
    item: int | None
    started_at_ms: int
    inputs_json: str | None = None  # None when they are stable, or the node has none to keep
    effect_id: str = ""
    attempts: int = 1
    failures: int = 0
    losses: int = 0
    chunks: int = 0
    token: str = ""  # of the delivery that awaits a report
    child_id: str = ""
    due_at_ms: int | None = None  # of a backoff, a delay, a gate's timeout, or the wait for a halted task
    uncertain: bool = False  # some delivery may have taken effect
    halted: bool = False  # asked to stop
    cut: tuple[str, bool] | None = None  # the token that a pause cut short, and `uncertain` before that
    last_error: Failure | None = None
    interrupt: Interrupt | None = None
    secret_parts: Parts | None = None  # of its inputs, when it started


class Delivery(Struct):
    """One handing-out of a task: an entry of the effect ledger."""

    execution: Execution
    attempt: int
    at_ms: int
    state: str = CLAIMED
    never_delivered: bool = False  # known never to have reached a worker


class MapRun(Struct):
    items: list[Json]
    unstarted: list[int]  # last first
    open: dict[int, Execution] = field(default_factory=dict)
    results: dict[int, Json] = field(default_factory=dict)
    failures: dict[int, Failure] = field(default_factory=dict)
    child_ids: list[str] = field(default_factory=list)
    result_bytes: int = 0
    streamed: bool = False  # an item failed after its first chunk
    verdict: Failure | None = None  # it will fail with this once its open items have settled


class NodeRun(Struct):
    """A node's latest visit. The counters are of its incoming links."""

    open_edges: int
    open_error_edges: int
    open_reads: int
    status: str = PENDING
    visit: int = 0
    live_edges: int = 0
    failed_edges: int = 0
    let_in: bool = False  # its edges allow it to run
    blocked_by: int = 0  # once skipped: the failures above it that no route led past, as a bit set
    lost_read: int | None = None  # a node that it must read, and that did not complete
    execution: Execution | None = None
    map: MapRun | None = None
    ended_at_ms: int | None = None
    shown_outputs: JsonObject | None = None  # masked
    dead_links: frozenset[int] | None = None  # outgoing links, by number, that did not hold
    error: Failure | None = None  # masked
    cause: str = ""  # why it was skipped or cancelled
    cause_detail: str = ""
    open_routes: int = 0  # nodes and loops that may still handle its failure
    handled: bool = False
    streamed: bool = False  # it failed after a chunk, so no route may handle it
    handles: set[int] | None = None  # failed nodes that it handles if it runs


class LoopRun(Struct):
    open: int  # its own nodes that have not settled, and inner loops that have not ended
    rounds: list[Json] = field(default_factory=list)  # one for each time that it went back
    ended: bool = False
    earlier: dict[str, int] | None = None  # each node's last visit in the rounds that are over


class Failing(Struct):
    """Failures whose error routes say `then: fail`. The run fails once those routes have settled."""

    failures: list[int]
    awaited: set[int]


class Loan(Struct):
    """A running child's share of its parent's budgets."""

    first: int  # the node executions that it started with
    executions: int = 0
    rounds: int = 0
    has_spare: bool = False


class Asking(Struct):
    """A child has asked its parent for more, and asks again at `due_at_ms` in case a message was lost."""

    due_at_ms: int
    times: int


class StopCause(Struct, omit_defaults=True):
    """Why a run will not complete."""

    cause: Literal["failure", "cap", "cancel", "operator", "abort", "end"]
    error: Failure | None = None
    node_id: str | None = None
    reason: str = ""
    principal: str = ""
    parent_id: str = ""
    resumable: bool = True


class EffectFact(Struct):
    """An execution that a compensation must know of."""

    node_id: str
    visit: int
    item: int | None
    effect_id: str  # the one that the worker saw
    outputs: JsonObject | None  # unmasked; None unless it completed
    unknown: bool = False  # it did not complete, and may have taken effect
    child_id: str = ""
    child_status: str = ""
    child_rollup: str = "none"
    child_has_effects: bool = False
    item_value: Json = None
    origin: str = ""  # the run that performed it, if a fork inherited it
    child_irreversible: bool = False
    part: str = ""  # which one it is, when a call of a child makes two facts


class Mailbox(Struct):
    """Signals that no node has taken yet, oldest first, and the ids of all that were seen."""

    kept: dict[int, tuple[str, Json, str, int]] = field(default_factory=dict)  # name, body, sender, bytes
    kept_bytes: int = 0
    received: int = 0
    seen: set[str] = field(default_factory=set)


class Gates(Struct):
    open: dict[str, Execution] = field(default_factory=dict)  # by interrupt id, oldest first
    open_by_status: dict[str, int] = field(default_factory=dict)
    asked: dict[str, str] = field(default_factory=dict)  # node id by interrupt id, closed ones included
    answered: dict[str, str] = field(default_factory=dict)  # the digest of each request's answer


class RunState(Struct):
    """Empty until `Start` or `Fork`. What few runs need is None until they do."""

    run_id: str
    program: Program
    record_count: int = 0
    next_sequence: int = 0

    # Fixed at the start.
    created_at_ms: int = 0
    principal: str = ""
    tags: tuple[str, ...] = ()
    metadata: JsonObject | None = None
    options: JsonObject | None = None
    fingerprint: str = ""
    traceparent: str = ""
    tracestate: str = ""
    parent_id: str = ""
    depth: int = 0
    slot: tuple[str, int] | None = None
    held_slots: tuple[str, ...] = ()  # by its ancestors
    budget: int = 0  # of node executions. A child's is what its parent has lent it so far.
    round_budget: int | None = None  # of loop rounds
    timeout_ms: int | None = None
    inputs: JsonObject = field(default_factory=dict)  # with defaults
    shown_inputs: JsonObject = field(default_factory=dict)  # as given, masked
    input_parts: Parts | None = None

    # Forks.
    source_id: str = ""
    publishes: bool = True  # False for a replay
    author_id: str = ""  # the run whose id effect and child ids derive from: in a copied log, not this one
    reused_effects: dict[str, str] | None = None  # ids of unknown outcomes, by execution
    resumed_by: str = ""
    awaits_source: bool = False  # a resume does nothing until its source has handed over

    # The graph.
    variables: JsonObject = field(default_factory=dict)  # the same object as `inputs` until one is set
    variable_parts: Parts | None = None
    echoes: Secrets | None = None  # secrets that a task has repeated in plain data
    outputs: dict[str, JsonObject] = field(default_factory=dict)  # unmasked; `{error}` for a failed node
    nodes: list[NodeRun] = field(default_factory=list)  # in plan order
    unsettled: int = 0
    running: int = 0  # gates included
    charged: int = 0  # node executions, with those of its children and what it has lent them
    ready: list[int] = field(default_factory=list)  # a heap of positions
    to_skip: list[int] = field(default_factory=list)  # likewise
    failed: dict[int, None] | None = None  # nodes whose latest outcome is a failure, in order of failing
    unhandled: int | None = None
    failing: Failing | None = None
    loops: list[LoopRun] | None = None
    loop_rounds: int = 0
    loops_due: list[int] | None = None  # their bodies have settled

    # Budgets that are shared with a parent and with children.
    borrows: bool = False
    asking: Asking | None = None
    loans: dict[str, Loan] | None = None  # by child
    owed_grants: dict[str, None] | None = None  # children that wait until this run is within its budget
    spare_loans: int = 0  # those that are larger than their children asked for

    # Work that is out.
    ledger: list[Delivery] = field(default_factory=list)  # a token's number is its place here, from 1
    tasks: dict[str, Delivery] = field(default_factory=dict)  # by token
    children: dict[str, Execution] | None = None
    timers: list[tuple[int, int, int]] | None = None  # a heap of (due, position, item or -1)
    parked: dict[tuple[int, int | None], Execution] | None = None  # their next attempt awaits a resume
    gates: Gates | None = None
    mailbox: Mailbox | None = None

    # Control.
    unfinished: list[int] | None = None  # its last step was full, and left these maps to look at
    admitted: bool = True
    paused: bool = False
    ended_by: str = ""  # the `core.end` node that ran
    stop: StopCause | None = None
    swept: bool = False  # since it began to stop, each open node has been asked to stop, and the rest skipped
    ending: bool = False  # no node will run again: only its compensation comes before the terminal event
    ended_at_ms: int | None = None
    terminal_status: str = ""
    terminal: JsonObject | None = None  # the terminal event's payload
    dead_letter: bool = False

    effect_facts: list[EffectFact] = field(default_factory=list)  # in the order that they settled
    undeclared: dict[str, int] | None = None  # in a child: the last visit at which a node without an undo ran
    committed: bool = False  # it, or a run below it, kept something for good
    compensation: CompensationState | None = None

    def scope(self) -> Scope:
        return Scope(self.author_id, self.inputs, self.variables, self.outputs)

    def can_start(self) -> bool:
        """A node is ready and `maxParallel` lets it start. An open gate holds no place."""
        if not self.ready or self.awaits_source:
            return False
        most = self.program.plan.max_parallel
        return most is None or self.running - (len(self.gates.open) if self.gates else 0) < most

    def has_unfinished_step(self) -> bool:
        """It has more to decide, and only needs a tick to go on."""
        if self.ending or (self.stop is None and (self.paused or not self.admitted)):
            return False
        return (self.unfinished is not None or self.can_start()) and not self.is_over_budget()

    def asks_again_at_ms(self) -> int | None:
        return self.asking.due_at_ms if self.asking and not self.paused and self.is_over_budget() else None

    def is_over_budget(self) -> bool:
        """It then starts nothing. A run that is stopping needs no budget."""
        if self.charged <= self.budget and (
            self.round_budget is None or self.loop_rounds <= self.round_budget
        ):
            return False
        return self.stop is None and not self.ended_by

    def execution_at(self, index: int, item: int | None) -> Execution | None:
        """The open execution of a node, or of one of its items."""
        run = self.nodes[index]
        if run.status != RUNNING:
            return None
        return run.execution if item is None or run.map is None else run.map.open.get(item)
