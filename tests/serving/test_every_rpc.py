"""Every RPC in the descriptors, against a live engine: no key, a wrong scope, another tenant's ids."""

import json
import pkgutil
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import pytest
import pytest_asyncio

import flowkeel.v1
from flowkeel.cli.serving.options import SecurityOptions
from flowkeel.hosting.single_process import embedded
from flowkeel.sdk import Client, Worker, node
from flowkeel.serving.call_options import ANY_KEY, SCOPES, scopes_of
from tests.serving.rig import TOKEN, call, outcome

pytestmark = pytest.mark.asyncio(loop_scope="module")

METHODS = {
    method.name: method
    for module in pkgutil.iter_modules(flowkeel.v1.__path__)
    if module.name.endswith("_pb2")
    for service in import_module(f"flowkeel.v1.{module.name}").DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
GUARDED = [name for name in METHODS if name != "GetCapabilities"]
# Said here a second time, so that a slip in the protos cannot open a call. The rest need the service token.
ADMITTED_TO = {
    "read": """GetWorkflow ListWorkflows ListWorkflowVersions GetPlan ListNodeTypes WaitRun GetRun ListRuns
        StreamRunEvents ListRunEvents GetRunEffects GetRunAncestry ListOwed GetCompensation ListSchedules""",
    "run": "CreateRun CancelRun BulkCancelRuns PauseRun ResumeRun ForkRun SignalRun",
    "author": "RegisterWorkflows ValidateWorkflows DeclareNodeTypes",
    "worker": "DeclareNodeTypes Work",
    "approve": "ResolveInterrupt",
    "operate": """RetryRun ForkRun RepublishEvents RequestCompensation RetryCompensation SkipCompensation
        SubstituteCompensation TerminateCompensation ConfirmEffect DismissEffect ListAudit PauseSchedule
        ResumeSchedule""",
}

WORKFLOW = {
    "id": "private-flow",
    "triggers": [{"id": "yearly", "type": "schedule", "config": {"cron": "0 0 29 2 *"}}],
    "nodes": [{"id": "step", "typeId": "private.step"}],
}
# These name nothing and list nothing, so they can only act within the key's own tenant.
NO_IDS = {"RegisterWorkflows", "ValidateWorkflows", "DeclareNodeTypes", "WhoAmI", "OpenSession", "Work"}


@node("private.step")
async def step() -> str:
    return "done by acme"


def expected_scopes(name):
    if name in ("Batch", "WhoAmI", "OpenSession"):
        return SCOPES
    return {scope for scope, names in ADMITTED_TO.items() if name in names.split()}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def world(tmp_path_factory, nats_server):
    """acme has a workflow, a schedule, a node type, and a run whose task waits for a worker."""
    url = f"sqlite://{tmp_path_factory.mktemp('engine')}/flowkeel.db"
    async with (
        embedded(url, nats=nats_server.start().url, security=SecurityOptions(service_token=TOKEN)) as engine,
        Client(engine.address, api_key=TOKEN) as admin,
    ):

        async def holder(tenant, scopes):
            made = await admin.create_key(tenant, "ops-1", scopes)
            return replace(engine.endpoint, token=made.secret)

        owner = await holder("acme", SCOPES)
        async with Client(engine.address, api_key=owner.token) as client:
            await client.declare_node_types([step])
            await client.register(WORKFLOW)
            run = await client.start("private-flow")
            yield SimpleNamespace(
                holder=holder,
                owner=owner,
                client=client,
                stranger=await holder("rival", SCOPES),
                run_id=run.run_id,
            )


def naming_acmes(name, run_id):
    """A well-formed request in which every id is acme's."""
    if name == "Batch":
        wait, create = {"run_id": run_id}, {"workflow_id": "private-flow"}
        return {"calls": [{"id": 1, "wait_run": wait}, {"id": 2, "create_run": create}]}
    values = {
        "run_id": run_id,
        "run_ids": [run_id],
        "context": {"run_id": run_id, "plan_version": 1, "justification": "because"},
        "workflow_id": "private-flow",
        "trigger_id": "yearly",
        "node_id": "step",
        "name": "paid",
        "mode": "FORK_MODE_BRANCH",
        "type_id": "private.step",
    }
    return {
        field.name: values[field.name] for field in METHODS[name].input_type.fields if field.name in values
    }


async def test_the_protos_give_each_call_the_expected_scopes():
    table = {name: scopes_of(method) for name, method in METHODS.items()}
    assert table.pop("GetCapabilities") is None
    assert {name: scopes & SCOPES for name, scopes in table.items()} == {
        name: expected_scopes(name) for name in GUARDED
    }
    assert all(scopes and scopes <= ANY_KEY for scopes in table.values())


async def test_discovery_alone_needs_no_key(world):
    nobody = replace(world.owner, token=None)
    assert (await call(nobody, "GetCapabilities")).authentication_required
    for name in GUARDED:
        request = naming_acmes(name, world.run_id)
        assert await outcome(call(nobody, METHODS[name], request)) == "unauthenticated", name


@pytest.mark.parametrize("name", [name for name in GUARDED if expected_scopes(name) != SCOPES])
async def test_every_other_scope_together_is_not_enough(world, name):
    endpoint = await world.holder("acme", SCOPES - expected_scopes(name))
    assert await outcome(call(endpoint, METHODS[name], naming_acmes(name, world.run_id))) == "forbidden"


async def test_each_call_in_a_batch_and_each_mode_of_fork_needs_its_own_scope(world):
    endpoint = await world.holder("acme", SCOPES - {"read", "run"})
    for one in naming_acmes("Batch", world.run_id)["calls"]:
        [reply] = (await call(endpoint, "Batch", {"calls": [one]})).replies
        assert reply.error.code == "forbidden"
    for lacking, mode in [
        ("run", "FORK_MODE_BRANCH"),
        ("run", "FORK_MODE_REPLAY"),
        ("operate", "FORK_MODE_RESUME"),
    ]:
        endpoint = await world.holder("acme", SCOPES - {lacking})
        assert await outcome(call(endpoint, "ForkRun", {"run_id": world.run_id, "mode": mode})) == "forbidden"


@pytest.mark.parametrize("name", [name for name in GUARDED if name not in NO_IDS])
async def test_another_tenant_reaches_nothing(world, name):
    request = naming_acmes(name, world.run_id)
    if name == "Batch":
        replies = [
            (await call(world.stranger, name, {"calls": [one]})).replies[0] for one in request["calls"]
        ]
        assert [reply.error.code for reply in replies] == ["id_tenant_mismatch", "not_found"]
        return
    pending = call(world.stranger, METHODS[name], request)
    if not expected_scopes(name):
        assert await outcome(pending) == "forbidden"
    elif name == "BulkCancelRuns":
        assert [one.error.code for one in (await pending).outcomes] == ["id_tenant_mismatch"]
    elif "run_id" in request or "context" in request:
        assert await outcome(pending) in ("id_tenant_mismatch", "not_found")
    elif name == "RepublishEvents":
        assert (await pending).events == 0
        assert (await call(world.owner, name)).events > 0
    elif name.startswith("List") and name != "ListWorkflowVersions":
        assert "private" not in str(await pending)
        if name != "ListOwed":
            assert "private" in str(await call(world.owner, METHODS[name], request))
    else:
        assert await outcome(pending) == "not_found"


async def test_another_tenants_plan_is_not_found_by_its_digest(world):
    plan = await call(world.owner, METHODS["GetPlan"], {"workflow_id": "private-flow"})
    assert (
        await outcome(call(world.stranger, METHODS["GetPlan"], {"plan_digest": plan.plan_digest}))
        == "not_found"
    )


async def test_a_worker_neither_gets_nor_settles_another_tenants_task(world):
    tokens = [f"{world.run_id}#{number}" for number in range(3)]
    forged = {
        "hello": {
            "type_ids": ["private.step"],
            "capacity": 9,
            "held": [{"token": token} for token in tokens],
        },
        "results": [{"token": token, "outputs_json": json.dumps("forged")} for token in tokens],
    }
    await outcome(call(world.stranger, METHODS["Work"], forged))

    @node("private.step")
    async def rival_step() -> str:
        return "done by rival"

    address = world.owner.address
    async with Worker([rival_step], address, api_key=world.stranger.token):
        later = await world.client.start("private-flow")
        async with Worker([step], address, api_key=world.owner.token):
            results = [await world.client.result(run_id) for run_id in (world.run_id, later.run_id)]
    assert [result.outputs for result in results] == [{"step": "done by acme"}] * 2
