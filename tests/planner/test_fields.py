from pathlib import Path

import jsonschema_rs
import pytest

from flowkeel.model.bindings import Constant
from flowkeel.model.plan import ALL_COMPENSATION_TRIGGERS, Retry, Schedule
from flowkeel.planner.json_schema import definition_schema, schema_text
from flowkeel.planner.reading.documents import Document
from tests.planner.definitions import (
    RICH,
    child_call,
    compiled,
    faults,
    flow,
    node,
    nodes_of,
    only_issue,
    plan,
    read_document,
)

DOCS = Path(__file__).parents[2] / "docs"
A = node("a")
UNDO = {"nodeTypeId": "shop.step"}


def test_every_issue_comes_at_once_with_its_place_and_a_likely_fix():
    issues = compiled(
        """\
id: flow
variables: [{name: account, type: strng}]
nodes:
  - id: reserve
    typeID: shop.step
    next: chrage
  - id: charge
    typeId: shop.charge
    inputs: {cent: 1, memo: "{{ inputs.acount }}"}
    settings: {timeoutMs: soon}
  - {id: ship, typeId: shop.stp}
"""
    ).issues
    assert [(each.kind, each.path, each.line, each.column, each.hint) for each in issues] == [
        ("invalid_field", "variables[0].type", 2, 35, 'did you mean "string"?'),
        ("unknown_field", "nodes[0].typeID", 5, 5, 'did you mean "typeId"?'),
        ("unknown_edge_target", "nodes[0].next", 6, 11, 'did you mean "charge"?'),
        ("unknown_parameter", "nodes[1].inputs.cent", 9, 14, 'did you mean "cents"?'),
        ("dangling_ref", "nodes[1].inputs.memo", 9, 29, 'did you mean "account"?'),
        ("invalid_field", "nodes[1].settings.timeoutMs", 10, 27, None),
        ("dangling_ref", "nodes[2].typeId", 11, 24, 'did you mean "shop.step"?'),
    ]
    assert "soon" not in repr(issues)


@pytest.mark.parametrize("bad", ["", "a/b", "a b", "*", ">", "..", "a\n", "😀" * 32, "a" * 129, 7, None])
def test_ids_that_would_break_a_subject_or_a_url_are_refused(bad):
    assert faults(flow(node(bad), id=bad)) == [("invalid_field", "id"), ("invalid_field", "nodes[0].id")]


def test_similar_ids_stay_apart():
    assert plan(flow(node("a.b"), node("a_b"), node("A.B"))).order == ("a.b", "a_b", "A.B")
    assert faults(flow(A, id="a.b")) == [("invalid_field", "id")]


def test_a_key_cannot_bring_control_characters_into_a_message():
    issue = only_issue(flow(A, **{"\x1b[2J\u202e" + "k" * 5000: 1}))
    assert (issue.path + issue.message).isprintable()
    assert len(issue.path + issue.message) < 400


def scheduled(**config):
    return flow(A, triggers=[{"id": "t", "type": "schedule", "config": {"cron": "0 6 * * *", **config}}])


def mapping(**config):
    return flow(node("m", "core.map", config={"items": "inputs.rows", **config}))


