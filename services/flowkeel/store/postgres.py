"""The store's database on PostgreSQL 14 or later, in a schema of its own."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Final, cast
from urllib.parse import urlsplit

import asyncpg
import structlog

from flowkeel.model.errors import FlowkeelError
from flowkeel.store import postgres_commit
from flowkeel.store.database import Row, Script, T, unstorable
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.migrations import migrate
from flowkeel.store.rows import Commit

log = structlog.get_logger()

_OLDEST_SERVER: Final = 14
_CONNECT_TIMEOUT_S: Final = 5
_SETTINGS: Final = {
    "application_name": "flowkeel",
    "search_path": "flowkeel",
    "synchronous_commit": "on",
    "default_transaction_isolation": "read committed",
    "idle_in_transaction_session_timeout": "5s",  # a frozen client gives up its locks
    "enable_seqscan": "off",  # statistics lag far behind a table that grows by thousands of rows a second
    "enable_bitmapscan": "off",  # only a plain index scan marks dead entries, which busy runs leave many of
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    "plan_cache_mode": "force_custom_plan",
}
COMMIT_SETTINGS: Final = _SETTINGS | {"plan_cache_mode": "force_generic_plan"}

_FUNCTIONS: Final = (
    """CREATE FUNCTION now_ms() RETURNS bigint LANGUAGE sql STABLE
       AS 'SELECT (extract(epoch FROM statement_timestamp()) * 1000)::bigint'""",
    """CREATE FUNCTION lock_key(key text) RETURNS void LANGUAGE sql
       AS 'SELECT pg_advisory_xact_lock(hashtextextended(key, 0))'""",
    """CREATE FUNCTION run_is_missing() RETURNS boolean LANGUAGE plpgsql
       AS 'BEGIN RAISE foreign_key_violation; END'""",
)
_END_PREDECESSOR: Final = """
SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid()
"""
# The default method takes several times as long over a large value. A server may be built without this one.
_PREFER_LZ4: Final = """
SELECT set_config(name, 'lz4', false) FROM pg_settings
WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)
"""
_END_FROZEN: Final = """
SELECT pg_terminate_backend(pid, 500) FROM pg_stat_activity
WHERE datname = current_database() AND usename = current_user AND application_name LIKE 'flowkeel%'
  AND wait_event_type = 'Client' AND xact_start < clock_timestamp() - interval '1 second'
  AND pid IN (SELECT pid FROM pg_locks WHERE relation = 'partitions'::regclass)
