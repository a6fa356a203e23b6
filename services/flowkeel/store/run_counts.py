"""Counts unfinished runs and those that need attention, for metrics. It reads only the partial indexes."""

from collections.abc import Iterable
from typing import Final, NamedTuple

from flowkeel.store.database import Database
from flowkeel.store.rows import BUSY, UNFINISHED_STATUSES

# Naming the tenants lets the index skip the runs that failed, and SQLite needs its condition repeated.
_OPEN: Final = f"""
SELECT tenant, workflow_id, status, count(*), min(created_at_ms),
       count(*) FILTER (WHERE wake_at_ms > {BUSY} AND wake_at_ms < $2)
FROM runs WHERE tenant IN (SELECT tenant FROM catalogues)
    AND status <> 'completed' AND status IN {UNFINISHED_STATUSES} AND partition = ANY($1)
GROUP BY 1, 2, 3
"""
_NEEDING_ATTENTION: Final = """
SELECT tenant, workflow_id, compensation_status, attention, count(*)
FROM runs WHERE attention <> 0 AND partition = ANY($1) GROUP BY 1, 2, 3, 4
"""


class OpenRuns(NamedTuple):
    tenant: str
    workflow_id: str
    status: str
    runs: int
    oldest_created_at_ms: int
    overdue: int


class AttentionCount(NamedTuple):
    tenant: str
    workflow_id: str
    compensation_status: str
    attention: int
    runs: int


async def open_runs(database: Database, partitions: Iterable[int], due_before_ms: int) -> list[OpenRuns]:
    return [OpenRuns(*row) for row in await database.general.fetch(_OPEN, list(partitions), due_before_ms)]


async def attention_counts(database: Database, partitions: Iterable[int]) -> list[AttentionCount]:
    return [
        AttentionCount(*row) for row in await database.general.fetch(_NEEDING_ATTENTION, list(partitions))
    ]
