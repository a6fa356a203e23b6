"""Every address here is a loopback server that the test itself starts."""

import asyncio
import gzip
import socket
from base64 import b64decode

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from flowkeel.sdk import FlowkeelError, NodeError, TaskContext, Worker
from flowkeel.sdk._task import UndeclaredFailure
from flowkeel.sdk.http import http_node
from tests.kit.shop import core, flow
from tests.sdk.harness import one_step


class Site:
    async def __aenter__(self):
        self.requests = []
        self._server = RawTestServer(self._answer, host="127.0.0.1")
        await self._server.start_server()
        self.host = f"127.0.0.1:{self._server.port}"
        self.url = f"http://{self.host}"
        return self

    async def __aexit__(self, *_):
        await self._server.close()

    async def _answer(self, request):
        seen = {"method": request.method, "query": dict(request.query), "text": await request.text()}
        self.requests.append(seen | {"headers": request.headers})
        status = int(request.query.get("status", 200))
        if "to" in request.query:
            return web.Response(status=status, headers={"Location": request.query["to"]})
        if request.path == "/loop":
            return web.Response(status=302, headers={"Location": "/loop"})
        if request.path == "/large":
            return web.Response(body=gzip.compress(b"x" * 2_000_000), headers={"Content-Encoding": "gzip"})
        if request.path == "/labelled":
            return web.Response(body=b"\xef\xbb\xbf[1]", headers={"Content-Type": request.query["as"]})
        if request.path == "/binary":
            return web.Response(body=b"\x89PNG\xff\0 " + request.headers["Authorization"].encode())
        if request.path == "/drop":
            request.transport.abort()
        echo = seen | {"token": request.headers.get("Authorization", "").removeprefix("Bearer ")}
        return web.json_response(echo, status=status, headers={"Set-Cookie": "session=1", "X-Page": "2"})


@pytest.fixture
async def site():
    async with Site() as started:
        yield started


@pytest.fixture
async def other():
    async with Site() as started:
        yield started


@pytest.fixture
def credential(site, monkeypatch):
    monkeypatch.setenv("FLOWKEEL_HTTP_SECRET_BANK", "Bearer s3cret-token")
    monkeypatch.setenv("FLOWKEEL_HTTP_ORIGIN_BANK", site.url)
    return "bank"


def call(allowed, url, **parameters):
    return http_node([each.host for each in allowed])(TaskContext(effect_id="default/e1"), url, **parameters)


async def failure_of(calling):
    """Its code, whether it is declared, and whether it is retryable."""
    with pytest.raises((NodeError, UndeclaredFailure)) as raised:
        await calling
    failure = getattr(raised.value, "failure", raised.value)
    return failure.code, isinstance(raised.value, NodeError), bool(failure.retryable)


async def test_a_workflow_posts_with_its_effect_id_and_a_credential(client, site, credential):
    config = {"url": site.url, "method": "POST", "query": {"a b": "&", "on": True}, "credential": credential}
    async with Worker([http_node([site.host])], client.address):
        await client.register(one_step("core.http", config=config, inputs={"body": {"n": 2**70}}))
        result = await client.run("w")
    outputs, (request,) = result.outputs["step"], site.requests
    (effect,) = await client.get_effects(result.run_id)
    assert (request["text"], request["query"]) == (f'{{"n":{2**70}}}', {"a b": "&", "on": "true"})
    assert request["headers"]["Idempotency-Key"] == effect.effect_id
    assert request["headers"]["Authorization"] == "Bearer s3cret-token"
    assert (outputs["status"], outputs["headers"]["x-page"], outputs["body"]["method"]) == (200, "2", "POST")
    assert "s3cret" not in repr(outputs)
    assert "set-cookie" not in outputs["headers"]


