"""The log as the publisher reads it: by partition and position, behind a durable cursor."""

from collections.abc import Mapping
from typing import Final

from flowkeel.store.database import Database
from flowkeel.store.rows import LogRow
from flowkeel.store.writes import LOG_COLUMNS

_READ: Final = f"""
SELECT {LOG_COLUMNS} FROM log WHERE partition = $1 AND position > $2 AND position <= (
    SELECT max(position) FROM (
        SELECT position, sum(size) OVER (ORDER BY position) - size AS earlier
        FROM (SELECT position, length(data) AS size FROM log
              WHERE partition = $1 AND position > $2 AND position <= $3 ORDER BY position LIMIT 500) AS sized
    ) AS summed WHERE earlier < $4::bigint)
ORDER BY position
"""


class Outbox:
    def __init__(self, database: Database) -> None:
        self._fetch = database.general.fetch

    async def read(self, partition: int, after: int, until: int, max_bytes: int) -> list[LogRow]:
        """The first rows with `after < position <= until`, up to the one that reaches `max_bytes`."""
        found = await self._fetch(_READ, partition, after, until, max_bytes)
        return [
            LogRow(run_id, first, sequence, partition, position, workflow_id, bool(published), data)
            for run_id, first, sequence, _, position, workflow_id, published, data in found
        ]

    async def cursors(self) -> dict[int, int]:
        return dict(map(tuple, await self._fetch("SELECT partition, position FROM cursors ORDER BY 1")))

    async def advance(self, cursors: Mapping[int, int]) -> None:
        """Cursors only rise, and what a former owner says of the bus is still true, so none is fenced."""
        if cursors:
            cases = " ".join(f"WHEN {key:d} THEN ${n}::bigint" for n, key in enumerate(sorted(cursors), 1))
            reached = f"CASE partition {cases} END"
            await self._fetch(
                f"UPDATE cursors SET position = {reached} WHERE position < {reached}",
                *(cursors[partition] for partition in sorted(cursors)),
            )
