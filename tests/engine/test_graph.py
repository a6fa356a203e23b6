"""Edges, trigger rules, conditions, reads and skips."""

from itertools import pairwise, permutations, product

import pytest

from flowkeel.engine.commands import TaskFailed
from flowkeel.model.node_types import NodeType
from tests.support.core import core, edge, flow, parameter, start, work


def test_a_chain_is_eight_events_in_openwop_shapes():
    run = start(
        flow(work("a", next="b"), work("b", next="c"), work("c")), inputs={"n": 1}, principal="ops-1"
    ).finish()

    assert run.types() == ["run.started", *["node.started", "node.completed"] * 3, "run.completed"]
    assert len(run.log) == 8
    started, node_started, node_completed = (event.payload for event in run.events()[:3])
    subject = {
        "issuer": "urn:flowkeel:api-key",
        "subjectId": "ops-1",
        "tenant": "default",
        "lane": "api-key",
        "kind": "user",
    }
    assert started == {
        "workflowId": "main",
        "owner": {"tenant": "default", "subject": subject},
        "inputs": {"n": 1},
    }
    assert node_started == {"nodeId": "a", "typeId": "test.work", "attempt": 0}
    assert node_completed == {"nodeId": "a", "outputs": {"output": "a"}, "durationMs": 0}
    assert run.terminal == {"outputs": {"c": "c"}, "durationMs": 0}


RULES = {
    "all_success": lambda edges: "failed" not in edges and "live" in edges,
    "any_success": lambda edges: "live" in edges,
    "none_failed": lambda edges: "failed" not in edges,
    "all_complete": lambda edges: True,
    "any_failed": lambda edges: "failed" in edges,
}


@pytest.mark.parametrize("rule", RULES)
def test_fault_trigger_rules_mishandle_skipped_parents(rule):
    """Every mix of three sources' outcomes, in every order. `catch` keeps a failure from stopping the run."""
    taken = {"type": "equals", "left": "output", "right": "live"}
    edges = [edge(f"before-{source}", source, condition=taken) for source in "abc"]
    edges += [edge(source, "x", rule) for source in "abc"]
    edges += [edge(source, "catch", "all_complete") for source in "abc"]
    tasks = [work(name) for source in "abc" for name in (f"before-{source}", source)]
    definition = flow(*tasks, core("x", "noop"), core("catch", "noop"), edges=edges)
    for mix in product(("live", "dead", "failed"), repeat=3):
        for order in permutations(zip("abc", mix, strict=True)):
            run = start(definition)
            for source, outcome in order:
                run.succeed(f"before-{source}", "dead" if outcome == "dead" else "live")
                if outcome != "dead":
                    run.fail(source) if outcome == "failed" else run.succeed(source)
            assert run.status == "completed"
            assert run.statuses()["x"] == ("completed" if RULES[rule](mix) else "skipped"), order
            assert run.nodes_with("node.started").count("x") <= 1


def test_fault_a_tolerant_node_is_skipped_and_a_strict_one_stays_undecided():
    edges = [edge("a", "x", "none_failed"), edge("a", "y"), edge("b", "y"), edge("a", "z")]
    run = start(flow(work("a", disabled=True), *map(work, "bxyz"), edges=edges)).finish()

    assert run.nodes_with("node.skipped") == ["a", "z"]
    assert run.outputs == {"x": "x", "y": "y"}
    assert [run.node(each).reason for each in "az"] == ["it is disabled", "a was skipped"]


def test_fault_the_engine_waits_for_an_untaken_branch():
    branches = [{"when": "l", "target": "l"}, {"when": "r", "target": "r"}]
    optional = {"type": "connection", "nodeId": "r", "outputKey": "output", "optional": True}
    run = start(
        flow(
            core("switch", "conditional", {"expression": "inputs.side", "branches": branches}),
            work("l", next="j"),
            work("r", next="j"),
            core("j", "merge", {"strategy": "concat"}),
            work("needs", inputs={"x": "{{ run.outputs.r.output }}"}),
            work("may", inputs={"x": optional}),
        ),
        inputs={"side": "l"},
    )

    assert run.statuses()["needs"] == "skipped"
    assert run.node("needs").reason == "it reads r, which did not complete"
    assert run.node("r").reason == "switch did not choose this branch"
    assert run.given("may") == {}
    assert run.finish().outputs["j"] == ["l"]
    assert run.nodes_with("node.started").count("j") == 1


