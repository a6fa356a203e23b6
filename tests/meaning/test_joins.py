"""Guards hold, failures block the joins below them, and an error route says how the run ends."""

import pytest

from flowkeel.sdk import NodeError, SkipIfMissing, node
from tests.meaning.support import UNDO, call, choice, edge, flow, issues, n, ran, wait, work

CHECK = n("check", "core.identity", inputs={"ok": "{{ inputs.ok }}", "gift": "{{ inputs.gift }}"})


@pytest.mark.parametrize("rule", ["all_success", "none_failed", "all_complete"])
@pytest.mark.parametrize("ok", [True, False])
def test_a_plain_edge_does_not_bypass_a_guard(flowkeel, rule, ok):
    edges = [edge("check", "charge", "ok", triggerRule=rule), edge("prepare", "charge", triggerRule=rule)]
    flowkeel.register(flow(CHECK, n("prepare"), work("charge"), edges=edges))
    run = flowkeel.run("w", {"ok": ok})
    assert ran(flowkeel) == ["charge"] * ok
    assert ok or run.nodes["charge"].reason == "the condition on its edge from check did not hold"


def test_a_guard_that_never_ran_does_not_hold(flowkeel):
    nodes = CHECK | {"disabled": True}, n("prepare", next="charge"), work("charge")
    flowkeel.register(flow(*nodes, edges=[edge("check", "charge", "!ok")]))
    flowkeel.run("w")
    assert ran(flowkeel) == []


@pytest.mark.parametrize(
    ("risk", "expected"), [("low", ["ship"]), ("high", ["review", "ship"]), ("fraud", [])]
)
def test_another_arm_of_the_same_decision_may_lead_to_a_guarded_node(flowkeel, risk, expected):
    route = choice("route", "inputs.risk", low="ship", high="review")
    flowkeel.register(flow(route, work("review", next="ship"), n("pack", next="ship"), work("ship")))
    flowkeel.run("w", {"risk": risk})
    assert ran(flowkeel) == expected


def test_two_unrelated_guards_must_say_whether_both_are_needed(flowkeel):
    def both(**rule):
        edges = [edge("check", "ship", "ok", **rule), edge("stock", "ship", "ok", **rule)]
        return flow(CHECK, n("stock", "core.identity", inputs={"ok": True}), work("ship"), edges=edges)

    [issue] = issues(flowkeel, both())
    assert (issue.kind, issue.path, "any_success" in issue.hint) == ("mixed_trigger_rules", "edges[0]", True)
    for rule, skipped in (("all_success", ["ship"]), ("any_success", [])):
        flowkeel.register(both(triggerRule=rule))
        assert flowkeel.run("w", {"ok": False}).skipped == skipped


def test_a_route_that_tests_something_else_is_no_alternative_to_a_guard(flowkeel):
    edges = [edge("check", "ship", "ok"), edge("check", "wrap", "gift")]
    [issue] = issues(flowkeel, flow(CHECK, work("wrap", next="ship"), work("ship"), edges=edges))
    assert issue.kind == "mixed_trigger_rules"


@pytest.mark.parametrize("rule", ["all_success", "none_failed"])
def test_a_failure_blocks_a_join_at_any_distance(flowkeel, rule):
    nodes = (
        work("charge", next="a", onError="alert"),
        n("alert"),
        n("a", next="b"),
        n("b"),
        n("pack"),
        work("ship"),
    )
    flowkeel.register(flow(*nodes, edges=[edge(each, "ship", triggerRule=rule) for each in ("b", "pack")]))
    flowkeel.fail("charge", "declined")
    run = flowkeel.run("w")
    assert (ran(flowkeel), run.nodes["ship"].reason) == (["charge"], "charge failed")


def test_one_nodes_fallback_does_not_lead_past_anothers_failure(flowkeel):
    quote = work("quote", next="receipt", onError="ship")
    charge = work("charge", next="receipt", onError="alert")
    flowkeel.register(flow(quote, charge, n("alert"), n("receipt", next="ship"), work("ship")))
    flowkeel.fail("quote", "down")
    flowkeel.delay("charge", minutes=5)
    assert flowkeel.run("w").completed == ["charge", "ship"]

    flowkeel.fail("charge", "declined")
    assert "ship" in flowkeel.run("w").skipped


def test_fallbacks_may_follow_one_another(flowkeel):
    nodes = work("a", next="go", onError="b"), work("b", next="go", onError="c"), work("c", next="go")
    flowkeel.register(flow(work("hold", compensation=UNDO, next="a"), *nodes, work("go")))
    flowkeel.fail("a", "down")
    flowkeel.fail("b", "down")
    run = flowkeel.run("w")
    assert (run.status, run.completed, run.undone) == ("completed", ["hold", "c", "go"], [])


def order(route, **more):
    nodes = work("charge", compensation=UNDO, next="ship"), work("ship", **route), work("alert", next="log")
    return flow(*nodes, work("log"), **more)


