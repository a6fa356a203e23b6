"""Budgets, echoed secrets and early ends pass between a parent and children on other replicas."""

from flowkeel.sdk import Sensitive, Worker, node
from tests.meaning.support import call, flow, n, wait

TOKEN = "tok_5b1c9e77d2"


def each(workflow, **more):
    return n("each", "core.map", config={"items": str(list(range(8))), "workflowId": workflow}, **more)


async def test_children_share_their_parents_budget(fleet):
    client = next(iter(fleet.clients.values()))
    await client.register(flow(each("pair"), id="budgeted"), flow(n("a", next="b"), n("b"), id="pair"))
    for limit, error in ((25, None), (24, "recursion_limit_exceeded")):
        result = await client.run("budgeted", configurable={"version": 1, "run": {"recursionLimit": limit}})
        assert (result.error and result.error.code) == error


async def test_an_echo_stays_real_for_nodes_and_masked_in_every_run(fleet):
    given = []

    @node("families.echo")
    async def echo(token: Sensitive[str]) -> str:
        return f"got {token}"

    @node("families.take")
    async def take(text: str) -> str:
        given.append(text)
        return text

    first = n("echo", "families.echo", inputs={"token": "{{ inputs.token }}"})
    passing = each("taker", inputs={"text": "{{ run.outputs.echo.output }}"})
    parent = flow(first, passing, id="echoing", variables=[{"name": "token", "sensitive": True}])
    child = flow(n("take", "families.take", inputs={"text": "{{ inputs.text }}"}), id="taker")
    scheduler, client = next(iter(fleet.clients.items()))
    async with Worker([echo, take], scheduler.address, api_key=fleet.cluster.token):
        await client.register(parent, child)
        result = await client.run("echoing", {"token": TOKEN})
    runs = [result, *(await client.list_runs(workflow_id="taker")).items]
    assert (result.status, given, len(runs)) == ("completed", [f"got {TOKEN}"] * 8, 9)
    assert TOKEN not in repr(
        [(await client.get_run(r.run_id), await client.list_events(r.run_id)) for r in runs]
    )


async def test_an_end_reaches_waiting_children(fleet):
    client = next(iter(fleet.clients.values()))
    parent = flow(call("c", "fan"), wait("stop", next="end"), n("end", "core.end"), id="ending")
    await client.register(parent, flow(each("waiter"), id="fan"), flow(wait("never"), id="waiter"))
    handle = await client.start("ending")
    await client.signal(handle.run_id, "stop")
    assert (await client.result(handle.run_id)).status == "completed"
    assert {run.status for run in (await client.list_runs(workflow_id="waiter")).items} <= {"cancelled"}
    assert [run.status for run in (await client.list_runs(workflow_id="fan")).items] == ["cancelled"]
