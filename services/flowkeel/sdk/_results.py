"""What the client returns. Statuses are the words that events use, such as `waiting-approval`."""

from datetime import UTC, datetime, timedelta
from typing import Generic, TypeVar

from msgspec import Struct

from flowkeel.model.errors import Failure
from flowkeel.model.values import Json, JsonObject

Item = TypeVar("Item")

_EPOCH = datetime.fromtimestamp(0, UTC)


class Page(Struct, Generic[Item], frozen=True):
    """Pass `next_page_token` as `page_token` for the next page. It is None on the last."""

    items: list[Item]
    next_page_token: str | None


class RunHandle(Struct, frozen=True):
    run_id: str
    status: str
    already_existed: bool  # an earlier request with the same idempotency key made the run


class RunResult(Struct, frozen=True):
    """`status` is `completed`, `failed` or `cancelled`. `outputs` is empty unless the run completed."""

    run_id: str
    status: str
    outputs: JsonObject
    error: Failure | None
    failed_node_id: str | None
    compensation_status: str
    skipped_terminals: list[str]


class RunSummary(Struct, frozen=True):
    run_id: str
    workflow_id: str
    plan_digest: str
    status: str
    compensation_status: str
    created_at: datetime
    ended_at: datetime | None
    tags: list[str]
    parent_run_id: str | None
    source_run_id: str | None
    attention: list[str]  # of `waits-for-input`, `owes-undo`, `dead-letter` and `set-aside`


class NodeState(Struct, frozen=True):
    """A node's latest visit. `reason` says why it waits, was skipped or failed."""

    node_id: str
    type_id: str
    status: str
    reason: str | None
    attempts: int
    visit: int
    inputs: JsonObject | None
    outputs: JsonObject | None
    error: Failure | None
    started_at: datetime | None
    ended_at: datetime | None
    child_run_ids: list[str]
    items: int
    items_settled: int


class Interrupt(Struct, frozen=True):
    """An open question. With `compensation` it approves an undo or a waiver."""

    interrupt_id: str
    node_id: str
    kind: str
    payload: JsonObject
    requested_at: datetime
    compensation: bool


class Wait(Struct, frozen=True):
    """One thing that keeps a run from moving.

    `waits_for` is `worker`, `limit`, `peer`, `database`, `operator`, `timer`, `signal`, `answer`, `child`
    or `compensation-service`.
    """

    waits_for: str
    reason: str
    node_id: str | None
    until: datetime | None


class Run(Struct, frozen=True):
    """A run as it stands. Sensitive values are masked."""

    summary: RunSummary
    inputs: JsonObject
    variables: JsonObject
    result: RunResult | None
    nodes: list[NodeState]
    interrupts: list[Interrupt]
    last_sequence: int
    principal: str | None
    metadata: JsonObject | None
    configurable: JsonObject | None
    waits: list[Wait]
    termination: str | None  # if it was ended while set aside: why, and which effects may still stand

    @property
    def run_id(self) -> str:
        return self.summary.run_id

    @property
    def status(self) -> str:
        return self.summary.status

    @property
    def compensation_status(self) -> str:
        return self.summary.compensation_status


class Event(Struct, frozen=True):
    event_id: str
    run_id: str
    sequence: int
    type: str
    node_id: str | None
    time_unix_ms: int
    payload: Json

    @property
    def time(self) -> datetime:
        return _EPOCH + timedelta(milliseconds=self.time_unix_ms)


class EventPage(Struct, frozen=True):
    events: list[Event]
    more: bool  # the page was cut for its size
    status: str


class CancelOutcome(Struct, frozen=True):
    """Has `status` if the cancel was taken, and `error` if not."""

    run_id: str
    status: str | None
    error: Failure | None


class Effect(Struct, frozen=True):
    """One attempt. `state` is `claimed`, `completed`, `released` (no effect) or `escaped` (unknown)."""

    effect_id: str
    node_id: str
    attempt: int
    state: str
    at: datetime
    forward_effect_id: str | None


class Ancestry(Struct, frozen=True):
    parent_run_id: str | None
    source_run_id: str | None
    children: list[RunSummary]
    forks: list[RunSummary]


class Capabilities(Struct, frozen=True):
    version: str
    capabilities: JsonObject
    recovery_bound_ms: int
    authentication_required: bool


class Document(Struct, frozen=True):
    """The YAML or JSON text of a definition. Issues refer to it by `name`."""

    name: str
    text: str


class WorkflowVersion(Struct, frozen=True):
    workflow_id: str
    digest: str
    name: str | None
    version: str | None
    registered_at: datetime


class Workflow(Struct, frozen=True):
    version: WorkflowVersion
    definition: JsonObject


class PinnedPlan(Struct, frozen=True):
    """`bundle` holds a workflow's plan, its children's plans and the node types that they use."""

    plan_digest: str
    bundle: JsonObject
    revision: int


class CompensationEntry(Struct, frozen=True):
    """One effect to undo. Operator actions name it by `ordinal`."""

    ordinal: int
    node_id: str
    visit: int
    item: int | None
    type_id: str | None
    state: str
    reason: str | None
    effect_id: str
    forward_effect_id: str
    child_run_id: str | None
    inputs: JsonObject | None
    attempts: int
    error: Failure | None
    interrupt_id: str | None
    outcome_unknown: bool
    undo_outcome_unknown: bool


class KeptEffects(Struct, frozen=True):
    """How many of a node's effects a commit or a loop kept for good."""

    node_id: str
    count: int


class UnknownOutcome(Struct, frozen=True):
    """An effect that may or may not have happened. With `of_undo`, it is the node's undo."""

    effect_id: str
    node_id: str
    visit: int
    item: int | None
    ordinal: int | None
    of_undo: bool


class CompensationAttempt(Struct, frozen=True):
    ordinal: int
    node_id: str
    attempt: int
    outcome: str
    at: datetime
    reason: str | None


class Compensation(Struct, frozen=True):
    run_id: str
    status: str
    plan_version: int
    trigger: str | None
    ordering_model: str | None
    entries: list[CompensationEntry]
    attempts: list[CompensationAttempt]
    interrupt_id: str | None
    kept: list[KeptEffects]
    unknown_outcomes: list[UnknownOutcome]


class AuditEntry(Struct, frozen=True):
    at: datetime
    principal: str
    action: str
    resource: str
    allowed: bool
    reason: str | None
    justification: str | None


class Schedule(Struct, frozen=True):
    workflow_id: str
    trigger_id: str
    cron: str
    timezone: str
    overlap: str
    catch_up: str
    paused: bool
    next_at: datetime | None
    last_run_id: str | None


class Key(Struct, frozen=True):
    key_id: str
    tenant: str
    principal: str
    scopes: list[str]
    created_at: datetime
    revoked_at: datetime | None


class NewKey(Struct, frozen=True):
    """The only time that `secret` is shown."""

    key: Key
    secret: str

    def __repr__(self) -> str:
        return f"NewKey(key={self.key!r}, secret=...)"


class Identity(Struct, frozen=True):
    tenant: str
    principal: str
    scopes: list[str]
