"""Bounded loops."""

import pytest

from flowkeel.engine.effects import RunTask
from flowkeel.model.errors import FlowkeelError
from tests.support.core import core, edge, flow, start, work

AGAIN = {"type": "equals", "left": "output", "right": "again"}
REFINE = {"action": "refine", "refineFeedback": {"scope": "whole"}}


def back(source, target, iterations=3, rule="all_success", condition=AGAIN, **loopback):
    return edge(source, target, rule, condition=condition, loopback={"maxIterations": iterations, **loopback})


def polling(caps=None, **loopback):
    nodes = [work("setup", next="poll"), work("poll", next=["check", "side"]), work("check", next="done")]
    leaves = [work("side", inputs={"last": "{{ run.outputs.poll.output }}"}), work("done")]
    run = start(flow(*nodes, *leaves, edges=[back("check", "poll", **loopback)]), caps=caps)
    run.succeed("setup")
    return run


def visit(run, verdict, polled=None):
    run.succeed("poll", polled)
    assert run.running == ["check"]
    run.succeed("check", verdict)


def test_each_visit_is_a_new_execution_and_edges_out_settle_when_the_loop_ends():
    run = polling()
    for number, verdict in enumerate(["again", "again", "stop"]):
        assert run.node("side").reason == "waits for poll (in a loop)"
        visit(run, verdict, number)

    polls = [task for task in run.effects_of(RunTask) if task.node_id == "poll"]
    assert ([task.visit for task in polls], len({task.effect_id for task in polls})) == ([0, 1, 2], 3)
    assert (run.running, run.given("side")) == (["side", "done"], {"last": 2})
    assert (run.finish().status, run.nodes_with("node.started").count("setup")) == ("completed", 1)


def test_an_exhausted_loop_fails_the_run_or_withdraws_its_edge():
    failing, withdrawing = polling(iterations=1), polling(iterations=1, onExhausted="withdraw")
    for run in (failing, withdrawing) * 2:
        visit(run, "again")

    assert [type for type in failing.types() if type.startswith(("workflow", "cap"))] == [
        "workflow.loopback-limit",
        "cap.breached",
    ]
    assert (failing.error["code"], failing.terminal["failedNodeId"]) == ("loop_limit_exceeded", "check")
    assert withdrawing.finish().status == "completed"


@pytest.mark.parametrize(
    ("caps", "kind"),
    [({"maxLoopIterations": 1}, "loop-iterations"), ({"recursionLimit": 5}, "node-executions")],
)
def test_the_runs_own_caps_bound_a_loop(caps, kind):
    run = polling(caps)
    visit(run, "again")
    visit(run, "again")

    assert [each["kind"] for each in run.payloads("cap.breached")] == [kind]


def test_a_gate_hands_back_its_rounds_and_stops_offering_refine():
    loopback = {"on": "refine", "maxIterations": 2, "historyInput": "rounds"}
    gate = core("gate", "approvalGate", {"actions": ["accept", "refine"]}, next="apply")
    run = start(
        flow(
            work("draft", next="gate"), gate, work("apply"), edges=[edge("gate", "draft", loopback=loopback)]
        )
    )
    for rounds in range(2):
        assert [each["action"] for each in run.given("draft")["rounds"]] == ["refine"] * rounds
        run.finish().answer("gate", REFINE)
    with pytest.raises(FlowkeelError, match=r"expected one of accept$"):
        run.finish().answer("gate", REFINE)

    run.answer("gate", {"action": "accept"})
    assert len({each["key"] for each in run.payloads("interrupt.requested")}) == 3
    assert run.running == ["apply"]


def test_a_repeated_answer_does_not_answer_the_next_visit():
    gate = core("gate", "approvalGate", {"actions": ["accept", "refine"]})
    run = start(flow(gate, edges=[edge("gate", "gate", loopback={"maxIterations": 5})]))
    run.answer("gate", REFINE, request_id="first")
    repeat = run.answer("gate", REFINE, request_id="first")
    assert (repeat.records, repeat.reply) == ([], "waiting-approval")

    with pytest.raises(FlowkeelError, match="already used for a different answer"):
        run.answer("gate", {"action": "reject"}, request_id="first")
    assert run.answer("gate", REFINE, "ops-2", request_id="first").records
    for _ in range(2):
        assert run.answer("gate", {"action": "accept"}, request_id="last").reply == "completed"
    assert run.fork("replay").events("replay.diverged") == []