REFUSED = [
    (flow(), "invalid_field", "nodes"),
    ({"id": "flow"}, "invalid_field", "nodes"),
    (flow("a"), "invalid_field", "nodes[0]"),
    (flow(A, version=1.0), "invalid_field", "version"),
    (flow(A, settings={"maxParallel": 0}), "invalid_field", "settings.maxParallel"),
    (flow(A, settings={"timeout": True}), "invalid_field", "settings.timeout"),
    (flow(A, configurableSchema={"type": "thing"}), "invalid_field", "configurableSchema"),
    (flow(A, channels={"c": {}}), "capability_required", "channels"),
    (flow(node("a", credentialsRef="k")), "capability_required", "nodes[0].credentialsRef"),
    (flow(A, triggers=[{"id": "t", "type": "webhook"}]), "capability_required", "triggers[0].type"),
    (flow(child_call("c", "flow", {"waitForCompletion": False})), "capability_required", None),
    (
        flow(node("g", "core.approvalGate", config={"overrideBypassesQuorum": True})),
        "capability_required",
        None,
    ),
    (flow(A, variables=[{"name": "v"}, {"name": "v"}]), "duplicate_id", "variables[1].name"),
    (flow(A, variables=[{"name": "v", "type": "number", "defaultValue": True}]), "invalid_field", None),
    (flow(node("a", inputs={"x": {"type": "book"}})), "invalid_field", "nodes[0].inputs.x.type"),
    (flow(node("a", inputs={"x": {"type": "static"}})), "invalid_field", "nodes[0].inputs.x.value"),
    (flow(node("a", inputs={"x": "{{ item }}"})), "invalid_expression", "nodes[0].inputs.x"),
    (flow(node("t", "core.transform")), "invalid_field", "nodes[0].config.expression"),
    (flow(node("o", "core.output", inputs={"x": 1})), "unknown_parameter", "nodes[0].inputs.x"),
    (flow(node("e", "core.end", config={"x": 1})), "unknown_field", "nodes[0].config.x"),
    (flow(node("n", "core.setVariable", config={"x": 1})), "unknown_parameter", "nodes[0].config.x"),
    (flow(node("m", "core.merge", config={"strategy": "custom"})), "invalid_field", None),
    (flow(node("m", "core.merge", config={"strategy": "first", "expression": "1"})), "invalid_field", None),
    (flow(node("d", "core.delay")), "missing_parameter", "nodes[0].inputs"),
    (flow(node("d", "core.delay", config={"ms": -1})), "invalid_field", "nodes[0].config.ms"),
    (flow(node("d", "core.delay", config={"ms": 1, "delayMs": 2})), "invalid_field", None),
    (flow(node("i", "core.interrupt", config={"kind": "external-event", "data": {}})), "invalid_field", None),
    (
        flow(
            node(
                "i",
                "core.interrupt",
                config={"kind": "custom", "data": {"customKind": "k"}, "resumeSchema": {"type": 1}},
            )
        ),
        "invalid_field",
        "nodes[0].config.resumeSchema",
    ),
    (
        flow(node("g", "core.approvalGate", config={"requiredApprovals": 2, "approversList": ["ops-1"]})),
        "invalid_field",
        "nodes[0].config.approversList",
    ),
    (mapping(), "invalid_field", "nodes[0].config"),
    (mapping(typeId="shop.step", workflowId="flow"), "invalid_field", "nodes[0].config"),
    (mapping(typeId="core.delay"), "invalid_field", "nodes[0].config.typeId"),
    (flow(child_call("c", "flow", settings={"retry": {"maxAttempts": 2}})), "invalid_field", None),
    (flow(node("a", settings={"retry": {"backoffMs": 2}})), "invalid_field", None),
    (flow(node("a", compensation=UNDO, irreversibleEffect=True)), "invalid_compensation", None),
    (flow(node("a", compensation={**UNDO, "when": 1})), "unknown_field", "nodes[0].compensation.when"),
    (flow(node("a", compensation={"nodeTypeId": "shop.gone"})), "dangling_ref", None),
    (flow(node("a", compensation={"nodeTypeId": "core.subWorkflow"})), "cycle", None),
    (flow(node("a", compensation={"nodeTypeId": "core.delay"})), "invalid_compensation", None),
    (flow(node("a", compensation={"nodeTypeId": "shop.charge"})), "missing_parameter", None),
    (
        flow(node("a", compensation={**UNDO, "inputMapping": {"x": "${nodes.b.output.id}"}})),
        "dangling_ref",
        None,
    ),
    (flow(node("a", settings={"onUnknownOutcome": "compensate"})), "invalid_compensation", None),
    (flow(A, settings={"compensation": {"triggers": []}}), "invalid_field", "settings.compensation.triggers"),
    (flow(A, settings={"compensation": {"triggers": ["run-cancel"] * 2}}), "invalid_compensation", None),
    (
        flow(A, settings={"compensation": {"triggers": ["run-cancel"], "profileVersion": "2"}}),
        "invalid_field",
        None,
    ),
    (flow(A, settings={"concurrency": {"key": "run.outputs.a.id", "limit": 1}}), "invalid_expression", None),
    (scheduled(cron="@daily"), "invalid_field", "triggers[0].config.cron"),
    (scheduled(cron="0 0 30 2 *"), "invalid_field", "triggers[0].config.cron"),
    (scheduled(timezone="../etc/passwd"), "invalid_field", "triggers[0].config.timezone"),
    (scheduled() | {"variables": [{"name": "day", "required": True}]}, "missing_parameter", None),
    (scheduled(inputs={"dy": 1}) | {"variables": [{"name": "day"}]}, "unknown_parameter", None),
]


