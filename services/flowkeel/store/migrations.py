"""The schema, as the steps that build it. A released step is never edited: add another.

A column that is added to an existing table needs no step here: `AddedIn` on its field supplies one.
"""

from collections.abc import Iterator
from typing import Final

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import PARTITIONS
from flowkeel.store.database import Script
from flowkeel.store.tables import TABLES

_EVERY_PARTITION = ", ".join(f"({partition})" for partition in range(PARTITIONS))

_FIRST = f"""
CREATE TABLE runs (
    run_id text PRIMARY KEY, tenant text NOT NULL, partition smallint NOT NULL,
    workflow_id text NOT NULL, plan_digest text NOT NULL, created_at_ms bigint NOT NULL,
    parent_id text, source_id text, tags bytea,
    status text NOT NULL, compensation_status text NOT NULL, attention smallint NOT NULL,
    wake_at_ms bigint, ended_at_ms bigint);
CREATE INDEX runs_by_time ON runs (tenant, created_at_ms);
CREATE INDEX runs_by_workflow ON runs (tenant, workflow_id, created_at_ms);
CREATE INDEX runs_by_status ON runs (tenant, status, created_at_ms) WHERE status <> 'completed';
CREATE INDEX runs_by_compensation ON runs (tenant, compensation_status, created_at_ms)
    WHERE compensation_status <> 'none';
CREATE INDEX runs_by_attention ON runs (tenant, created_at_ms) WHERE attention <> 0;
CREATE INDEX runs_by_parent ON runs (parent_id, tenant, created_at_ms) WHERE parent_id IS NOT NULL;
CREATE INDEX runs_by_source ON runs (source_id, tenant, created_at_ms) WHERE source_id IS NOT NULL;
CREATE INDEX runs_by_wake ON runs (partition, wake_at_ms) WHERE wake_at_ms IS NOT NULL;

CREATE TABLE run_tags (
    tag bytea, created_at_ms bigint, run_id text, PRIMARY KEY (tag, created_at_ms, run_id));

CREATE TABLE log (
    run_id text, first_record bigint, next_sequence bigint NOT NULL,
    partition smallint NOT NULL, position bigint NOT NULL, workflow_id text NOT NULL,
    published boolean NOT NULL, data bytea NOT NULL, PRIMARY KEY (run_id, first_record));
CREATE INDEX log_by_position ON log (partition, position);

CREATE TABLE waits (
    child_id text PRIMARY KEY, parent_id text NOT NULL, partition smallint NOT NULL,
    workflow_id text NOT NULL);
CREATE INDEX waits_by_partition ON waits (partition);

CREATE TABLE slots (
    ticket bigserial, run_id text NOT NULL UNIQUE, partition smallint NOT NULL, key text NOT NULL,
    slot_limit bigint NOT NULL, admitted boolean NOT NULL DEFAULT false);
CREATE INDEX slots_by_key ON slots (key, admitted, ticket);

CREATE TABLE replicas (
    replica_id text PRIMARY KEY, address text NOT NULL, expires_at_ms bigint NOT NULL,
    leaving boolean NOT NULL);
CREATE TABLE partitions (partition smallint PRIMARY KEY, epoch bigint NOT NULL DEFAULT 0, owner text);
INSERT INTO partitions (partition) VALUES {_EVERY_PARTITION};
CREATE TABLE cursors (partition smallint PRIMARY KEY, position bigint NOT NULL DEFAULT 0);
INSERT INTO cursors (partition) VALUES {_EVERY_PARTITION};

CREATE TABLE catalogues (tenant text PRIMARY KEY, revision bigint NOT NULL);
CREATE TABLE versions (
    tenant text, workflow_id text, digest text, name bytea NOT NULL, label bytea NOT NULL,
    registered_at_ms bigint NOT NULL, revision bigint NOT NULL, latest boolean NOT NULL,
    definition bytea NOT NULL, PRIMARY KEY (tenant, workflow_id, digest));
CREATE UNIQUE INDEX latest_versions ON versions (tenant, workflow_id) WHERE latest;
CREATE TABLE node_types (
    tenant text, type_id text, declaration bytea NOT NULL, PRIMARY KEY (tenant, type_id));
CREATE TABLE bundles (tenant text, digest text, data bytea NOT NULL, PRIMARY KEY (tenant, digest));

CREATE TABLE schedules (
    tenant text, workflow_id text, trigger_id text, partition smallint NOT NULL,
    declaration bytea, timing text NOT NULL, paused boolean NOT NULL DEFAULT false,
    settled_until_ms bigint NOT NULL, look_at_ms bigint, last_run_id text NOT NULL DEFAULT '',
    starting boolean NOT NULL DEFAULT false, edition bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant, workflow_id, trigger_id));
CREATE INDEX schedules_by_time ON schedules (look_at_ms) WHERE look_at_ms IS NOT NULL;

CREATE TABLE api_keys (
    key_id text PRIMARY KEY, secret_hash bytea NOT NULL, tenant text NOT NULL,
    principal text NOT NULL, scopes text NOT NULL, created_at_ms bigint NOT NULL, revoked_at_ms bigint)
"""

