"""OpenWOP's calls."""

import asyncio
from decimal import Decimal
from uuid import uuid4

import openwop_client

from tests.gateway.support import ACCEPT, ECHO, HOST


async def test_numbers_and_text_come_back_as_they_were_sent(http):
    value = {"z": 2**80 + 1, "a": Decimal("0.10000000000000000000001"), "text": "<b>\n\ndata: é\u2028"}
    run = await http.finish("echo", v=value)

    shown = [
        (await http.get(run))["inputs"]["v"],
        (await http.get(f"{run}/events/poll"))["events"][0]["payload"]["inputs"]["v"],
        (await http.frames(f"{run}/events"))[0]["data"]["payload"]["inputs"]["v"],
        (await http.get(f"{HOST}{run}/result"))["result"]["outputs"]["say"]["v"],
    ]
    assert [list(each.items()) for each in shown] == [list(value.items())] * 4


async def test_a_snapshot_follows_the_run(http):
    body = {"workflowId": "gates", "tags": ["t"], "metadata": {"m": 1}, "inputs": None, "tenantId": "default"}
    created = await http.send("POST", "/runs", body)
    run = created.body["statusUrl"]
    assert (created.status, created.headers["Location"], created.headers["OpenWOP-Version"]) == (
        201,
        run,
        "2.0",
    )

    waiting = await http.get(run)
    assert waiting == await http.get(run.replace("~2F", "%2F"))
    assert (waiting["status"], waiting["currentNodeId"]) == ("waiting-approval", "one")
    assert (waiting["tags"], waiting["metadata"], waiting["compensationStatus"]) == (["t"], {"m": 1}, "none")
    assert waiting["owner"] == (await http.get(f"{run}/events/poll"))["events"][0]["payload"]["owner"]
    assert [state["status"] for state in waiting["nodeStates"].values()] == ["waiting", "pending"]

    await http.post(f"{run}/interrupts/one", {"resumeValue": {"action": "reject"}})
    failed = await http.get(run)
    assert failed["error"]["code"] == "approval_rejected" and failed["completedAt"] >= failed["startedAt"]


async def test_a_key_starts_one_run(http):
    key, body = {"Idempotency-Key": str(uuid4())}, {"workflowId": "gates"}
    replies = await asyncio.gather(*(http.send("POST", "/runs", body, key) for _ in range(5)))
    assert len({reply.body["runId"] for reply in replies}) == 1
    assert sum("OpenWOP-Idempotent-Replay" in reply.headers for reply in replies) == 4
    assert await http.refusal("POST", "/runs", body | {"tags": ["x"]}, key) == (
        409,
        "idempotency_key_mismatch",
    )


async def test_an_answer_that_is_sent_again_does_not_reach_the_next_visit(http):
    gate = {"id": "gate", "typeId": "core.approvalGate", "config": {"actions": ["accept", "refine"]}}
    back = {"sourceNodeId": "gate", "targetNodeId": "draft", "loopback": {"on": "refine", "maxIterations": 5}}
    draft = {"id": "draft", "typeId": "core.noop", "next": "gate"}
    await http.register({"id": "review", "nodes": [draft, gate], "edges": [back]})
    run, key = await http.start("review"), {"Idempotency-Key": str(uuid4())}
    refine = {"resumeValue": {"action": "refine", "refineFeedback": {"scope": "whole"}}}
    for _ in range(2):
        await http.post(f"{run}/interrupts/gate", refine, key)
    assert (await http.get(run))["nodeStates"]["gate"]["visit"] == 1


async def test_pause_resume_and_cancel(http):
    run, ended = await http.start("gates"), await http.finish("echo", v=1)
    paused = await http.send("POST", f"{run}:pause", {"drainPolicy": "immediate", "reason": "lunch"})
    assert (paused.status, paused.body["status"]) == (202, "paused")
    again = await http.send("POST", f"{run}:pause")
    assert (again.status, again.body["details"]["runStatus"]) == (409, "paused")
    assert (await http.post(f"{run}:resume"))["status"] == "waiting-approval"

    run_ids = [(await http.get(path))["runId"] for path in (run, ended)]
    results = (await http.post("/runs:bulk-cancel", {"runIds": run_ids}))["results"]
    assert [result["runId"] for result in results] == run_ids
    assert (results[0]["status"], results[1]["error"]["error"]) == ("cancelled", "run_terminal")
    assert await http.refusal("POST", f"{run}/cancel") == (409, "run_terminal")
    events = (await http.get(f"{run}/events/poll"))["events"]
    [pause] = [event["payload"] for event in events if event["type"] == "run.paused"]
    assert (pause["reason"], pause["drainPolicy"]) == ("lunch", "immediate")


