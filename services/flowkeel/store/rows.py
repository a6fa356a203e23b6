"""What goes into the store and what comes out."""

from typing import Final

from msgspec import Struct, field

BUSY: Final = 0  # the `wake_at_ms` of a run that belongs in its owner's memory


class SummaryColumns(Struct, array_like=True, gc=False):
    """The part of a run's row that changes."""

    status: str
    compensation_status: str
    attention: int
    wake_at_ms: int | None  # BUSY, the next timer, or None when only a command can move it
    ended_at_ms: int | None


class RunRow(Struct, gc=False):
    """A run as listings see it. The log is the record; this is its index."""

    run_id: str
    tenant: str
    partition: int
    workflow_id: str
    plan_digest: str
    created_at_ms: int
    summary: SummaryColumns
    parent_id: str | None = None
    source_id: str | None = None
    tags: tuple[str, ...] = ()


class LogRow(Struct, gc=False):
    """One run's records from one commit."""

    run_id: str
    first_record: int  # how many records the run had before these; unique with `run_id`
    next_sequence: int  # how many events it has after them
    partition: int
    position: int  # rises within the partition, perhaps with gaps: the publisher's cursor
    workflow_id: str
    published: bool  # false for a replay, whose events never leave
    data: bytes


class ChildWait(Struct, gc=False):
    child_id: str
    parent_id: str
    partition: int  # the parent's
    workflow_id: str  # the child's


class Slot(Struct, gc=False):
    """A run's place in the queue for a concurrency key."""

    run_id: str
    partition: int
    key: str  # a digest that covers the tenant and workflow too
    limit: int


class Commit(Struct):
    """Written whole or not at all."""

    epochs: dict[int, int] = field(default_factory=dict)  # of every partition that it touches
    revisions: dict[str, int] = field(default_factory=dict)  # tenants' catalogues, as its new runs saw them
    created: list[RunRow] = field(default_factory=list)
    changed: list[tuple[str, SummaryColumns]] = field(default_factory=list)
    log: list[LogRow] = field(default_factory=list)
    waits_begun: list[ChildWait] = field(default_factory=list)
    waits_ended: list[str] = field(default_factory=list)  # child ids, never one in `waits_begun`
    slots_joined: list[Slot] = field(default_factory=list)
    slots_left: list[str] = field(default_factory=list)  # run ids, never one in `slots_joined`


class Lease(Struct, frozen=True):
    partition: int
    epoch: int
    head: int  # the highest position in the partition's log, and never below `cursor`
    cursor: int  # every position up to here is on the bus


class Owner(Struct, frozen=True):
    """A partition's live holder."""

    replica_id: str
    address: str
    epoch: int


class RunFilter(Struct, frozen=True):
    tenant: str
    workflow_id: str | None = None
    status: str | None = None
    compensation_status: str | None = None
    attention: int = 0  # any of these bits
    tag: str | None = None  # the listing walks this one's index
    parent_id: str | None = None
    source_id: str | None = None
    created_from_ms: int | None = None
    created_before_ms: int | None = None
    other_tags: tuple[str, ...] = ()  # all of these too
