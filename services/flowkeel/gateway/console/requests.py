"""What every page has in common: who is asking, the form that they sent, and how a refusal is shown."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Final
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from flowkeel.gateway.console import cookies, links
from flowkeel.gateway.console.client import ConsoleClient
from flowkeel.gateway.console.rendering import TEMPLATES
from flowkeel.gateway.errors import REFUSALS, http_status, refusal_of
from flowkeel.gateway.upstream import Upstream
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import DEFAULT_LIMITS
from flowkeel.model.values import Json, JsonObject, admit
from flowkeel.sdk import Identity

_POLICY: Final = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_DEADLINE_S: Final = 30
_MOST_FIELDS: Final = 2000
# Dead letters are not counted: one that cannot be resumed stays listed, so the count would never be zero.
_COUNTED: Final = ("waits-for-input", "owes-undo", "set-aside")
_MOST_COUNTED: Final = 99
_LARGEST_NUMBER: Final = 2**31 - 1


class ConsoleRequest:
    def __init__(self, http: Request, upstream: Upstream) -> None:
        self.http = http
        self.upstream = upstream
        self.fields: dict[str, str] = dict(http.query_params) if http.method != "POST" else {}
        self.form_token = cookies.form_token(http)
        self.has_keys = False
        self.identity: Identity | None = None
        self.client = ConsoleClient(upstream, None)

    @property
    def run_id(self) -> str:
        return "{tenant}/{run}".format_map(self.http.path_params)

    @property
    def workflow_id(self) -> str:
        return str(self.http.path_params["workflow"])

    def text(self, name: str) -> str:
        return self.fields.get(name, "")

    def number(self, name: str) -> int | None:
        text = self.text(name)
        if text and not (text.isascii() and text.isdigit() and int(text[:11]) <= _LARGEST_NUMBER):
            raise FlowkeelError("validation_error", f"{name}: expected a number from 0 to {_LARGEST_NUMBER}")
        return int(text[:11]) if text else None

    def json(self, name: str, what: str) -> Json:
        return admit(self.text(name), what, DEFAULT_LIMITS)

    def values(self) -> JsonObject:
        """From the fields named `text:NAME` and `json:NAME`. An empty field is left out."""
        named = (
            (field, *field.split(":", 1)) for field in self.fields if field.startswith(("text:", "json:"))
        )
        return {
            name: self.json(field, name) if kind == "json" else self.text(field)
            for field, kind, name in named
        }

    def may(self, scope: str) -> bool:
        """This only greys out a button, since the engine checks the scope itself."""
        return self.identity is not None and scope in self.identity.scopes

    def here(self, **changes: object) -> str:
        query = self.http.query_params
        return links.with_query(self.http.url.path, **{name: query.getlist(name) for name in query} | changes)

    async def page(self, template: str, /, **values: Any) -> Response:
        """Render a page, whose header counts the runs that need attention."""
        runs = await self.client.list_runs(attention=_COUNTED, page_size=_MOST_COUNTED)
        needing = f"{len(runs.items) or ''}{'+' if runs.next_page_token else ''}"
        return self.render(template, needing=needing, **values)

    def render(self, template: str, status: int = 200, /, **values: Any) -> Response:
        theme = self.http.cookies.get(cookies.THEME, "")
        html = TEMPLATES.get_template(template).render(request=self, theme=theme, **values)
        response = HTMLResponse(html, status, {"content-security-policy": _POLICY})
        if self.http.cookies.get(cookies.FORM_TOKEN) != self.form_token:
            cookies.keep(self.http, response, cookies.FORM_TOKEN, self.form_token)
        return response

    async def admit(self, signed_in: bool) -> None:
        if self.http.method == "POST":
            self.fields = _form(await self.http.body())
            cookies.check_form_token(self.form_token, self.text("form_token"))
        self.has_keys = (await self.upstream.capabilities()).authentication_required
        if signed_in:
            session = self.http.cookies.get(cookies.SESSION) if self.has_keys else None
            self.client = ConsoleClient(self.upstream, session)
            self.identity = await self.client.who_am_i()


Handler = Callable[[ConsoleRequest], Awaitable[Response]]


def see(url: str) -> Response:
    return RedirectResponse(url, 303)


def route(upstream: Upstream, method: str, path: str, handler: Handler, *, signed_in: bool = True) -> Route:
    async def endpoint(http: Request) -> Response:
        request = ConsoleRequest(http, upstream)
        try:
            async with asyncio.timeout(_DEADLINE_S):
                await request.admit(signed_in)
                return await handler(request)
        except REFUSALS as failed:
            error = refusal_of(failed)
        except TimeoutError:
            error = FlowkeelError("service_unavailable", f"the scheduler did not answer in {_DEADLINE_S} s")
        status = http_status(error.code)
        if status == 401 and signed_in:
            return see(links.with_query(links.SIGN_IN, next=request.here() if method == "GET" else None))
        return request.render("refusal.html", status, error=error, status=status)

    return Route(path, endpoint, methods=[method])


def _form(body: bytes) -> dict[str, str]:
    try:
        pairs = parse_qsl(body.decode(), errors="strict", max_num_fields=_MOST_FIELDS)
    except ValueError:
        message = f"expected a form of up to {_MOST_FIELDS:,} fields, in UTF-8"
        raise FlowkeelError("validation_error", message) from None
    return {name: text.replace("\r\n", "\n") for name, text in pairs}