@pytest.mark.parametrize(
    ("condition", "value", "holds"),
    [
        ({"type": "truthy"}, [], True),
        ({"type": "truthy"}, 0, False),
        ({"type": "falsy"}, "", True),
        ({"type": "equals", "right": 1}, 1.0, True),
        ({"type": "equals", "right": 1}, True, False),
        ({"type": "notEquals", "right": None}, None, False),
        ({"type": "contains", "right": 2}, [1, 2], True),
        ({"type": "regex", "right": "^a+$"}, "ab", False),
        (
            {"type": "expression", "expression": "outputs.deep.value > 1 && run.outputs.a.deep.value < 3"},
            2,
            True,
        ),
    ],
)
def test_a_condition_tests_its_sources_outputs(condition, value, holds):
    condition = condition if "expression" in condition else {**condition, "left": "deep.value"}
    run = start(flow(work("a"), work("b"), edges=[edge("a", "b", condition=condition)]))
    run.succeed("a", {"deep": {"value": value}})

    assert run.running == (["b"] if holds else [])


def test_no_condition_holds_on_a_skipped_source():
    edges = [edge("a", kind, condition={"type": kind, "left": "ok"}) for kind in ("falsy", "truthy")]
    run = start(flow(work("a", disabled=True), work("falsy"), work("truthy"), edges=edges))

    assert (run.running, run.terminal["skippedTerminals"]) == ([], ["falsy", "truthy"])


def test_a_condition_that_cannot_be_evaluated_fails_the_run_and_guesses_no_route():
    broken = {"type": "expression", "expression": "outputs.missing > 1"}
    run = start(
        flow(work("a"), work("b"), work("c"), edges=[edge("a", "b", condition=broken), edge("a", "c")])
    ).finish()

    assert run.statuses() == {"a": "completed", "b": "skipped", "c": "skipped"}
    assert "a → b" in run.error["message"]


def test_a_read_holds_a_node_back_and_never_lets_it_in():
    never = {"type": "equals", "left": "output", "right": "never"}
    reads = {"x": "{{ run.outputs.slow.output }}"}
    edges = [edge("a", "held"), edge("a", "barred", condition=never)]
    run = start(
        flow(work("a"), work("slow"), work("held", inputs=reads), work("barred", inputs=reads), edges=edges)
    )
    run.succeed("a")

    assert run.running == ["slow"]
    assert run.node("held").reason == "waits for slow"
    run.succeed("slow", 7)
    assert run.running == ["held"]
    assert run.given("held") == {"x": 7}


def test_an_edge_carries_data_only_when_it_names_an_input():
    edges = [
        edge("a", "plain"),
        edge("a", "port", sourceOutput="n", targetInput="x"),
        edge("a", "whole", targetInput="x"),
        edge("a", "missing", sourceOutput="nope", targetInput="x"),
    ]
    run = start(flow(*map(work, ["a", "plain", "port", "whole", "missing"]), edges=edges))
    run.succeed("a", {"n": None, "m": 2})

    assert [run.given(each) for each in run.running] == [{}, {"x": None}, {"x": {"n": None, "m": 2}}, {}]


def test_two_edges_may_feed_one_input_but_neither_value_is_dropped_unseen():
    def paid(*sources, rule="all_success"):
        edges = [edge(name, "pay", rule, targetInput="cents") for name in "ab"]
        return start(flow(*sources, core("pay", "identity"), edges=edges)).finish()

    assert paid(work("a"), work("b", disabled=True)).outputs == {"pay": {"cents": "a"}}
    assert paid(work("a"), work("b"), rule="any_success").outputs == {"pay": {"cents": "a"}}
    both = paid(work("a"), work("b"))
    assert both.status == "failed"
    assert "'cents': expected a value from one edge, found one from a and one from b" in both.error["message"]


def test_results_are_data_and_are_never_evaluated_again():
    run = start(flow(work("a"), work("b", inputs={"x": "{{ run.outputs.a.output }}!"})), inputs={"secret": 1})
    run.succeed("a", "{{ inputs.secret }}")

    assert run.given("b") == {"x": "{{ inputs.secret }}!"}