"""
_FAILURES: Final = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


class _Conflict(Exception):
    """A row was already there, or was no longer there."""


class _Lane:
    """A few connections for one kind of work.

    asyncpg's own pool spends a task and a round trip on each release, and after a timeout waits for
    the server that just failed to answer. Here a connection in doubt is dropped on the spot.
    """

    def __init__(
        self, url: str, size: int, timeout_s: int, settings: dict[str, str], on_connect: str = ""
    ) -> None:
        self._url = url
        self._timeout_s = timeout_s
        self._settings = settings | {"statement_timeout": f"{timeout_s}s"}
        self._on_connect = on_connect
        self._turns = asyncio.Semaphore(size)
        self._idle: list[asyncpg.Connection[Any]] = []
        self._closed = False

    async def fetch(self, sql: str, *arguments: Any) -> Sequence[Row]:
        async with self._connection() as connection:
            return await connection.fetch(sql, *arguments)

    async def transact(self, script: Script[T]) -> T:
        async with self._connection() as connection:
            await connection.execute("BEGIN")
            try:
                statement = next(script)
                while True:
                    statement = script.send(await connection.fetch(*statement))
            except StopIteration as end:
                await connection.execute("COMMIT")
                return cast(T, end.value)

    async def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().terminate()

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator["asyncpg.Connection[Any]"]:
        try:
            async with asyncio.timeout(self._timeout_s), self._turns:
                connection = self._reusable() or await self._connect()
                answered = False
                try:
                    yield connection
                    answered = True
                except asyncpg.IntegrityConstraintViolationError as error:
                    answered = True
                    raise _Conflict(error.constraint_name) from None
                finally:
                    if answered and not self._closed and not connection.is_in_transaction():
                        self._idle.append(connection)
                    else:
                        connection.terminate()
        except (asyncpg.DataError, asyncpg.ProgramLimitExceededError):
            raise unstorable() from None
        except _FAILURES as error:
            cause = str(error).partition("\n")[0] or "it did not answer in time"
            raise StoreUnavailable(f"cannot use {_place(self._url)}: {cause}") from None

    def _reusable(self) -> "asyncpg.Connection[Any] | None":
        if self._closed:
            raise StoreUnavailable("the store is closed")
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        return None

    async def _connect(self) -> "asyncpg.Connection[Any]":
        try:
            connection = await asyncpg.connect(
                self._url,
                timeout=_CONNECT_TIMEOUT_S,
                server_settings=self._settings,
                max_cached_statement_lifetime=0,
            )
        except (ValueError, OverflowError) as error:
            if isinstance(error, OSError):  # a rejected certificate is both
                raise
            raise _malformed_url() from None
        try:
            if self._on_connect:
                await connection.execute(self._on_connect)
        except BaseException:
            connection.terminate()
            raise
        return connection


class Postgres:
    def __init__(self, url: str) -> None:
        self.general = _Lane(url, 6, 10, _SETTINGS)
        self.leases = _Lane(url, 2, 3, _SETTINGS | {"lock_timeout": "1s"})
        # A commit whose connection was given up on could still land. Ending that backend first means
        # that whatever the next attempt finds is final.
        name = {"application_name": f"flowkeel-commits-{os.urandom(8).hex()}"}
        self._commits = _Lane(url, 1, 20, COMMIT_SETTINGS | name, f"{_END_PREDECESSOR}; {_PREFER_LZ4}")

    async def write(self, commit: Commit) -> bool:
        try:
            rows = await self._commits.fetch(*postgres_commit.query_of(commit))
        except _Conflict:
            return False
        return bool(rows[0][0])

    async def evict_frozen_writers(self) -> None:
        await self.leases.fetch(_END_FROZEN)

    async def close(self) -> None:
        for lane in (self.general, self.leases, self._commits):
            await lane.close()


async def open_postgres(url: str) -> Postgres:
    place = _place(url)
    lane = _Lane(url, 1, 600, _SETTINGS)
    try:
        await lane.transact(_prepare(place))
    finally:
        await lane.close()
    return Postgres(url)


def _prepare(place: str) -> Script[None]:
    [(version, fsync)] = yield (
        "SELECT current_setting('server_version_num')::int / 10000, current_setting('fsync')::bool",
    )
    if version < _OLDEST_SERVER:
        raise FlowkeelError(
            "validation_error", f"{place}: expected version {_OLDEST_SERVER} or later, found {version}"
        )
    if not fsync:  # unlike synchronous_commit, no session can turn it on
        log.warning("the server has fsync off, so a power cut can lose runs", database=place)
    yield ("SELECT pg_advisory_xact_lock(hashtextextended('flowkeel migrations', 0))",)
    if not (yield ("SELECT FROM pg_namespace WHERE nspname = 'flowkeel'",)):
        yield ("CREATE SCHEMA flowkeel",)
    if not (yield ("SELECT FROM pg_tables WHERE schemaname = 'flowkeel' AND tablename = 'stored_format'",)):
        for function in _FUNCTIONS:
            yield (function,)
    found = yield ("SELECT typname FROM pg_type WHERE typnamespace = 'flowkeel'::regnamespace",)
    existing = {name for (name,) in found}
    for name, fields in postgres_commit.ROW_TYPES.items():
        if name not in existing:
            yield (f"CREATE TYPE {name} AS ({fields})",)
    yield from migrate(place)


def _place(url: str) -> str:
    """Names the database without its credentials."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise _malformed_url() from None
    if url.count("@") > ("@" in parts.netloc):  # so part of the password could pass for a host or path
        raise _malformed_url()
    return f"PostgreSQL at {parts.netloc.rpartition('@')[2]}{parts.path}"


def _malformed_url() -> FlowkeelError:
    return FlowkeelError(
        "validation_error",
        "expected a database URL like postgresql://user:password@host:5432/name, with valid options and "
        "any of @ / ? # in the password percent-encoded; found one that cannot be read",
    )
