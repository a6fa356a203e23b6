import asyncio
import threading

import pytest
from msgspec.structs import replace

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.plan import decode_bundle, digest_of
from flowkeel.model.values import decode, to_text
from flowkeel.planner import registry
from flowkeel.planner.export import to_yaml
from flowkeel.planner.service import Planner
from flowkeel.serving.auth import Caller
from flowkeel.store.open import open_store
from flowkeel.v1 import workflow_pb2 as pb
from tests.planner.definitions import NODE_TYPES, child_call, flow, node, port

CALLER = Caller()
STEP = NODE_TYPES["shop.step"]


@pytest.fixture
async def planner():
    store = await open_store("sqlite://:memory:")
    yield Planner(store)
    await store.close()


def request_of(*definitions, node_types=(STEP,), kind=pb.RegisterWorkflowsRequest):
    documents = [pb.Document(text=each if isinstance(each, str) else to_text(each)) for each in definitions]
    return kind(documents=documents, node_types_json=map(to_text, node_types))


async def register(planner, *definitions, **options):
    return (await planner.register_workflows(request_of(*definitions, **options), CALLER)).versions


async def declare(planner, *node_types):
    request = pb.DeclareNodeTypesRequest(node_types_json=map(to_text, node_types))
    await planner.declare_node_types(request, CALLER)


async def plan_of(planner, workflow_id="flow", caller=CALLER, **fields):
    return await planner.get_plan(pb.GetPlanRequest(workflow_id=workflow_id, **fields), caller)


async def refusal_of(call):
    with pytest.raises(FlowkeelError) as refused:
        await call
    return refused.value


async def test_a_plan_follows_registrations_on_any_replica_and_old_ones_stay(store):
    one, two = Planner(store), Planner(store)
    await register(one, flow(child_call("c", "child")), flow(node("old"), id="child"))
    first = await plan_of(two)
    await register(one, flow(node("new"), id="child"))
    second = await plan_of(two)
    assert decode_bundle(second.bundle_json).plans["child"].order == ("new",)
    assert (second.revision, second.plan_digest) == (
        first.revision + 1,
        digest_of(second.bundle_json.encode()),
    )
    assert (await plan_of(one, plan_digest=first.plan_digest)).bundle_json == first.bundle_json
    stranger = Caller(tenant="other")
    assert (await refusal_of(plan_of(one, caller=stranger))).code == "not_found"
    assert (
        await refusal_of(plan_of(one, caller=stranger, plan_digest=first.plan_digest))
    ).code == "not_found"


async def test_many_registrations_at_once_all_land(store):
    replicas = [Planner(store), Planner(store)]
    await asyncio.gather(*(register(replicas[n % 2], flow(node("a"), id=f"flow-{n:02}")) for n in range(40)))
    page = await replicas[0].list_workflows(pb.ListWorkflowsRequest(page_size=30), CALLER)
    rest = await replicas[1].list_workflows(pb.ListWorkflowsRequest(page_token=page.next_page_token), CALLER)
    assert [each.workflow_id for each in (*page.workflows, *rest.workflows)] == [
        f"flow-{n:02}" for n in range(40)
    ]


async def test_each_replica_reads_a_definition_once_however_many_follow_it(store, monkeypatch):
    replicas, read, snapshot_of = [Planner(store), Planner(store)], [], store.catalog.snapshot

    async def counting(*arguments):
        snapshot = await snapshot_of(*arguments)
        read.extend(snapshot.definitions)
        return snapshot

    monkeypatch.setattr(store.catalog, "snapshot", counting)
    for number in range(20):
        await register(replicas[number % 2], flow(node("a"), id=f"flow-{number}"))
    assert max(map(read.count, read)) == len(replicas)

    for node_id in ("b", "a"):  # the second makes an old version the latest again
        await register(replicas[0], flow(node(node_id), id="flow-0"))
        plan = decode_bundle((await plan_of(replicas[1], "flow-0")).bundle_json).plans["flow-0"]
        assert plan.order == (node_id,)


async def test_no_plan_escapes_a_change_that_raced_its_registration(store, monkeypatch):
    planner, other = Planner(store), Planner(store)
    await declare(planner, STEP)
    store_it = store.catalog.register

    async def after_another_replica(*arguments):
        monkeypatch.undo()
        await declare(other, replace(STEP, accepts_any=False))
        return await store_it(*arguments)

    monkeypatch.setattr(store.catalog, "register", after_another_replica)
    await register(planner, flow(node("a", inputs={"x": 1})), node_types=())
    refused = await refusal_of(plan_of(planner))
    assert [issue.kind for issue in refused.issues] == ["unknown_parameter"]


