"""A whole commit as one PostgreSQL statement: one round trip, and no lock held between two."""

import re
from functools import cache
from itertools import compress, count
from typing import Any, Final

from flowkeel.store.rows import Commit
from flowkeel.store.writes import LOG_COLUMNS, RUN_COLUMNS, SLOT_COLUMNS, STANDING_COLUMNS, Writes, writes_of

# Each `?` is the next argument: one column of a table's rows, as an array.
_HELD: Final = """
WITH held AS (
    SELECT FROM partitions
    WHERE partition = ANY(?::int2[]) AND epoch = (?::int8[])[array_position($1, partition)]
    ORDER BY partition FOR SHARE
), gate AS MATERIALIZED (SELECT (SELECT count(*) FROM held) = cardinality($1)"""
_CURRENT: Final = """ AND NOT EXISTS (
    SELECT FROM unnest(?::text[], ?::int8[]) AS seen(tenant, revision)
    WHERE seen.revision <> coalesce((SELECT revision FROM catalogues WHERE tenant = seen.tenant), 0))"""

# `= ANY(ARRAY[x])` can use an index but cannot drive a hash or merge join. With sequential scans off,
# the only plan left is one probe per row, even if it was made and cached when the table was empty.
_WRITES: Final = (  # in the order of `Writes`
    f"""created AS (
    INSERT INTO runs ({RUN_COLUMNS})
    SELECT * FROM unnest(
        ?::text[], ?::text[], ?::int2[], ?::text[], ?::text[], ?::int8[], ?::text[], ?::text[],
        ?::bytea[], ?::text[], ?::text[], ?::int2[], ?::int8[], ?::int8[])
    WHERE (SELECT open FROM gate))""",
    """tagged AS (
    INSERT INTO run_tags SELECT * FROM unnest(?::bytea[], ?::int8[], ?::text[])
    WHERE (SELECT open FROM gate))""",
    f"""changes (id, status, compensation, attention, wake, ended) AS (
    SELECT * FROM unnest(?::text[], ?::text[], ?::text[], ?::int2[], ?::int8[], ?::int8[])
), changed AS (
    UPDATE runs SET ({STANDING_COLUMNS}) = (c.status, c.compensation, c.attention, c.wake, c.ended)
    FROM changes AS c WHERE run_id = ANY(ARRAY[c.id]) AND (SELECT open FROM gate)
    RETURNING 1)""",
    f"""logged AS (
    INSERT INTO log ({LOG_COLUMNS})
    SELECT * FROM unnest(
        ?::text[], ?::int8[], ?::int8[], ?::int2[], ?::int8[], ?::text[], ?::bool[], ?::bytea[])
    WHERE (SELECT open FROM gate))""",
    """waits_begun AS (
    INSERT INTO waits SELECT * FROM unnest(?::text[], ?::text[], ?::int2[], ?::text[])
    WHERE (SELECT open FROM gate) ON CONFLICT DO NOTHING)""",
    """waits_ended AS (DELETE FROM waits WHERE child_id = ANY(?::text[]) AND (SELECT open FROM gate))""",
    f"""slots_joined AS (
    INSERT INTO slots ({SLOT_COLUMNS}) SELECT * FROM unnest(?::text[], ?::int2[], ?::text[], ?::int8[])
    WHERE (SELECT open FROM gate) ON CONFLICT DO NOTHING)""",
    """slots_left AS (DELETE FROM slots WHERE run_id = ANY(?::text[]) AND (SELECT open FROM gate))""",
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
    for rows in writes:
        query += zip(*rows, strict=True)
    return query


@cache
def statement(checks_revisions: bool, *has_rows: bool) -> str:
    """Only the parts that a commit needs: PostgreSQL sets up each one, with its indexes, at every call."""
    gate = f"{_HELD}{_CURRENT if checks_revisions else ''} AS open)"
    parts = ", ".join([gate, *compress(_WRITES, has_rows)])
    outcome = _ALL_CHANGED if has_rows[Writes._fields.index("changed")] else "open"
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", f"{parts}\nSELECT {outcome} FROM gate")
