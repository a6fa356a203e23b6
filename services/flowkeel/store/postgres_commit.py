"""A whole commit as one PostgreSQL statement: one round trip, and no lock held between two."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import compress, count
from typing import Any, Final

from flowkeel.store.migrations import FORMAT_VERSION
from flowkeel.store.rows import Commit
from flowkeel.store.writes import WRITES, Write, rows_of

# `gate` is open if the writer still holds its partitions, and its new runs' plans are still the latest.
# Every write depends on it. Each `?` is the next argument.
_HELD: Final = """
WITH gate AS MATERIALIZED (SELECT cardinality(?::int2[]) = (SELECT count(*) FROM (
    SELECT FROM partitions
    WHERE partition = ANY($1) AND epoch = (?::int8[])[array_position($1, partition)]
    ORDER BY partition FOR SHARE) AS held)"""
_CURRENT: Final = """ AND NOT EXISTS (
    SELECT FROM unnest(?::text[], ?::int8[]) AS seen(tenant, revision)
    WHERE seen.revision <> coalesce((SELECT revision FROM catalogues WHERE tenant = seen.tenant), 0))"""
_OPEN: Final = "(SELECT open FROM gate)"


def query_of(commit: Commit) -> list[Any]:
    """The statement, and then its arguments."""
    epochs, revisions, rows = commit.epochs, commit.revisions, rows_of(commit)
    query: list[Any] = [statement(bool(revisions), *map(bool, rows)), list(epochs), list(epochs.values())]
    if revisions:
        query += list(revisions), list(revisions.values())
    query += filter(None, rows)
    return query


@cache
def statement(checks_revisions: bool, *has_rows: bool) -> str:
    """Only the parts that a commit needs: PostgreSQL sets up each one, with its indexes, at every call."""
    gate = f"{_HELD}{_CURRENT if checks_revisions else ''} AS open)"
    writes = list(compress(WRITES, has_rows))
    all_found = " AND ".join(
        f"(SELECT count(*) FROM {name}) = (SELECT count(*) FROM {name}_rows)"
        for name in (_name(write) for write in writes if write.verb == "update")
    )
    outcome = f"CASE WHEN NOT open THEN false WHEN {all_found} THEN true ELSE run_is_missing() END"
    sql = f"{', '.join([gate, *map(_part, writes)])} SELECT {outcome if all_found else 'open'} FROM gate"
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def row_types() -> Iterator[str]:
    """Creates a composite type for each write: one array of rows costs less than an array per column."""
    for write in WRITES:
        columns = ", ".join(f"{column.name} {column.stored.sql_type}" for column in write.columns)
        yield f"CREATE TYPE {_name(write)} AS ({columns})"


def _name(write: Write) -> str:
    """Each stored format has types of its own, since the previous release uses its types until it stops."""
    return f"{write.verb}_{write.table}_{FORMAT_VERSION}"


def _part(write: Write) -> str:
    name, table = _name(write), write.table
    key, *others = names = [column.name for column in write.columns]
    # `unnest` in FROM would first copy all the rows to a temporary store.
    rows = f"SELECT (each).* FROM (SELECT unnest(?::{name}[]) AS each) AS given"
    if write.verb == "insert":
        return (
            f"{name} AS (INSERT INTO {table} ({', '.join(names)}) {rows} WHERE {_OPEN} {write.on_conflict})"
        )
    if write.verb == "delete":
        return f"{name} AS (DELETE FROM {table} WHERE {key} = ANY(ARRAY({rows})) AND {_OPEN})"
    # `= ANY(ARRAY[x])` can use an index but cannot drive a hash or merge join. With sequential scans off,
    # the only plan left is one probe per row, even if it was made and cached when the table was empty.
    return f"""{name}_rows AS ({rows}), {name} AS (
        UPDATE {table} SET {", ".join(f"{other} = new.{other}" for other in others)} FROM {name}_rows AS new
        WHERE {table}.{key} = ANY(ARRAY[new.{key}]) AND {_OPEN} RETURNING 1)"""
