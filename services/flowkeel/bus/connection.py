"""One connection to NATS, which publishes a window of messages in a single write.

It never reconnects. nats-py's reconnection would send what it had buffered, past messages that were
lost, and so break a run's order.
"""

import asyncio
import re
import ssl
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, Final

import nats.errors
from nats.aio.client import Client
from nats.js.api import StorageType, StreamConfig
from nats.js.errors import NotFoundError
from nats.protocol.parser import AWAITING_CONTROL_LINE, Parser

from flowkeel.bus.cloudevents import MAX_EVENT_BYTES
from flowkeel.bus.settings import BusSettings
from flowkeel.model.errors import FlowkeelError

STREAM: Final = "FLOWKEEL"
FAILURES: Final = (OSError, nats.errors.Error)

Message = tuple[bytes, bytes, bytes]  # subject, header block, body

_HEADER_ROOM: Final = 512
_STORED: Final = b'{"stream"'  # a refusal starts with its error, and "no responders" has no body
_URL: Final = re.compile(r"((nats|tls)://)?([^@/?#\s]+@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:(?P<port>\d+))?/?")


class Window:
    """Messages in flight, and which of them the stream has stored."""

    def __init__(self, first: int, size: int) -> None:
        self.first = first
        self.stored = bytearray(size)
        self._refused = 0
        self.refusal = ""
        self.settled = asyncio.Event()

    def note_stored(self, numbers: Iterable[bytes]) -> None:
        first, stored = self.first, self.stored
        for number in map(int, numbers):
            if number >= first:
                stored[number - first] = 1
        self._settle_if_answered()

    def note_refused(self, number: bytes, refusal: str) -> None:
        if int(number) >= self.first:
            self._refused += 1
            self.refusal = refusal
            self._settle_if_answered()

    def _settle_if_answered(self) -> None:
        if self.stored.count(0) <= self._refused:
            self.settled.set()


class _AckParser(Parser):
    """Reads a leading run of acknowledgements in one pass, and leaves all else to nats-py."""

    def __init__(self, connection: "Connection") -> None:
        super().__init__(connection)
        ack = rb"MSG %b(\d+) \d+ +\d+\r\n%b.*\n" % (re.escape(connection.ack_prefix), re.escape(_STORED))
        self._run = re.compile(b"(?:%b)++" % ack).match
        self._numbers = re.compile(ack).findall

    async def parse(self, data: bytes = b"") -> None:
        if self.state == AWAITING_CONTROL_LINE and not self.buf and (run := self._run(data)):
            self.nc.window.note_stored(self._numbers(data, 0, run.end()))
            data = data[run.end() :]
        await super().parse(data)


class Connection(Client):
    """Through nats-py's public calls a message and its acknowledgement cost several times what
    rendering the event does. So this writes to `_transport` and reads through `_ps` and
    `_process_msg`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.lost = asyncio.Event()
        self.trouble = ""  # a cause that nats-py does not raise, such as a missing permission
        self.max_event_bytes = MAX_EVENT_BYTES
        self.ack_prefix = f"{self.new_inbox()}.".encode()
        self.window = Window(0, 0)
        self._ps = _AckParser(self)

    async def open(self, url: str, options: dict[str, Any], settings: BusSettings) -> None:
        await self.connect(url, closed_cb=self._on_closed, error_cb=self._on_error, **options)
        await self.subscribe(f"{self.ack_prefix.decode()}*")
        config = await self._stream(settings)
        limits = [limit for limit in (self.max_payload, config.max_msg_size) if limit and limit > 0]
        self.max_event_bytes = min(MAX_EVENT_BYTES, min(limits) - _HEADER_ROOM)

    async def send(self, messages: Sequence[Message], timeout_s: float) -> Window:
        """Returns when all are answered, the connection is lost, or the time is up."""
        first = self.window.first + len(self.window.stored)
        window = self.window = Window(first, len(messages))
        if not self.is_connected or not self._transport:
            return window
        frame = b"HPUB %b " + self.ack_prefix + b"%d %d %d\r\n%b%b\r\n"
        frames = [
            frame % (subject, number, len(headers), len(headers) + len(body), headers, body)
            for number, (subject, headers, body) in enumerate(messages, first)
        ]
        # uvloop raises RuntimeError for a socket that has just closed.
        with suppress(OSError, RuntimeError):
            self._transport.write(b"".join(frames))
            async with asyncio.timeout(timeout_s):
                await window.settled.wait()
        return window

    async def abandon(self) -> None:
        """Close without waiting on a server that may be frozen, and send nothing more."""
        self.lost.set()
        self.window.settled.set()
        self._pending.clear()
        self._pending_data_size = 0
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()
        else:
            self._transport = None
        with suppress(*FAILURES):
            await self.close()

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        if not subject.startswith(self.ack_prefix):
            await super()._process_msg(sid, subject, reply, data, headers)
            return
        number = subject[len(self.ack_prefix) :]
        if data.startswith(_STORED):
            self.window.note_stored([number])
        else:
            self.window.note_refused(number, data.decode() or "there is no stream")

    async def _stream(self, settings: BusSettings) -> StreamConfig:
        manager = self.jsm(timeout=settings.ack_timeout_s)
        try:
            return (await manager.stream_info(STREAM)).config
        except NotFoundError:
            config = StreamConfig(
                name=STREAM,
                subjects=["flowkeel.>"],
                storage=StorageType.FILE,
                max_age=settings.max_age_s,
                max_bytes=settings.max_bytes,
                num_replicas=settings.replicas,
                duplicate_window=min(120, settings.max_age_s),
            )
            return (await manager.add_stream(config)).config

    async def _on_closed(self) -> None:
        self.lost.set()
        self.window.settled.set()

    async def _on_error(self, error: Exception) -> None:
        self.trouble = self.window.refusal = str(error)


def server_urls(settings: BusSettings) -> list[str]:
    urls = [url.strip() for url in (settings.url or "").split(",")]
    for url in urls:
        match = _URL.fullmatch(url)
        if not match or int(match["port"] or 0) > 65535:
            raise _unusable("expected NATS URLs like nats://host:4222, found one that cannot be read")
    return urls


def connect_options(settings: BusSettings) -> dict[str, Any]:
    if settings.max_age_s < 1 or settings.max_bytes < MAX_EVENT_BYTES:
        raise _unusable("expected the stream to keep at least 1 s and 256 KiB, found less")
    options: dict[str, Any] = {
        "name": "flowkeel",
        "allow_reconnect": False,
        "max_reconnect_attempts": 1,  # even so, these two govern the first connection
        "reconnect_time_wait": 0,
        "ping_interval": 2,
        "max_outstanding_pings": 3,
        "user": settings.user,
        "password": settings.password,
        "token": settings.token,
    }
    if path := settings.credentials_file:
        if not path.is_file():
            raise _unusable(f"expected a NATS credentials file at {path}, found none")
        if not find_spec("nkeys"):
            raise _unusable("a NATS credentials file needs the nkeys package: pip install nkeys")
        options["user_credentials"] = str(path)
    if settings.tls_ca or settings.tls_cert or settings.tls_key:
        try:
            context = options["tls"] = ssl.create_default_context(cafile=settings.tls_ca)
            if settings.tls_cert or settings.tls_key:
                context.load_cert_chain(settings.tls_cert or "", settings.tls_key)
        except OSError as error:
            raise _unusable(f"expected readable PEM files for TLS to NATS, but: {error}") from None
    return options


def _unusable(message: str) -> FlowkeelError:
    return FlowkeelError("validation_error", message)
