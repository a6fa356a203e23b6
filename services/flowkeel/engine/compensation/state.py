"""What a run knows of its compensation. Only appliers change it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Final

from msgspec import Struct, field

from flowkeel.model.compensation import Approval, CancelHold, Course, Entry, Tally
from flowkeel.model.errors import Failure
from flowkeel.model.node_types import NodeType
from flowkeel.model.turns import Turns

if TYPE_CHECKING:
    from flowkeel.engine.state import RunState

PARENT_PREFIX: Final = "run:"  # the principal of a run that asks its child to compensate


class Undo(Struct, array_like=True, omit_defaults=True, frozen=True):
    """The half of a plan entry that stays in the scheduler: the effect, and how to undo it."""

    fact: int  # its place in the run's effect facts
    node_id: str
    visit: int
    item: int | None
    forward_effect_id: str
    type_id: str = ""
    timeout_ms: int | None = None
    inputs: dict[str, Any] = field(default_factory=dict)
    references: tuple[str, ...] = ()  # sensitive parameters, which are looked up at each dispatch
    outcome_unknown: bool = False
    child_id: str = ""
    problem: Failure | None = None  # why the inputs did not resolve
    substitute: NodeType | None = None
    id_ordinal: int | None = None  # the ordinal in its effect id; stored format 1 used the entry's own


class CompensationDelivery(Struct, gc=False):
    """One attempt at an entry, as the effect ledger shows it."""

    number: int  # its place in `deliveries`
    ordinal: int
    attempt: int
    token: str
    at_ms: int
    state: str = "claimed"
    awaits_cession: bool = False
    never_delivered: bool = False  # known never to have reached a worker


class Outcome(Struct, gc=False):
    ordinal: int
    attempt: int
    outcome: str
    at_ms: int
    reason: str = ""


class Asked(Struct, gc=False):
    """An approval, with the interrupt that stands for it."""

    approval: Approval
    interrupt_id: str
    at_ms: int


class Audited(Struct, gc=False):
    at_ms: int
    principal: str
    action: str
    resource: str
    allowed: bool
    reason: str
    justification: str


class CompensationState(Struct):
    # The plan. The three lists are indexed by ordinal.
    trigger: str = ""  # empty while the plan holds only the unknown outcomes of a run that keeps the rest
    plan_version: int = 0
    entries: list[Entry] = field(default_factory=list)
    undos: list[Undo] = field(default_factory=list)
    effect_ids: list[str] = field(default_factory=list)
    ordinals: dict[str, int] = field(default_factory=dict)  # by forward effect id
    unplanned: list[tuple[Entry, Undo]] = field(default_factory=list)

    # Indexes, so that no step after planning scans the plan. The dicts of None are ordered sets.
    tally: Tally = field(default_factory=Tally)
    turns: Turns = field(default_factory=Turns)
    ready: dict[int, None] = field(default_factory=dict)
    active: dict[int, None] = field(default_factory=dict)
    held: dict[int, None] = field(default_factory=dict)
    failed: dict[int, None] = field(default_factory=dict)
    out: dict[int, CompensationDelivery] = field(default_factory=dict)
    tokens: dict[str, int] = field(default_factory=dict)
    children: dict[str, int] = field(default_factory=dict)
    unanswered: dict[str, int] = field(default_factory=dict)  # those that may yet succeed, by token
    reported_late: dict[int, None] = field(default_factory=dict)  # inactive entries that need a decision
    open_approvals: dict[int, Asked] = field(default_factory=dict)
    due_at_ms: int | None = None

    undecided: bool = False  # something happened that no decision has dealt with
    course: Course | None = None  # how to go on without asking, unless it is undecided
    resting: bool = True  # finished or held
    terminated: bool = False
    dead_lettered: bool = False
    hold: CancelHold = ""
    cancel_taken: bool = False
    cancel_undecided: bool = False
    requested: bool = False  # an operator asked while the run was live
    requests: dict[str, str] = field(default_factory=dict)  # fingerprints of actions, by kind and request id

    # The status, which is computed from the six events alone.
    status: str = "none"
    not_given_up: set[str] = field(default_factory=set)

    # Evidence.
    deliveries: list[CompensationDelivery] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    errors: dict[int, Failure] = field(default_factory=dict)
    asked: dict[str, Asked] = field(default_factory=dict)  # every approval so far, by interrupt id
    audit: list[Audited] = field(default_factory=list)

    # By effect id, what operators found: the outputs of one that happened, as JSON, or else None.
    findings: dict[str, str | None] = field(default_factory=dict)

    # All that is left of effects that were kept for good.
    kept: dict[str, int] = field(default_factory=dict)  # how many, by node
    kept_children: set[str] = field(default_factory=set)

    # Loops: what each effect's mapping reads, kept from its own visit.
    visit_outputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    visit_cursors: dict[tuple[str, ...], int] = field(default_factory=dict)

    # Forks.
    holders: dict[str, str] = field(default_factory=dict)  # who must cede each before this run may undo it
    ceded: dict[str, str] = field(default_factory=dict)  # the fork that may undo an effect of this run
    successor_id: str = ""  # the fork that resumed this run, and so may undo all the rest
    refused_resumes: list[str] = field(default_factory=list)  # forks that this run did not hand over to
    resumer: str = ""  # in a resume, who asked for it
    disowned: bool = False  # in a resume, its source refused: no effect is this run's
    replayed_id: str = ""  # in a replay, the run whose compensation it repeats
    recorded: list[Any] = field(default_factory=list)

    @property
    def has_plan(self) -> bool:
        return bool(self.entries or self.unplanned)


NO_COMPENSATION: Final = CompensationState()  # for reading only


def compensation_of(state: RunState) -> CompensationState:
    """For appliers: a run that never needs one never has one."""
    if state.compensation is None:
        state.compensation = CompensationState()
    return state.compensation
