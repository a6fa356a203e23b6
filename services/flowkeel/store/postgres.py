"""The store's database on PostgreSQL 14 or later, in a schema of its own.

A commit waits for the synchronous standby, if there is one. If a cancel or a restart cuts that wait short,
the commit's rows are visible although only the primary has them. So each new connection first commits
something itself. The standby confirms commits in order, so it then has every row that can be read.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Final, cast

import asyncpg

from flowkeel.model.errors import FlowkeelError
from flowkeel.store import postgres_commit
from flowkeel.store.database import Row, Script, T
from flowkeel.store.errors import DataDamaged, StoreUnavailable, Unstorable
from flowkeel.store.migrations import FORMAT_VERSION
from flowkeel.store.postgres_hosts import FAILURES, Connection, Hosts, cause_of
from flowkeel.store.postgres_schema import prepare
from flowkeel.store.postgres_url import read_url
from flowkeel.store.rows import Commit

_MIGRATION_TIMEOUT_S: Final = 600
_SETTINGS: Final = {
    "application_name": "flowkeel",
    "flowkeel.format": str(FORMAT_VERSION),
    "search_path": "flowkeel",
    "client_min_messages": "warning",  # only a warning tells that the wait for the standby was cancelled
    "default_transaction_isolation": "read committed",
    "idle_in_transaction_session_timeout": "5s",  # a frozen client gives up its locks
    "enable_seqscan": "off",  # statistics lag far behind a table that grows by thousands of rows a second
    "enable_bitmapscan": "off",  # only a plain index scan marks dead entries, which busy runs leave many of
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    "plan_cache_mode": "force_custom_plan",
}
COMMIT_SETTINGS: Final = _SETTINGS | {"plan_cache_mode": "force_generic_plan"}

# Settings go in a statement, since a pooler refuses or drops those that come with the connection.
_CONFIGURE: Final = """
SELECT set_config(name, value, false) FROM unnest($1::text[], $2::text[]) AS given(name, value)
UNION ALL SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') <> 'remote_apply'
"""
_STANDBY_IS_SILENT: Final = """
SELECT FROM pg_stat_activity
WHERE application_name LIKE 'flowkeel%' AND wait_event = 'SyncRep' AND query_start < now() - interval '2.5s'
"""
# Locking a row writes to the WAL, so its commit waits for the standby. Other connections wait for the lock.
_CONFIRM: Final = "SELECT FROM stored_format WHERE version = 1 FOR UPDATE"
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


class _Conflict(Exception):
    """A row was already there, or was no longer there."""


class _Pool:
    """A few connections for one kind of work.

    asyncpg's own pool spends a task and a round trip on each release, and after a timeout waits for
    the server that just failed to answer. Here a connection in doubt is dropped on the spot.
    """

    def __init__(
        self, hosts: Hosts, size: int, timeout_s: int, settings: dict[str, str], *on_connect: str
    ) -> None:
        self._hosts = hosts
        self._timeout_s = timeout_s
        self._settings = settings | {"statement_timeout": f"{timeout_s}s"}
        self._on_connect = on_connect
        self._free = asyncio.Semaphore(size)
        self._idle: list[Connection] = []
        self._closed = False
        self.siblings = [self]  # the process's pools

    async def fetch(self, sql: str, *arguments: Any) -> Sequence[Row]:
        async with self._connection() as connection:
            return await connection.fetch(sql, *arguments)

    async def transact(self, script: Script[T]) -> T:
        async with self._connection() as connection:
            return await _transact(connection, script)

    async def close(self) -> None:
        self._closed = True
        self.drop_idle()

    def drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Connection]:
        connection = None
        try:
            async with asyncio.timeout(self._timeout_s), self._free:
                connection = self._reusable() or await self._connect()
                answered = False
                try:
                    yield connection
                    if connection.is_closed():
                        raise ConnectionError("a commit was not confirmed")
                    answered = True
                except asyncpg.IntegrityConstraintViolationError as error:
                    answered = True
                    raise _Conflict(error.constraint_name) from None
                finally:
                    self._give_back(connection, answered)
        except (asyncpg.DataError, asyncpg.ProgramLimitExceededError):
            raise Unstorable from None
        except FAILURES as error:
            if connection and isinstance(error, TimeoutError):
                self.drop_idle()  # after a failover, each would wait as long for the same silent host
            raise _unavailable(self._hosts, error) from None

    def _give_back(self, connection: Connection, answered: bool) -> None:
        if connection.is_closed():  # the standby may lack its last commit, and only new connections check
            for pool in self.siblings:
                pool.drop_idle()
        elif answered and not self._closed and not connection.is_in_transaction():
            self._idle.append(connection)
        else:
            connection.terminate()

    def _reusable(self) -> Connection | None:
        if self._closed:
            raise StoreUnavailable("the store is closed")
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        return None

    async def _connect(self) -> Connection:
        connection = await _open_session(self._hosts, self._settings)
        try:
            if await connection.fetch(_STANDBY_IS_SILENT):
                raise ConnectionError("its synchronous standby is not confirming commits")
            for statement in (_CONFIRM, *self._on_connect):
                await connection.execute(statement)
        except BaseException:
            connection.terminate()
            raise
        return connection


class Postgres:
    def __init__(self, hosts: Hosts) -> None:
        self.place = hosts.place
        self.general = _Pool(hosts, 6, 10, _SETTINGS)
        self.leases = _Pool(hosts, 2, 3, _SETTINGS | {"lock_timeout": "1s"})
        # A commit whose connection was given up on could still land. Ending that backend first means
        # that whatever the next attempt finds is final, once the standby has confirmed it too.
        name = {"application_name": f"flowkeel-commits-{os.urandom(8).hex()}"}
        self._commits = _Pool(hosts, 1, 20, COMMIT_SETTINGS | name, _END_PREDECESSOR, _CONFIRM, _PREFER_LZ4)
        self._pools = [self.general, self.leases, self._commits]
        for pool in self._pools:
            pool.siblings = self._pools

    async def write(self, commit: Commit) -> bool:
        try:
            rows = await self._commits.fetch(*postgres_commit.query_of(commit))
        except _Conflict:
            return False
        return bool(rows[0][0])

    async def evict_frozen_writers(self) -> None:
        await self.leases.fetch(_END_FROZEN)

    async def close(self) -> None:
        for pool in self._pools:
            await pool.close()


async def open_postgres(url: str) -> Postgres:
    hosts = Hosts(read_url(url))
    try:
        async with asyncio.timeout(_MIGRATION_TIMEOUT_S):
            await hosts.refuse_transaction_pooler()
            while not await _prepared(hosts):
                pass
    except asyncpg.InsufficientPrivilegeError as error:
        raise FlowkeelError(
            "validation_error",
            f"{hosts.place}: {cause_of(error)}. To create or upgrade the tables, run "
            "`flowkeel database migrate` as the role that owns them.",
        ) from None
    except FAILURES as error:
        raise _unavailable(hosts, error) from None
    return Postgres(hosts)


async def _prepared(hosts: Hosts) -> bool:
    """False if the migration lost a deadlock to a running replica."""
    connection = await _open_session(hosts, _SETTINGS | {"statement_timeout": "0"})
    try:
        await _transact(connection, prepare(hosts.place))
    except asyncpg.DeadlockDetectedError:
        return False
    finally:
        connection.terminate()
    return True


async def _open_session(hosts: Hosts, settings: dict[str, str]) -> Connection:
    connection = await hosts.connect(max_cached_statement_lifetime=0)
    connection.add_log_listener(_drop_if_unconfirmed)
    try:
        await connection.execute(_CONFIGURE, list(settings), list(settings.values()))
    except BaseException:
        connection.terminate()
        raise
    return connection


def _drop_if_unconfirmed(connection: Any, message: Any) -> None:
    """A commit whose wait for the standby is cancelled still reports success, after this warning."""
    if message.server_source_filename == "syncrep.c":  # it has no code, and its text may be translated
        connection.terminate()


async def _transact(connection: Connection, script: Script[T]) -> T:
    await connection.execute("BEGIN")
    try:
        statement = next(script)
        while True:
            statement = script.send(await connection.fetch(*statement))
    except StopIteration as end:
        await connection.execute("COMMIT")
        return cast(T, end.value)


def _unavailable(hosts: Hosts, error: BaseException) -> StoreUnavailable:
    is_damage = isinstance(error, asyncpg.DataCorruptedError | asyncpg.IndexCorruptedError)
    return (DataDamaged if is_damage else StoreUnavailable)(f"cannot use {hosts.place}: {cause_of(error)}")
