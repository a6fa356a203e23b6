"""Flowkeel's own calls, and the OpenAPI document."""

import asyncio
import re
from pathlib import Path

from flowkeel.gateway import batches
from flowkeel.gateway.api.routes import OPERATIONS
from flowkeel.gateway.serve import hosted
from flowkeel.hosting.single_process import embedded
from flowkeel.model.values import to_text
from flowkeel.sdk import Worker
from tests.gateway.support import DOCUMENT, ECHO, HOST, STUCK, Http, broken, fine, until
from tests.serving.test_every_rpc import METHODS

YAML = {"Content-Type": "application/yaml"}
NIGHTLY = """
id: nightly
triggers: [{id: at-two, type: schedule, config: {cron: "0 2 29 2 *"}}]
nodes:
  - id: wait
    typeId: core.interrupt
    config: {kind: external-event, data: {eventType: paid, correlation: {}}}
"""


def test_every_public_rpc_has_a_call():
    public = [
        rpc for rpc in METHODS.values() if not rpc.containing_service.file.name.endswith("/internal.proto")
    ]
    rpcs = {rpc.full_name.removeprefix("flowkeel.v1.") for rpc in public}
    two_way_streams = {"WorkerService.Work", "RunService.Batch"}
    assert rpcs - {operation.rpc for operation in OPERATIONS} == two_way_streams


def test_a_route_is_summarised_by_the_comment_on_its_rpc():
    described = DOCUMENT["paths"][f"{HOST}/runs/{{runId}}:resume"]["post"]
    assert (described["summary"], described["description"]) == (
        "Lets a paused run go on",
        "Needs the scope run.",
    )


def test_the_manual_lists_every_call():
    manual = (Path(__file__).parents[2] / "docs" / "http.md").read_text()
    listed = set(re.findall(r"`((?:GET|POST) /[^`?]*)", manual))
    assert listed == {f"{each.method} {each.path.removeprefix(HOST)}" for each in OPERATIONS}


async def test_the_openapi_document_is_whole(http):
    assert await http.get("/openapi.json") == DOCUMENT
    described = [each for methods in DOCUMENT["paths"].values() for each in methods.values()]
    assert len({each["operationId"] for each in described}) == len(OPERATIONS)
    referred_to = set(re.findall(r'"#/components/schemas/(\w+)"', to_text(DOCUMENT)))
    assert referred_to == set(DOCUMENT["components"]["schemas"])


async def test_workflows_node_types_and_schedules(http):
    faulty = b"id: bad\nnodes: [{id: a, typeId: core.noop, next: b}]"
    [issue] = (await http.post(f"{HOST}/workflows:validate", faulty, YAML))["issues"]
    refused = await http.send("POST", f"{HOST}/workflows", faulty, YAML)
    assert (refused.status, refused.body["details"]["issues"][0]["kind"], issue["line"]) == (
        400,
        issue["kind"],
        2,
    )

    [version] = (await http.post(f"{HOST}/workflows", NIGHTLY.encode(), YAML))["versions"]
    assert (await http.get(f"{HOST}/workflows/nightly/versions"))["versions"] == [version]
    assert (await http.get(f"{HOST}/workflows/nightly?digest={version['digest']}"))["definition"][
        "id"
    ] == "nightly"
    assert len((await http.get(f"{HOST}/workflows?pageSize=2"))["workflows"]) == 2
    assert list((await http.get(f"{HOST}/plan?workflowId=nightly"))["bundle"]["plans"]) == ["nightly"]

    await http.post(f"{HOST}/node-types", {"nodeTypes": [{"typeId": "shop.pack"}]})
    assert "shop.pack" in [each["typeId"] for each in (await http.get(f"{HOST}/node-types"))["nodeTypes"]]

    paused = (await http.post(f"{HOST}/schedules/nightly/at-two:pause"))["schedule"]
    assert paused["paused"] and (await http.get(f"{HOST}/schedules"))["schedules"] == [paused]
    assert (
        "-02-29T02:00" in (await http.post(f"{HOST}/schedules/nightly/at-two:resume"))["schedule"]["nextAt"]
    )


