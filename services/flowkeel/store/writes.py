"""A commit as rows for each table, which is the part of writing it that both databases share."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any, NamedTuple

from msgspec.structs import astuple

from flowkeel.model.values import encode
from flowkeel.store.rows import Commit, RunRow

SUMMARY_COLUMNS = "status, compensation_status, attention, wake_at_ms, ended_at_ms"
RUN_COLUMNS = (
    "run_id, tenant, partition, workflow_id, plan_digest, created_at_ms, parent_id, source_id, tags, "
    + SUMMARY_COLUMNS
)
LOG_COLUMNS = "run_id, first_record, next_sequence, partition, position, workflow_id, published, data"
SLOT_COLUMNS = "run_id, partition, key, slot_limit"

Rows = list[tuple[Any, ...]]


class Writes(NamedTuple):
    created: Rows
    tags: Rows
    changed: Rows
    log: Rows
    waits_begun: Rows
    waits_ended: Rows
    slots_joined: Rows
    slots_left: Rows


def writes_of(commit: Commit) -> Writes:
    return Writes(
        created=[
            (
                run.run_id,
                run.tenant,
                run.partition,
                run.workflow_id,
                run.plan_digest,
                run.created_at_ms,
                run.parent_id,
                run.source_id,
                encode(run.tags) if run.tags else None,
                *astuple(run.summary),
            )
            for run in commit.created
        ],
        tags=tag_rows(commit.created),
        changed=[(run_id, *astuple(summary)) for run_id, summary in commit.changed],
        log=list(map(astuple, commit.log)),
        waits_begun=list(map(astuple, commit.waits_begun)),
        waits_ended=list(zip(commit.waits_ended)),
        slots_joined=list(map(astuple, commit.slots_joined)),
        slots_left=list(zip(commit.slots_left)),
    )


def tag_rows(runs: Iterable[RunRow]) -> Rows:
    return [
        (tag_key(run.tenant, tag), run.created_at_ms, run.run_id)
        for run in runs
        if run.tags
        for tag in set(run.tags)
    ]


def tag_key(tenant: str, tag: str) -> bytes:
    """A digest keeps the index narrow, and lets a tag hold any character."""
    return blake2b(f"{tenant}/{tag}".encode(), digest_size=16).digest()
