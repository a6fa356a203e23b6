"""A price keeps its scale through REST, and through core.http in both directions."""

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from flowkeel.model.values import to_text
from flowkeel.sdk import Worker
from flowkeel.sdk.http import http_node
from tests.gateway.support import HOST

START = b'{"workflowId": "%s", "inputs": {"v": 19.90}%s}'


async def text_of(http, path):
    async with http.stream(path) as response:
        return await response.text()


async def test_every_view_of_a_run_shows_the_scale(http):
    run = (await http.post("/runs", START % (b"echo", b"")))["statusUrl"]
    views = (f"{HOST}{run}/result", f"{HOST}{run}", f"{HOST}{run}/events", run, f"{run}/events/poll")
    for path in (*views, f"{run}/events", f"{run}/events?streamMode=values"):
        text = await text_of(http, path)
        assert text.count('"v":19.90') == text.count('"v":') > 0, path


async def test_core_http_sends_and_reads_the_scale(engine, http):
    seen = []

    async def bank(request):
        seen.append((request.query_string, await request.text()))
        return web.Response(text='{"fee": 0.50}', content_type="application/json")

    async with RawTestServer(bank, host="127.0.0.1") as server:
        host = f"127.0.0.1:{server.port}"
        amount = {"amount": "{{ inputs.v }}"}
        config = {"url": f"http://{host}", "method": "POST"}
        pay = {
            "id": "pay",
            "typeId": "core.http",
            "config": config,
            "inputs": {"body": amount, "query": amount},
        }
        async with Worker([http_node([host])], engine.address):
            await http.register({"id": "pay", "nodes": [pay]})
            ended = await http.post(f"{HOST}/runs", START % (b"pay", b', "wait": true'))

    assert seen == [("amount=19.90", '{"amount":19.90}')]
    assert to_text(ended["result"]["outputs"]["pay"]["body"]) == '{"fee":0.50}'
