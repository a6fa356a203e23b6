"""A compensation's entries, and the questions and decisions about them.

`Entry` and `PlanChange`, with their parts, are stored in runs' logs: add fields only at the end, with a
default. The messages in compensation_decisions.proto have the same names, and describe each field.
"""

from typing import Final, Literal

from msgspec import Struct, field

from flowkeel.model.errors import Failure
from flowkeel.model.plan import CompensationPolicy, Retry
from flowkeel.model.turns import Stage

EntryState = Literal[
    "pending",
    "awaiting-approval",
    "running",
    "waiting",  # between attempts
    "completed",
    "failed",
    "held",
    "skipped",
    "terminated",
    "irreversible",
    "dismissed",  # an operator found that the effect never happened
]
ACTIVE: Final = frozenset({"awaiting-approval", "running", "waiting"})
STUCK: Final = frozenset({"failed", "held"})
GONE: Final = frozenset({"completed", "dismissed"})  # no effect stands
DISCHARGED: Final = GONE | {"skipped", "terminated"}

UNDO_UNKNOWN: Final = "undo-outcome-unknown"  # why an entry is held in a plan that was terminated

# How an attempt ended, other than in success. `claimed`: another run has the right to undo the effect.
FailureKind = Literal["", "failed", "fatal", "lost", "orphaned", "claimed", "child-held", "child-incomplete"]
CancelHold = Literal["", "pause", "manual"]
Waiver = Literal["skip", "dismiss", "terminate"]

REQUESTED: Final = "compensation.requested"
STARTED: Final = "compensation.started"
COMPLETED: Final = "compensation.completed"
FAILED: Final = "compensation.failed"
PAUSED: Final = "compensation.paused"
MANUAL: Final = "compensation.manual-intervention-required"


class Shape(Struct, array_like=True, omit_defaults=True, gc=False):
    """Stored as an array, without the defaults at its end."""


class Entry(Shape):
    """One effect to undo, as far as decisions about it go."""

    ordinal: int
    kind: Literal["inverse", "child", "irreversible"]
    retry: Retry
    state: EntryState = "pending"
    attempts: int = 0
    failure_kind: FailureKind = ""  # of the latest attempt, until a decision has dealt with it
    failures: int = 0  # those that count against `retry`
    losses: int = 0  # redeliveries since the last failure
    due_at_ms: int = 0
    reason: str = ""
    needs_approval: bool = False
    guards_waiver: bool = False
    approved_version: int = 0
    doubt: str = ""  # why it is held when its turn comes, until an operator says otherwise
    unresolved: bool = False  # its undo has no inputs to run with
    out_of_turn: bool = False  # an operator reopened it
    maybe_undone: bool = False  # an attempt ended without saying whether it took effect
    succeeded_late: bool = False  # such an attempt has since reported its success


class Tally(Shape):
    """Counters that stand in for all the entries that a question leaves out."""

    pending: int = 0
    active: int = 0
    running: int = 0
    completed: int = 0
    held: int = 0
    failed: int = 0
    owed: int = 0
    guarded: int = 0  # owed, and not to be waived without an approval
    out_of_turn: int = 0
    total: int = 0

    @property
    def unfinished(self) -> int:
        return self.pending + self.active

    def count(self, entry: Entry, by: int) -> None:
        state = entry.state
        self.total += by
        if state in DISCHARGED:
            if state in GONE:
                self.completed += by
            return
        self.owed += by
        if entry.guards_waiver:
            self.guarded += by
        if state == "pending":
            self.pending += by
        elif state == "held":
            self.held += by
        elif state == "failed":
            self.failed += by
        elif state in ACTIVE:
            self.active += by
            if state == "running":
                self.running += by
            if entry.out_of_turn:
                self.out_of_turn += by


class Approval(Shape):
    number: int
    subject: Literal["inverse"] | Waiver
    ordinal: int | None
    plan_version: int


class Action(Struct):
    """An operator's or an approver's action, without anything that they wrote."""

    kind: Literal["retry", "skip", "substitute", "terminate", "approve", "reject", "confirm", "dismiss"]
    ordinal: int | None
    justified: bool
    approval: int | None
    hold: bool


class GraphNode(Struct):
    followers: list[int]
    width: int  # how many of its effects may be undone at once


class GraphLoop(Struct):
    body: list[int]


class Unplanned(Struct):
    """Effects that have no place in the plan yet. Only the dependency-graph model needs the graph."""

    settled: list[int]  # where each stands in the run's order of completion
    nodes: list[int] = field(default_factory=list)  # the position of each one's node
    graph: list[GraphNode] = field(default_factory=list)
    loops: list[GraphLoop] = field(default_factory=list)


class Question(Struct):
    position: int  # the length of the run's log, which the decision repeats
    now_ms: int
    policy: CompensationPolicy
    status: str
    plan_version: int
    tally: Tally
    entries: list[Entry]  # only those that may need a decision
    ready: list[int]  # pending entries whose turn has come
    unplanned: Unplanned | None = None
    approvals: list[Approval] = field(default_factory=list)  # the open ones
    approvals_raised: int = 0
    action: Action | None = None
    cancelled: bool = False  # a cancel arrived, and no decision has dealt with it
    hold: CancelHold = ""
    first_held: int | None = None
    terminated: bool = False


class Planned(Shape):
    order: list[int]  # for each new ordinal, its place in `Unplanned`
    stages: list[Stage]


class Announcement(Shape):
    """One of the six events. Without an ordinal it is about the whole plan."""

    type: str
    ordinal: int | None = None
    reason: str = ""


class Course(Shape):
    """Lets the scheduler start each entry in its turn without asking, for as long as all succeed."""

    ending: Announcement | None = None  # the event to emit after the last; without one, it asks then


class PlanChange(Shape):
    """The record of a decision. An entry that is `running` starts its next attempt."""

    plan_version: int
    entries: list[Entry]
    resting: bool = False  # finished or held: nothing more happens unless someone acts
    planned: Planned | None = None
    opened: list[Approval] = field(default_factory=list)
    closed: list[int] = field(default_factory=list)
    hold: CancelHold = ""
    terminated: bool = False
    dead_letter: Announcement | None = None  # the first entry that gave up
    course: Course | None = None


class Decision(Struct):
    """With no `change` the question could not be answered, and `refusal` says why."""

    position: int
    change: PlanChange | None
    events: list[Announcement]
    refusal: Failure | None = None  # of the action
