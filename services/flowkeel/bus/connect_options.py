"""The settings as nats-py takes them. Those that could never work are refused here."""

import re
import ssl
from importlib.util import find_spec
from typing import Any, Final

from flowkeel.bus.cloudevents import MAX_EVENT_BYTES
from flowkeel.bus.settings import BusSettings
from flowkeel.model.errors import FlowkeelError

_URL: Final = re.compile(r"((nats|tls)://)?([^@/?#\s]+@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:(?P<port>\d+))?/?")


def server_urls(settings: BusSettings) -> list[str]:
    urls = [url.strip() for url in (settings.url or "").split(",")]
    for url in urls:
        match = _URL.fullmatch(url)
        if not match or int(match["port"] or 0) > 65535:
            raise _unusable("expected NATS URLs like nats://host:4222, found one that cannot be read")
    return urls


def connect_options(settings: BusSettings) -> dict[str, Any]:
    if settings.max_age_s < 1 or settings.max_bytes < MAX_EVENT_BYTES:
        raise _unusable("expected the stream to keep at least 1 s and 256 KiB, found less")
    options: dict[str, Any] = {
        "name": "flowkeel",
        "allow_reconnect": False,
        "max_reconnect_attempts": 1,  # even so, these two govern the first connection
        "reconnect_time_wait": 0,
        "ping_interval": 2,
        "max_outstanding_pings": 3,
        "user": settings.user,
        "password": settings.password,
        "token": settings.token,
    }
    if path := settings.credentials_file:
        if not path.is_file():
            raise _unusable(f"expected a NATS credentials file at {path}, found none")
        if not find_spec("nkeys"):
            raise _unusable("a NATS credentials file needs the nkeys package: pip install nkeys")
        options["user_credentials"] = str(path)
    if settings.tls_ca or settings.tls_cert or settings.tls_key:
        try:
            context = options["tls"] = ssl.create_default_context(cafile=settings.tls_ca)
            if settings.tls_cert or settings.tls_key:
                context.load_cert_chain(settings.tls_cert or "", settings.tls_key)
        except OSError as error:
            raise _unusable(f"expected readable PEM files for TLS to NATS, but: {error}") from None
    return options


def _unusable(message: str) -> FlowkeelError:
    return FlowkeelError("validation_error", message)
