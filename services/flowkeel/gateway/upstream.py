"""The engine, as the gateway reaches it. The gateway has no rights of its own: each request brings a key."""

import re
import time
from typing import Final

from starlette.datastructures import Headers

from flowkeel.gateway.batches import Batches
from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk._connection import Stubs
from flowkeel.serving.auth import PRINCIPAL_HEADER, TENANT_HEADER
from flowkeel.v1 import run_pb2
from flowkeel.wire.channels import Endpoint, Metadata
from flowkeel.wire.failover_channel import connect

# gRPC refuses headers past 8 KiB in all, and not always with a clear status.
_HEADER_VALUE: Final = re.compile(r"[ -~]{1,3072}")
_IDENTITY_HEADERS: Final = ("authorization", TENANT_HEADER, PRINCIPAL_HEADER)
_CAPABILITIES_AGE_S: Final = 1.0
_CAPABILITIES_TIMEOUT_S: Final = 2.0


class Upstream(Stubs):
    """Stubs: `runs`, `workflows`, `compensation`, `schedules` and `keys`. Pass `metadata=` to each call."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(connect(endpoint))
        self.batches = Batches(self)
        self.leaving = False  # no longer ready, but still serving
        self.stopping = False  # requests that are still open are being ended
        self._capabilities = run_pb2.GetCapabilitiesResponse()
        self._fresh_until = 0.0

    async def capabilities(self) -> run_pb2.GetCapabilitiesResponse:
        """Cached for a second, since every request from another machine needs them."""
        if time.monotonic() >= self._fresh_until:
            request = run_pb2.GetCapabilitiesRequest()
            self._capabilities = await self.runs.GetCapabilities(request, timeout=_CAPABILITIES_TIMEOUT_S)
            self._fresh_until = time.monotonic() + _CAPABILITIES_AGE_S
        return self._capabilities

    async def close(self) -> None:
        await self.channel.close()


def key_metadata(key: str | None) -> Metadata:
    """For a caller known by an API key, or by nothing."""
    return (_checked("authorization", f"Bearer {key}"),) if key else ()


def header_metadata(headers: Headers) -> Metadata:
    """For a caller who sends the same headers as over gRPC."""
    return tuple(_checked(name, value) for name in _IDENTITY_HEADERS if (value := headers.get(name)))


def _checked(name: str, value: str) -> tuple[str, str]:
    if not _HEADER_VALUE.fullmatch(value):
        code = "unauthenticated" if name == "authorization" else "validation_error"
        raise FlowkeelError(code, f"{name}: expected up to 3072 printable ASCII characters")
    return name, value
