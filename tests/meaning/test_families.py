"""What a run's budgets, slot, variables and end mean for its children."""

import pytest

from tests.meaning.support import UNDO, call, choice, edge, flow, n, ran, wait, work

THREE = flow(work("a", next="b"), work("b", next="c"), work("c"), id="three")


def each(workflow, count, id="each"):
    return n(id, "core.map", config={"items": str(list(range(count))), "workflowId": workflow})


def run_with(flowkeel, inputs=None, **caps):
    return flowkeel.client.run("w", inputs, configurable={"version": 1, "run": caps})


@pytest.mark.parametrize(("limit", "status"), [(21, "completed"), (20, "failed"), (9, "failed")])
def test_the_limit_on_executions_counts_every_child_exactly(flowkeel, limit, status):
    flowkeel.register(flow(each("three", 5)), THREE)
    result = run_with(flowkeel, recursionLimit=limit)
    assert result.status == status
    assert len(ran(flowkeel)) <= limit - 6
    assert status == "completed" or result.error.code == "recursion_limit_exceeded"
    assert {child.status for child in flowkeel.runs("three")} <= {"completed", "cancelled"}


@pytest.mark.parametrize("limit", [40, 1200])
def test_a_workflow_that_calls_itself_twice_is_stopped_by_its_budget(flowkeel, limit):
    absorbing = {"onChildFailure": "absorb"}
    flowkeel.register(flow(work("a", next=["l", "r"]), call("l", "w", absorbing), call("r", "w", absorbing)))
    assert run_with(flowkeel, recursionLimit=limit).error.code == "recursion_limit_exceeded"
    assert limit // 20 <= len(ran(flowkeel)) <= limit


def test_what_children_were_lent_and_do_not_need_is_no_breach(flowkeel):
    unused = [work(f"u{number}", disabled=True) for number in range(300)]
    flowkeel.register(flow(each("sparse", 10)), flow(work("a"), *unused, id="sparse"))
    assert run_with(flowkeel, recursionLimit=1400).status == "completed"


@pytest.mark.parametrize(("limit", "status"), [(6, "completed"), (5, "failed")])
def test_the_limit_on_loop_rounds_counts_grandchildren(flowkeel, limit, status):
    looping = flow(
        work("a"), edges=[edge("a", "a", loopback={"maxIterations": 3, "onExhausted": "withdraw"})], id="loop"
    )
    flowkeel.register(flow(each("middle", 2)), flow(call("c", "loop"), id="middle"), looping)
    result = run_with(flowkeel, maxLoopIterations=limit)
    assert (result.status, len(ran(flowkeel)) <= limit + 2) == (status, True)
    assert status == "completed" or result.error.code == "loop_limit_exceeded"


def test_a_child_goes_on_while_its_parent_is_paused_or_after_it_was_let_go(flowkeel):
    child = flow(wait("go", next="a"), work("a", next="more"), wait("more", next="b"), work("b"), id="child")
    flowkeel.register(flow(call("c", "child", {"propagateCancellation": False})), child)
    handle = flowkeel.client.start("w", configurable={"version": 1, "run": {"recursionLimit": 10}})
    parent = flowkeel.get_run(handle.run_id).wait().pause()
    parent.children[0].signal("go", {})
    assert ran(flowkeel) == ["a"]
    assert parent.cancel().children[0].signal("more", {}).status == "completed"


def test_a_child_runs_in_the_place_that_its_ancestor_holds(flowkeel):
    route = choice("route", "inputs.level", "pay", top="down")
    nodes = route, call("down", "middle"), wait("pay")
    middle = flow(call("again", "w", inputs={"level": "bottom"}), id="middle")
    flowkeel.register(flow(*nodes, settings={"concurrency": {"limit": 1}}), middle)
    first, second = flowkeel.run("w", {"level": "top"}), flowkeel.run("w", {"level": "bottom"})
    assert second.status == "pending"
    first.children[0].children[0].signal("pay", {})
    assert (first.status, second.status) == ("completed", "waiting-external")


def test_a_variable_that_the_child_left_unset_is_unset_in_the_parent(flowkeel):
    mapped = call("c", "child", {"outputMapping": {"approved": "verdict"}}, next="seen")
    seen = n("seen", "core.transform", config={"expression": "has(vars.approved)"})
    variables = [{"name": "approved", "defaultValue": True}]
    flowkeel.register(flow(mapped, seen, variables=variables), flow(n("x"), id="child"))
    run = flowkeel.run("w")
    assert run.outputs == run.fork("replay").outputs == {"seen": False}


def ending_beside(flowkeel, child):
    stop = wait("stop", next="end"), n("end", "core.end")
    flowkeel.register(flow(call("c", "middle"), *stop), flow(each("child", 2), id="middle"), child)
    return flowkeel.start("w")


def test_an_end_ends_children_at_any_depth_and_undoes_nothing(flowkeel):
    charge = work("charge", compensation=UNDO, next="paid")
    run = ending_beside(flowkeel, flow(charge, wait("paid", next="ship"), work("ship"), id="child"))
    assert run.signal("stop", {}).status == "completed"
    assert [child.status for child in flowkeel.runs("child")] == ["cancelled"] * 2
    assert (ran(flowkeel), flowkeel.calls("t.undo")) == (["charge"] * 2, [])

    run.request_compensation()
    assert len(flowkeel.calls("t.undo")) == 2


@pytest.mark.parametrize(
    ("then", "status", "undos"),
    [("works", "completed", 0), ("fails", "failed", 2), ("cancel", "cancelled", 2)],
)
def test_after_an_end_a_childs_task_finishes_and_its_failure_counts(flowkeel, then, status, undos):
    flowkeel.delay("ship", hours=1)
    if then == "fails":
        flowkeel.fail("ship", "lost")
    run = ending_beside(
        flowkeel, flow(work("charge", compensation=UNDO, next="ship"), work("ship"), id="child")
    )
    flowkeel.client.signal(run.snapshot.run_id, "stop")
    run.cancel() if then == "cancel" else run.wait()
    assert (run.status, len(flowkeel.calls("t.undo"))) == (status, undos)
