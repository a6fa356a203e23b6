"""Awkward names are refused at entry or work everywhere, and no two of them ever merge."""

import json
from urllib.parse import quote

import aiohttp
import pytest

from flowkeel.hosting.single_process import embedded
from flowkeel.sdk import Client, FlowkeelError
from tests.faults.published import messages_of
from tests.gateway.support import ACCEPT, Http
from tests.support.core import core, flow

AWKWARD = ["a.b", "a_b", "A.B", "a/b", "a b", "a:b", "*", ">", "😀" * 128, "a" * 128]


async def accepted(attempt):
    """The names that `attempt` takes. It must refuse the others as invalid."""
    taken = []
    for name in AWKWARD:
        try:
            await attempt(name)
        except FlowkeelError as refusal:
            assert refusal.code in ("validation_error", "idempotency_key_invalid"), name
        else:
            taken.append(name)
    return taken


async def test_tenants_workflows_and_nodes_keep_their_names_on_nats(nats_url):
    async with embedded("sqlite://:memory:", nats=nats_url) as engine, Client(engine.address) as client:

        async def enter(tenant):
            async with Client(engine.address, tenant=tenant) as guest:
                await guest.list_runs()

        node_ids = await accepted(lambda name: client.register(flow(core(name, "noop"))))
        workflow_ids = await accepted(lambda name: client.register(flow(core("a", "noop"), id=name)))
        runs = {}
        for tenant in await accepted(enter):
            async with Client(engine.address, tenant=tenant) as guest:
                for workflow_id in workflow_ids:
                    await guest.register(flow(*(core(name, "noop") for name in node_ids), id=workflow_id))
                    result = await guest.run(workflow_id)
                    assert list(result.outputs) == node_ids
                    runs[result.run_id] = [tenant, workflow_id]
        published = await messages_of(nats_url, len(runs) * (2 * len(node_ids) + 2))

    assert {"a.b", "a_b", "A.B"} <= set(node_ids) and len(runs) > 1
    heard = {run_id: [] for run_id in runs}
    for subject, _, body in published:
        event = json.loads(body)["data"]
        assert subject.split(".", 3) == ["flowkeel", *runs[event["runId"]], event["type"]]
        if event["type"] == "node.completed":
            heard[event["runId"]].append(event["nodeId"])
    assert heard == dict.fromkeys(runs, node_ids)


async def test_keys_and_tags_name_one_run_each(database_url):
    async with embedded(database_url) as engine, Client(engine.address) as client:
        await client.register(flow(core("in", "input")))
        results = {}

        async def run(name):
            results[name] = await client.run("main", {"name": name}, idempotency_key=name, tags=[name])

        assert {"a.b", "a_b", "A.B", "*"} <= set(await accepted(run))
        for name, result in results.items():
            assert result.outputs == {"in": {"name": name}}
            assert [each.run_id for each in (await client.list_runs(tag=name)).items] == [result.run_id]
            assert {event.run_id async for event in client.events(result.run_id)} == {result.run_id}


async def test_a_url_names_one_node_and_one_tag():
    async with (
        embedded("sqlite://:memory:", http="127.0.0.1:0") as engine,
        Client(engine.address) as client,
        aiohttp.ClientSession() as session,
    ):
        http = Http(session, f"http://{engine.http_address}")
        node_ids = await accepted(lambda name: client.register(flow(core(name, "approvalGate"))))
        await client.register(flow(*(core(name, "approvalGate") for name in node_ids)))
        run_ids = {name: (await client.start("main", tags=[name])).run_id for name in AWKWARD}
        for name, run_id in run_ids.items():
            found = await http.get(f"/host/flowkeel/runs?tag={quote(name, safe='')}")
            assert [each["runId"] for each in found["runs"]] == [run_id]
        while node_ids:
            await http.post(f"/runs/{quote(run_id, safe='')}/interrupts/{quote(node_ids.pop())}", ACCEPT)
            assert [each.node_id for each in (await client.get_run(run_id)).interrupts] == node_ids


@pytest.mark.parametrize("name", AWKWARD, ids=range(len(AWKWARD)))
async def test_a_signal_wakes_only_the_wait_of_its_name(client, name):
    wait = core("wait", "interrupt", {"kind": "external-event", "data": {"eventType": name}})
    await client.register(flow(wait))
    run_id = (await client.start("main")).run_id
    for other in sorted(AWKWARD, key=name.__eq__):
        assert await client.signal(run_id, other, {"to": other}, signal_id=other)
    assert (await client.result(run_id)).outputs == {"wait": {"to": name}}
