"""What a tenant's task queues pass on to the next replica that hosts them. One row for each tenant."""

from typing import Final, NamedTuple

from flowkeel.store.database import Database

_CLAIM: Final = """
INSERT INTO task_queues (tenant, epoch, edition, saved_at_ms, state) VALUES ($1, $2, 0, now_ms(), $3)
ON CONFLICT (tenant) DO UPDATE SET epoch = excluded.epoch WHERE task_queues.epoch <= excluded.epoch
RETURNING edition, now_ms() - saved_at_ms, state
"""
# The edition keeps a write that timed out, and arrives late, from replacing a newer one.
_SAVE: Final = """
UPDATE task_queues SET edition = $3, saved_at_ms = now_ms(), state = $4
WHERE tenant = $1 AND epoch = $2 AND edition < $3 RETURNING edition
"""


class SavedQueues(NamedTuple):
    edition: int
    age_ms: int  # by the database's clock
    state: bytes | None  # empty for a new tenant; None if its tasks were handed out under stored format 1


class TaskQueues:
    def __init__(self, database: Database) -> None:
        self._fetch = database.general.fetch

    async def claim(self, tenant: str, epoch: int) -> SavedQueues | None:
        """From now on, no holder of an earlier epoch can save. None if a later one has claimed the row."""
        rows = await self._fetch(_CLAIM, tenant, epoch, b"")
        return SavedQueues(*rows[0]) if rows else None

    async def save(self, tenant: str, epoch: int, edition: int, state: bytes) -> bool:
        """False if a later epoch has claimed the row."""
        return bool(await self._fetch(_SAVE, tenant, epoch, edition, state))