# A NULL `state` says that tasks were handed out with no record kept, so any of them may have been seen.
_SECOND = """
CREATE TABLE task_queues (
    tenant text PRIMARY KEY, epoch bigint NOT NULL, edition bigint NOT NULL, saved_at_ms bigint NOT NULL,
    state bytea);
INSERT INTO task_queues SELECT tenant, 0, 0, 0, NULL FROM catalogues
"""

_STEPS: Final = {1: _FIRST, 2: _SECOND}  # by stored format; a step is empty if only records changed shape
_ADDED: Final = [(each.added, table, each) for table in TABLES for each in table.all_columns if each.added]
FORMAT_VERSION: Final = max(*_STEPS, *(added.stored_format for added, _, _ in _ADDED))

# An older release that still runs loses its leases, and may no longer start runs of the plans it compiled.
_REVOKE_OLDER_RELEASE: Final = (
    "DELETE FROM replicas",
    "UPDATE partitions SET owner = NULL, epoch = epoch + 1",
    "UPDATE catalogues SET revision = revision + 1",
)


def step_to(version: int) -> Iterator[str]:
    """The statements that lead to a stored format from the one before it."""
    for added, table, column in _ADDED:
        if added.stored_format == version:
            kind = column.stored.sql_type + ("" if column.stored.nullable else " NOT NULL")
            yield f"ALTER TABLE {table.name} ADD COLUMN {column.name} {kind} DEFAULT {added.default_sql}"
    yield from filter(None, _STEPS.get(version, "").split(";"))


def stored_format(place: str) -> Script[int]:
    """The format of the database at `place`, which is refused if it is newer than this release's."""
    [(found,)] = yield ("SELECT coalesce(max(version), 0) FROM stored_format",)
    if found > FORMAT_VERSION:
        raise FlowkeelError(
            "flowkeel.store_too_new",
            f"{place}: expected stored format {FORMAT_VERSION} or older, found {found}. "
            "A newer Flowkeel wrote it; upgrade this one.",
        )
    return int(found)


def migrate(place: str) -> Script[None]:
    """Bring the database at `place` to this release's format. The caller holds the lock."""
    yield ("CREATE TABLE IF NOT EXISTS stored_format (version integer PRIMARY KEY)",)
    found = yield from stored_format(place)
    if 0 < found < FORMAT_VERSION:
        for statement in _REVOKE_OLDER_RELEASE:
            yield (statement,)
    for version in range(found + 1, FORMAT_VERSION + 1):
        for statement in step_to(version):
            # Byte order is the cheapest to index, and is the same in both databases.
            yield (statement.replace(" text", ' text COLLATE "C"'),)
        yield "INSERT INTO stored_format VALUES ($1)", version


def require_same_format(callers: int) -> None:
    """Services exchange parts of plans and records, which a caller of another format would misread."""
    if callers != FORMAT_VERSION:
        raise FlowkeelError(
            "service_unavailable",
            f"expected a caller of stored format {FORMAT_VERSION}, found one of another release: "
            "finish the upgrade",
            retry_after_ms=500,
        )