async def test_a_fork_names_its_source(http):
    run = await http.finish("echo", v=1)
    fork = await http.post(f"{run}:fork", {"mode": "branch", "fromSeq": 1})
    snapshot = await http.get(fork["eventsUrl"].removesuffix("/events"))
    assert snapshot["parentRunId"] == fork["sourceRunId"] == (await http.get(run))["runId"]
    past_the_end = {"mode": "branch", "fromSeq": 99}
    assert await http.refusal("POST", f"{run}:fork", past_the_end) == (422, "fork_point_invalid")


async def test_listing_pages_and_filters(http):
    echoes = [(await http.get(await http.finish("echo", v=1)))["runId"] for _ in range(11)]
    await http.start("gates")
    first = await http.get("/runs?workflowId=echo&limit=10&unadvertised=1")
    last = await http.get(f"/runs?workflowId=echo&cursor={first['nextCursor']}")
    assert sorted(run["runId"] for run in first["runs"] + last["runs"]) == sorted(echoes)
    assert (len(last["runs"]), "nextCursor" in last) == (1, False)
    assert [run["workflowId"] for run in (await http.get("/runs?status=waiting-approval"))["runs"]] == [
        "gates"
    ]


async def test_discovery_names_only_what_is_served(http):
    client = openwop_client.OpenwopClient(http.url, "unused")
    found = await asyncio.to_thread(client.discovery_capabilities)
    assert found.family("compensation").facets["manualIntervention"] and not found.family("interrupt")
    assert (await http.get(found.family("replay").facets["effectSeamsManifest"]))["manifestVersion"] == "1"
    assert len((await asyncio.to_thread(client.host_effect_seams)).seams) == 2
    assert await http.get("/workflows/echo") == ECHO

    tag = (await http.send("GET", "/.well-known/openwop")).headers["ETag"]
    assert (await http.send("GET", "/.well-known/openwop", None, {"If-None-Match": tag})).status == 304


async def test_bad_requests_are_refused_with_their_cause(http):
    run, echo, invalid = await http.start("gates"), {"workflowId": "echo"}, (400, "validation_error")
    deep = b'{"workflowId": "echo", "inputs": {"v": %s}}' % (b"[" * 100_000 + b"]" * 100_000)
    cases = [
        (("POST", "/runs", {}), invalid, "workflowId"),
        (("POST", "/runs", echo | {"input": {}}), invalid, "`input`"),
        (("POST", "/runs", echo | {"inputs": [1]}), invalid, "JSON object"),
        (("POST", "/runs", b'{"workflowId": '), invalid, "truncated"),
        (("POST", "/runs", b'{"workflowId": "\xff"}'), invalid, "UTF-8"),
        (("POST", "/runs", rb'{"workflowId": "\ud800"}'), invalid, "the body"),
        (("POST", "/runs", deep), (413, "payload_too_large"), "nested"),
        (("POST", "/runs", {"workflowId": "absent"}), (404, "not_found"), "absent"),
        (("POST", "/runs", echo | {"tenantId": "other"}), (403, "id_tenant_mismatch"), "tenantId"),
        (
            ("POST", "/runs", echo, {"Idempotency-Key": "short"}),
            (400, "idempotency_key_invalid"),
            "22 to 128",
        ),
        (("POST", "/runs", echo, {"OpenWOP-Dedup": "enforce"}), (422, "capability_required"), "Dedup"),
        (("POST", "/runs", echo, {"OpenWOP-Version": "1.0"}), (406, "protocol_version_unsupported"), "2.0"),
        (("POST", "/runs", echo, {"Content-Type": "text/plain"}), (415, "unsupported_media_type"), "json"),
        (("POST", "/runs", echo, {"flowkeel-tenant": "é"}), invalid, "flowkeel-tenant"),
        (("POST", f"{run}/interrupts/two", ACCEPT), (404, "interrupt_not_found"), "awaits"),
        (("POST", f"{run}:fork", {"mode": "branch", "fromSeq": -1}), invalid, "fromSeq"),
        (("GET", run.replace("default~2F", "")), invalid, "run id"),
        (("GET", "/runs/%FF%00~FF"), invalid, "run id"),
        (("GET", run.replace("default", "other")), (403, "id_tenant_mismatch"), "tenant"),
        (("GET", f"{run}x/events"), (404, "not_found"), "run"),
        (("GET", f"{run}/events?streamMode=messages"), (400, "unsupported_stream_mode"), "debug"),
        (("GET", f"{run}/events", None, {"Last-Event-ID": "x"}), invalid, "Last-Event-ID"),
        (("GET", f"{run}/events/poll?timeout=61"), invalid, "timeout"),
        (("GET", "/runs?status=done"), invalid, "completed"),
        (("GET", "/runs?cursor=nonsense"), invalid, "token"),
        (("GET", f"{run}:diff"), (404, "not_found"), "openapi.json"),
        (("DELETE", run), (405, "flowkeel.method_not_allowed"), "GET"),
    ]
    for request, expected, cause in cases:
        reply = await http.send(*request)
        assert (reply.status, reply.body["error"]) == expected and cause in reply.body["message"], request[:2]
