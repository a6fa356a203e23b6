"""Opening a gRPC channel to a Flowkeel service."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

import grpc

DEFAULT_ADDRESS: Final = "127.0.0.1:7470"
MAX_MESSAGE_BYTES: Final = 64 * 1024 * 1024
KEEPALIVE_MS: Final = 10_000

BOTH_ENDS: Final = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", KEEPALIVE_MS),
    ("grpc.http2.ping_timeout_ms", KEEPALIVE_MS),  # or gRPC waits a minute for the answer
    ("grpc.http2.max_pings_without_data", 0),
)
_OPTIONS: Final = (
    *BOTH_ENDS,
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # Channels would otherwise share a connection, and its backoff, across the whole process.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
)

Metadata = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Tls:
    """Without `ca` the system's roots are trusted. `certificate` and `key` are for mutual TLS."""

    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    server_name: str | None = None


@dataclass(frozen=True)
class Endpoint:
    address: str = DEFAULT_ADDRESS
    token: str | None = field(default=None, repr=False)
    tls: Tls | None = None

    @property
    def metadata(self) -> Metadata:
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()

    def open(self) -> grpc.aio.Channel:
        if self.tls is None:
            return grpc.aio.insecure_channel(self.address, _OPTIONS)
        tls = self.tls
        ca, key, certificate = (
            path.read_bytes() if path else None for path in (tls.ca, tls.key, tls.certificate)
        )
        name = (("grpc.ssl_target_name_override", tls.server_name),) if tls.server_name else ()
        credentials = grpc.ssl_channel_credentials(ca, key, certificate)
        return grpc.aio.secure_channel(self.address, credentials, (*_OPTIONS, *name))
