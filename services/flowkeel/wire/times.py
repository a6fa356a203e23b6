"""Between protobuf timestamps and milliseconds since 1970."""

from google.protobuf.timestamp_pb2 import Timestamp


def timestamp(ms: int | None) -> Timestamp | None:
    return None if ms is None else Timestamp(seconds=ms // 1000, nanos=ms % 1000 * 1_000_000)
