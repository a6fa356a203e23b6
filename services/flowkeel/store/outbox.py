"""The log as the publisher reads it: by partition and position, behind a durable cursor."""

from collections.abc import AsyncIterator, Mapping
from typing import Final

from flowkeel.store.damaged_rows import fetch_log
from flowkeel.store.database import Database
from flowkeel.store.rows import LogRow
from flowkeel.store.tables import LOG

_ROWS_PER_READ: Final = 1000
_READ: Final = f"""
SELECT {LOG.names} FROM log WHERE {{key}} = $1 AND {{place}} > $2 AND {{place}} <= (
    SELECT max(place) FROM (
        SELECT place, sum(size) OVER (ORDER BY place) - size AS earlier FROM (
            SELECT {{place}} AS place, length(data) AS size FROM log
            WHERE {{key}} = $1 AND {{place}} > $2 AND {{place}} <= $3 ORDER BY 1 LIMIT {_ROWS_PER_READ}
        ) AS sized
    ) AS summed WHERE earlier < $4::bigint)
ORDER BY {{place}}
"""
_READ_PARTITION: Final = _READ.format(key="partition", place="position")
_READ_RUN: Final = _READ.format(key="run_id", place="first_record")


class Outbox:
    def __init__(self, database: Database) -> None:
        self._session = database.general
        self._fetch = database.general.fetch

    async def read(self, partition: int, after: int, until: int, max_bytes: int) -> list[LogRow]:
        """The first rows with `after < position <= until`, up to the one that reaches `max_bytes`."""
        return await self._rows(_READ_PARTITION, partition, after, until, max_bytes)

    async def page_of_run(self, run_id: str, after: int, until: int, max_bytes: int) -> list[LogRow]:
        """The run's first rows with `after < first_record <= until`, up to the one reaching `max_bytes`."""
        return await self._rows(_READ_RUN, run_id, after, until, max_bytes)

    async def of_run(self, run_id: str, max_bytes: int) -> AsyncIterator[LogRow]:
        """All of a run's rows, read `max_bytes` at a time."""
        after = -1
        while True:
            rows = await self.page_of_run(run_id, after, 2**63 - 1, max_bytes)
            for row in rows:
                yield row
            if len(rows) < _ROWS_PER_READ and sum(len(row.data) for row in rows) < max_bytes:
                return
            after = rows[-1].first_record

    async def cursors(self) -> dict[int, int]:
        return dict(map(tuple, await self._fetch("SELECT partition, position FROM cursors ORDER BY 1")))

    async def advance(self, cursors: Mapping[int, int]) -> None:
        """No epoch is checked: cursors only rise, and what a former owner published is on the bus too."""
        if cursors:
            cases = " ".join(f"WHEN {key:d} THEN ${n}::bigint" for n, key in enumerate(sorted(cursors), 1))
            reached = f"CASE partition {cases} END"
            await self._fetch(
                f"UPDATE cursors SET position = {reached} WHERE position < {reached}",
                *(cursors[partition] for partition in sorted(cursors)),
            )

    async def _rows(self, sql: str, *arguments: object) -> list[LogRow]:
        data_at = LogRow.__struct_fields__.index("data")
        return list(map(LOG.read, await fetch_log(self._session, sql, *arguments, data_at=data_at)))
