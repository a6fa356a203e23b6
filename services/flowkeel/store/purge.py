"""Deleting runs that nothing can need again."""

from collections.abc import Iterable
from typing import Final

from flowkeel.model.attention import DEAD_LETTER
from flowkeel.store.database import Database, Script
from flowkeel.store.tables import RUNS
from flowkeel.store.writes import tag_rows

# While a parent exists, it or a run above it may yet undo its child, and a fork may yet undo what it
# inherited from its source. So parents go before their children, and forks before their sources.
_DELETE_RUNS: Final = f"""
DELETE FROM runs
WHERE run_id = ANY($1) AND ended_at_ms < $2 AND wake_at_ms IS NULL
  AND attention IN (0, {DEAD_LETTER}) AND compensation_status IN ('none', 'completed')
  AND (SELECT 1 FROM runs AS parent WHERE parent.run_id = runs.parent_id) IS NULL
  AND (SELECT 1 FROM runs AS fork WHERE fork.source_id = runs.run_id LIMIT 1) IS NULL
  AND (SELECT position FROM log WHERE log.run_id = runs.run_id ORDER BY first_record DESC LIMIT 1)
      <= (SELECT position FROM cursors WHERE cursors.partition = runs.partition)
RETURNING {RUNS.names}
"""
_DELETE_TAG: Final = "DELETE FROM run_tags WHERE tag = $1 AND created_at_ms = $2 AND run_id = $3"


class Purge:
    def __init__(self, database: Database) -> None:
        self._session = database.general

    async def tenant_after(self, tenant: str) -> str | None:
        """The next tenant that has runs. Start from the empty string."""
        [(following,)] = await self._session.fetch("SELECT min(tenant) FROM runs WHERE tenant > $1", tenant)
        return None if following is None else str(following)

    async def delete(self, run_ids: Iterable[str], ended_before_ms: int) -> list[str]:
        """Delete those of the runs that are safe to delete, and return their ids."""
        return await self._session.transact(_delete(list(run_ids), ended_before_ms))


def _delete(run_ids: list[str], ended_before_ms: int) -> Script[list[str]]:
    runs = list(map(RUNS.read, (yield _DELETE_RUNS, run_ids, ended_before_ms)))
    deleted = [run.run_id for run in runs]
    if deleted:
        yield "DELETE FROM log WHERE run_id = ANY($1)", deleted
    for row in tag_rows(runs):
        yield _DELETE_TAG, row.tag, row.created_at_ms, row.run_id
    return deleted