async def test_an_unlisted_host_gets_no_request_directly_by_redirect_or_as_a_proxy(site, other, monkeypatch):
    for variable in ("HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(variable, other.url)
    for variable in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(variable, raising=False)
    refused = ("flowkeel.http_not_allowed", True, False)
    assert await failure_of(call([site], other.url)) == refused
    assert await failure_of(call([site], site.url, query={"status": 302, "to": other.url})) == refused
    assert (len(site.requests), other.requests) == (1, [])


async def test_a_host_that_is_listed_with_a_port_is_allowed_at_that_port_alone(site):
    calling = http_node(["127.0.0.1:80"])(TaskContext(), site.url)
    assert await failure_of(calling) == ("flowkeel.http_not_allowed", True, False)


async def test_a_credential_goes_only_to_its_own_origin(site, other, credential, monkeypatch):
    refused = ("flowkeel.http_credential", True, False)
    monkeypatch.setenv("UNPREFIXED", "secret")
    assert await failure_of(call([site, other], other.url, credential=credential)) == refused
    assert await failure_of(call([site], site.url, credential="UNPREFIXED")) == refused
    await call([site, other], site.url, query={"status": 307, "to": other.url}, credential=credential)
    assert ["Authorization" in each["headers"] for each in site.requests + other.requests] == [True, False]


@pytest.mark.parametrize(("status", "method", "text"), [(303, "GET", ""), (307, "POST", "a=1")])
async def test_a_redirected_post(site, status, method, text):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    query = {"status": status, "to": "/next"}
    outputs = await call([site], site.url, method="POST", query=query, headers=form, body="a=1")
    assert (outputs["body"]["method"], outputs["body"]["text"]) == (method, text)


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("POST", "/?status=422", ("flowkeel.http_status", True, False)),
        ("POST", "/?status=429", ("flowkeel.http_status", True, True)),
        ("POST", "/?status=409", ("flowkeel.http_status", False, False)),
        ("POST", "/?status=503", ("flowkeel.http_status", False, True)),
        ("GET", "/?status=503", ("flowkeel.http_status", True, True)),
        ("POST", "/?status=303&to=/%3Fstatus=404", ("flowkeel.http_status", False, False)),
        ("POST", "/?status=303&to=/%3Fstatus=503", ("flowkeel.http_status", False, False)),
        ("POST", "/?status=304", ("flowkeel.http_status", False, False)),
        ("POST", "/drop", ("flowkeel.http_unreachable", False, True)),
        ("POST", "/large", ("payload_too_large", False, False)),
        ("GET", "/loop", ("flowkeel.http_redirects", True, False)),
    ],
)
async def test_a_failure_is_declared_only_when_nothing_can_have_changed(site, method, path, expected):
    assert await failure_of(call([site], site.url + path, method=method)) == expected


@pytest.mark.parametrize(
    ("label", "body"), [("application/json", [1]), ("text/plain; charset=utf8mb4", "\ufeff[1]")]
)
async def test_an_odd_encoding_does_not_fail_a_request_that_worked(site, label, body):
    outputs = await call([site], f"{site.url}/labelled", method="POST", query={"as": label})
    assert outputs["body"] == body


async def test_a_binary_response_keeps_its_bytes_but_not_the_secret(site, credential):
    outputs = await call([site], f"{site.url}/binary", credential=credential)
    assert (outputs["body"], b64decode(outputs["bodyBase64"])) == (None, b"\x89PNG\xff\0 [REDACTED]")


async def test_a_map_and_its_undo_take_a_credential_that_no_input_can_choose(flowkeel, site, credential):
    def saga(name):
        post = {"url": site.url, "method": "POST", "credential": name, "body": "{{ item }}"}
        delete = {"url": site.url, "method": "DELETE", "credential": credential, "body": "${item}"}
        each = core("each", "map", items="[1, 2]", typeId="core.http", maxParallel=1)
        undo = {"nodeTypeId": "core.http", "inputMapping": delete}
        return flow(each | {"inputs": post, "compensation": undo}, core("last", "fail"))

    with pytest.raises(FlowkeelError) as refused:
        flowkeel.register(saga("{{ inputs.name }}"))
    assert [issue.hint for issue in refused.value.issues] == ["it is config, so write a constant here"]

    flowkeel.register(saga(credential), nodes=[http_node([site.host])])
    assert (await flowkeel.async_client.run("flow")).compensation_status == "completed"
    seen = [f"{each['method']} {each['text']}" for each in site.requests]
    assert seen == ["POST 1", "POST 2", "DELETE 2", "DELETE 1"]
    assert {each["headers"]["Authorization"] for each in site.requests} == {"Bearer s3cret-token"}


async def test_a_request_that_never_left_is_declared():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unlistening.getsockname()[1]}"
        calling = http_node([host])(TaskContext(), f"http://{host}", method="POST")
        assert await failure_of(calling) == ("flowkeel.http_unreachable", True, True)


async def test_a_request_that_misuses_the_url_or_headers_is_not_sent(site):
    calls = [
        call([site], url) for url in (f"ftp://{site.host}", f"http://user:word@{site.host}", "/relative")
    ]
    for headers in ({"Host": "a"}, {"authorization": "a"}, {"Idempotency-Key": "a"}, {"X": "a\r\nY: b"}):
        calls.append(call([site], site.url, headers=headers))
    assert set(await asyncio.gather(*map(failure_of, calls))) == {("flowkeel.invalid_parameter", True, False)}
    assert site.requests == []


@pytest.mark.parametrize("hosts", [[], ["*"], ["http://127.0.0.1"], ["127.0.0.1/path"], ["127.0.0.1:99999"]])
def test_a_malformed_list_of_hosts_is_refused(hosts):
    with pytest.raises(FlowkeelError, match="allowed hosts: expected"):
        http_node(hosts)
