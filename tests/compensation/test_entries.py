"""What goes into a plan: inputs, unknown outcomes, items and visits, and both orders."""

import pytest

from flowkeel.engine.commands import ResolveInterrupt, TaskFailed
from flowkeel.model.values import decode, encode
from tests.compensation.saga import BOOM, Saga, chain, failed_saga, step, workflow

BY_KEY = {"inputMapping": {}}


def test_a_lone_token_keeps_its_type_and_an_embedded_one_becomes_text():
    mapping = {
        "whole": "${nodes.a.output.n}",
        "text": "order ${inputs.sku} of ${nodes.a.output.n}",
        "nested": {"null": "${nodes.a.output.none}", "literal": [1, True]},
    }
    saga = Saga(chain(step("a", inputMapping=mapping), BOOM), {"sku": "${inputs.sku}"})
    saga.succeed("a", {"n": 2**70, "none": None})
    assert decode(saga.task("a").inputs_json) == {
        "whole": 2**70,
        "text": f"order ${{inputs.sku}} of {2**70}",
        "nested": {"null": None, "literal": [1, True]},
    }


@pytest.mark.parametrize(
    "value", ["${nodes.b.output.gone}", "x ${nodes.b.output.gone}", {"in": ["${inputs.gone}"]}]
)
def test_a_mapping_that_finds_nothing_holds_its_entry_alone(value):
    saga = failed_saga("a", step("b", inputMapping={"id": value}), "c")
    assert [task.node_id for task in saga.finish()] == ["c", "a"]
    assert (saga.rollup, saga.entries[1]) == ("manual", ("b", "held", "unresolved-input"))
    assert "inputMapping.id" in saga.plan.entries[1].error.message

    assert "substitute or skip" in saga.operate("retry").message
    assert saga.substitute("shop.other").code == "validation_error"
    assert saga.substitute("shop.other", '{"id": "by-hand"}') is None
    assert [task.inputs_json for task in saga.finish()] == ['{"id":"by-hand"}']
    assert saga.rollup == "completed"


def test_inputs_that_the_inverse_would_refuse_hold_the_entry():
    saga = Saga(chain(step("a", nodeTypeId="shop.strict"), BOOM))
    saga.succeed("a", {"id": 5})
    assert (saga.tasks, saga.entries) == ([], [("a", "held", "unresolved-input")])


def test_a_sensitive_value_reaches_the_inverse_and_nothing_else():
    undo = {"nodeTypeId": "shop.secret", "inputMapping": {"card": "${inputs.card}", "id": "plain-value"}}
    definition = chain(step("a", **undo), BOOM)
    definition["variables"] = [{"name": "card", "type": "string", "sensitive": True}]
    saga = Saga(definition, {"card": "4111-1111"})
    saga.succeed("a")
    saga.crash()
    task = saga.task("a")
    assert decode(task.inputs_json) == {"card": "4111-1111", "id": "plain-value"}
    saga.do(TaskFailed(task.token, "declined", "card 4111-1111 is shut", '{"body":"raw"}', retryable=False))

    assert "sensitive" in saga.substitute("shop.other").message
    saga.operate("skip", justification="a-private-note")
    unwinding = encode([each for each in saga.records if each.type.startswith(("unwind.", "compensation."))])
    travelled = b"".join(each.SerializeToString() for each in saga.questions + saga.decisions)
    assert b"4111" not in unwinding + travelled + saga.plan.SerializeToString()
    assert b"raw" not in unwinding
    assert b"plain-value" not in travelled and b"a-private-note" not in travelled
    assert "is shut" in saga.plan.entries[0].error.message


def charge_with_lost_replies(charge, **policy):
    saga = Saga(chain(step("reserve"), charge, **policy))
    saga.succeed("reserve")
    saga.interrupt("charge", "timeout")
    return saga


