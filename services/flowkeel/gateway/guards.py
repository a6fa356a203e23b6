"""The middleware that every request passes through, whether it is for the API or the console."""

import asyncio
import re
from contextlib import suppress
from typing import Final

import structlog
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flowkeel.gateway.errors import REFUSALS, error_response, refusal_of, stopping
from flowkeel.gateway.upstream import Upstream
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import MIB, exceeded

MAX_BODY_BYTES: Final = 16 * MIB
PROBES: Final = ("/healthz", "/readyz")

_LOOPBACK_HOST: Final = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_LOOPBACK_PEERS: Final = ("127.", "::ffff:127.")
# A response that sets one of these itself keeps its own.
_DEFAULT_HEADERS: Final = (
    (b"content-security-policy", b"default-src 'none'; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
    (b"openwop-version", b"2.0"),
)

log = structlog.get_logger()


class Guards:
    """Checks who may ask, bounds the body, adds headers, and turns what a handler raises into a response."""

    def __init__(self, app: ASGIApp, upstream: Upstream) -> None:
        self._app = app
        self._upstream = upstream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = ended = False

        async def send_with_headers(message: Message) -> None:
            nonlocal started, ended
            if message["type"] == "http.response.start":
                started = True
                own = {name for name, _ in message["headers"]}
                message["headers"] = [*message["headers"], *(h for h in _DEFAULT_HEADERS if h[0] not in own)]
            else:
                ended = not message.get("more_body")
            await send(message)

        try:
            if scope["path"] not in PROBES:
                await self._admit(scope, Headers(scope=scope))
            return await self._app(scope, _bounded(receive), send_with_headers)
        except ClientDisconnect:
            return None
        except REFUSALS as failed:
            error = refusal_of(failed)
        except asyncio.CancelledError:
            if not self._upstream.stopping:
                raise
            error = stopping()
        except Exception:
            log.exception("a request failed", method=scope["method"], path=scope["path"])
            error = FlowkeelError("internal_error", "the gateway failed; its log says why")
        if not started:
            await error_response(error)(scope, receive, send_with_headers)
        elif not ended:
            with suppress(OSError, RuntimeError):  # a file that is cut short cannot be ended cleanly
                await send({"type": "http.response.body"})
        return None

    async def _admit(self, scope: Scope, headers: Headers) -> None:
        host = headers.get("host", "")
        if scope["method"] not in ("GET", "HEAD") and _from_another_site(headers, host):
            raise FlowkeelError("forbidden", "a web page of another origin may not call this gateway")
        if (size := int(headers.get("content-length", 0))) > MAX_BODY_BYTES:
            raise _too_large(size)
        peer = (scope.get("client") or ("",))[0]
        is_local = _LOOPBACK_HOST.fullmatch(host) and (peer == "::1" or peer.startswith(_LOOPBACK_PEERS))
        # The engine is asked, so that no setting of the gateway can expose one that trusts everybody.
        if not is_local and not (await self._upstream.capabilities()).authentication_required:
            raise FlowkeelError(
                "forbidden",
                "authentication is off, so only this machine is served, as localhost or 127.0.0.1; "
                "give the scheduler FLOWKEEL_SERVICE_TOKEN",
            )


def _from_another_site(headers: Headers, host: str) -> bool:
    """Browsers set these two headers, and a page cannot change them. Other clients send neither."""
    if (site := headers.get("sec-fetch-site")) is not None:
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != host.lower()


def _bounded(receive: Receive) -> Receive:
    size = 0

    async def receive_within_limit() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY_BYTES:
            raise _too_large(None)
        return message

    return receive_within_limit


def _too_large(size: int | None) -> FlowkeelError:
    return exceeded("the request body", "body_bytes", MAX_BODY_BYTES, size)