@pytest.mark.parametrize(
    ("definition", "path"),
    [
        (order({"onError": "alert"}), "nodes[1].onError"),
        (order({}, edges=[edge("ship", "alert", triggerRule="any_failed")]), "edges[0]"),
        (order({}, edges=[edge("ship", "alert", triggerRule="all_complete")]), "edges[0]"),
    ],
)
def test_a_route_that_would_turn_the_undo_off_must_say_so(flowkeel, definition, path):
    [issue] = issues(flowkeel, definition)
    assert (issue.path, "charge not undone" in issue.message, "then: fail" in issue.hint) == (
        path,
        True,
        True,
    )


def test_a_childs_route_may_not_turn_its_parents_undo_off_unasked(flowkeel):
    child = flow(work("ship", onError="alert"), work("alert"), id="child")
    flowkeel.register(child, flow(call("down", "child"), id="middle"))
    [issue] = issues(flowkeel, flow(work("charge", compensation=UNDO, next="c"), call("c", "middle")))
    assert "ship in child" in issue.message


def test_a_route_needs_no_choice_where_nothing_is_at_stake(flowkeel):
    charge = work("charge", compensation=UNDO, next="keep", onError="alert")
    nodes = charge, n("keep", "core.commit", next="ship"), work("ship", onError="alert"), work("alert")
    flowkeel.register(flow(*nodes))
    flowkeel.fail("ship", "lost")
    assert flowkeel.run("w").status == "completed"


@pytest.mark.parametrize("alert_fails", [False, True])
def test_then_fail_runs_the_route_and_then_undoes_and_can_be_resumed(flowkeel, alert_fails):
    flowkeel.register(order({"onError": {"run": "alert", "then": "fail"}}))
    flowkeel.fail("ship", "undeliverable")
    if alert_fails:
        flowkeel.fail("alert", "no_pager")
    run = flowkeel.run("w")
    assert ran(flowkeel) == ["charge", "ship", "alert", "log"][: 4 - alert_fails]
    assert (run.status, run.error.code, run.failed_node_id) == ("failed", "undeliverable", "ship")
    assert run.undone == ["charge"]


def test_then_fail_does_not_wait_for_other_branches_and_a_resume_tries_the_node_again(flowkeel):
    flowkeel.register(
        flow(work("ship", onError={"run": "alert", "then": "fail"}), work("alert"), wait("paid"))
    )
    flowkeel.fail("ship", "undeliverable", times=1)
    run = flowkeel.run("w")
    assert run.status == "failed"
    assert run.fork("resume").signal("paid", {}).status == "completed"
    assert ran(flowkeel) == ["ship", "alert", "ship"]


def test_then_continue_keeps_the_effects(flowkeel):
    flowkeel.register(order({"onError": {"run": "alert", "then": "continue"}}))
    flowkeel.fail("ship", "undeliverable")
    run = flowkeel.run("w")
    assert (run.status, run.undone) == ("completed", [])


@pytest.mark.parametrize(
    ("settings", "own", "error", "attempts"),
    [
        ({}, {}, NodeError("busy", retryable=True), 5),
        ({}, {}, NodeError("no"), 1),
        ({}, {}, TimeoutError, 1),
        ({"maxRetries": 0}, {}, NodeError("busy", retryable=True), 1),
        ({}, {"retry": {"maxAttempts": 2}}, NodeError("busy", retryable=True), 2),
    ],
)
def test_only_a_failure_that_calls_itself_retryable_gets_the_default(
    flowkeel, settings, own, error, attempts
):
    flowkeel.register(flow(work("a", settings=own), settings=settings))
    flowkeel.fail("a", error)
    assert (flowkeel.run("w").status, len(ran(flowkeel))) == ("failed", attempts)


@node("t.on_event")
def on_event(event: SkipIfMissing[dict], subject: str = "") -> dict:
    return event


@node("t.needs")
def needs(a: dict, b: dict) -> None: ...


OTHER = edge("other", "reader", targetInput="b")
LISTENER = n(
    "e", "t.on_event", inputs={"event": "{{ inputs.event }}", "subject": "ref {{ inputs.event.ref }}"}
)
CHILD = flow(n("x"), id="child", variables=[{"name": "a", "required": True}, {"name": "b"}])


@pytest.mark.parametrize(
    ("reader", "edges"),
    [
        (n("reader", "t.needs"), [edge("e", "reader", targetInput="a"), OTHER]),
        (call("reader", "child"), [edge("e", "reader", targetInput="a"), OTHER]),
        (
            n("reader", "t.needs", inputs={"a": {"x": "ref {{ run.outputs.e.ref }}"}}),
            [OTHER, edge("other", "reader", triggerRule="any_failed")],
        ),
    ],
    ids=["wire", "child", "read-on-an-error-route"],
)
def test_a_node_that_skips_for_a_missing_parameter_fails_none_of_its_readers(flowkeel, reader, edges):
    flowkeel.register(flow(LISTENER, work("other"), reader, edges=edges), CHILD, nodes=[on_event, needs])
    run = flowkeel.run("w")
    assert (run.status, run.skipped) == ("completed", ["e", "reader"])
    assert run.nodes["reader"].reason == "it reads e, which did not complete"
    assert flowkeel.run("w", {"event": {}}).error.code == "flowkeel.expression_failed"
