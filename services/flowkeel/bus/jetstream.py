"""The bus on NATS JetStream."""

import asyncio
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Final

import msgspec
import structlog
from nats.aio.msg import Msg

from flowkeel.bus.bus import OnEnding, events_of
from flowkeel.bus.cloudevents import encode_cloud_event
from flowkeel.bus.connection import FAILURES, Connection, Message, connect_options, server_urls
from flowkeel.bus.settings import BusSettings
from flowkeel.model.envelope import envelope
from flowkeel.model.ids import tenant_of
from flowkeel.model.records import TERMINAL_TYPES
from flowkeel.store.rows import LogRow

log = structlog.get_logger()

_WINDOW_MESSAGES: Final = 2048
_WINDOW_BYTES: Final = 2 * 1024 * 1024
_RETRY_S: Final = 0.25
_FIRST_ATTEMPT_S: Final = 2.0
_PLAIN_HEADERS: Final = b"NATS/1.0\r\nContent-Type: application/cloudevents+json\r\n\r\n"
_HEADERS: Final = _PLAIN_HEADERS.decode()[:-2] + "Nats-Msg-Id: "
_ENDINGS: Final = tuple(TERMINAL_TYPES)


class _Ending(msgspec.Struct):
    openwoprunid: str


class JetStreamBus:
    has_stream = True

    def __init__(self, settings: BusSettings) -> None:
        self._settings = settings
        self._urls = server_urls(settings)
        self._options = connect_options(settings)
        self._connection = Connection()
        self._up = asyncio.Event()
        self._attempted = asyncio.Event()
        self._publishing = asyncio.Lock()
        self._subscribing = asyncio.Lock()
        self._watchers: dict[str, OnEnding] = {}
        self._on_reconnect: list[Callable[[], object]] = []
        self._complaint = ""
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
        await self._up.wait()  # for the server's limit on size
        for messages in windows(rows, self._connection.max_event_bytes):
            count += len(messages)
            async with self._publishing:
                await self._store(messages)
        return count

    async def _store(self, messages: list[Message]) -> None:
        """Only one window is ever in flight, so a failure leaves a prefix of it stored."""
        probing = False
        while messages:
            await self._up.wait()
            connection = self._connection
            # After a failure one message goes alone, lest the stream come back in the middle of many.
            window = await connection.send(
                messages[:1] if probing else messages, self._settings.ack_timeout_s
            )
            missing = window.stored.find(0)
            probing = missing >= 0
            if not probing:
                self._recovered()
                messages = messages[len(window.stored) :]
                continue
            # A stream that failed and recovered within the window has let messages overtake a lost one.
            # They go again without an id, which it would drop as a repeat, and so also stand in order.
            for index in itertools.compress(itertools.count(), window.stored):
                subject, _, body = messages[index]
                messages[index] = subject, _PLAIN_HEADERS, body
            messages = messages[missing:]
            self._complain(window.refusal or "it did not acknowledge")
            if connection is self._connection:
                self._up.clear()
            connection.lost.set()

    async def _keep_connected(self) -> None:
        for url in itertools.cycle(self._urls):
            connection = self._connection = Connection()
            try:
                await connection.open(url, self._options, self._settings)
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
                self._complain(connection.trouble or str(error) or type(error).__name__)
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
        if cause != self._complaint and not self._closed:
            log.warning("NATS is not taking events; they wait in the database", cause=cause)
        self._complaint = cause

    def _recovered(self) -> None:
        if self._complaint:
            log.info("NATS is taking events again")
            self._complaint = ""


def windows(rows: Sequence[LogRow], max_event_bytes: int) -> Iterator[list[Message]]:
    """Tenants, workflow ids and event types are checked on entry, and are all safe in a subject."""
    messages: list[Message] = []
    size = 0
    for row in rows:
        run_id = row.run_id
        tenant = tenant_of(run_id)
        prefix = f"flowkeel.{tenant}.{row.workflow_id}."
        for event in events_of(row):
            data = envelope(run_id, event)
            body = encode_cloud_event(data, tenant, max_event_bytes)
            messages.append(
                ((prefix + event.type).encode(), f"{_HEADERS}{data.event_id}\r\n\r\n".encode(), body)
            )
            size += len(body)
            if size > _WINDOW_BYTES or len(messages) == _WINDOW_MESSAGES:
                yield messages
                messages, size = [], 0
    if messages:
        yield messages
