"""How to reach NATS, and how much its stream keeps."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class BusSettings:
    url: str | None = field(default=None, repr=False)  # several with commas; None keeps events in-process
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    credentials_file: Path | None = None  # a .creds file
    tls_ca: Path | None = None  # any tls_ setting, or a tls:// URL, makes TLS compulsory
    tls_cert: Path | None = None
    tls_key: Path | None = None
    # These three apply when the stream is created. One that exists is left as its operator set it.
    max_age_s: int = 7 * 24 * 3600
    max_bytes: int = 2 * 1024**3
    replicas: int = 1
    ack_timeout_s: float = 5.0
