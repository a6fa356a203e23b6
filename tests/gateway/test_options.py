"""A parameter, header or argument is obeyed or refused, over HTTP and through the SDK."""

import pytest

from flowkeel.sdk import Client, FlowkeelError, Tls, Worker
from flowkeel.sdk.testing import Sandbox
from tests.gateway.support import HOST, fine


async def test_a_parameter_that_would_be_passed_over_is_refused(http):
    for method, path, body, said in [
        ("GET", f"{HOST}/workflows?limit=1", None, "expected one of pageSize, pageToken, found 'limit'"),
        ("GET", f"{HOST}/runs?workflow_id=a", None, "did you mean workflowId?"),
        ("GET", "/workflows/echo?version=1", None, "expected no parameters"),
        ("GET", f"{HOST}/runs?status=failed&status=completed", None, "status takes one value"),
        ("GET", f"{HOST}/runs", {"status": "failed"}, "expected no body"),
        ("GET", f"{HOST}/runs?" + "tags=a&" * 101, None, "at most 100"),
        ("GET", f"{HOST}/plan?planDigest=a&definitionDigest=b", None, "found both"),
        ("POST", f"{HOST}/runs?wait=true", {"workflowId": "echo"}, "in the body"),
    ]:
        reply = await http.send(method, path, body)
        assert reply.status == 400 and said in reply.body["message"], (path, reply.body)
    assert (await http.get(f"{HOST}/runs"))["runs"] == []


async def test_a_key_that_would_protect_nothing_is_refused(http, engine):
    for keys in ([""], ["a", "b"]):
        headers = [("Idempotency-Key", key) for key in keys]
        async with http.session.post(
            f"{http.url}{HOST}/runs", json={"workflowId": "echo"}, headers=headers
        ) as reply:
            assert reply.status == 400
    async with Client(engine.address) as client:
        for call in (
            lambda: client.start("echo", idempotency_key=""),
            lambda: client.fork("default/a", "replay", idempotency_key=""),
            lambda: client.signal("default/a", "paid", signal_id=""),
        ):
            with pytest.raises(FlowkeelError, match="found empty text"):
                await call()
        assert (await client.list_runs()).items == []


async def test_a_run_must_have_every_tag(http, engine):
    async with Client(engine.address) as client:
        both, *_ = [(await client.start("gates", tags=list(tags))).run_id for tags in ("abc", "a", "bc")]
        for wanted in ({"tags": ["a", "b"]}, {"tag": "c", "tags": "a"}):
            assert [run.run_id for run in (await client.list_runs(**wanted)).items] == [both]
    for query in ("tag=a&tag=b", "tags=b&tags=a", "tags=c&tag=a", "tags=a&tag=b&tag=c"):
        assert [run["runId"] for run in (await http.get(f"{HOST}/runs?{query}"))["runs"]] == [both]


def test_spans_and_counts_below_zero_are_refused():
    for make in (lambda: Client(patience_s=-1), lambda: Worker([fine], drain_timeout_s=-1)):
        with pytest.raises(FlowkeelError, match="0 or more seconds"):
            make()
    with Sandbox() as sandbox:
        for options in ({"times": 0}, {"item": -1}):
            with pytest.raises(ValueError, match="expected"):
                sandbox.fail("a", **options)


async def test_the_console_combines_tags_and_keeps_them_across_pages(http, engine):
    async with Client(engine.address) as client:
        *_, both, other = [
            (await client.start("gates", tags=list(tags))).run_id for tags in ["ab"] * 51 + ["b"]
        ]
    async with http.session.get(f"{http.url}/console/runs?tag=a&tag=b&tag=") as reply:
        page = await reply.text()
    assert both in page and other not in page and "?tag=a&amp;tag=b&amp;tag=&amp;page=" in page
    async with http.session.get(f"{http.url}/console/runs?within=year") as reply:
        assert reply.status == 400


async def test_an_answer_must_name_the_node_that_asked(http, engine):
    async with Client(engine.address) as client:
        run_id = (await client.start("gates")).run_id
        asked = (await client.get_run(run_id)).interrupts[0].interrupt_id
        with pytest.raises(FlowkeelError, match="not one of the node two"):
            await client.resolve(run_id, {"action": "accept"}, node_id="two", interrupt_id=asked)
        await client.resolve(run_id, {"action": "accept"}, node_id="one", interrupt_id=asked)


def test_a_client_certificate_needs_its_key(tmp_path):
    with pytest.raises(FlowkeelError, match="together"):
        Tls(certificate=tmp_path / "client.pem")
