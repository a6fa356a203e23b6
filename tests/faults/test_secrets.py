"""A sensitive value reaches its workers, and no event, NATS message, log line, snapshot, page or error."""

from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

import aiohttp
import pytest

from flowkeel.gateway.api.routes import OPERATIONS
from flowkeel.model.masking import MASK
from flowkeel.sdk import FlowkeelError
from tests.faults.published import messages_of
from tests.faults.secret_nodes import CARD, PIN
from tests.gateway.support import Http
from tests.gateway.test_process import gateway_process
from tests.support.cluster import Cluster
from tests.support.core import core, flow, retry

TELLTALES = ("sesame", "swordfish", str(PIN))
INPUTS = {"card": CARD, "pin": PIN}
TOKEN, HEADER, SESSION = "{{ inputs.card }}", "Bearer {{ inputs.card }}", "{{ vars.session }}"


def secret(name, **fields):
    return {"name": name, "sensitive": True, **fields}


def given(node_id, kind, value, **fields):
    return {"id": node_id, "typeId": f"vault.{kind}", "inputs": {"secret": value}, **fields}


def undo(kind, value):
    return {"nodeTypeId": f"vault.{kind}", "inputMapping": {"secret": value}, "retry": {"maxAttempts": 1}}


def each(node_id, value, **config):
    name = "secret" if "typeId" in config else "card"
    return core(node_id, "map", {"items": "[1, 2]", **config}, inputs={name: value})


def in_order(*nodes):
    return [node | {"next": after["id"]} for node, after in pairwise(nodes)] + [nodes[-1]]


LOGIN = given("login", "login", TOKEN, outputSensitivity={"session": True})
LOGIN["inputs"]["pin"] = "{{ inputs.pin }}"
CARELESS = [
    given("declined", "decline", HEADER, settings=retry(2, 0)),
    given("rambled", "ramble", TOKEN),
    given("crashed", "crash", TOKEN),
    given("mistyped", "count", "{{ dyn(inputs.card) }}"),
    given("miscomputed", "count", "{{ int(inputs.card) }}"),
    core("bad-child", "subWorkflow", {"workflowId": "doomed", "inputMapping": {"card": "card"}}),
    core("refused-child", "subWorkflow", {"workflowId": "child"}, inputs={"card": "{{ inputs.pin }}"}),
    each("bad-items", TOKEN, typeId="vault.decline", maxFailures=1),
]
MAIN = flow(
    core("inputs", "input"),
    *in_order(
        LOGIN | {"compensation": undo("decline", "Bearer ${nodes.login.output.session}")},
        core("keep", "setVariable", inputs={"session": "{{ run.outputs.login.session }}"}),
        given("header", "echo", HEADER, compensation=undo("crash", "${inputs.card}")),
        each("items", SESSION, typeId="vault.echo") | {"compensation": undo("echo", "${inputs.card}")},
        each("children", TOKEN, workflowId="child"),
        core(
            "call",
            "subWorkflow",
            {"workflowId": "child", "outputMapping": {"copy": "card"}},
            inputs={"card": TOKEN},
        ),
        given("returned", "echo", "{{ vars.copy }}"),
        core("gate", "approvalGate"),
    ),
    *(node | {"onError": {"run": "noted", "then": "continue"}} for node in CARELESS),
    core(
        "noted",
        "identity",
        inputs={node["id"]: f'{{{{ run.outputs["{node["id"]}"] }}}}' for node in CARELESS},
    ),
    variables=[secret("card", type="string"), secret("pin"), secret("session"), secret("copy")],
)
CHILD = flow(
    given("use", "echo", TOKEN, compensation=undo("echo", "${inputs.card}")),
    id="child",
    variables=[secret("card", type="string")],
)
TO_SKIP = flow(given("use", "decline", TOKEN), id="doomed", variables=[secret("card")])


