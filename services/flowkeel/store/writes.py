"""What a commit writes to each table. Each database builds its statements from this."""

from collections.abc import Callable, Iterable
from hashlib import blake2b
from typing import Any, Final, Literal, NamedTuple

from flowkeel.store.columns import Column, Table
from flowkeel.store.rows import Commit, RunRow, SummaryColumns, TagRow
from flowkeel.store.tables import LOG, RUN_TAGS, RUNS, SLOTS, WAITS

_SUMMARY: Final = Table("runs", SummaryColumns)


class Write(NamedTuple):
    verb: Literal["insert", "update", "delete"]
    table: str
    columns: list[Column]  # an update or a delete finds its row by the first
    items: Callable[[Commit], list[Any]]
    values: Callable[[Any], tuple[Any, ...]]  # of one item, for `columns`
    on_conflict: str = ""


def _insert(table: Table[Any], items: Callable[[Commit], list[Any]], on_conflict: str = "") -> Write:
    return Write("insert", table.name, table.columns, items, table.values, on_conflict)


def _delete(table: Table[Any], keys: Callable[[Commit], list[str]]) -> Write:
    return Write("delete", table.name, table.columns[:1], keys, lambda key: (key,))


WRITES: Final = (
    _insert(RUNS, lambda commit: commit.created),
    _insert(RUN_TAGS, lambda commit: tag_rows(commit.created)),
    Write(
        "update",
        RUNS.name,
        RUNS.columns[:1] + _SUMMARY.columns,
        lambda commit: commit.changed,
        lambda change: (change[0], *_SUMMARY.values(change[1])),
    ),
    _insert(LOG, lambda commit: commit.log),
    _insert(WAITS, lambda commit: commit.waits_begun, "ON CONFLICT DO NOTHING"),
    _delete(WAITS, lambda commit: commit.waits_ended),
    _insert(SLOTS, lambda commit: commit.slots_joined, "ON CONFLICT DO NOTHING"),
    _delete(SLOTS, lambda commit: commit.slots_left),
)


def rows_of(commit: Commit) -> list[list[tuple[Any, ...]]]:
    """The rows for each of `WRITES`."""
    return [(items := write.items(commit)) and list(map(write.values, items)) for write in WRITES]


def tag_rows(runs: Iterable[RunRow]) -> list[TagRow]:
    return [
        TagRow(tag_key(run.tenant, tag), run.created_at_ms, run.run_id)
        for run in runs
        if run.tags
        for tag in set(run.tags)
    ]


def tag_key(tenant: str, tag: str) -> bytes:
    """A digest keeps the index narrow, and lets a tag hold any character."""
    return blake2b(f"{tenant}/{tag}".encode(), digest_size=16).digest()
