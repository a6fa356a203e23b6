import pytest

from flowkeel.planner.compiler import Catalogue
from tests.planner.definitions import (
    NODE_TYPES,
    bundle,
    child_call,
    compiled,
    edge,
    faults,
    flow,
    node,
    only_issue,
)

TOKEN = "{{ inputs.token }}"
SECRETS = [{"name": "token", "sensitive": True}, {"name": "copy", "sensitive": True}, {"name": "plain"}]
LOGIN = node("login", outputSensitivity={"key": True, "name": False})
CHILD = flow(node("a"), id="child", variables=SECRETS)


def charge(**inputs):
    return node("charge", "shop.charge", config={"cents": 1}, inputs=inputs)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"config": {"cents": 1}}, []),
        ({"inputs": {"cents": "{{ inputs.cents }}"}}, []),
        ({"disabled": True}, []),
        ({}, [("missing_parameter", "nodes[0].inputs")]),
        ({"config": {"cents": 0}}, [("invalid_field", "nodes[0].config.cents")]),
        ({"inputs": {"cents": None}}, [("invalid_field", "nodes[0].inputs.cents")]),
        ({"inputs": {"cents": "1"}}, [("invalid_field", "nodes[0].inputs.cents")]),
        ({"inputs": {"cents": 1, "region": "eu"}}, [("unknown_parameter", "nodes[0].inputs.region")]),
        ({"config": {"cents": 1, "order": "o"}}, [("unknown_parameter", "nodes[0].config.order")]),
        ({"config": {"cents": 1, "colour": "red"}}, [("unknown_parameter", "nodes[0].config.colour")]),
    ],
)
def test_parameters_are_checked_against_the_catalogue(fields, expected):
    assert faults(flow(node("charge", "shop.charge", **fields))) == expected


def test_a_node_that_could_skip_is_not_refused_for_what_else_it_lacks():
    assert faults(flow(node("n", "shop.notify"))) == []
    assert faults(flow(node("n", "shop.notify", inputs={"email": "{{ inputs.email }}"}))) == []
    assert only_issue(flow(node("n", "shop.notify", inputs={"email": None}))).kind == "missing_parameter"


def test_edges_supply_parameters_but_not_beside_a_binding():
    nodes = node("a"), node("b"), node("charge", "shop.charge")
    wires = [edge(source, "charge", sourceOutput="total", targetInput="cents") for source in "ab"]
    assert faults(flow(*nodes, edges=wires)) == []
    both = flow(node("a"), charge(memo="x"), edges=[edge("a", "charge", targetInput="memo")])
    assert faults(both) == [("invalid_field", "edges[0].targetInput")]


def test_without_a_catalogue_the_checks_that_need_one_are_deferred():
    result = compiled(
        flow(node("a", "shop.new"), node("b", "shop.new"), child_call("c", "other")), catalogue=None
    )
    assert (result.issues, list(result.plans)) == ([], ["flow"])
    assert [each.path for each in result.deferred] == ["nodes[0].typeId", "nodes[2].config.workflowId"]
    assert only_issue(flow(node("a", "core.nop")), catalogue=None).hint == 'did you mean "core.noop"?'


def test_a_bundle_pins_registered_children_at_any_depth_and_only_the_types_in_use():
    middle = flow(child_call("down", "leaf"), child_call("up", "flow"), id="middle")
    leaf = flow(node("m", "core.map", config={"items": "inputs.rows", "typeId": "shop.step"}), id="leaf")
    top = flow(child_call("c", "middle"), node("wait", "core.delay", config={"ms": 1}))
    registered = Catalogue(NODE_TYPES, {"middle": middle, "leaf": leaf, "unused": {}})
    result = compiled(top, catalogue=registered)
    assert (list(result.plans), list(result.definitions)) == (["flow", "middle", "leaf"], ["flow"])
    pinned = bundle(top, middle, leaf, flow(charge(), id="unused"))
    assert (list(pinned.plans), list(pinned.node_types)) == (
        ["flow", "leaf", "middle"],
        ["core.delay", "shop.step"],
    )


def test_a_child_is_given_what_it_declares():
    child = flow(node("a"), id="child", variables=[{"name": "sku", "type": "string", "required": True}])

    def calling(config=None, **fields):
        return faults(flow(child_call("c", "child", config, **fields)), child)

    assert calling({"inputMapping": {"sku": "mine"}, "outputMapping": {"undeclared": "sku"}}) == []
    assert calling() == [("missing_parameter", "nodes[0].inputs")]
    assert calling(inputs={"sku": 1}) == [("invalid_field", "nodes[0].inputs.sku")]
    assert calling(inputs={"sku": "a", "size": 1}) == [("unknown_parameter", "nodes[0].inputs.size")]
    assert calling({"outputMapping": {"x": "y"}}, inputs={"sku": "a"}) == [
        ("dangling_ref", "nodes[0].config.outputMapping.x")
    ]
    assert faults(flow(child_call("c", "child"))) == [("dangling_ref", "nodes[0].config.workflowId")]
    assert faults(child, child) == [("duplicate_id", "id")]


