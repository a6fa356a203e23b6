"""A run's log: public events and private records, in their stored form."""

from typing import Any, Final

import msgspec
from msgspec import Raw, Struct

from flowkeel.model.values import encode, exact_number

PRIVATE: Final = -1
TERMINAL_TYPES: Final = frozenset({"run.completed", "run.failed", "run.cancelled"})
TERMINAL_STATUSES: Final = frozenset(name.removeprefix("run.") for name in TERMINAL_TYPES)


class Record(Struct, array_like=True, omit_defaults=True, gc=False):
    """One fact about a run.

    `payload` is the event's payload exactly as users see it, already masked. What `apply` needs
    beyond that goes in `private`, which never leaves the scheduler. A record whose `sequence` is
    `PRIVATE` is not an event at all.
    """

    type: str
    sequence: int
    at_ms: int
    node_id: str | None
    payload: dict[str, Any]
    private: Any = None
    unmasked: dict[str, Any] | None = None  # the members of `payload` in which an echoed secret is masked

    def real_payload(self) -> dict[str, Any]:
        return self.payload if self.unmasked is None else self.payload | self.unmasked


class Event(Struct, array_like=True, gc=False):
    """The public part of a stored record, with its payload still encoded."""

    type: str
    sequence: int
    at_ms: int
    node_id: str | None
    payload: Raw


encode_records: Final = encode
decode_records: Final = msgspec.json.Decoder(list[Record], float_hook=exact_number).decode
_decode_events: Final = msgspec.json.Decoder(list[Event]).decode


def decode_events(data: bytes) -> list[Event]:
    return [event for event in _decode_events(data) if event.sequence != PRIVATE]


def event_id(run_id: str, sequence: int) -> str:
    return f"evt-{run_id.replace('/', '.')}-{sequence}"
