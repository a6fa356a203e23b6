"""Counts of the runs that are not done with. Only the partial indexes are read, never all the history."""

from collections.abc import Iterable
from typing import Final, NamedTuple

from flowkeel.store.database import Database
from flowkeel.store.rows import BUSY

_UNFINISHED: Final = (
    "'pending', 'running', 'paused', 'cancelling', 'waiting-approval', 'waiting-input', 'waiting-external'"
)
# Naming the tenants lets the index skip the runs that failed, and SQLite needs its condition repeated.
_OPEN: Final = f"""
SELECT tenant, workflow_id, status, count(*), min(created_at_ms),
       count(*) FILTER (WHERE wake_at_ms > {BUSY} AND wake_at_ms < $2)
FROM runs WHERE tenant IN (SELECT tenant FROM catalogues)
    AND status <> 'completed' AND status IN ({_UNFINISHED}) AND partition = ANY($1)
GROUP BY 1, 2, 3
"""
_NEEDY: Final = """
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


class NeedyRuns(NamedTuple):
    tenant: str
    workflow_id: str
    compensation_status: str
    attention: int
    runs: int


async def open_runs(database: Database, partitions: Iterable[int], due_before_ms: int) -> list[OpenRuns]:
    return [OpenRuns(*row) for row in await database.general.fetch(_OPEN, list(partitions), due_before_ms)]


async def needy_runs(database: Database, partitions: Iterable[int]) -> list[NeedyRuns]:
    return [NeedyRuns(*row) for row in await database.general.fetch(_NEEDY, list(partitions))]
