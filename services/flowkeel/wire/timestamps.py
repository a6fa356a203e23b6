"""Between protobuf timestamps and milliseconds since 1970."""

from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp


def timestamp(ms: int | None) -> Timestamp | None:
    return None if ms is None else Timestamp(seconds=ms // 1000, nanos=ms % 1000 * 1_000_000)


def milliseconds(message: Any, field: str) -> int | None:
    """A message's timestamp field, or None when it is unset."""
    if not message.HasField(field):
        return None
    value: Timestamp = getattr(message, field)
    return value.seconds * 1000 + value.nanos // 1_000_000