async def answered(client, run_id, action):
    """Returns the point just before the gate, at which every careless node has failed."""
    settled = set()
    async for event in client.events(run_id):
        settled.add((event.type, event.node_id))
        if settled >= {("node.suspended", "gate"), ("node.completed", "noted")}:
            await client.resolve(run_id, {"action": action})
            return event.sequence + 1
    raise AssertionError(await client.get_run(run_id))


async def all_that_is_shown(client):
    """What every reading call says of every run, and how many events there are."""
    shown, event_count = [], 0
    for summary in (await client.list_runs()).items:
        run_id = summary.run_id
        shown += [summary, await client.result(run_id), events := (await client.list_events(run_id)).events]
        for read in (client.get_run, client.get_effects, client.get_compensation, client.list_audit):
            shown.append(await read(run_id))
        event_count += len(events)
    return repr(shown), event_count


async def all_that_is_served(gateway, run_ids):
    """Every GET that the REST API and the console have for each run, and a refusal of a secret."""
    reads = [each.path for each in OPERATIONS if each.method == "GET" and "{runId}" in each.path]
    paths = ["/runs", "/console/runs", "/console/attention"]
    for run_id in run_ids:
        paths += [path.format(runId=quote(run_id, safe="")) for path in reads]
        paths += [
            f"/console/runs/{run_id}{page}"
            for page in ("", "/nodes", "/audit", "?node=use" if run_id == run_ids[-1] else "?node=header")
        ]
    paths += [f"/runs/{quote(run_ids[0], safe='')}/events?streamMode={mode}" for mode in ("values", "debug")]
    async with aiohttp.ClientSession() as session:
        http = Http(session, f"http://{gateway.address}")
        refusal = await http.send("POST", "/runs", {"workflowId": "main", "inputs": {"card": [CARD]}})
        return repr([refusal.body, *[await http.get(path) for path in paths]])


async def test_a_secret_shows_nowhere(postgres_url, nats_url, tmp_path):
    nodes, verbose = [Path(__file__).with_name("secret_nodes.py")], {"FLOWKEEL_LOG_LEVEL": "debug"}
    with Cluster(postgres_url, nats_url, nodes=nodes, environment=verbose) as cluster:
        async with cluster.client() as client:
            await client.register(MAIN, CHILD, TO_SKIP)
            with pytest.raises(FlowkeelError) as refused:
                await client.start("main", {"card": [CARD], "pin": PIN})

            source = (await client.start("main", INPUTS)).run_id
            point = await answered(client, source, "accept")
            completed = await client.get_run(source)
            branch = (await client.fork(source, "branch", from_sequence=point)).run_id
            await client.cancel(branch)

            unwound = (await client.start("main", INPUTS)).run_id
            await answered(client, unwound, "reject")
            await client.result(unwound)
            plan = await client.get_compensation(unwound)
            resumed = await client.fork((await client.run("doomed", {"card": CARD})).run_id, "resume")
            await client.result(resumed.run_id)
            _, published_count = await all_that_is_shown(client)

            for run_id in (source, unwound):
                await client.fork(run_id, "replay")
            shown, _ = await all_that_is_shown(client)
        with gateway_process(tmp_path, cluster.address, "--log-level", "debug") as gateway:
            served = await all_that_is_served(gateway, [source, unwound, resumed.run_id])
        published = repr(await messages_of(nats_url, published_count))
        logs = "".join(process.log for process in [*cluster.processes, gateway])

    outputs = {node.node_id: node.outputs for node in completed.nodes}
    assert completed.status == "completed"
    assert all(outputs["noted"][node["id"]]["error"] for node in CARELESS)
    assert all(echo["real"] for echo in (outputs["header"], outputs["returned"], *outputs["items"]["output"]))
    assert {entry.node_id for entry in plan.entries if entry.error} == {"login", "header"}
    assert all(MASK in text for text in (shown, served, published)) and "node raised" in logs
    for place, text in {
        "API": shown,
        "HTTP": served,
        "NATS": published,
        "logs": logs,
        "refusal": repr(vars(refused.value)),
    }.items():
        leaks = [text[max(0, at - 200) : at + 50] for word in TELLTALES if (at := text.find(word)) >= 0]
        assert not leaks, place
