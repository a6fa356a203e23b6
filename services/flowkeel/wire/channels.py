"""Opening a gRPC channel to a Flowkeel service."""

import re
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Final

import grpc

from flowkeel.model.errors import FlowkeelError

DEFAULT_ADDRESS: Final = "127.0.0.1:7470"
MAX_MESSAGE_BYTES: Final = 64 * 1024 * 1024
PING_EVERY_MS: Final = 500
PATIENT_PING_MS: Final = 10_000
# With the time between pings, it gets a worker to another scheduler before that one's grace runs out.
# gRPC answers pings on its own threads, so a scheduler that is only busy is not dropped.
_PING_TIMEOUT_MS: Final = 2_500

Options = tuple[tuple[str, int | str], ...]

BOTH_ENDS: Final = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.http2.max_pings_without_data", 0),
    # A ping waits behind all data in flight, so the window for data is not left to grow.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 256 * 1024),
)


def pings(every_ms: int, timeout_ms: int) -> Options:
    return (
        ("grpc.keepalive_time_ms", every_ms),
        ("grpc.keepalive_timeout_ms", timeout_ms),
        ("grpc.http2.ping_timeout_ms", timeout_ms),  # or gRPC waits a minute for the answer
    )


_OPTIONS: Final = (
    *BOTH_ENDS,
    *pings(PING_EVERY_MS, _PING_TIMEOUT_MS),
    ("grpc.min_reconnect_backoff_ms", 3_000),  # despite its name, the time allowed for connecting
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # Channels would otherwise share a connection, and its backoff, across the whole process.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
)
PATIENT: Final = pings(PATIENT_PING_MS, 2 * PATIENT_PING_MS)
SHUFFLED: Final = (
    ("grpc.service_config", '{"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": true}}]}'),
)

_SCHEME: Final = re.compile(r"^(dns:(//[^/]*/)?|ipv[46]:)")
_NEARBY_NAME: Final = re.compile(r"(.+\.)?localhost\.?|.+\.svc(\.cluster\.local\.?)?", re.IGNORECASE)

Metadata = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Tls:
    """Without `ca` the system's roots are trusted. `certificate` and `key` are for mutual TLS."""

    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    server_name: str | None = None

    def __post_init__(self) -> None:
        if bool(self.certificate) != bool(self.key):
            raise FlowkeelError(
                "validation_error", "Tls: expected a certificate and its key together, found one"
            )


@dataclass(frozen=True)
class Endpoint:
    address: str = DEFAULT_ADDRESS
    token: str | None = field(default=None, repr=False)
    tls: Tls | None = None
    may_use_proxy: bool = False  # by `https_proxy`: for clients and workers, never between services

    @property
    def metadata(self) -> Metadata:
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()

    def open(self, overrides: Options = ()) -> grpc.aio.Channel:
        options: dict[str, int | str] = dict((*_OPTIONS, *overrides))
        options["grpc.enable_http_proxy"] = int(self.may_use_proxy and not _is_nearby(self.address))
        if self.tls is None:
            return grpc.aio.insecure_channel(self.address, tuple(options.items()))
        tls = self.tls
        ca, key, certificate = (
            path.read_bytes() if path else None for path in (tls.ca, tls.key, tls.certificate)
        )
        if tls.server_name:
            options["grpc.ssl_target_name_override"] = tls.server_name
        credentials = grpc.ssl_channel_credentials(ca, key, certificate)
        return grpc.aio.secure_channel(self.address, credentials, tuple(options.items()))


def _is_nearby(address: str) -> bool:
    """On this machine or in this Kubernetes cluster, where no proxy leads. Nor can one take a list."""
    place = _SCHEME.sub("", address)
    host = re.sub(r":\d+$", "", place).strip("[]")
    try:
        ip = ip_address(host)
    except ValueError:
        return "," in place or bool(_NEARBY_NAME.fullmatch(host))
    return ip.is_loopback or ip.is_unspecified
