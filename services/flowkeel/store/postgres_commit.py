"""A whole commit as one PostgreSQL statement: one round trip, and no lock held between two."""

import re
from functools import cache
from itertools import compress, count
from typing import Any, Final

from flowkeel.store.rows import Commit
from flowkeel.store.writes import LOG_COLUMNS, RUN_COLUMNS, SLOT_COLUMNS, SUMMARY_COLUMNS, Writes, writes_of

# Each table's rows travel as one array, which costs both ends less than an array for each column.
# A type is never altered: a new shape gets a new name, and comes with a new stored format.
_STANDING: Final = "status text, compensation text, attention int2, wake int8, ended int8"
ROW_TYPES: Final = {
    "new_run": "run text, tenant text, partition int2, workflow text, digest text, created int8, "
    f"parent text, source text, tags bytea, {_STANDING}",
    "new_tag": "tag bytea, created int8, run text",
    "new_standing": f"run text, {_STANDING}",
    "new_log": "run text, first int8, next int8, partition int2, position int8, workflow text, "
    "published bool, data bytea",
    "new_wait": "child text, parent text, partition int2, workflow text",
    "new_slot": "run text, partition int2, key text, most int8",
    "one_run": "run text",
}


def _rows(row_type: str) -> str:
    """In FROM, `unnest` would first copy them all to a store."""
    return f"SELECT (each).* FROM (SELECT unnest(?::{row_type}[]) AS each) AS given"


# Each `?` is the next argument.
_HELD: Final = """
WITH gate AS MATERIALIZED (SELECT cardinality(?::int2[]) = (SELECT count(*) FROM (
    SELECT FROM partitions
    WHERE partition = ANY($1) AND epoch = (?::int8[])[array_position($1, partition)]
    ORDER BY partition FOR SHARE) AS held)"""
_CURRENT: Final = """ AND NOT EXISTS (
    SELECT FROM unnest(?::text[], ?::int8[]) AS seen(tenant, revision)
    WHERE seen.revision <> coalesce((SELECT revision FROM catalogues WHERE tenant = seen.tenant), 0))"""
_OPEN: Final = "(SELECT open FROM gate)"

# `= ANY(ARRAY[x])` can use an index but cannot drive a hash or merge join. With sequential scans off,
# the only plan left is one probe per row, even if it was made and cached when the table was empty.
_WRITES: Final = (  # in the order of `Writes`
    f"created AS (INSERT INTO runs ({RUN_COLUMNS}) {_rows('new_run')} WHERE {_OPEN})",
    f"tagged AS (INSERT INTO run_tags {_rows('new_tag')} WHERE {_OPEN})",
    f"""changes AS ({_rows("new_standing")}), changed AS (
    UPDATE runs SET ({SUMMARY_COLUMNS}) = (c.status, c.compensation, c.attention, c.wake, c.ended)
    FROM changes AS c WHERE run_id = ANY(ARRAY[c.run]) AND {_OPEN} RETURNING 1)""",
    f"logged AS (INSERT INTO log ({LOG_COLUMNS}) {_rows('new_log')} WHERE {_OPEN})",
    f"waits_begun AS (INSERT INTO waits {_rows('new_wait')} WHERE {_OPEN} ON CONFLICT DO NOTHING)",
    f"waits_ended AS (DELETE FROM waits WHERE child_id = ANY(ARRAY({_rows('one_run')})) AND {_OPEN})",
    f"""slots_joined AS (
    INSERT INTO slots ({SLOT_COLUMNS}) {_rows("new_slot")} WHERE {_OPEN} ON CONFLICT DO NOTHING)""",
    f"slots_left AS (DELETE FROM slots WHERE run_id = ANY(ARRAY({_rows('one_run')})) AND {_OPEN})",
)
_ALL_CHANGED: Final = """CASE WHEN NOT open THEN false
    WHEN (SELECT count(*) FROM changed) = (SELECT count(*) FROM changes) THEN true
    ELSE run_is_missing() END"""


def query_of(commit: Commit) -> list[Any]:
    """The statement, and then its arguments."""
    epochs, revisions, writes = commit.epochs, commit.revisions, writes_of(commit)
    query: list[Any] = [statement(bool(revisions), *map(bool, writes)), list(epochs), list(epochs.values())]
    if revisions:
        query += list(revisions), list(revisions.values())
    query += filter(None, writes)
    return query


@cache
def statement(checks_revisions: bool, *has_rows: bool) -> str:
    """Only the parts that a commit needs: PostgreSQL sets up each one, with its indexes, at every call."""
    gate = f"{_HELD}{_CURRENT if checks_revisions else ''} AS open)"
    parts = ", ".join([gate, *compress(_WRITES, has_rows)])
    outcome = _ALL_CHANGED if has_rows[Writes._fields.index("changed")] else "open"
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", f"{parts}\nSELECT {outcome} FROM gate")
