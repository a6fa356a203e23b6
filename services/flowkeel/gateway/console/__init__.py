"""The web console for operators. It has no rules of its own: every page and button is a gRPC call."""

from functools import partial
from pathlib import Path
from typing import Any

from starlette.responses import Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from flowkeel.gateway.console.pages import actions, attention, run, runs, sign_in, workflows
from flowkeel.gateway.console.requests import ConsoleRequest, route
from flowkeel.gateway.upstream import Upstream
from flowkeel.model.errors import FlowkeelError


def routes(upstream: Upstream) -> list[BaseRoute]:
    """To be mounted at /console."""
    get, post = partial(route, upstream, "GET"), partial(route, upstream, "POST")
    return [
        Mount("/static", _Assets(directory=Path(__file__).with_name("static"))),
        get("/sign-in", sign_in.form, signed_in=False),
        post("/sign-in", sign_in.sign_in, signed_in=False),
        post("/sign-out", sign_in.sign_out, signed_in=False),
        get("/", runs.home),
        get("/runs", runs.listing),
        get("/runs/{tenant}/{run}", run.overview),
        get("/runs/{tenant}/{run}/nodes", run.nodes),
        get("/runs/{tenant}/{run}/audit", run.audit),
        post("/runs/{tenant}/{run}/resume-failed", actions.resume_failed),
        post("/runs/{tenant}/{run}/{action}", actions.act),
        get("/attention", attention.attention),
        get("/workflows", workflows.listing),
        get("/workflows/{workflow}", workflows.overview),
        get("/workflows/{workflow}/versions/{digest}", workflows.version),
        post("/workflows/{workflow}/start", workflows.start),
        post("/workflows/{workflow}/schedule", workflows.set_schedule),
        get("/{anything:path}", _no_page),
    ]


class _Assets(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        """A browser keeps them, and asks each time whether a release has changed them."""
        response = super().file_response(*arguments, **options)
        response.headers["cache-control"] = "no-cache"
        return response


async def _no_page(_: ConsoleRequest) -> Response:
    raise FlowkeelError("not_found", "the console has no page at this address")
