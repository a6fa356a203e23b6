"""Signing in with an API key, and out again."""

from starlette.responses import Response

from flowkeel.gateway.console import cookies, links
from flowkeel.gateway.console.client import ConsoleClient
from flowkeel.gateway.console.requests import ConsoleRequest, see


async def form(request: ConsoleRequest) -> Response:
    return request.render("sign_in.html") if request.has_keys else see(links.RUNS)


async def sign_in(request: ConsoleRequest) -> Response:
    key, wanted = request.text("key").strip(), request.text("next")
    client = ConsoleClient(request.upstream, key)
    await client.list_runs(page_size=1)  # a key that could open no page is turned away here
    session = await client.open_session()
    response = see(wanted if wanted.startswith(f"{cookies.ROOT}/") else links.RUNS)
    cookies.keep(request.http, response, cookies.SESSION, session.token, session.lifetime_s)
    return response


async def sign_out(request: ConsoleRequest) -> Response:
    response = see(links.SIGN_IN)
    cookies.keep(request.http, response, cookies.SESSION, "", 0)
    return response