def test_loops_nest_and_state_crosses_visits_in_variables():
    def until(limit, name):
        return {"type": "expression", "expression": f"vars.{name} < {limit}"}

    run = start(
        flow(
            core("outer", "setVariable", inputs={"i": "{{ vars.i + 1 }}", "j": 0}, next="inner"),
            core(
                "inner",
                "setVariable",
                inputs={"j": "{{ vars.j + 1 }}", "total": "{{ vars.total + 1 }}"},
                next="tail",
            ),
            core("tail", "noop", next="sum"),
            core("sum", "transform", {"expression": "vars.total"}),
            edges=[
                back("inner", "inner", condition=until(4, "j")),
                back("tail", "outer", condition=until(3, "i")),
            ],
            variables=[{"name": name, "defaultValue": 0} for name in ("i", "j", "total")],
        )
    )

    assert run.outputs == {"sum": 12}
    assert run.nodes_with("node.completed").count("tail") == 3


def test_a_conditionals_branch_may_loop_back():
    branches = [{"when": True, "target": "count", "loopback": {"maxIterations": 5}}]
    run = start(
        flow(
            core("count", "setVariable", inputs={"n": "{{ vars.n + 1 }}"}, next="more"),
            core(
                "more", "conditional", {"expression": "vars.n < 3", "branches": branches, "default": "done"}
            ),
            core("done", "transform", {"expression": "vars.n"}),
            variables=[{"name": "n", "defaultValue": 0}],
        )
    )

    assert run.outputs == {"done": 3}


def test_a_loop_in_an_untaken_branch_does_not_spin():
    edges = [back("a", "a", condition={"type": "falsy", "left": "done"})]
    run = start(flow(work("off", disabled=True, next="a"), work("a"), edges=edges))

    assert (run.status, run.nodes_with("node.skipped"), run.outputs) == ("completed", ["off", "a"], {})
    assert "skippedTerminals" not in run.terminal


@pytest.mark.parametrize(
    ("route", "last", "status"),
    [({}, "fails", "failed"), ({"onError": "fix"}, "fails", "completed"), ({}, "works", "completed")],
)
def test_a_loop_may_repeat_on_failure_and_only_the_latest_outcome_counts(route, last, status):
    edges = [back("a", "a", 1, "any_failed", None, onExhausted="withdraw")]
    run = start(flow(work("a", **route), core("fix", "noop"), edges=edges))
    run.fail("a")
    run.fail("a") if last == "fails" else run.succeed("a")

    assert (run.status, "x-handledFailures" in run.terminal) == (status, bool(route))


def test_a_fresh_visit_never_erases_a_failure_that_nothing_handled():
    edges = [edge("skipped", "check", "all_complete"), back("check", "a")]
    run = start(
        flow(
            work("a", next="skipped", onError="outside"),
            work("skipped"),
            work("check"),
            work("outside"),
            edges=edges,
        )
    )
    run.fail("a")
    run.succeed("check", "again")

    assert (run.status, run.terminal["failedNodeId"]) == ("failed", "a")


def test_each_visit_is_undone_with_its_own_outputs():
    undo = {
        "nodeTypeId": "test.work",
        "inputMapping": {"id": "${nodes.book.output.output}", "why": "${nodes.check.output.output}"},
    }
    run = start(
        flow(
            work("book", compensation=undo, next="check"),
            work("check", next="stop"),
            core("stop", "fail"),
            edges=[back("check", "book", effects="undo")],
        )
    )
    for number, verdict in enumerate(["again", "enough"]):
        run.succeed("book", number)
        run.succeed("check", verdict)
    run.finish()

    assert [task.inputs_json for task in run.effects_of(RunTask)[4:]] == [
        '{"id":1,"why":"enough"}',
        '{"id":0,"why":"again"}',
    ]
