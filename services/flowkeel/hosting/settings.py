"""Settings that all services share. Every command loads this file, so it imports nothing heavy."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

METRICS_IDS: Final = 100  # how many workflows, and how many node types, get metrics of their own


@dataclass(frozen=True)
class Security:
    service_token: str | None = field(default=None, repr=False)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    tls_ca: Path | None = None
    tls_server_name: str | None = None
