"""All that Flowkeel uses of nats-py beyond its public API, which is why nats-py's version is pinned.

Through the public calls, a message and its acknowledgement cost several times what rendering the event does.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Final

from nats.aio.client import Client
from nats.protocol.parser import AWAITING_CONTROL_LINE, Parser

from flowkeel.bus.messages import Message

OnStored = Callable[[list[tuple[bytes, bytes]]], None]

_STORED: Final = rb'MSG %b(\d+) \d+ +\d+\r\n\{"stream":"[^"]*",(?:"domain":"[^"]*",)? ?"seq":(\d+)\}\r\n'


class FastClient(Client):
    """`on_stored` gets most plain acknowledgements, many at a time, as (reply number, stream sequence).

    The rest, and all other answers, go to whoever subscribes to the subjects under `reply_prefix`.
    """

    def __init__(self, on_stored: OnStored) -> None:
        super().__init__()
        self.reply_prefix = f"{self.new_inbox()}."
        self._ps = _AckParser(self, on_stored)

    def publish_all(self, messages: Iterable[Message], first_number: int) -> None:
        """In a single write. Each message's reply subject ends in its number."""
        frame = b"HPUB %b " + self.reply_prefix.encode() + b"%d %d %d\r\n%b%b\r\n"
        frames = [
            frame % (m.subject, number, len(m.headers), len(m.headers) + len(m.body), m.headers, m.body)
            for number, m in enumerate(messages, first_number)
        ]
        assert self._transport
        with suppress(RuntimeError):  # from uvloop, for a socket that has just closed
            self._transport.write(b"".join(frames))

    def abort(self) -> None:
        """Drop all that is unsent, so that `close` does not wait on a server that may be frozen."""
        self._pending.clear()
        self._pending_data_size = 0
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()
        self._transport = None  # `close` would wait for ever on one that was in its TLS handshake


class _AckParser(Parser):
    """Reads a leading run of acknowledgements in one pass, and leaves all else to nats-py."""

    def __init__(self, client: FastClient, on_stored: OnStored) -> None:
        super().__init__(client)
        ack = _STORED % re.escape(client.reply_prefix.encode())
        self._run = re.compile(b"(?:%b)++" % ack).match
        self._acks = re.compile(ack).findall
        self._on_stored = on_stored

    async def parse(self, data: bytes = b"") -> None:
        if not self._is_between_messages():  # the last read ended inside one
            rest, line_end, following = data.partition(b"\r\nMSG ")
            await super().parse(rest + line_end[:2])
            data = line_end[2:] + following
        if self._is_between_messages() and (run := self._run(data)):
            self._on_stored(self._acks(data, 0, run.end()))
            data = data[run.end() :]
        await super().parse(data)

    def _is_between_messages(self) -> bool:
        return self.state == AWAITING_CONTROL_LINE and not self.buf
