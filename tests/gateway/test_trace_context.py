"""A caller's trace context reaches whatever the run calls, with no tracing set up in between."""

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from flowkeel.sdk import Worker
from flowkeel.sdk.http import http_node
from flowkeel.wire.trace_context import accepted_trace
from tests.gateway.support import HOST

PARENT = f"00-{'ab' * 16}-{'cd' * 8}-01"


@pytest.mark.parametrize("prefix", ["", HOST])
async def test_tracestate_reaches_tasks_children_and_undos(engine, http, prefix):
    seen = []

    async def note(request):
        seen.append((request.path, request.headers.get("traceparent"), request.headers.get("tracestate")))
        return web.Response()

    async with RawTestServer(note, host="127.0.0.1") as site:
        url = f"http://127.0.0.1:{site.port}"
        undo = {"nodeTypeId": "core.http", "inputMapping": {"url": f"{url}/undo"}}
        nodes = [
            {
                "id": "a",
                "typeId": "core.http",
                "config": {"url": f"{url}/a"},
                "compensation": undo,
                "next": "b",
            },
            {"id": "b", "typeId": "core.subWorkflow", "config": {"workflowId": "child"}, "next": "c"},
            {"id": "c", "typeId": "core.fail"},
        ]
        child = {"id": "child", "nodes": [{"id": "a", "typeId": "core.http", "config": {"url": f"{url}/b"}}]}
        async with Worker([http_node(["127.0.0.1"])], engine.address):
            await http.register({"id": "traced", "nodes": nodes}, child)
            headers = [("traceparent", PARENT), ("tracestate", "one=1"), ("tracestate", "two=2")]
            started = await http.session.post(
                f"{http.url}{prefix}/runs", json={"workflowId": "traced"}, headers=headers
            )
            await http.get(f"{HOST}/runs/{(await started.json())['runId'].replace('/', '~2F')}/result")
    assert seen == [(path, PARENT, "one=1,two=2") for path in ("/a", "/b", "/undo")]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ((PARENT, " a=1 ,, b@c=2,bad,d=\r\nX: y"), (PARENT, "a=1,b@c=2")),
        ((PARENT, ",".join(["a=1"] * 40)), (PARENT, ",".join(["a=1"] * 32))),
        ((PARENT, ",".join([f"a={'x' * 250}"] * 20)), (PARENT, ",".join([f"a={'x' * 250}"] * 16))),
        ((f"{PARENT}\r\nX: y", "a=1"), ("", "")),
        ((PARENT.replace("ab", "00"), "a=1"), ("", "")),
    ],
)
def test_what_is_malformed_or_too_long_is_dropped(given, kept):
    assert accepted_trace(*given) == kept
