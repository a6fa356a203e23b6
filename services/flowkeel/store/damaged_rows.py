"""Reads the log so that a row which the database cannot return looks like any other corrupt row."""

import re
from collections.abc import Sequence
from typing import Any, Final

from flowkeel.store.database import Row, SqlSession
from flowkeel.store.errors import DataDamaged

_DATA: Final = re.compile(r"(?<!length\()\bdata\b")  # the length is stored apart from the data
_ONE_ROW: Final = "SELECT {} FROM log WHERE run_id = $1 AND first_record = $2"


async def fetch_log(session: SqlSession, sql: str, *arguments: Any, data_at: int) -> Sequence[Row]:
    """Run a query whose column `data_at` is the log's `data`. Damaged data comes back as zeros."""
    try:
        return await session.fetch(sql, *arguments)
    except DataDamaged:
        # The error does not say which row, so select each row's key instead, and read them one by one.
        found = await session.fetch(_DATA.sub("first_record || ' ' || run_id", sql), *arguments)
    rows = list(map(list, found))
    for row in rows:
        if row[data_at] is not None:
            first_record, run_id = row[data_at].split(" ", 1)
            row[data_at] = await _data_of(session, run_id, int(first_record))
    return rows


async def _data_of(session: SqlSession, run_id: str, first_record: int) -> bytes:
    try:
        found = await session.fetch(_ONE_ROW.format("data"), run_id, first_record)
    except DataDamaged:
        found = await session.fetch(_ONE_ROW.format("length(data)"), run_id, first_record)
    return bytes(found[0][0] if found else 1)  # retention may have deleted the row meanwhile