def test_a_variable_exists_once_something_assigns_it():
    nodes = (
        node("set", "core.setVariable", inputs={"total": 1}, next="a"),
        node("a", inputs={"x": "{{ vars.total }}"}),
    )
    assert faults(flow(*nodes, variables=SECRETS)) == []
    assert only_issue(flow(nodes[1], variables=SECRETS)).kind == "dangling_ref"
    assert only_issue(flow(*nodes, variables=[{"name": "total", "type": "string"}])).kind == "invalid_field"


def test_dynamic_parameters_and_the_input_bundle_can_supply_a_node():
    added = [{"name": "colour", "exposedByDefault": True, "connectable": True, "dataType": "string"}]

    def given(added, **inputs):
        return faults(flow(node("a", "shop.charge", config={"dynamicParameters": added}, inputs=inputs)))

    assert given(added, colour="red", input="{{ inputs.order }}", token="t") == []
    assert given(added, colour=1, cents=1) == [("invalid_field", "nodes[0].inputs.colour")]
    assert given([{"name": "colour"}]) == [("invalid_field", "nodes[0].config.dynamicParameters")]


def undone(**mapping):
    return node("a", compensation={"nodeTypeId": "shop.charge", "inputMapping": {"cents": 1, **mapping}})


def wire(**fields):
    return {"edges": [edge("login", "charge", **fields)]}


LEAKS = {
    "plain parameter": flow(charge(memo=TOKEN)),
    "undeclared parameter": flow(node("a", inputs={"token": TOKEN})),
    "inside text and lists": flow(charge(memo={"a": ["x {{ vars.token.part }}"]})),
    "only its size": flow(charge(memo="{{ size(inputs.token) }}")),
    "all inputs at once": flow(charge(memo="{{ inputs }}")),
    "a computed key": flow(charge(memo="{{ inputs[vars.plain] }}")),
    "plain variable": flow(node("s", "core.setVariable", inputs={"plain": TOKEN})),
    "a second variable": flow(
        charge(memo="{{ vars.copy }}"), node("s", "core.setVariable", inputs={"copy": TOKEN})
    ),
    "identity": flow(node("i", "core.identity", inputs={"token": TOKEN})),
    "gate title": flow(node("g", "core.approvalGate", inputs={"title": TOKEN})),
    "transform": flow(node("t", "core.transform", config={"expression": "inputs.token"})),
    "map items": flow(node("m", "core.map", config={"items": "inputs.token", "typeId": "shop.step"})),
    "concurrency key": flow(node("a"), settings={"concurrency": {"key": "inputs.token", "limit": 1}}),
    "the input node's mask": flow(node("in", "core.input"), charge(token="{{ run.outputs['in'].token }}")),
    "port": flow(LOGIN, charge(memo="{{ run.outputs.login.key }}")),
    "all ports at once": flow(LOGIN, charge(memo="{{ run.outputs.login }}")),
    "wire": flow(LOGIN, charge(), **wire(sourceOutput="key", targetInput="memo")),
    "whole-value wire": flow(LOGIN, charge(), **wire(targetInput="token")),
    "condition": flow(LOGIN, charge(), **wire(condition={"type": "equals", "left": "key", "right": "x"})),
    "output node": flow({**LOGIN, "next": "out"}, node("out", "core.output")),
    "undo": flow(undone(memo="${inputs.token}")),
    "child's input": flow(child_call("c", "child", inputs={"plain": TOKEN})),
    "child's mapping": flow(child_call("c", "child", {"inputMapping": {"plain": "token"}})),
    "back from a child": flow(child_call("c", "child", {"outputMapping": {"plain": "token"}})),
}
KEPT_SECRET = {
    "unused": flow(charge(memo="{{ inputs.plain }}")),
    "sensitive parameter": flow(charge(token="Bearer {{ inputs.token }}")),
    "sensitive variable": flow(node("s", "core.setVariable", inputs={"copy": TOKEN})),
    "another port": flow(
        LOGIN, charge(memo="{{ run.outputs.login.name }}", token="{{ run.outputs.login.key }}")
    ),
    "wire": flow(LOGIN, charge(), **wire(sourceOutput="key", targetInput="token")),
    "undo": flow(undone(token="${inputs.token}")),
    "child": flow(
        child_call("c", "child", {"inputMapping": {"copy": "token"}, "outputMapping": {"copy": "token"}})
    ),
}


@pytest.mark.parametrize("case", LEAKS)
def test_a_secret_may_not_go_where_it_would_be_seen(case):
    assert only_issue(LEAKS[case] | {"variables": SECRETS}, CHILD).kind == "secret_leak"


@pytest.mark.parametrize("case", KEPT_SECRET)
def test_a_secret_may_go_where_it_stays_secret(case):
    assert faults(KEPT_SECRET[case] | {"variables": SECRETS}, CHILD) == []


@pytest.mark.parametrize(
    ("type_id", "config"),
    [
        ("core.interrupt", {"kind": "external-event", "data": {"eventType": "code"}}),
        ("core.subWorkflow", {"workflowId": "child"}),
        ("core.map", {"items": "[1]", "workflowId": "child"}),
    ],
)
def test_a_port_is_no_secret_where_other_events_would_show_its_value(type_id, config):
    def marked(secret):
        return faults(flow(node("a", type_id, config=config, outputSensitivity={"output": secret})), CHILD)

    assert (marked(True), marked(False)) == ([("secret_leak", "nodes[0].outputSensitivity")], [])