async def test_nothing_is_stored_unless_everything_is_valid(planner):
    definitions = flow(node("a")), flow(node("a", next="x"), id="bad")
    refused = await refusal_of(register(planner, *definitions))
    verdict = await planner.validate_workflows(
        request_of(*definitions, kind=pb.ValidateWorkflowsRequest), CALLER
    )
    assert refused.code == "validation_error"
    assert [issue.kind for issue in (*refused.issues, *verdict.issues)] == ["unknown_edge_target"] * 2
    assert (await refusal_of(plan_of(planner))).code == "not_found"
    assert not (await planner.list_node_types(pb.ListNodeTypesRequest(), CALLER)).node_types_json
    assert (await refusal_of(register(planner, flow(node("a"), channels=[1])))).code == "capability_required"


async def test_versions_are_kept_by_content(planner):
    first, second = flow(node("a"), name="First", version="1"), flow(node("b"))
    [one] = await register(planner, first)
    revision = (await plan_of(planner)).revision
    assert list(await register(planner, to_yaml(first))) == [one]
    assert (await plan_of(planner)).revision == revision
    [two] = await register(planner, second)
    history = await planner.list_workflow_versions(pb.ListWorkflowVersionsRequest(workflow_id="flow"), CALLER)
    assert list(history.versions) == [two, one]
    for digest, definition in (("", second), (one.digest, first)):
        found = await planner.get_workflow(pb.GetWorkflowRequest(workflow_id="flow", digest=digest), CALLER)
        assert decode(found.definition_json) == definition


async def test_a_workflow_that_the_catalogue_has_outgrown_is_refused_until_it_fits_again(planner):
    await register(planner, flow(node("a")))
    before = await plan_of(planner)
    await declare(planner, replace(STEP, parameters={"sku": port(required=True)}))
    [issue] = (await refusal_of(plan_of(planner))).issues
    assert (issue.kind, issue.document, issue.line) == ("missing_parameter", "flow", None)
    await declare(planner, STEP)
    assert (await plan_of(planner)).plan_digest == before.plan_digest


@pytest.mark.parametrize(
    "declaration",
    [
        [],
        {"typeId": "undotted"},
        {"typeId": "core.delay"},
        {"typeId": "a.b", "parameter": {}},
        {"typeId": "a.b", "parameters": {"x": {"schema": {"type": "thing"}}}},
        {"typeId": "a.b", "throttle": {"maxConcurrency": 0}},
    ],
)
async def test_a_bad_declaration_is_refused_with_its_neighbours(planner, declaration):
    [issue] = (await refusal_of(declare(planner, STEP, declaration))).issues
    assert issue.path.startswith("nodeTypes[1]")
    assert not (await planner.list_node_types(pb.ListNodeTypesRequest(), CALLER)).node_types_json


async def test_unknown_names_are_refused_plainly(planner):
    await register(planner, flow(node("a")))
    assert 'did you mean "flow"?' in (await refusal_of(plan_of(planner, "flw"))).message
    assert (await refusal_of(plan_of(planner, "a\0b"))).code == "not_found"
    assert (await refusal_of(plan_of(planner, plan_digest="\0"))).code == "validation_error"
    assert (await refusal_of(register(planner))).code == "validation_error"


async def test_other_callers_are_served_while_a_large_definition_compiles(planner, monkeypatch):
    started, served = threading.Event(), threading.Event()
    compile_documents = registry.compile_documents

    def held_if_large(documents, *arguments, **options):
        if len(documents[0].text) > 50_000:
            started.set()
            assert served.wait(30)
        return compile_documents(documents, *arguments, **options)

    monkeypatch.setattr(registry, "compile_documents", held_if_large)
    large = asyncio.create_task(register(planner, flow(*(node(f"n{n}") for n in range(2000)), id="large")))
    await asyncio.to_thread(started.wait, 30)
    await register(planner, flow(node("a")))
    assert not large.done()
    served.set()
    assert (await large)[0].workflow_id == "large"


async def test_a_damaged_node_type_stops_only_its_own_workflows_until_it_is_declared_again(planner):
    other = replace(STEP, type_id="shop.other")
    await register(planner, flow(node("a")), flow(node("a", other.type_id), id="b"), node_types=(STEP, other))
    await planner._catalog.register(CALLER.tenant, None, (), {other.type_id: b"junk"})
    assert await plan_of(planner)
    assert (
        "shop.other, whose stored declaration is damaged" in (await refusal_of(plan_of(planner, "b"))).message
    )
    await declare(planner, other)
    assert await plan_of(planner, "b")