@pytest.mark.parametrize(("action", "rollup"), [("retry", "completed"), ("skip", "partial")])
def test_an_unknown_outcome_is_never_reported_as_undone_until_an_operator_deals_with_it(action, rollup):
    saga = charge_with_lost_replies(step("charge", **BY_KEY))
    assert [task.node_id for task in saga.finish()] == ["reserve"]
    assert (saga.rollup, saga.entries[0]) == ("manual", ("charge", "held", "unknown-outcome"))
    assert saga.plan.entries[0].outcome_unknown

    saga.operate(action, justification="checked with the bank")
    saga.finish()
    assert saga.rollup == rollup


def test_the_disposition_says_whether_the_rest_waits_for_an_unknown_outcome():
    saga = charge_with_lost_replies(step("charge", **BY_KEY), exhaustedDisposition="manual-intervention")
    assert (saga.rollup, saga.tasks) == ("manual", [])
    saga.operate("retry")
    assert [task.node_id for task in saga.finish()] == ["charge", "reserve"]


def test_a_node_may_have_its_unknown_outcome_undone_unaided():
    saga = charge_with_lost_replies(
        step("charge", **BY_KEY) | {"settings": {"onUnknownOutcome": "compensate"}}
    )
    assert [task.node_id for task in saga.finish()] == ["charge", "reserve"]
    assert saga.rollup == "completed"


def test_an_outcome_is_known_only_if_the_node_declared_every_failure():
    charge = step("charge", **BY_KEY) | {"settings": {"retry": {"maxAttempts": 2, "backoffMs": 1}}}
    for first_declared, rollup in ((True, "none"), (False, "manual")):
        saga = Saga(chain(charge))
        saga.fail("charge", declared=first_declared)
        saga.wait(1)
        saga.fail("charge")
        assert (saga.status, saga.rollup) == ("failed", rollup)


def test_an_irreversible_effect_of_unknown_outcome_can_only_be_skipped():
    saga = charge_with_lost_replies({"id": "charge", "typeId": "shop.do", "irreversibleEffect": True})
    saga.finish()
    assert saga.rollup == "manual"
    assert saga.operate("retry").code == saga.substitute("shop.other").code == "run_state_conflict"
    saga.operate("skip", justification="it was never sent")
    assert saga.rollup == "partial"


def test_a_handled_failure_gets_a_plan_of_just_its_unknown_outcome_which_a_request_extends():
    charge = step("charge", **BY_KEY) | {"onError": {"run": "note", "then": "continue"}}
    saga = Saga(workflow(step("reserve") | {"next": "charge"}, charge, {"id": "note", "typeId": "core.noop"}))
    saga.succeed("reserve")
    saga.interrupt("charge", "timeout")
    assert (saga.status, saga.rollup) == ("completed", "manual")
    assert saga.entries == [("charge", "held", "unknown-outcome")]

    saga.operate("retry")
    saga.operate("request")
    assert [task.node_id for task in saga.tasks] == ["charge"]
    assert [task.node_id for task in saga.finish()] == ["charge", "reserve"]
    assert (saga.rollup, saga.plan.plan_version) == ("completed", 2)


def mapped(items, max_parallel=None, **policy):
    config = {"items": "inputs.items", "typeId": "shop.do"} | (
        {"maxParallel": max_parallel} if max_parallel else {}
    )
    each = step("each") | {"typeId": "core.map", "config": config, "inputs": {"n": "{{ item }}"}}
    return Saga(chain(each, BOOM, **policy), {"items": list(range(items))})


def test_each_item_of_a_map_is_undone_with_its_own_outputs_in_reverse_completion():
    saga = mapped(3)
    for item in (1, 2, 0):
        saga.succeed("each", {"id": f"item-{item}"}, item=item)
    undone = saga.finish()
    assert [(task.item, decode(task.inputs_json)["id"]) for task in undone] == [
        (item, f"item-{item}") for item in (0, 2, 1)
    ]
    assert len({task.effect_id for task in undone}) == 3


