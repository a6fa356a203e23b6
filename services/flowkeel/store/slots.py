"""Queues for concurrency keys. Runs join and leave them in commits; admission happens here."""

from collections.abc import Iterable
from typing import Final

from flowkeel.store.database import Database, Script

_HELD: Final = "(SELECT count(*) FROM slots WHERE key = wanted.value AND admitted = true)"
_WAITING: Final = "FROM slots WHERE key = {} AND admitted = false ORDER BY ticket LIMIT"
_ROOM: Final = f"(SELECT slot_limit {_WAITING.format('wanted.value')} 1) - {_HELD}"
_WITH_ROOM: Final = f"""
SELECT wanted.value, {_HELD}, {_ROOM}, (SELECT run_id {_WAITING.format("wanted.value")} 1),
       (SELECT run_id {_WAITING.format("wanted.value")} 1 OFFSET 1)
FROM unnest($1::text[]) AS wanted(value) WHERE {_ROOM} > 0
"""
_STALLED_KEYS: Final = f"""
SELECT value FROM (SELECT DISTINCT key AS value FROM slots WHERE admitted = false AND partition = ANY($1)
                   LIMIT 9223372036854775807) AS wanted
WHERE {_ROOM} > 0 ORDER BY value
"""  # the LIMIT makes the database check for room once for each key, and not once for each waiting run
_STALLED_RUNS: Final = """
SELECT run_id FROM slots
WHERE admitted = true AND partition = ANY($1)
  AND (SELECT status FROM runs WHERE runs.run_id = slots.run_id) = 'pending'
ORDER BY ticket
"""


class Slots:
    def __init__(self, database: Database) -> None:
        self._session = database.general

    async def admit(self, keys: Iterable[str]) -> list[str]:
        """Give each key's free slots to its longest waiters, and return their run ids."""
        return await self._session.transact(_admit(sorted(set(keys))))

    async def stalled(self, partitions: Iterable[int]) -> tuple[list[str], list[str]]:
        """What a crash left half done: keys that `admit` would move, and admitted runs still pending."""
        owned = list(partitions)
        keys = await self._session.fetch(_STALLED_KEYS, owned)
        runs = await self._session.fetch(_STALLED_RUNS, owned)
        return [key for (key,) in keys], [run_id for (run_id,) in runs]


def _admit(keys: list[str]) -> Script[list[str]]:
    yield "SELECT lock_key(wanted.value) FROM unnest($1::text[]) AS wanted(value)", keys
    chosen = []
    for key, held, room, first, second in (yield _WITH_ROOM, keys):
        if room == 1 or second is None:  # the usual case, which needs no query of its own
            chosen.append(first)
            continue
        waiters = yield f"SELECT run_id, slot_limit {_WAITING.format('$1')} $2", key, room
        for ahead, (run_id, limit) in enumerate(waiters, held):
            if ahead >= limit:  # a later version of the workflow lowered it
                break
            chosen.append(run_id)
    if not chosen:
        return []
    updated = yield "UPDATE slots SET admitted = true WHERE run_id = ANY($1) RETURNING run_id", chosen
    still_there = {run_id for (run_id,) in updated}
    return [run_id for run_id in chosen if run_id in still_there]