async def test_signals_answers_and_filters(http):
    await http.post(f"{HOST}/workflows", NIGHTLY.encode(), YAML)
    waiting, gates = HOST + await http.start("nightly"), HOST + await http.start("gates")
    signal = (f"{waiting}:signal", {"name": "paid", "payload": {"n": 1}}, {"Idempotency-Key": "once"})
    assert [(await http.post(*signal))["duplicate"] for _ in range(2)] == [False, True]
    assert (await http.get(f"{waiting}/result"))["result"]["status"] == "completed"

    [question] = (await http.get(gates))["run"]["interrupts"]
    answer = {"interruptId": question["interruptId"], "resume": {"action": "accept"}}
    await http.post(f"{gates}:resolve", answer)
    assert await http.refusal("POST", f"{gates}:resolve", answer) == (409, "interrupt_already_resolved")

    needy = "attention=waits-for-input&attention=owes-undo&createdFrom=2020-01-01T00:00:00Z"
    assert [run["workflowId"] for run in (await http.get(f"{HOST}/runs?{needy}"))["runs"]] == ["gates"]
    assert (await http.get(f"{HOST}/runs?createdBefore=0001-01-01T00:00:00%2B01:00"))["runs"] == []
    for query in ("attention=nap", "pageSize=-1", "createdFrom=2020-01-01T00:00:00", "workflow=gates"):
        assert await http.refusal("GET", f"{HOST}/runs?{query}") == (400, "validation_error")


async def test_an_operator_takes_a_stuck_unwind_to_its_end(engine, http):
    async def act(action, **body):
        await http.post(f"{unwind}:{action}", body)
        while (now := (await http.get(unwind))["compensation"])["status"] == "running":
            pass
        return now

    async with Worker([fine, broken], engine.address):
        await http.register(STUCK)
        run = await http.finish("stuck")
        unwind = f"{HOST}{run}/compensation"
        assert (await http.get(f"{run}/compensation"))["status"] == "manual-intervention"
        assert [each["workflowId"] for each in (await http.get(f"{HOST}/owed"))["runs"]] == ["stuck"]
        assert await http.refusal("POST", f"{unwind}:retry", {"planVersion": 7}) == (409, "version_conflict")
        assert (await act("retry", planVersion=1))["entries"][0]["attempts"] == 2
        await act("substitute", ordinal=0, typeId="test.fine", inputs={})
        await act("skip", justification="refunded by hand")
        ended = await act("terminate")

    assert [entry["state"] for entry in ended["entries"]] == ["completed", "skipped", "terminated"]
    audit = (await http.get(f"{HOST}{run}/audit"))["entries"]
    assert [entry["allowed"] for entry in audit] == [False, True, True, True, True]
    assert audit[3]["justification"] == "refunded by hand"


async def test_starts_and_waits_share_a_stream_that_is_renewed(engine, http, monkeypatch):
    async with hosted("127.0.0.1:0", engine.endpoint) as gateway:
        other, stubs, streams = Http(http.session, f"http://{gateway.address}"), gateway.upstream.runs, []
        open_stream = stubs.Batch
        stubs.Batch = lambda **options: streams.append(open_stream(**options)) or streams[-1]

        bodies = [{"workflowId": "echo", "inputs": {"v": number}, "wait": True} for number in range(50)]
        replies = await asyncio.gather(*(other.post(f"{HOST}/runs", body) for body in bodies))
        assert [reply["result"]["outputs"]["say"]["v"] for reply in replies] == list(range(50))
        assert len(streams) == 1

        monkeypatch.setattr(batches, "ADMITS_FOR_S", 0)
        result = f"{HOST}{await http.start('gates')}/result"
        waiting = asyncio.create_task(other.with_key("another").get(result))
        await until(lambda: len(streams) == 2)
        await other.get("/readyz")
        assert not streams[1].done()
        waiting.cancel()
        await until(streams[1].done)


async def test_a_dead_letter_is_listed_and_resumed(engine, http):
    async with Worker([broken], engine.address):
        await http.register({"id": "doomed", "nodes": [{"id": "a", "typeId": "test.broken"}]})
        run = HOST + await http.finish("doomed")
        [letter] = (await http.get(f"{HOST}/runs?attention=dead-letter"))["runs"]
        resumed = await http.post(f"{run}:fork", {"mode": "resume"})
    [fork] = (await http.get(f"{run}/ancestry"))["forks"]
    assert (fork["runId"], fork["sourceRunId"]) == (resumed["runId"], letter["runId"])


async def test_republishing_answers_with_its_total(nats_url, session):
    async with embedded("sqlite://:memory:", nats=nats_url, http="127.0.0.1:0") as engine:
        http = Http(session, f"http://{engine.http_address}")
        await http.register(ECHO)
        events = (await http.get(f"{HOST}{await http.finish('echo', v=1)}/events"))["events"]
        assert await http.post(f"{HOST}/events:republish") == {"events": len(events)}
