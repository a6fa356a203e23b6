"""Who may call, and how much they may send."""

import asyncio
from contextlib import suppress

from flowkeel.gateway.app import create_app
from flowkeel.gateway.guards import MAX_BODY_BYTES
from flowkeel.gateway.serve import hosted
from flowkeel.hosting.single_process import embedded
from tests.gateway.support import ECHO, GATES, HOST, Http, frames_of

START = ("POST", "/runs", {"workflowId": "gates"})
FORBIDDEN = (403, "forbidden")


async def new_key(admin, tenant, *scopes):
    made = await admin.post(f"{HOST}/keys", {"tenant": tenant, "principal": "app", "scopes": scopes})
    return admin.with_key(made["secret"]), made["key"]["keyId"]


async def test_a_web_page_cannot_drive_an_engine_that_needs_no_key(http):
    for host in ("shop.example", "localhost.shop.example", "127.0.0.1.shop.example:7480"):
        rebound = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
        assert await http.refusal(*START, rebound) == FORBIDDEN
        assert await http.refusal("GET", "/console/", None, rebound) == FORBIDDEN
        assert await http.get("/readyz", rebound) == b"ok\n"
    for origin in ("http://shop.example", "null", "http://127.0.0.1:3000"):
        assert await http.refusal(*START, {"Origin": origin}) == FORBIDDEN
    assert await http.refusal(*START, {"Sec-Fetch-Site": "same-site"}) == FORBIDDEN
    assert (await http.get("/runs"))["runs"] == []

    assert (await http.send(*START, {"Origin": http.url})).status == 201
    home = await http.send("GET", "/", None, {"Host": "localhost:7480", "Sec-Fetch-Site": "cross-site"})
    assert (home.headers["Location"], home.headers["X-Content-Type-Options"]) == ("/console/", "nosniff")


async def test_another_machine_cannot_pass_for_this_one(engine):
    async def status_for(peer):
        sent = asyncio.Queue()
        scope = {"type": "http", "method": "GET", "path": "/runs", "raw_path": b"/runs", "query_string": b""}
        await app(scope | {"client": (peer, 1), "headers": [(b"host", b"localhost")]}, None, sent.put)
        return sent.get_nowait()["status"]

    async with hosted("127.0.0.1:0", engine.endpoint) as gateway:
        app = create_app(gateway.upstream)
        assert [await status_for(peer) for peer in ("::1", "192.0.2.1")] == [200, 403]


async def test_with_authentication_any_host_is_served_and_each_key_has_its_own_rights(admin):
    nobody, ingress = Http(admin.session, admin.url), {"Host": "flows.shop.example"}
    shop, _ = await new_key(admin, "shop", "author", "run", "read")
    reader, _ = await new_key(admin, "shop", "read")
    stranger, _ = await new_key(admin, "other", "read", "run")
    await shop.register(GATES)
    run = (await shop.post(*START[1:], ingress))["statusUrl"]

    assert (await nobody.get("/.well-known/openwop", ingress))["preferredVersion"] == "2.0"
    for caller in (nobody, nobody.with_key("wrong"), nobody.with_key("é")):
        for request in (START, ("GET", run), ("GET", f"{run}/events"), ("GET", f"{HOST}/keys")):
            assert await caller.refusal(*request) == (401, "unauthenticated")
    assert await reader.refusal(*START) == await shop.refusal("GET", f"{HOST}/keys") == FORBIDDEN
    assert await stranger.refusal(*START) == (404, "not_found")
    assert await stranger.refusal("GET", run) == (403, "id_tenant_mismatch")
    assert await stranger.refusal("GET", run, None, {"flowkeel-tenant": "shop"}) == FORBIDDEN
    assert (await reader.get(run))["owner"]["subject"]["subjectId"] == "app"
    assert await reader.get(f"{HOST}/whoami") == {"tenant": "shop", "principal": "app", "scopes": ["read"]}


async def test_a_revoked_key_loses_its_open_streams(admin):
    shop, key_id = await new_key(admin, "shop", "author", "run", "read")
    await shop.register(GATES, ECHO)
    async with shop.stream(f"{await shop.start('gates')}/events") as response:
        frames = frames_of(response)
        await anext(frames)
        await admin.post(f"{HOST}/keys/{key_id}:revoke")
        assert [frame async for frame in frames][-1]["data"]["error"] == "key_revoked"
    assert await shop.refusal(*START) == (401, "key_revoked")


async def test_a_request_has_a_bounded_size(engine, http):
    async def answer_to(*pieces):
        reader, writer = await asyncio.open_connection(*engine.http_address.split(":"))
        writer.writelines([b"POST /runs HTTP/1.1\r\nHost: localhost\r\n", *pieces])
        status = (await reader.readline()).split()[1]
        writer.transport.abort()
        with suppress(OSError):
            await writer.wait_closed()
        return int(status)

    too_many = MAX_BODY_BYTES + 1
    assert await answer_to(b"Content-Length: %d\r\n\r\n" % too_many) == 413
    assert await answer_to(b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % too_many, b" " * too_many) == 413
    assert await answer_to(b"X-Endless: " + b"x" * 65_500) == 400


async def test_without_a_scheduler_it_is_alive_but_not_ready(session):
    async with embedded("sqlite://:memory:") as engine:
        stopped = engine.endpoint
    async with hosted("127.0.0.1:0", stopped) as gateway:
        http = Http(session, f"http://{gateway.address}")
        assert await http.get("/healthz") == b"ok\n"
        for request in (("GET", "/readyz"), ("GET", "/runs"), START):
            reply = await http.send(*request)
            assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
            assert stopped.address not in reply.body["message"]
