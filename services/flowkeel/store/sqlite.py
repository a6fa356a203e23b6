"""The store's database on SQLite: one connection, on one thread, in one process."""

import asyncio
import re
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any, Final, cast

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import to_text
from flowkeel.store.database import Row, Script, T
from flowkeel.store.errors import DataDamaged, StoreUnavailable, Unstorable
from flowkeel.store.migrations import migrate
from flowkeel.store.rows import Commit
from flowkeel.store.writes import WRITES, Write, rows_of

MEMORY: Final = ":memory:"

_REWRITES: Final = (
    (r"::\w+(\[\])?", ""),
    (r"= ANY\((\$\d+)\)", r"IN (SELECT value FROM json_each(\1))"),
    (r"unnest\((\$\d+)\) AS (\w+)\(value\)", r"json_each(\1) AS \2"),
    (r"LATERAL \(SELECT \* FROM (\w+) WHERE (.+) OFFSET 0\) AS \1", r"\1 ON \2"),
    (r"\$(\d+)", r"?\1"),
    (r' FOR UPDATE| COLLATE "C"', ""),
    (r"\bbytea\b", "blob"),
    (r"\bbigserial\b", "integer PRIMARY KEY"),
)
# An exclusive lock, which the system drops when the process dies, is what refuses a second process.
_PRAGMAS: Final = ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = FULL", "fullfsync = ON")


def _statement(write: Write) -> str:
    key, *others = names = [column.name for column in write.columns]
    if write.verb == "insert":
        places = ", ".join("?" * len(names))
        return f"INSERT INTO {write.table} ({', '.join(names)}) VALUES ({places}) {write.on_conflict}"
    if write.verb == "delete":
        return f"DELETE FROM {write.table} WHERE {key} = ?"
    changes = ", ".join(f"{name} = ?{place}" for place, name in enumerate(others, 2))
    return f"UPDATE {write.table} SET {changes} WHERE {key} = ?1"


_STATEMENTS: Final = [(_statement(write), write.verb == "update") for write in WRITES]


@lru_cache(maxsize=512)
def translate(sql: str) -> str:
    for pattern, replacement in _REWRITES:
        sql = re.sub(pattern, replacement, sql)
    return sql


class Sqlite:
    _connection: sqlite3.Connection

    def __init__(self, path: str) -> None:
        self.general = self.leases = self
        self._path = path
        self.place = f"the SQLite database {path}"
        self._thread = None if path == MEMORY else ThreadPoolExecutor(1, "flowkeel-sqlite")
        self._closed = False

    async def open(self, now_ms: Callable[[], int]) -> None:
        try:
            await self._call(self._connect, now_ms)
        except BaseException:
            await self.close()
            raise

    async def fetch(self, sql: str, *arguments: Any) -> Sequence[Row]:
        return await self._call(self._execute, sql, *arguments)

    async def transact(self, script: Script[T]) -> T:
        return await self._call(self._transact, script)

    async def write(self, commit: Commit) -> bool:
        return await self._call(self._write, commit, rows_of(commit))

    async def evict_frozen_writers(self) -> None:
        """There is no other writer."""

    async def close(self) -> None:
        if not self._closed and hasattr(self, "_connection"):
            await self._call(self._connection.close)
        self._closed = True
        if self._thread:
            self._thread.shutdown(wait=False)

    async def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        if self._closed:
            raise StoreUnavailable("the store is closed")
        try:
            if self._thread is None:
                return function(*arguments)
            return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)
        except OverflowError:
            raise Unstorable from None
        except (sqlite3.DatabaseError, OSError) as error:
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_BUSY:
                raise FlowkeelError(
                    "flowkeel.store_in_use",
                    f"{self.place} is in use by another process. Stop that one, or use PostgreSQL to "
                    "share a database.",
                ) from None
            kind = DataDamaged if code == sqlite3.SQLITE_CORRUPT else StoreUnavailable
            raise kind(f"cannot use {self.place}: {error}") from None

    def _connect(self, now_ms: Callable[[], int]) -> None:
        if self._thread and not (path := Path(self._path)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)  # logs hold sensitive inputs
        # A database in memory has no thread of its own, and is used from whichever runs its event loop.
        self._connection = sqlite3.connect(
            self._path, timeout=0.5, isolation_level=None, check_same_thread=self._thread is not None
        )
        for pragma in _PRAGMAS:
            self._connection.execute(f"PRAGMA {pragma}")
        self._connection.create_function("now_ms", 0, now_ms)
        self._connection.create_function("lock_key", 1, lambda key: None)
        self._transact(migrate(self.place))
        self._execute("DELETE FROM replicas")  # we hold the file's lock, so no other replica is running

    def _execute(self, sql: str, *arguments: Any) -> Sequence[Row]:
        return self._connection.execute(translate(sql), list(map(_bindable, arguments))).fetchall()

    def _transact(self, script: Script[T]) -> T:
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            try:
                statement = next(script)
                while True:
                    statement = script.send(self._execute(*statement))
            except StopIteration as end:
                return cast(T, end.value)

    def _write(self, commit: Commit, writes: list[list[Row]]) -> bool:
        connection = self._connection
        try:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                if not self._is_current(commit):
                    return False
                for (sql, must_exist), rows in zip(_STATEMENTS, writes, strict=True):
                    if rows and connection.executemany(sql, rows).rowcount < len(rows) and must_exist:
                        raise sqlite3.IntegrityError("a run to update is missing")
        except sqlite3.IntegrityError:
            return False
        return True

    def _is_current(self, commit: Commit) -> bool:
        epochs = self._connection.execute("SELECT partition, epoch FROM partitions")
        revision = "SELECT coalesce(max(revision), 0) FROM catalogues WHERE tenant = ?"
        return set(epochs).issuperset(commit.epochs.items()) and all(
            self._connection.execute(revision, (tenant,)).fetchone() == (seen,)
            for tenant, seen in commit.revisions.items()
        )


def _bindable(argument: Any) -> Any:
    """A list travels as JSON. NUL is refused as PostgreSQL refuses it, since `json_each` would cut there."""
    is_list = isinstance(argument, list)
    if any(isinstance(item, str) and "\0" in item for item in (argument if is_list else (argument,))):
        raise Unstorable
    return to_text(argument) if is_list else argument
