"""Events as NATS messages, in windows that are published one at a time."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Final

import msgspec
from msgspec import Raw, Struct

from flowkeel.bus.bus import unless_damaged
from flowkeel.bus.cloudevents import MAX_EVENT_BYTES, NO_TRACE, Trace, encode_cloud_event
from flowkeel.model.envelope import Envelope, envelope
from flowkeel.model.ids import tenant_of
from flowkeel.model.records import Event, decode_events
from flowkeel.store.rows import LogRow

_WINDOW_MESSAGES: Final = 2048
_WINDOW_BYTES: Final = 2 * 1024 * 1024
_SUBJECT: Final = re.compile(r"\w+(\.[^\s.*>]+)+")
_HEADERS: Final = "NATS/1.0\r\nContent-Type: application/cloudevents+json\r\n"


class _WithPrivate(Event, array_like=True, gc=False):
    private: Raw = Raw(b"null")


_decode_with_private: Final = msgspec.json.Decoder(list[_WithPrivate]).decode


class Message(Struct, eq=False, gc=False):
    subject: bytes
    headers: bytes
    body: bytes
    event: Envelope
    trace: Trace = NO_TRACE

    def drop_id(self) -> None:
        """The stream will no longer take it for a duplicate."""
        self.headers = f"{_HEADERS}\r\n".encode()

    def shorten(self, max_bytes: int) -> bool:
        """Leaves out enough of the payload to fit, headers included. Returns whether that is possible."""
        room = max_bytes - len(self.headers)
        for trace in (self.trace, NO_TRACE):
            body = encode_cloud_event(self.event, tenant_of(self.event.run_id), room, trace)
            if len(body) <= room:
                self.body = body
                return True
        return False


def windows(rows: Sequence[LogRow]) -> Iterator[list[Message]]:
    messages: list[Message] = []
    size = 0
    for row in rows:
        for message in unless_damaged(_messages_of, row):
            messages.append(message)
            size += len(message.body)
            if size > _WINDOW_BYTES or len(messages) == _WINDOW_MESSAGES:
                yield messages
                messages, size = [], 0
    if messages:
        yield messages


def first_of_each_run(messages: list[Message]) -> list[Message]:
    firsts: dict[str, Message] = {}
    for message in messages:
        firsts.setdefault(message.event.run_id, message)
    return list(firsts.values())


def without(messages: list[Message], some: list[Message]) -> list[Message]:
    if len(some) == len(messages):
        return []
    unwanted = set(some)
    return [message for message in messages if message not in unwanted]


def _messages_of(row: LogRow) -> list[Message]:
    run_id = row.run_id
    tenant = tenant_of(run_id)
    messages = []
    for event in decode_events(row.data):
        data = envelope(run_id, event)
        headers = f"{_HEADERS}Nats-Msg-Id: {data.event_id}\r\n\r\n".encode()
        trace = _trace_of_start(row.data) if event.type == "run.started" else NO_TRACE
        body = encode_cloud_event(data, tenant, MAX_EVENT_BYTES, trace)
        messages.append(Message(_subject(tenant, row.workflow_id, event.type), headers, body, data, trace))
    return messages


def _trace_of_start(data: bytes) -> Trace:
    """It is in the private part of the run's first record, which is decoded for no other run."""
    if b'"traceparent"' not in data:
        return NO_TRACE
    start = next(record for record in _decode_with_private(data) if record.type == "run.started")
    return msgspec.json.decode(start.private, type=Trace | None) or NO_TRACE


@lru_cache(maxsize=4096)
def _subject(tenant: str, workflow_id: str, event_type: str) -> bytes:
    """All three are checked on entry, so only a damaged row fails here."""
    subject = f"flowkeel.{tenant}.{workflow_id}.{event_type}"
    if not _SUBJECT.fullmatch(subject):
        raise ValueError(f"{subject!r} is not a NATS subject")
    return subject.encode()
