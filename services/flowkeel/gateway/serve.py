"""Serving the gateway on a port, inside a process that owns the event loop and the signals."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Final

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from flowkeel.gateway.app import create_app, create_probes_app
from flowkeel.gateway.upstream import Upstream
from flowkeel.serving import listening
from flowkeel.serving.http_metrics import measured
from flowkeel.serving.tls import ServerTls
from flowkeel.wire.channels import Endpoint

_GRACE_S: Final = 0.5
# Longer than proxies keep idle connections, or they would send requests on ones that are being closed.
_IDLE_S: Final = 95
_HEAD_BYTES: Final = 64 * 1024


@dataclass(frozen=True)
class Gateway:
    address: str
    health_address: str | None
    upstream: Upstream

    async def mark_leaving(self) -> None:
        """Report not ready from now on."""
        self.upstream.leaving = True


@asynccontextmanager
async def hosted(
    listen: str, scheduler: Endpoint, *, tls: ServerTls | None = None, health_listen: str | None = None
) -> AsyncIterator[Gateway]:
    """The endpoint's token is never used. `health_listen` serves the probes alone, in plaintext."""
    async with AsyncExitStack() as stack:
        upstream = Upstream(scheduler)
        stack.push_async_callback(upstream.close)
        health_address = None
        if health_listen:
            probes = _serving(create_probes_app(upstream), health_listen, None, upstream)
            health_address = await stack.enter_async_context(probes)
        app = measured(create_app(upstream))
        address = await stack.enter_async_context(_serving(app, listen, tls, upstream))
        yield Gateway(address, health_address, upstream)


class _Protocol(HttpToolsProtocol):
    """uvicorn's fast parser would keep headers or trailers of any length."""

    _held_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._held_bytes += len(data)
        super().data_received(data)
        if self._held_bytes > _HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"Expected at most {_HEAD_BYTES} bytes of headers.")

    def on_headers_complete(self) -> None:
        self._held_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        super().on_body(body)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


@asynccontextmanager
async def _serving(
    app: ASGIApp, listen: str, tls: ServerTls | None, upstream: Upstream
) -> AsyncIterator[str]:
    config = uvicorn.Config(
        app,
        http=_Protocol,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_IDLE_S,
        timeout_graceful_shutdown=2,
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
        ssl_ca_certs=tls.client_ca if tls else None,
        ssl_cert_reqs=ssl.CERT_REQUIRED if tls and tls.client_ca else ssl.CERT_NONE,
    )
    config.load()
    server = _Server(config)
    listening.check_free(listen)
    host, port = listening.split_address(listen)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, dualstack_ipv6=host == "::") as listener:
        # Accepted sockets inherit it. asyncio sets it only on sockets that it made.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = listening.join_address(host, listener.getsockname()[1])
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield address
        finally:
            upstream.leaving = upstream.stopping = server.should_exit = True
            await asyncio.wait([serving], timeout=_GRACE_S)
            for request in server.server_state.tasks:  # streams and waits, whose callers try again
                request.cancel()
            await serving
