"""Finds the primary among a URL's hosts, and connects to it."""

import asyncio
import socket
import ssl
from functools import partial
from typing import TYPE_CHECKING, Any, Final, TypeAlias

import asyncpg
import structlog

from flowkeel.model.errors import FlowkeelError
from flowkeel.store.postgres_url import PostgresUrl, malformed_url

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[Any]
else:
    Connection = asyncpg.Connection

FAILURES: Final = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
_HEAD_START_S: Final = 0.25
_POOLER_PROBES: Final = 8
_SESSION_WAIT_S: Final = 1.5
_NO_SESSION: Final = (
    "the database took a connection but does not answer on it. If a pooler is in between, its pool is full: "
    "let it hold 9 connections for each Flowkeel process"
)

log = structlog.get_logger()


class Hosts:
    def __init__(self, url: PostgresUrl) -> None:
        self.place = url.place
        self._url = url
        self._order = list(url.hosts)

    async def connect(self, **options: Any) -> Connection:
        """Try the hosts in order, waiting only briefly for each. The one that answers is first next time."""
        waiting = list(self._order)
        trying: dict[asyncio.Task[Connection], str] = {}
        causes: dict[str, str] = {}
        try:
            while waiting or trying:
                if waiting:
                    host = waiting.pop(0)
                    trying[asyncio.create_task(self._connect_to(host, options))] = host
                patience_s = _HEAD_START_S if waiting else None
                done, _ = await asyncio.wait(trying, timeout=patience_s, return_when=asyncio.FIRST_COMPLETED)
                for attempt in done:
                    host = trying.pop(attempt)
                    if isinstance(error := attempt.exception(), FAILURES):
                        causes[host] = cause_of(error)
                    else:
                        self._order.sort(key=host.__ne__)
                        return attempt.result()
        finally:
            for attempt in trying:
                attempt.cancel()
                attempt.add_done_callback(_discard)
        named = [f"{host}: {cause}" if len(causes) > 1 else cause for host, cause in causes.items()]
        raise ConnectionError("; ".join(named))

    async def refuse_transaction_pooler(self) -> None:
        """Behind such a pooler, two connections share a backend, or one connection changes backends.

        The probe leaves nothing on a backend: no setting, and no named statement.
        """
        connections = [await self.connect(statement_cache_size=0)]
        try:
            first = await _backend_of(connections[0])
            if first == connections[0].get_server_pid():  # a pooler makes this number up
                return
            connections.append(await self.connect(statement_cache_size=0))
            seen = [
                {await _backend_of(each) for _ in range(_POOLER_PROBES)} for each in reversed(connections)
            ]
            if seen[1] != {first} or len(seen[0]) > 1 or first in seen[0]:
                raise FlowkeelError(
                    "validation_error",
                    f"{self.place}: expected a session of its own for each connection, found a pooler that "
                    "shares them. Connect directly, or give this database pool_mode = session.",
                )
        finally:
            for connection in connections:
                connection.terminate()

    async def _connect_to(self, host: str, options: dict[str, Any]) -> Connection:
        async with asyncio.timeout(self._url.connect_timeout_s):
            try:
                connection: Connection = await asyncpg.connect(self._url.hosts[host], **options)
            except ssl.SSLCertVerificationError as error:
                raise ConnectionError(
                    f"its certificate was refused ({error.verify_message}). sslmode=verify-full and "
                    "channel_binding=require need one for the host's name, signed by sslrootcert"
                ) from None
            except asyncpg.ClientConfigurationError as error:
                raise FlowkeelError("validation_error", f"{self.place}: {cause_of(error)}") from None
            except (ValueError, OverflowError):
                raise malformed_url() from None
            warn = partial(log.warning, _NO_SESSION, database=self.place)
            warning = asyncio.get_running_loop().call_later(_SESSION_WAIT_S, warn)
            try:
                self._tune_socket(connection)
                # Unlike `fetch`, this prepares nothing on a backend that a pooler may be sharing.
                writable = "SELECT WHERE NOT current_setting('transaction_read_only')::bool"
                if await connection.execute(writable) == "SELECT 0":
                    raise ConnectionError("it is a standby, or read-only")
            except BaseException:
                connection.terminate()
                raise
            finally:
                warning.cancel()
            return connection

    def _tune_socket(self, connection: Any) -> None:
        raw = connection._transport.get_extra_info("socket")  # asyncpg has no public way to it
        if raw.family in (socket.AF_INET, socket.AF_INET6):
            for option in self._url.socket_options:
                raw.setsockopt(*option)


def cause_of(error: BaseException) -> str:
    return str(error).partition("\n")[0] or "it did not answer in time"


async def _backend_of(connection: Connection) -> int:
    return int(await connection.fetchval("SELECT pg_backend_pid()"))


def _discard(attempt: asyncio.Task[Connection]) -> None:
    if not attempt.cancelled() and not attempt.exception():
        attempt.result().terminate()
