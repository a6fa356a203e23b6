"""Runs and their logs."""

import builtins
from collections.abc import Iterable
from functools import partial
from typing import Any, Final

from msgspec import Struct

from flowkeel.store.damaged_rows import fetch_log
from flowkeel.store.database import Database
from flowkeel.store.errors import CommitRefused, StoreUnavailable
from flowkeel.store.paging import key_in, page_of
from flowkeel.store.rows import BUSY, ChildWait, Commit, RunFilter, RunRow
from flowkeel.store.tables import RUNS, WAITS
from flowkeel.store.writes import tag_key

SHORT_LOG_RECORDS: Final = 48
_SHORT_CHUNK_BYTES: Final = 4096
_HEAD_RECORDS: Final = 256
_HEAD_BYTES: Final = 32 * 1024
_ROWS_PER_READ: Final = 1000

_LAST_ROW: Final = "FROM log WHERE log.run_id = runs.run_id ORDER BY first_record DESC LIMIT 1"
# For each run: its own row, marked by -1, and then the first rows of its log.
_LOAD: Final = f"""
SELECT -1, NULL, (SELECT first_record {_LAST_ROW}), (SELECT next_sequence {_LAST_ROW}), {RUNS.names}
FROM runs WHERE run_id = ANY($1)
UNION ALL
SELECT first_record, data, NULL, NULL, run_id {", NULL" * (len(RUNS.columns) - 1)} FROM (
    SELECT run_id, first_record, data,
           sum(length(data)) OVER (PARTITION BY run_id ORDER BY first_record) AS size
    FROM log WHERE run_id = ANY($1) AND first_record < {_HEAD_RECORDS}) AS head
WHERE size <= {_HEAD_BYTES}
ORDER BY 5, 1
"""
_SHORT_LOGS: Final = f"""
SELECT run_id, -1, status, NULL FROM runs WHERE run_id = ANY($1)
AND (SELECT max(first_record) FROM log WHERE log.run_id = runs.run_id) < {SHORT_LOG_RECORDS}
UNION ALL
SELECT run_id, first_record, NULL, CASE WHEN length(data) <= {_SHORT_CHUNK_BYTES} THEN data END
FROM log WHERE run_id = ANY($1) AND first_record < {SHORT_LOG_RECORDS}
ORDER BY 1, 2
"""
# A run has at least as many records as events, which tells the scan where it may begin.
_READ_LOG: Final = f"""
SELECT CASE WHEN sum(size) OVER (ORDER BY first_record) - size < $3::bigint
            THEN (SELECT data FROM log WHERE run_id = $1 AND first_record = sized.first_record) END
FROM (SELECT first_record, length(data) AS size FROM log
      WHERE run_id = $1 AND next_sequence > $2 AND first_record >= coalesce(
          (SELECT max(first_record) FROM log WHERE run_id = $1 AND first_record <= $2), 0)
      ORDER BY first_record LIMIT {_ROWS_PER_READ}) AS sized
ORDER BY first_record
"""
# This forces the join's order. PostgreSQL might otherwise join all runs with a common tag for one page.
_TAG_FIRST: Final = """
(SELECT tag, created_at_ms AS tagged_at_ms, run_id AS tagged_id FROM run_tags) AS tagged
CROSS JOIN LATERAL (SELECT * FROM runs WHERE run_id = tagged_id OFFSET 0) AS runs
"""
# With EXISTS, PostgreSQL would plan one more join for each tag.
_HAS_TAG: Final = """(SELECT true FROM run_tags AS other
WHERE other.tag = {key} AND other.created_at_ms = runs.created_at_ms AND other.run_id = runs.run_id)"""
_WAITS: Final = f"SELECT {WAITS.names} FROM waits WHERE partition = ANY($1)"
_UNSETTLED_WAITS: Final = f"""
SELECT *, EXISTS (SELECT 1 FROM runs WHERE run_id = child_id) FROM ({_WAITS}) AS waiting
WHERE coalesce((SELECT ended_at_ms IS NOT NULL FROM runs WHERE run_id = child_id), true)
"""


class StoredRun(Struct):
    """A run's row, and its log from the beginning."""

    row: RunRow
    last_start: int  # the `first_record` of the log's last row, or -1 if it has none
    next_sequence: int
    starts: list[int]  # of each chunk
    chunks: list[bytes]

    @property
    def is_whole(self) -> bool:
        return (self.starts[-1] if self.starts else -1) == self.last_start


