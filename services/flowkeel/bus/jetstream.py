"""The bus on NATS JetStream."""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Final

import msgspec
import structlog
from nats.aio.msg import Msg

from flowkeel.bus.bus import OnEnding
from flowkeel.bus.connect_options import connect_options, server_urls
from flowkeel.bus.connection import FAILURES, NatsConnection
from flowkeel.bus.event_order import RunOrder
from flowkeel.bus.messages import Message, first_of_each_run, windows, without
from flowkeel.bus.settings import BusSettings
from flowkeel.model.records import TERMINAL_TYPES
from flowkeel.store.rows import LogRow

log = structlog.get_logger()

_RETRY_S: Final = 0.25
_FIRST_ATTEMPT_S: Final = 2.0
_ENDINGS: Final = tuple(TERMINAL_TYPES)


class _Ending(msgspec.Struct):
    openwoprunid: str


class JetStreamBus:
    has_stream = True

    def __init__(self, settings: BusSettings) -> None:
        self._settings = settings
        self._urls = server_urls(settings)
        self._options = connect_options(settings)
        self._connection = NatsConnection(settings)
        self._order = RunOrder()
        self._up = asyncio.Event()
        self._attempted = asyncio.Event()
        self._publishing = asyncio.Lock()
        self._subscribing = asyncio.Lock()
        self._watchers: dict[str, OnEnding] = {}
        self._on_reconnect: list[Callable[[], object]] = []
        self.trouble = ""
        self._closed = False

    @property
    def connected(self) -> bool:
        return self._up.is_set()

    def on_reconnect(self, callback: Callable[[], object]) -> None:
        self._on_reconnect.append(callback)

    async def start(self) -> None:
        self._keeper = asyncio.create_task(self._keep_connected())
        with suppress(TimeoutError):
            await asyncio.wait_for(self._attempted.wait(), _FIRST_ATTEMPT_S)

    async def close(self) -> None:
        self._closed = True  # as well as the cancellation, which nats-py can swallow
        self._keeper.cancel()
        await self._connection.abandon()
        await asyncio.wait([self._keeper])

    async def watch_endings(self, tenant: str, workflow_id: str, callback: OnEnding) -> None:
        subject = f"flowkeel.{tenant}.{workflow_id}.run.*"
        if subject not in self._watchers:
            async with self._subscribing:
                if subject not in self._watchers and self.connected:
                    try:
                        await self._subscribe(subject)
                        await self._connection.flush(1)
                    except FAILURES:
                        self._connection.lost.set()  # the next connection subscribes, and calls back
                self._watchers[subject] = callback
        self._watchers[subject] = callback

    async def publish(self, rows: Sequence[LogRow]) -> int:
        count = 0
        for messages in windows(rows):
            count += len(messages)
            async with self._publishing:
                await self._store(messages)
        return count

    async def _store(self, messages: list[Message]) -> None:
        """Returns once the stream holds each message, behind the one before it in its run."""
        has_failed = False
        while messages:
            await self._up.wait()
            connection = self._connection
            try:
                await connection.refresh_limits()
                # If the stream may refuse an event, send one for each run, so that none overtakes it.
                is_wary = has_failed or connection.refuses_when_full
                sent = first_of_each_run(messages) if is_wary else messages
                window = await connection.send(sent)
                stored = self._order.accept(sent, window)
            except FAILURES as error:
                cause = connection.describe(error)
            else:
                messages = without(messages, stored)
                if window.is_answered and not window.refused:
                    has_failed = has_failed and len(stored) < len(sent)
                    continue
                cause = connection.trouble or "it did not acknowledge"
            has_failed = True
            self._complain(cause)
            if connection is self._connection:
                self._up.clear()
            connection.lost.set()  # the next connection tries another server, and makes a missing stream
        self._recovered()

    async def _keep_connected(self) -> None:
        for url in itertools.cycle(self._urls):
            connection = self._connection = NatsConnection(self._settings)
            try:
                await connection.open(url, self._options)
                async with self._subscribing:
                    for subject in self._watchers:
                        await self._subscribe(subject)
                    await connection.flush(2)
                    self._up.set()
                self._attempted.set()
                for callback in self._on_reconnect:
                    callback()
                await connection.lost.wait()
            except Exception as error:
                self._complain(connection.describe(error))
            finally:
                self._up.clear()
                self._attempted.set()
                await connection.abandon()
            if self._closed:
                return
            await asyncio.sleep(_RETRY_S)

    async def _subscribe(self, subject: str) -> None:
        async def heard(message: Msg) -> None:
            if message.subject.endswith(_ENDINGS) and (watcher := self._watchers.get(subject)):
                watcher(msgspec.json.decode(message.data, type=_Ending).openwoprunid)

        await self._connection.subscribe(subject, cb=heard)

    def _complain(self, cause: str) -> None:
        if cause != self.trouble and not self._closed:
            log.warning("NATS is not taking events; they wait in the database", cause=cause)
        self.trouble = cause

    def _recovered(self) -> None:
        if self.trouble:
            log.info("NATS is taking events again")
            self.trouble = ""