def test_an_absent_value_inside_text_fails_the_node_without_a_call():
    run = start(flow(work("a", inputs={"x": "id {{ inputs.nope }}"})))

    assert (run.status, run.terminal["failedNodeId"], run.effects, run.ledger()) == ("failed", "a", [], [])


def test_an_error_route_reads_the_failure_and_the_run_completes():
    run = start(
        flow(
            work("a", next="b", onError="fix"),
            work("b"),
            work("fix", inputs={"why": "{{ run.outputs.a.error.code }}"}),
        )
    )
    run.fail("a", code="declined")

    assert run.given("fix") == {"why": "declined"}
    assert run.finish().terminal["x-handledFailures"] == [{"nodeId": "a", "code": "declined"}]
    assert (run.status, run.node("b").reason) == ("completed", "a failed")


def test_an_error_routes_condition_picks_the_failures_that_it_handles():
    declined = {"type": "equals", "left": "error.code", "right": "declined"}
    definition = flow(work("a"), work("fix"), edges=[edge("a", "fix", "any_failed", condition=declined)])
    handled, unhandled = start(definition), start(definition)
    handled.fail("a", code="declined")
    unhandled.fail("a", code="other")

    assert (handled.running, unhandled.status) == (["fix"], "failed")


def test_a_failure_is_unhandled_as_soon_as_its_last_route_is_lost():
    edges = [edge("a", "either", "any_success"), edge("b", "either", "any_success")]
    run = start(flow(work("a"), work("b"), work("either"), work("other"), edges=edges))
    run.fail("a")
    assert run.state.stop is None

    run.fail("b")
    assert run.node("other").reason == "it was asked to stop"
    assert run.finish().terminal["failedNodeId"] == "a"


def test_the_loser_of_an_any_success_is_awaited_and_its_failure_is_handled():
    edges = [edge("a", "either", "any_success"), edge("b", "either", "any_success")]
    run = start(flow(work("a"), work("b"), core("either", "noop"), edges=edges))
    run.succeed("a")
    assert (run.status, run.statuses()["either"]) == ("running", "completed")

    run.send(TaskFailed(run.task("b").token, "boom", ""))
    assert run.status == "completed"


def test_max_parallel_starts_nodes_in_plan_order_and_a_gate_holds_no_place():
    run = start(flow(core("gate", "approvalGate"), *map(work, "cab"), settings={"maxParallel": 2}))

    assert run.running == ["c", "a"]
    assert run.node("b").reason == "the run is at its maxParallel of 2"
    run.succeed("a")
    assert run.running == ["c", "b"]


SKIPPER = NodeType(
    "test.skipper",
    parameters={
        "other": parameter(required=True),
        "event": parameter({"type": ["string", "null"]}, required=True, when_missing="skip"),
    },
)


def skipper_flow():
    inputs = {"event": "{{ inputs.event }}", "other": "{{ inputs.other }}"}
    reader = work("notify", inputs={"x": "{{ run.outputs.on_insert.output }}"})
    return flow({"id": "on_insert", "typeId": "test.skipper", "inputs": inputs}, reader, work("unrelated"))


def test_a_missing_skip_parameter_skips_like_an_untaken_branch_whatever_else_is_missing():
    run = start(skipper_flow(), types=[SKIPPER]).finish()

    assert [(each["nodeId"], each["reason"], each["x-cause"]) for each in run.payloads("node.skipped")] == [
        ("on_insert", "branch_not_active", "parameter-missing"),
        ("notify", "branch_not_active", "read-unavailable"),
    ]
    assert (run.status, run.nodes_with("node.started")) == ("completed", ["unrelated"])


def test_null_is_supplied_so_it_never_skips_and_a_missing_plain_parameter_fails():
    assert (
        start(skipper_flow(), types=[SKIPPER], inputs={"event": None, "other": 1}).given("on_insert")["event"]
        is None
    )
    assert (
        start(skipper_flow(), types=[SKIPPER], inputs={"event": None}).error["code"]
        == "flowkeel.missing_parameter"
    )


def test_a_long_chain_and_a_long_skip_cascade_need_no_recursion():
    names = [f"n{number}" for number in range(1500)]
    links = [edge(source, target) for source, target in pairwise(names)]
    for disabled, outcome in ((False, "completed"), (True, "skipped")):
        nodes = [core(name, "noop", disabled=disabled and name == "n0") for name in names]
        assert start(flow(*nodes, edges=links)).nodes_with(f"node.{outcome}") == names