class ShortLog(Struct):
    status: str
    chunks: list[bytes]


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._fetch = database.general.fetch
        self._fetch_log = partial(fetch_log, database.general)

    async def commit(self, commit: Commit) -> None:
        """Write all of it durably, or raise CommitRefused. Safe to repeat after StoreUnavailable."""
        if not await self._database.write(commit):
            await self._explain(commit)

    async def load(self, run_ids: Iterable[str]) -> dict[str, StoredRun]:
        """Each with the head of its log, which for most runs is all of it."""
        runs: dict[str, StoredRun] = {}
        found = await self._fetch_log(_LOAD, list(run_ids), data_at=1)
        for first_record, data, last, sequence, *columns in found:
            run_id = columns[0]
            if first_record < 0:
                runs[run_id] = StoredRun(
                    RUNS.read(columns), -1 if last is None else last, sequence or 0, [], []
                )
            elif run_id in runs:
                runs[run_id].starts.append(first_record)
                runs[run_id].chunks.append(data)
        return runs

    async def rows(self, run_ids: Iterable[str]) -> dict[str, RunRow]:
        found = await self._fetch(f"SELECT {RUNS.names} FROM runs WHERE run_id = ANY($1)", list(run_ids))
        return {run.run_id: run for run in map(RUNS.read, found)}

    async def short_logs(self, run_ids: Iterable[str]) -> dict[str, ShortLog]:
        """The whole logs of those runs that have few and small chunks, as most do."""
        logs: dict[str, ShortLog] = {}
        for run_id, first_record, status, data in await self._fetch_log(
            _SHORT_LOGS, list(run_ids), data_at=3
        ):
            if first_record < 0:
                logs[run_id] = ShortLog(status, [])
            elif data is None:
                logs.pop(run_id, None)
            elif run_id in logs:
                logs[run_id].chunks.append(data)
        return logs

    async def read_log(self, run_id: str, from_sequence: int, max_bytes: int) -> tuple[list[bytes], bool]:
        """The chunks that hold events from `from_sequence` on, and whether there may be more.

        It stops with the chunk that reaches `max_bytes`.
        """
        found = await self._fetch_log(_READ_LOG, run_id, from_sequence, max(max_bytes, 1), data_at=0)
        chunks = [data for (data,) in found if data is not None]
        return chunks, len(chunks) < len(found) or len(found) == _ROWS_PER_READ

    async def busy(self, partitions: Iterable[int]) -> list[str]:
        sql = f"SELECT run_id FROM runs WHERE partition = ANY($1) AND wake_at_ms = {BUSY}"
        return [run_id for (run_id,) in await self._fetch(sql, list(partitions))]

    async def due(
        self, partitions: Iterable[int], until_ms: int, limit: int, but_tenants: Iterable[str] = ()
    ) -> list[str]:
        # Each partition's soonest come straight off the index, so a backlog is never sorted whole.
        soonest = " UNION ALL ".join(
            f"""SELECT * FROM (SELECT wake_at_ms, run_id FROM runs
                WHERE partition = {partition:d} AND wake_at_ms > {BUSY} AND wake_at_ms <= $1
                  AND NOT tenant = ANY($3)
                ORDER BY wake_at_ms LIMIT $2) AS soonest"""
            for partition in sorted(partitions)
        )
        sql = f"{soonest} ORDER BY 1, 2 LIMIT $2"
        found = await self._fetch(sql, until_ms, limit, list(but_tenants)) if soonest else ()
        return [run_id for _, run_id in found]

    async def waits(self, partitions: Iterable[int]) -> list[ChildWait]:
        return list(map(WAITS.read, await self._fetch(_WAITS, list(partitions))))

    async def unsettled_waits(self, partitions: Iterable[int]) -> list[tuple[ChildWait, bool]]:
        """Waits whose child has ended (True) or does not exist (False)."""
        found = await self._fetch(_UNSETTLED_WAITS, list(partitions))
        return [(WAITS.read(wait), bool(exists)) for *wait, exists in found]

    async def _explain(self, commit: Commit) -> None:
        """Raise the reason why the commit was not written. Return if an earlier attempt already wrote it."""
        logged = await self._logged(commit)
        if commit.log and all(
            logged.get((row.run_id, row.first_record)) == (row.position, row.data) for row in commit.log
        ):
            return
        epochs = dict(map(tuple, await self._fetch("SELECT partition, epoch FROM partitions")))
        sql = "SELECT tenant, revision FROM catalogues WHERE tenant = ANY($1)"
        revisions = dict(map(tuple, await self._fetch(sql, list(commit.revisions))))
        created = {run.run_id for run in commit.created}
        changed = {run_id for run_id, _ in commit.changed}
        present = set(await self.rows(created | changed))
        lost = {partition for partition, epoch in commit.epochs.items() if epochs.get(partition) != epoch}
        stale = {tenant for tenant, seen in commit.revisions.items() if revisions.get(tenant, 0) != seen}
        existing = (created & present) | (changed - present) | {run_id for run_id, _ in logged}
        if lost or stale or existing:
            raise CommitRefused(lost, stale, existing)
        raise StoreUnavailable("the commit met a conflict that is no longer there")

    async def _logged(self, commit: Commit) -> dict[tuple[str, int], tuple[int, bytes]]:
        """What the log already holds where the commit would write."""
        wanted = {(row.run_id, row.first_record) for row in commit.log}
        found = await self._fetch_log(
            """SELECT run_id, first_record, position, data FROM log
               WHERE run_id = ANY($1) AND first_record = ANY($2)""",
            [run_id for run_id, _ in wanted],
            list({first_record for _, first_record in wanted}),
            data_at=3,
        )
        return {(row[0], row[1]): (row[2], row[3]) for row in found if (row[0], row[1]) in wanted}

    async def list(
        self, wanted: RunFilter, page_token: str, limit: int, *, oldest_first: bool = False
    ) -> tuple[builtins.list[RunRow], str]:
        """A page of runs, newest first unless told otherwise, and the token for the next."""
        found = await self._fetch(*listing(wanted, page_token, limit + 1, oldest_first))
        return page_of(list(map(RUNS.read, found)), limit, lambda run: (run.created_at_ms, run.run_id))


