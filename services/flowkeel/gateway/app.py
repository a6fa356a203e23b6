"""The ASGI applications: everything, and the probes alone."""

from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from flowkeel.gateway import console
from flowkeel.gateway.api.router import Api
from flowkeel.gateway.api.routes import OPERATIONS
from flowkeel.gateway.errors import not_served, stopping
from flowkeel.gateway.guards import Guards
from flowkeel.gateway.upstream import Upstream


def create_app(upstream: Upstream) -> ASGIApp:
    to_console = RedirectResponse("/console/")
    pages = Router(console.routes(upstream), redirect_slashes=False, default=_no_route)
    routes = [
        *_probes(upstream),
        Route("/", to_console, methods=["GET"]),
        Route("/console", to_console, methods=["GET"]),
        Mount("/console", app=ExceptionMiddleware(pages)),
    ]
    return Guards(Router(routes, redirect_slashes=False, default=Api(upstream, OPERATIONS)), upstream)


def create_probes_app(upstream: Upstream) -> ASGIApp:
    return Guards(Router(_probes(upstream), redirect_slashes=False, default=_no_route), upstream)


def _probes(upstream: Upstream) -> list[BaseRoute]:
    async def alive(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def ready(_: Request) -> Response:
        if upstream.leaving:
            raise stopping()
        await upstream.capabilities()
        return PlainTextResponse("ok\n")

    return [Route("/healthz", alive), Route("/readyz", ready)]


async def _no_route(_scope: Scope, _receive: Receive, _send: Send) -> None:
    raise not_served()
