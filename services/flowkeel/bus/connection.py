"""One connection to NATS, which publishes a window of messages and collects the stream's answers.

It never reconnects. nats-py's reconnection would send what it had buffered, past messages that were
lost, and so break a run's order.
"""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Final

import msgspec
import nats.errors
from nats.aio.msg import Msg
from nats.js.api import DiscardPolicy, StorageType, StreamConfig
from nats.js.errors import NotFoundError

from flowkeel.bus.fast_client import FastClient
from flowkeel.bus.messages import Message
from flowkeel.bus.settings import BusSettings

STREAM: Final = "FLOWKEEL"
FAILURES: Final = (OSError, nats.errors.Error, msgspec.DecodeError)

_LIMITS_FRESH_S: Final = 0.25
_ID_IN_PROCESS: Final = 10158  # newer servers' answer where 2.10 says "duplicate" with sequence 0
_MOST_GAPS_LISTED: Final = 100_000


class _Refusal(msgspec.Struct):
    description: str
    err_code: int = 0


class _Ack(msgspec.Struct):
    stream: str
    seq: int = 0
    duplicate: bool = False
    error: _Refusal | None = None


class _State(msgspec.Struct):
    first_seq: int
    last_seq: int
    num_deleted: int = 0
    deleted: frozenset[int] = frozenset()


class _Info(msgspec.Struct):
    state: _State


class Window:
    """Messages in flight, and the stream's answers. A stream sequence of 0 stands for none."""

    def __init__(self, first: int, messages: Sequence[Message]) -> None:
        self.first = first
        self.messages = messages
        self.stored = [0] * len(messages)
        self.duplicates: dict[Message, int] = {}  # with the sequence at which the stream holds each
        self.refused: set[Message] = set()
        self.settled = asyncio.Event()

    @property
    def is_answered(self) -> bool:
        return self.stored.count(0) <= len(self.duplicates) + len(self.refused)

    def note_stored(self, acks: Iterable[tuple[bytes | int, bytes | int]]) -> None:
        first, stored = self.first, self.stored
        for number, sequence in acks:
            if (index := int(number) - first) >= 0:
                stored[index] = int(sequence)
        self.settle_if_answered()

    def settle_if_answered(self) -> None:
        if self.is_answered:
            self.settled.set()


class NatsConnection(FastClient):
    def __init__(self, settings: BusSettings) -> None:
        super().__init__(lambda acks: self._window.note_stored(acks))
        self.lost = asyncio.Event()
        self.trouble = ""  # a cause that nats-py does not raise, such as a missing permission
        self.refuses_when_full = False
        self._settings = settings
        self._window = Window(0, [])
        self._max_message_bytes = 0
        self._limits_read_at = 0.0

    async def open(self, url: str, options: dict[str, Any]) -> None:
        await self.connect(url, closed_cb=self._on_closed, error_cb=self._on_error, **options)
        await self.subscribe(f"{self.reply_prefix}*", cb=self._on_answer)
        self._manager = self.jsm(timeout=self._settings.ack_timeout_s)
        try:
            await self.refresh_limits()
        except NotFoundError:
            self._note_limits((await self._manager.add_stream(_new_stream(self._settings))).config)

    async def refresh_limits(self) -> None:
        """An operator can change them at any time."""
        if time.monotonic() - self._limits_read_at > _LIMITS_FRESH_S:
            self._note_limits((await self._manager.stream_info(STREAM)).config)

    async def send(self, messages: Sequence[Message]) -> Window:
        """Returns when all are answered, the connection is lost, or the time is up."""
        self._fit(messages)
        window = self._window = Window(self._window.first + len(self._window.messages), messages)
        if self.is_connected and not self.lost.is_set():
            self.publish_all(messages, window.first)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._settings.ack_timeout_s):
                    await window.settled.wait()
        self._window = Window(window.first + len(messages), [])  # answers that come later are not judged
        if any(window.duplicates.values()):
            await self._forget_removed(window.duplicates)
        return window

    async def abandon(self) -> None:
        await self._on_closed()
        self.abort()
        with suppress(*FAILURES):
            await self.close()

    def describe(self, error: Exception) -> str:
        return self.trouble or str(error) or type(error).__name__

    def _note_limits(self, config: StreamConfig) -> None:
        limits = (self.max_payload, config.max_msg_size)
        self._max_message_bytes = min(limit for limit in limits if limit and limit > 0)
        self.refuses_when_full = config.discard == DiscardPolicy.NEW
        self._limits_read_at = time.monotonic()

    def _fit(self, messages: Sequence[Message]) -> None:
        limit = self._max_message_bytes
        for message in messages:
            if len(message.headers) + len(message.body) > limit and not message.shorten(limit):
                raise nats.errors.Error(
                    f"it takes messages of at most {limit} bytes, too few for an event with no payload: "
                    "raise the stream's max_msg_size or the server's max_payload"
                )

    async def _forget_removed(self, duplicates: dict[Message, int]) -> None:
        """The stream remembers a message's id after a purge, a deletion or a limit has removed it."""
        state = await self._state(list_gaps=False)
        if 0 < state.num_deleted <= _MOST_GAPS_LISTED:
            state = await self._state(list_gaps=True)
        has_unlisted_gaps = len(state.deleted) < state.num_deleted
        for message, sequence in duplicates.items():
            is_held = state.first_seq <= sequence <= state.last_seq and sequence not in state.deleted
            if has_unlisted_gaps or not is_held:
                duplicates[message] = 0

    async def _state(self, list_gaps: bool) -> _State:
        request = msgspec.json.encode({"deleted_details": list_gaps})
        reply = await self.request(f"$JS.API.STREAM.INFO.{STREAM}", request, self._settings.ack_timeout_s)
        return msgspec.json.decode(reply.data, type=_Info).state

    async def _on_answer(self, reply: Msg) -> None:
        window, number = self._window, int(reply.subject.removeprefix(self.reply_prefix))
        if number < window.first:
            return
        message = window.messages[number - window.first]
        if reply.headers and reply.headers.get("Status") == "503":
            answer = _Ack(STREAM, error=_Refusal("no stream takes them, or the stream has no leader"))
        else:
            try:
                answer = msgspec.json.decode(reply.data, type=_Ack)
            except msgspec.DecodeError:
                return  # a plain subscriber to the event has replied, not the stream
        if answer.duplicate or (answer.error and answer.error.err_code == _ID_IN_PROCESS):
            window.duplicates[message] = answer.seq
        elif answer.error:
            window.refused.add(message)
            self.trouble = answer.error.description
        else:
            window.note_stored([(number, answer.seq)])
        window.settle_if_answered()

    async def _on_closed(self) -> None:
        self.trouble = self.trouble or str(self.last_error or "")
        self.lost.set()
        self._window.settled.set()

    async def _on_error(self, error: Exception) -> None:
        self.trouble = str(error)


def _new_stream(settings: BusSettings) -> StreamConfig:
    return StreamConfig(
        name=STREAM,
        subjects=["flowkeel.>"],
        storage=StorageType.FILE,
        max_age=settings.max_age_s,
        max_bytes=settings.max_bytes,
        num_replicas=settings.replicas,
        duplicate_window=min(120, settings.max_age_s),
    )