def test_an_items_inverse_is_told_its_item_and_index():
    each = step("each", inputMapping={"sku": "${item.sku}", "line": "line ${index}"})
    each |= {"typeId": "core.map", "config": {"items": "inputs.lines", "typeId": "shop.do"}}
    saga = Saga(chain(each, BOOM), {"lines": [{"sku": "a"}, {"sku": None}]})
    assert [decode(task.inputs_json) for task in saga.finish()] == [
        {"sku": None, "line": "line 1"},
        {"sku": "a", "line": "line 0"},
    ]


def test_a_repeated_approval_does_not_approve_the_next_item():
    saga = mapped(2, approvalScope="all")
    saga.forward()
    for _ in range(2):
        assert saga.refusal_of(ResolveInterrupt("each", "", '{"action":"accept"}', "ops-1", "once")) is None
        saga.finish()
    assert [state for _, state, _ in saga.entries] == ["completed", "awaiting-approval"]


def test_items_are_undone_no_wider_than_they_were_done():
    saga = mapped(7, max_parallel=3, orderingModel="dependency-graph")
    saga.forward()
    assert len(saga.tasks) == 3
    assert len(saga.finish()) == 7


@pytest.mark.parametrize("model", ["reverse-completion", "dependency-graph"])
def test_questions_after_planning_do_not_grow_with_the_plan(model):
    largest = []
    for items in (130, 600):
        saga = mapped(items, orderingModel=model)
        saga.core.checks = False
        saga.forward()
        while saga.tasks:
            saga.fail("each", item=saga.tasks[0].item, retryable=False)
        assert saga.rollup == "failed"
        largest.append(max(each.ByteSize() for each in saga.questions[1:]))
    assert largest[1] < 1.2 * largest[0] < 400


@pytest.mark.parametrize("model", ["reverse-completion", "dependency-graph"])
def test_each_visit_of_a_loop_is_undone_with_what_that_visit_recorded(model):
    mapping = {"own": "${nodes.hold.output.id}", "later": "${nodes.check.output.id}"}
    nodes = step("hold", inputMapping=mapping), step("check"), BOOM
    again = {
        "condition": {"type": "truthy", "left": "again"},
        "loopback": {"maxIterations": 5, "effects": "undo"},
    }
    definition = chain(*nodes, orderingModel=model)
    definition["edges"] = [{"id": "again", "sourceNodeId": "check", "targetNodeId": "hold"} | again]
    saga = Saga(definition)
    for visit in range(3):
        saga.succeed("hold", {"id": f"h{visit}"})
        saga.succeed("check", {"id": f"c{visit}", "again": visit < 2})

    assert len(saga.tasks) == 1
    assert [(task.node_id, task.visit, decode(task.inputs_json)) for task in saga.finish()] == [
        each
        for visit in (2, 1, 0)
        for each in (
            ("check", visit, {"id": f"c{visit}"}),
            ("hold", visit, {"own": f"h{visit}", "later": f"c{visit}"}),
        )
    ]


def diamond(model):
    saga = Saga(
        workflow(
            step("root") | {"next": ["left", "plain"]},
            step("left") | {"next": "boom"},
            {"id": "plain", "typeId": "core.noop", "next": "right"},
            step("right") | {"next": "boom"},
            step("reader") | {"inputs": {"id": "{{ run.outputs.left.id }}"}, "next": "boom"},
            BOOM,
            orderingModel=model,
        )
    )
    for name in ("root", "left", "reader", "right"):
        saga.succeed(name)
    return saga


def test_reverse_completion_undoes_one_at_a_time():
    saga = diamond("reverse-completion")
    for name in ("right", "reader", "left", "root"):
        assert [task.node_id for task in saga.tasks] == [name]
        saga.succeed(name)


def test_the_dependency_graph_follows_edges_and_reads_through_nodes_with_no_effect():
    saga = diamond("dependency-graph")
    for finishing, running in (
        ("reader", {"right", "reader"}),
        ("left", {"right", "left"}),
        ("right", {"right"}),
        ("root", {"root"}),
    ):
        assert {task.node_id for task in saga.tasks} == running
        saga.succeed(finishing)
    assert saga.rollup == "completed"
    assert {each["orderingModel"] for each in saga.payloads("compensation.")} == {"dependency-graph"}
