"""What goes into the store and what comes out. In a class that tables.py names, each field is a column."""

from typing import Annotated, Final

import msgspec
from msgspec import Struct, field

from flowkeel.model.plan import Schedule
from flowkeel.model.values import encode, exact_number
from flowkeel.store.columns import AddedIn, StoredAs

BUSY: Final = 0  # the `wake_at_ms` of a run that belongs in its owner's memory
UNFINISHED_STATUSES: Final = (
    *("pending", "running", "paused", "cancelling"),
    *("waiting-approval", "waiting-input", "waiting-external"),
)

_decode_tags: Final = msgspec.json.Decoder(tuple[str, ...]).decode
_decode_schedule: Final = msgspec.json.Decoder(Schedule, float_hook=exact_number).decode


def _read_tags(data: bytes | None) -> tuple[str, ...]:
    """The log has the tags too, so a corrupt copy is left out, and does not fail a whole page of runs."""
    try:
        return _decode_tags(data) if data else ()
    except ValueError:
        return ()


SmallInt = Annotated[int, StoredAs("smallint")]
AnyText = Annotated[str, StoredAs("bytea", str.encode, bytes.decode)]  # a text column cannot hold NUL
_TAGS: Final = StoredAs("bytea", lambda tags: encode(tags) if tags else None, _read_tags, nullable=True)


class SummaryColumns(Struct, array_like=True, gc=False):
    """The part of a run's row that changes."""

    status: str
    compensation_status: str
    attention: SmallInt
    wake_at_ms: int | None  # BUSY, the next timer, or None when only a command can move it
    ended_at_ms: int | None
    least_records: Annotated[int, AddedIn(2, default_sql="0")] = 0  # in its log when it last came to rest


class RunRow(Struct, gc=False):
    """What listings show of a run. All of it is also in the run's log."""

    run_id: str
    tenant: str
    partition: SmallInt
    workflow_id: str
    plan_digest: str
    created_at_ms: int
    summary: SummaryColumns
    parent_id: str | None = None
    source_id: str | None = None
    tags: Annotated[tuple[str, ...], _TAGS] = ()


class TagRow(Struct, gc=False):
    tag: bytes  # see `writes.tag_key`
    created_at_ms: int
    run_id: str


class LogRow(Struct, gc=False):
    """One run's records from one commit."""

    run_id: str
    first_record: int  # how many records the run had before these; unique with `run_id`
    next_sequence: int  # how many events it has after them
    partition: SmallInt
    position: int  # rises within the partition, perhaps with gaps: the publisher's cursor
    workflow_id: str
    published: bool  # false for a replay, whose events never leave
    data: bytes


class ChildWait(Struct, gc=False):
    """A parent that waits for its child to end."""

    child_id: str
    parent_id: str
    partition: SmallInt  # the parent's
    workflow_id: str  # the child's


class Slot(Struct, gc=False):
    """A run's place in the queue for a concurrency key."""

    run_id: str
    partition: SmallInt
    key: str  # a digest that covers the tenant and workflow too
    limit: int = field(name="slot_limit")


class Version(Struct, frozen=True):
    workflow_id: str
    digest: str
    name: AnyText
    label: AnyText
    registered_at_ms: int  # when it last became the latest
    revision: int  # the catalogue's, at that moment


class StoredSchedule(Struct, frozen=True):
    tenant: str
    workflow_id: str
    # NULL once a new version has dropped the trigger. Such rows are never read.
    declared: Annotated[Schedule, StoredAs("bytea", encode, _decode_schedule, nullable=True)] = field(
        name="declaration"
    )
    paused: bool
    settled_until_ms: int  # every slot up to here has been claimed or passed over
    look_at_ms: int | None  # when its owner must next look at it; None for never
    last_run_id: str
    starting: bool  # `last_run_id` is claimed, and may not exist yet
    edition: int  # rises with every change


class StoredKey(Struct, frozen=True):
    key_id: str
    secret_hash: bytes
    tenant: str
    principal: str
    scopes: Annotated[tuple[str, ...], StoredAs("text", " ".join, lambda text: tuple(text.split()))]
    created_at_ms: int
    revoked_at_ms: int | None


class Commit(Struct):
    """Written whole or not at all."""

    epochs: dict[int, int] = field(default_factory=dict)  # of every partition that it touches
    revisions: dict[str, int] = field(default_factory=dict)  # by tenant: the catalogue that new runs used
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
