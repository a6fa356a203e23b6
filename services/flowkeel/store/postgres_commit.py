"""A whole commit as one PostgreSQL statement: one round trip, and no lock held between two."""

from typing import Any, Final

from flowkeel.store.rows import Commit
from flowkeel.store.writes import LOG_COLUMNS, RUN_COLUMNS, SLOT_COLUMNS, STANDING_COLUMNS, writes_of

# `= ANY(ARRAY[x])` can use an index but cannot drive a hash or merge join. With sequential scans off,
# the only plan left is one probe per row, even if it was made and cached when the table was empty.
STATEMENT: Final = f"""
WITH held AS (
    SELECT FROM partitions
    WHERE partition = ANY($1::int2[]) AND epoch = ($2::int8[])[array_position($1, partition)]
    ORDER BY partition FOR SHARE
), gate AS MATERIALIZED (
    SELECT (SELECT count(*) FROM held) = cardinality($1) AND NOT EXISTS (
        SELECT FROM unnest($3::text[], $4::int8[]) AS seen(tenant, revision)
        WHERE seen.revision <> coalesce((SELECT revision FROM catalogues WHERE tenant = seen.tenant), 0)
    ) AS open
), created AS (
    INSERT INTO runs ({RUN_COLUMNS})
    SELECT * FROM unnest(
        $5::text[], $6::text[], $7::int2[], $8::text[], $9::text[], $10::int8[], $11::text[], $12::text[],
        $13::bytea[], $14::text[], $15::text[], $16::int2[], $17::int8[], $18::int8[])
    WHERE (SELECT open FROM gate)
), tagged AS (
    INSERT INTO run_tags SELECT * FROM unnest($19::bytea[], $20::int8[], $21::text[])
    WHERE (SELECT open FROM gate)
), changed AS (
    UPDATE runs SET ({STANDING_COLUMNS}) = (c.status, c.compensation, c.attention, c.wake, c.ended)
    FROM unnest($22::text[], $23::text[], $24::text[], $25::int2[], $26::int8[], $27::int8[])
        AS c(id, status, compensation, attention, wake, ended)
    WHERE run_id = ANY(ARRAY[c.id]) AND (SELECT open FROM gate)
    RETURNING 1
), logged AS (
    INSERT INTO log ({LOG_COLUMNS})
    SELECT * FROM unnest(
        $28::text[], $29::int8[], $30::int8[], $31::int2[], $32::int8[], $33::text[], $34::bool[],
        $35::bytea[])
    WHERE (SELECT open FROM gate)
), waits_begun AS (
    INSERT INTO waits SELECT * FROM unnest($36::text[], $37::text[], $38::int2[], $39::text[])
    WHERE (SELECT open FROM gate) ON CONFLICT DO NOTHING
), waits_ended AS (
    DELETE FROM waits WHERE child_id = ANY($40::text[]) AND (SELECT open FROM gate)
), slots_joined AS (
    INSERT INTO slots ({SLOT_COLUMNS})
    SELECT * FROM unnest($41::text[], $42::int2[], $43::text[], $44::int8[])
    WHERE (SELECT open FROM gate) ON CONFLICT DO NOTHING
), slots_left AS (
    DELETE FROM slots WHERE run_id = ANY($45::text[]) AND (SELECT open FROM gate)
)
SELECT CASE WHEN NOT open THEN false
            WHEN (SELECT count(*) FROM changed) = cardinality($22) THEN true
            ELSE run_is_missing() END
FROM gate
"""

_NO_ROWS: Final = tuple(((),) * width for width in (14, 3, 6, 8, 4, 1, 4, 1))  # in the order of `Writes`


def arguments_of(commit: Commit) -> list[Any]:
    epochs, revisions = commit.epochs, commit.revisions
    arguments: list[Any] = [list(epochs), list(epochs.values()), list(revisions), list(revisions.values())]
    for rows, no_rows in zip(writes_of(commit), _NO_ROWS, strict=True):
        arguments += zip(*rows, strict=True) if rows else no_rows
    return arguments