def listing(wanted: RunFilter, page_token: str, limit: int, oldest_first: bool = False) -> tuple[Any, ...]:
    past, order = (">", "ASC") if oldest_first else ("<", "DESC")
    arguments: list[Any] = []

    def bound(value: Any) -> str:
        arguments.append(value)
        return f"${len(arguments)}"

    source, time, identity = "runs", "created_at_ms", "run_id"
    conditions = [f"tenant = {bound(wanted.tenant)}"]
    if wanted.tag is not None:
        conditions.append(f"tag = {bound(tag_key(wanted.tenant, wanted.tag))}")
        if _has_index_of_its_own(wanted):
            source = "run_tags JOIN runs USING (created_at_ms, run_id)"
        else:
            source, time, identity = _TAG_FIRST, "tagged_at_ms", "tagged_id"
    for tag in wanted.other_tags:
        conditions.append(_HAS_TAG.format(key=bound(tag_key(wanted.tenant, tag))))
    for column in ("workflow_id", "status", "compensation_status", "parent_id", "source_id"):
        if (value := getattr(wanted, column)) is not None:
            conditions.append(f"{column} = {bound(value)}")
    # SQLite uses a partial index only when the query repeats its condition.
    if wanted.status not in (None, "completed"):
        conditions.append("status <> 'completed'")
    if wanted.compensation_status not in (None, "none"):
        conditions.append("compensation_status <> 'none'")
    if wanted.attention:
        conditions.append(f"attention <> 0 AND attention & {bound(wanted.attention)} <> 0")
    if wanted.created_from_ms is not None:
        conditions.append(f"{time} >= {bound(wanted.created_from_ms)}")
    if wanted.created_before_ms is not None:
        conditions.append(f"{time} < {bound(wanted.created_before_ms)}")
    if page_token:
        at_ms, run_id = map(bound, key_in(page_token, tuple[int, str]))
        conditions.append(f"{time} {past}= {at_ms} AND ({time} <> {at_ms} OR {identity} {past} {run_id})")
    return (
        f"""SELECT {RUNS.names} FROM {source} WHERE {" AND ".join(conditions)}
            ORDER BY {time} {order}, {identity} {order} LIMIT {bound(limit)}""",
        *arguments,
    )


def _has_index_of_its_own(wanted: RunFilter) -> bool:
    """Whether a filter may pick out fewer runs than a tag does, so the database should choose."""
    unusual = wanted.status not in (None, "completed") or wanted.compensation_status not in (None, "none")
    return unusual or bool(wanted.attention or wanted.parent_id or wanted.source_id)
