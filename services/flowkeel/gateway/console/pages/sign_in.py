"""Signing in with an API key, and out again."""

from starlette.responses import Response

from flowkeel.gateway.console import cookies, links
from flowkeel.gateway.console.engine import ConsoleClient
from flowkeel.gateway.console.visit import Visit, see


async def form(visit: Visit) -> Response:
    return visit.render("sign_in.html") if visit.has_keys else see(links.RUNS)


async def sign_in(visit: Visit) -> Response:
    key, wanted = visit.text("key").strip(), visit.text("next")
    engine = ConsoleClient(visit.upstream, key)
    await engine.list_runs(page_size=1)  # a key that could open no page is turned away here
    session = await engine.open_session()
    response = see(wanted if wanted.startswith(f"{cookies.ROOT}/") else links.RUNS)
    cookies.keep(visit.request, response, cookies.SESSION, session.token, session.lifetime_s)
    return response


async def sign_out(visit: Visit) -> Response:
    response = see(links.SIGN_IN)
    cookies.keep(visit.request, response, cookies.SESSION, "", 0)
    return response