@pytest.mark.parametrize(("definition", "kind", "path"), REFUSED)
def test_a_field_that_cannot_be_honoured_is_one_issue(definition, kind, path):
    issue = only_issue(definition)
    assert (issue.kind, issue.path) == (kind, path or issue.path)


def test_descriptive_fields_are_kept_and_change_nothing():
    described = flow(
        node("a", position={"x": 1, "y": 2}, outputRole="primary", notes="n"),
        metadata={"anything": [1]},
        status="active",
        scopeId="billing",
        channels={},
        triggers=[{"id": "t", "type": "webhook", "enabled": False}],
    )
    assert compiled(described).definitions["flow"] == described
    assert plan(described).nodes == plan(flow(A)).nodes


def test_a_static_binding_is_never_a_template():
    text = "{{ inputs.x }} ${inputs.x}"
    [only] = plan(flow(node("a", inputs={"s": {"type": "static", "value": text}}))).nodes
    assert only.inputs == {"s": Constant(text)}


def test_retries_start_from_the_workflows_default():
    own = node("b", settings={"retry": {"backoffMs": 7_200_000}, "timeoutMs": 9})
    wait = node("d", "core.delay", config={"durationMs": 5})
    nodes = nodes_of(flow(A, own, wait, child_call("c", "flow"), settings={"maxRetries": 2.0}))
    assert [each.retry for each in nodes.values()] == [
        Retry(3),
        Retry(3, 7_200_000, 2, 7_200_000),
        None,
        None,
    ]
    assert (nodes["b"].timeout_ms, nodes["d"].config) == (9, {"delayMs": 5})


def test_an_undo_with_no_policy_gets_every_trigger_and_is_no_read():
    undo = {**UNDO, "inputMapping": {"id": "${nodes.b.output.id}"}, "requiresApproval": True}
    result = plan(flow(node("a", compensation=undo), node("b")))
    compensation = result.nodes[0].compensation
    assert (result.compensation.triggers, result.order) == (ALL_COMPENSATION_TRIGGERS, ("a", "b"))
    assert (compensation.retry, compensation.timeout_ms) == (Retry(5, 1000), 60_000)
    assert compensation.waive_requires_approval


def test_the_policy_is_folded_into_each_undo_and_can_only_add_approvals():
    policy = {
        "triggers": ["run-cancel"],
        "retry": {"maxAttempts": 9, "backoffMs": 5},
        "timeoutMs": 70,
        "approvalScope": "all",
    }
    undo = {**UNDO, "retry": {"maxAttempts": 2}, "waiveRequiresApproval": False}
    result = plan(flow(node("a", compensation=undo), settings={"compensation": policy}))
    compensation = result.nodes[0].compensation
    assert (result.compensation.triggers, compensation.retry, compensation.timeout_ms) == (
        ("run-cancel",),
        Retry(2, 5),
        70,
    )
    assert compensation.requires_approval and compensation.waive_requires_approval


def test_only_enabled_schedules_reach_the_plan():
    definition = scheduled(timezone="Europe/Berlin", overlap="queue")
    definition["triggers"].append({**definition["triggers"][0], "id": "off", "enabled": False})
    assert plan(definition).schedules == (Schedule("t", "0 6 * * *", "Europe/Berlin", "queue"),)
    assert only_issue(scheduled(timezone="europe/berlin")).hint == 'did you mean "Europe/Berlin"?'


def test_the_published_schema_is_current():
    """Regenerate it with `python -m flowkeel.planner.json_schema > docs/workflow.schema.json`."""
    assert (DOCS / "workflow.schema.json").read_text() == schema_text()


def test_the_schema_agrees_with_the_validator_on_shapes():
    schema = jsonschema_rs.validator_for(definition_schema())
    assert schema.is_valid(read_document(Document("", RICH)))
    for wrong in (
        flow(),
        flow(node("a b")),
        flow(node("a", retry={})),
        mapping(limit=1),
        scheduled(zone="UTC"),
    ):
        assert faults(wrong)
        assert not schema.is_valid(wrong)
