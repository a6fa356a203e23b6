"""Nothing that reads like an order is accepted and then ignored."""

import pytest

from flowkeel.model.node_types import NodeType
from flowkeel.model.values import to_text
from flowkeel.planner.compiler import Catalogue, Document, compile_documents
from flowkeel.sdk import FlowkeelError
from tests.meaning.support import UNDO, call, edge, flow, issues, n, ran, work

A = work("a")
NIGHTLY = {"id": "t", "type": "schedule", "config": {"cron": "0 3 * * *"}}
REFINE = {"action": "refine", "refineFeedback": {"scope": "whole"}}
ACTIONS = ["accept", "refine"]


def interrupt(kind, **data):
    return flow(n("i", "core.interrupt", config={"kind": kind, "data": data}))


def guarded(**condition):
    return flow(A, work("b"), edges=[edge("a", "b", condition={"left": "x", **condition})])


def branching(*whens):
    branches = [{"when": when, "target": "a"} for when in whens]
    return flow(n("r", "core.conditional", config={"expression": "inputs.x", "branches": branches}), A)


REFUSED = {
    "nodes[0].config.to": flow(work("a", config={"to": "{{ inputs.to }}"})),
    "nodes[0].config.to[0].x": flow(work("a", config={"to": [{"x": "${inputs.to}"}]})),
    "nodes[0].config.message": flow(n("f", "core.fail", config={"message": "no {{ sku }}"})),
    "nodes[0].config.data.correlation.id": interrupt(
        "external-event", eventType="e", correlation={"id": "{{ run.id }}"}
    ),
    "nodes[0].config.data.corelation": interrupt("external-event", eventType="e", corelation={"id": 1}),
    "nodes[0].config.data.timeoutMs": interrupt("approval", timeoutMs=5),
    "nodes[0].config.data.onTimeout": interrupt("approval", onTimeout="approve"),
    "nodes[0].config.onTimeout": flow(n("g", "core.approvalGate", config={"onTimeout": "escalate"})),
    "nodes[0].config.actions": flow(n("g", "core.approvalGate", config={"actions": ACTIONS}, next="a"), A),
    "nodes[0].config.branches[1].when": branching(1, 1.0),
    "nodes[0].config.branches[0].when": branching("{{ inputs.y }}"),
    "nodes[0].inputs.id": flow(work("a", inputs={"id": "order ${nodes.b.output.id}"})),
    "nodes[0].inputs.body.id": flow(
        work("a", inputs={"body": {"id": {"type": "variable", "variableName": "id"}}})
    ),
    "nodes[0].compensation": flow(n("a", compensation=UNDO)),
    "nodes[0].irreversibleEffect": flow(n("a", "core.delay", config={"ms": 1}, irreversibleEffect=True)),
    "edges[0].condition.right": guarded(type="equals", right="{{ inputs.y }}"),
    "edges[0].condition.right ": guarded(type="truthy", right=False),
    "edges[0]": flow(
        A, edges=[edge("a", "a", loopback={"maxIterations": 9})], settings={"maxLoopbackIterations": 2}
    ),
    "edges[0].loopback": flow(
        work("a", compensation=UNDO), edges=[edge("a", "a", loopback={"maxIterations": 9})]
    ),
    "isActive": flow(A, isActive=False, triggers=[NIGHTLY]),
    "status": flow(A, status="archived"),
    "defaults": flow(A, defaults={"timeout": 5}),
    "settings.logLevel": flow(A, settings={"logLevel": "none"}),
    "triggers[0].enabled": flow(A, triggers=[{"id": "m", "type": "manual", "enabled": False}]),
    "triggers[0].config": flow(A, triggers=[NIGHTLY | {"type": "manual"}]),
    "triggers[0].config.inputs.day": flow(
        A, triggers=[NIGHTLY | {"config": {"cron": "0 3 * * *", "inputs": {"day": "{{ now }}"}}}]
    ),
    "variables[0].defaultValue": flow(A, variables=[{"name": "id", "defaultValue": "{{ run.id }}"}]),
    "variables[0].format": flow(A, variables=[{"name": "to", "format": "emial"}]),
}


@pytest.mark.parametrize("path", REFUSED)
def test_it_is_refused_at_its_place_and_a_stored_version_still_compiles(flowkeel, path):
    assert [issue.path for issue in issues(flowkeel, REFUSED[path])] == [path.strip()]

    types = {name: NodeType(name, accepts_any=True) for name in ("t.work", "t.undo")}
    stored = compile_documents([Document("w", to_text(REFUSED[path]))], Catalogue(types, {}), stored=True)
    assert (stored.issues, list(stored.plans)) == ([], ["w"])


def test_text_that_is_not_ours_or_is_marked_as_text_passes(flowkeel):
    inputs = {"shell": "echo ${HOME}", "page": {"type": "static", "value": "{{ name }} ${inputs.x}"}}
    flowkeel.register(flow(work("a", inputs=inputs, config={"json": '{"a":{"b":1}}'}), tenantId="default"))
    flowkeel.run("w")
    assert flowkeel.calls("a")[0].inputs["page"] == "{{ name }} ${inputs.x}"


def test_a_definition_for_another_tenant_is_refused(flowkeel):
    assert [issue.path for issue in issues(flowkeel, flow(A, tenantId="other"))] == ["tenantId"]


def test_a_variables_format_is_enforced(flowkeel):
    flowkeel.register(flow(A, variables=[{"name": "to", "type": "string", "format": "email"}]))
    assert flowkeel.run("w", {"to": "ops@example.com"}).status == "completed"
    with pytest.raises(FlowkeelError, match="format email"):
        flowkeel.run("w", {"to": "ops"})


@pytest.mark.parametrize(
    "nodes",
    [
        [n("g", "core.approvalGate", inputs={"actions": "{{ inputs.actions }}"}, next="a")],
        [call("c", "review", next="a")],
    ],
    ids=["actions-from-an-input", "last-in-a-child"],
)
def test_sending_back_with_nowhere_to_go_is_a_rejection(flowkeel, nodes):
    flowkeel.register(
        flow(*nodes, A), flow(n("g", "core.approvalGate", config={"actions": ACTIONS}), id="review")
    )
    run = flowkeel.run("w", {"actions": ACTIONS}).answer(REFINE)
    assert (run.status, ran(flowkeel)) == ("failed", [])
    assert "sent it back" in run.error.message


def test_a_conditional_may_route_a_refine(flowkeel):
    config = {
        "expression": "run.outputs.g.output.action",
        "branches": [{"when": "accept", "target": "a"}],
        "default": "b",
    }
    gate = n("g", "core.approvalGate", config={"actions": ACTIONS}, next="route")
    flowkeel.register(flow(gate, n("route", "core.conditional", config=config), A, work("b")))
    flowkeel.run("w").answer(REFINE)
    assert ran(flowkeel) == ["b"]
