"""An event as the outside world sees it: OpenWOP's envelope, with the payload still encoded."""

from datetime import UTC, datetime
from functools import lru_cache

from msgspec import Raw, Struct

from flowkeel.model.records import Event, event_id


class Envelope(Struct, rename="camel", omit_defaults=True, gc=False):
    event_id: str
    run_id: str
    type: str
    sequence: int
    timestamp: str
    schema_version: int
    payload: Raw
    node_id: str | None = None


def envelope(run_id: str, event: Event) -> Envelope:
    """`values.encode` turns the result into JSON."""
    return Envelope(
        event_id(run_id, event.sequence),
        run_id,
        event.type,
        event.sequence,
        iso_time(event.at_ms),
        1,
        event.payload,
        event.node_id or None,
    )


@lru_cache(maxsize=1024)  # events come many to a millisecond
def iso_time(ms: int) -> str:
    return f"{datetime.fromtimestamp(ms // 1000, UTC):%Y-%m-%dT%H:%M:%S}.{ms % 1000:03}Z"
