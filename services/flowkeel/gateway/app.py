"""The ASGI applications: everything, and the probes alone."""

from starlette.exceptions import HTTPException
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from flowkeel.gateway import console
from flowkeel.gateway.errors import error_response
from flowkeel.gateway.guards import Guards
from flowkeel.gateway.upstream import Upstream
from flowkeel.model.errors import FlowkeelError


def create_app(upstream: Upstream) -> ASGIApp:
    to_console = RedirectResponse("/console/")
    return _guarded(
        upstream,
        [
            *_probes(upstream),
            Route("/", to_console, methods=["GET"]),
            Route("/console", to_console, methods=["GET"]),
            Mount(
                "/console", app=Router(console.routes(upstream), redirect_slashes=False, default=_no_route)
            ),
        ],
    )


def create_probes_app(upstream: Upstream) -> ASGIApp:
    return _guarded(upstream, _probes(upstream))


def _guarded(upstream: Upstream, routes: list[BaseRoute]) -> ASGIApp:
    router = Router(routes, redirect_slashes=False, default=_no_route)
    return Guards(ExceptionMiddleware(router, {404: _not_found}), upstream)


def _probes(upstream: Upstream) -> list[BaseRoute]:
    async def alive(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def ready(_: Request) -> Response:
        if upstream.leaving:
            raise FlowkeelError("service_unavailable", "the gateway is stopping")
        await upstream.capabilities()
        return PlainTextResponse("ok\n")

    return [Route("/healthz", alive), Route("/readyz", ready)]


async def _no_route(_scope: Scope, _receive: Receive, _send: Send) -> None:
    raise HTTPException(404)


async def _not_found(_request: Request, _error: Exception) -> Response:
    return error_response(FlowkeelError("not_found", "nothing is served here; /openapi.json lists the calls"))
