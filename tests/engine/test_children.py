"""Child runs and maps."""

import pytest

from flowkeel.engine import machine, views
from flowkeel.engine.commands import Answered, Cancel, ChildEnded, ChildRefused, Pause, Resume, Tick
from flowkeel.engine.effects import RunTask, Send, StopTask
from flowkeel.model.errors import Failure
from flowkeel.model.limits import Limits
from flowkeel.model.node_types import NodeType
from tests.support.core import RUN_ID, UNDO, core, edge, flow, parameter, retry, start, whole, work

CHILD = flow(work("ship"), id="child")


def call(**config):
    return core("call", "subWorkflow", {"workflowId": "child", **config})


def test_a_child_takes_and_gives_variables():
    child = flow(
        core("set", "setVariable", inputs={"result": "{{ vars.given + vars.direct }}"}),
        id="child",
        variables=[{"name": name} for name in ("given", "direct", "result", "never")]
        + [{"name": "unset", "defaultValue": 1}],
    )
    node = call(
        inputMapping={"given": "mine", "unset": "empty"}, outputMapping={"got": "result", "empty": "never"}
    )
    variables = [{"name": "mine", "defaultValue": 1}, {"name": "empty"}, {"name": "got"}]
    run = start(flow(node | {"inputs": {"direct": 2}}, variables=variables), child, principal="ops-1")
    assert run.summary.busy is False
    started = run.child("call")
    run.collect(started)

    assert started.state.variables == {"given": 1, "direct": 2, "result": 3}
    assert (started.state.parent_id, started.state.principal) == (RUN_ID, "ops-1")
    assert run.state.variables == {"mine": 1, "got": 3}
    assert run.outputs == {
        "call": {"childRunId": started.state.run_id, "childStatus": "completed", "childOutputs": {"set": {}}}
    }


def test_a_child_that_reached_no_terminal_has_not_failed():
    run = start(flow(call()), flow(core("a", "noop", onError="b"), work("b"), id="child"))
    run.collect(run.child("call"))

    assert (run.outputs["call"]["childStatus"], run.outputs["call"]["childSkippedTerminals"]) == (
        "completed",
        ["b"],
    )


def test_a_parent_still_maps_such_a_childs_variables_and_may_route_on_its_skipped_terminals():
    variables = [{"name": "set", "defaultValue": 1}, {"name": "unset"}]
    child = flow(work("off", disabled=True), id="child", variables=variables)
    mapping = {"workflowId": "child", "outputMapping": {"a": "set", "b": "unset"}}
    route = edge("call", "stop", condition={"type": "truthy", "left": "childSkippedTerminals"})
    run = start(flow(core("call", "subWorkflow", mapping), core("stop", "fail"), edges=[route]), child)
    run.collect(run.child("call"))

    assert (run.state.variables, run.terminal["failedNodeId"]) == ({"a": 1}, "stop")


def test_fault_a_child_finishing_during_its_own_launch():
    run = start(flow(call()), flow(core("constant", "transform", {"expression": "42"}), id="child"))
    assert (
        list(machine.outstanding(whole(machine.rebuild(RUN_ID, run.state.program, run.log)))) == run.effects
    )
    child = run.child("call")
    run.collect(child)

    assert run.collect(child).records == []
    assert run.outputs["call"]["childOutputs"] == {"constant": 42}


@pytest.mark.parametrize(("given", "seen"), [({}, 5), ({"n": None}, None), ({"n": 0}, 0)])
def test_fault_null_is_confused_with_missing(given, seen):
    types = [NodeType("test.five", parameters={"n": parameter({"type": ["integer", "null"]}, default=5)})]
    child = flow({"id": "use", "typeId": "test.five", "inputs": {"n": "{{ inputs.n }}"}}, id="child")
    parent = flow(call() | {"inputs": {"n": "{{ inputs.n }}"}})

    assert start(child, inputs=given, types=types).given("use") == {"n": seen}
    assert start(parent, child, inputs=given, types=types).child("call").given("use") == {"n": seen}


@pytest.mark.parametrize(("policy", "status"), [("fail-parent", "failed"), ("absorb", "completed")])
def test_a_failed_child_is_never_retried_and_its_variables_are_not_copied(policy, status):
    child = CHILD | {"variables": [{"name": "result", "defaultValue": 1}]}
    run = start(
        flow(call(onChildFailure=policy, outputMapping={"got": "result"}), settings={"maxRetries": 3}), child
    )
    started = run.child("call")
    started.fail("ship")
    run.collect(started)

    assert (run.status, run.state.variables, started.summary.attention) == (status, {}, 0)
    assert "it broke" in str(run.terminal)


def test_a_cancel_reaches_the_child_which_is_awaited():
    run = start(flow(call()), CHILD)
    child = run.child("call")
    run.send(Cancel())
    run.wait(3_600_000)
    (sent,) = run.effects_of(Send)
    assert (run.status, list(machine.outstanding(run.state))[-1]) == ("cancelling", sent)

    child.send(sent.command)
    run.collect(child.finish())
    assert (child.terminal["reason"], child.terminal["parentRunId"]) == ("parent-cancelled", RUN_ID)
    assert (run.status, run.statuses()) == ("cancelled", {"call": "cancelled"})


def test_a_child_that_takes_no_cancellation_is_let_go():
    run = start(flow(call(propagateCancellation=False)), CHILD)

    [child_id] = run.children
    run.send(Cancel())
    assert (run.status, run.effects_of(Send)) == ("cancelling", [Send(child_id, Tick(), child_id)])

    run.send(Answered(child_id))
    assert (run.status, run.children) == ("cancelled", {})


def test_a_child_that_is_refused_or_too_deep_fails_its_node():
    refused = start(flow(call()), CHILD)
    refused.send(ChildRefused(next(iter(refused.children)), Failure("validation_error", "inputs.n is wrong")))
    deep = start(flow(call()), CHILD, parent_id="default/rparent", depth=32)

    assert refused.error["message"] == "child could not start: inputs.n is wrong"
    assert (deep.error["details"]["limitName"], deep.effects) == ("child_depth", [])


def test_a_sensitive_variable_crosses_to_a_child_and_back_unseen():
    secret = [{"name": "key", "sensitive": True}]
    node = call(inputMapping={"key": "key"}, outputMapping={"back": "key"})
    parent = flow(node, variables=[*secret, {"name": "back", "sensitive": True}])
    run = start(parent, flow(core("in", "input"), id="child", variables=secret), inputs={"key": "hunter2"})
    child = run.child("call")
    run.collect(child)

    assert run.state.variables["back"] == "hunter2"
    assert "hunter2" not in run.all_that_is_shown() + child.all_that_is_shown()


def mapped(items, node=None, config=None, **fields):
    config = {"items": "inputs.items", "typeId": "test.work", **(config or {})}
    node = core("each", "map", config, **{"inputs": {"v": "{{ item }}", "at": "{{ index }}"}, **(node or {})})
    return start(flow(node), inputs={"items": items}, **fields)


def open_items(run):
    return [task.item for task in run.tasks.values()]


def test_fault_a_dynamic_join_fires_early_or_never():
    run = mapped(list(range(40)), config={"maxParallel": 3})
    while run.tasks:
        assert len(run.tasks) == min(3, 40 - run.node("each").items_settled)
        assert run.events("node.completed") == []
        item = open_items(run)[-1]
        assert run.given("each", item) == {"v": item, "at": item}
        run.succeed("each", item * 2, item)

    assert run.outputs == {"each": list(range(0, 80, 2))}
    assert len({task.effect_id for task in run.effects_of(RunTask)}) == 40


def test_a_map_of_nothing_completes_and_bad_items_fail_it():
    assert mapped([]).outputs == {"each": []}
    assert mapped({"a": 1}).error["message"] == "items: expected an array, found object"
    assert mapped([1, 2, 3], limits=Limits(map_items=2)).error["details"]["limitName"] == "map_items"


def test_a_whole_map_is_charged_before_any_item_starts():
    run = mapped([1] * 10, config={"maxParallel": 1}, caps={"recursionLimit": 10})

    assert (run.error["code"], run.effects) == ("recursion_limit_exceeded", [])


def test_items_retry_by_themselves_and_tolerated_failures_keep_their_place():
    run = mapped(["a", "b"], {"settings": retry(2)}, {"maxFailures": 1})
    run.fail("each", 0)
    run.succeed("each", "fine", 1)
    run.wait(1000)
    run.fail("each", 0)

    assert run.outputs == {
        "each": [{"error": {"code": "boom", "message": "it broke", "retryable": True}}, "fine"]
    }


def test_one_failure_too_many_stops_the_other_items_and_undoes_those_that_completed():
    run = mapped(list("abcde"), {"compensation": UNDO}, {"maxParallel": 3})
    run.fail("each", 1)
    assert (open_items(run), len(run.effects_of(StopTask))) == ([0, 2], 2)
    run.interrupt("each", "withdrawn", 0)
    run.succeed("each", item=2)

    assert [(task.item, bool(task.forward_effect_id)) for task in run.tasks.values()] == [(2, True)]
    assert run.finish().error["message"] == "item 1: it broke"


def test_a_result_that_grows_too_large_stops_the_map_at_once():
    run = mapped(list(range(100)), config={"maxParallel": 1}, limits=Limits(value_bytes=1000))
    for item in range(3):
        run.succeed("each", "x" * 400, item)

    assert (run.error["code"], run.error["retryable"], len(run.effects_of(RunTask))) == (
        "payload_too_large",
        False,
        3,
    )


def test_items_that_share_a_large_input_are_let_out_a_few_at_a_time():
    run = mapped([0] * 100, {"inputs": {"shared": "x" * 900}}, limits=Limits(value_bytes=1000))

    assert 10 < len(run.tasks) < 20
    assert len(run.finish().outputs["each"]) == 100


def test_a_paused_map_starts_no_item_and_a_cancelled_one_never_joins():
    run = mapped([1, 2, 3], config={"maxParallel": 1})
    run.send(Pause())
    assert run.finish().node("each").reason == "1 of 3 items have settled"

    run.send(Resume())
    run.send(Cancel())
    assert (run.finish().status, run.statuses()) == ("cancelled", {"each": "cancelled"})


def test_a_failing_map_whose_last_item_settled_in_a_pause_can_be_cancelled():
    run = mapped([0, 1])
    run.fail("each", 0)
    run.send(Pause())
    run.succeed("each", item=1)

    assert run.send(Cancel()).reply == "cancelled"


def test_an_item_that_lacks_a_skip_parameter_leaves_null_in_its_place():
    types = [NodeType("test.mail", parameters={"to": parameter(required=True, when_missing="skip")})]
    run = mapped([{}, {"to": "x"}], {"inputs": {"to": "{{ item.to }}"}}, {"typeId": "test.mail"}, types=types)

    assert run.finish().outputs == {"each": [None, "each"]}


def test_a_map_of_a_workflow_gathers_its_childrens_outputs():
    node = core("each", "map", {"items": "[1, 2]", "workflowId": "child"}, inputs={"n": "{{ item }}"})
    run = start(flow(node), flow(core("double", "transform", {"expression": "inputs.n * 2"}), id="child"))
    children = [run.child("each", item) for item in (1, 0)]
    for child in children:
        run.send(ChildEnded(child.state.run_id, views.child_outcome(child.state)))

    assert run.outputs == {"each": [{"double": 2}, {"double": 4}]}
    assert set(run.node("each").child_run_ids) == {child.state.run_id for child in children}


def test_a_map_with_a_sensitive_port_is_masked_whole():
    run = mapped([1], {"outputSensitivity": {"token": True}})
    run.succeed("each", {"token": "swordfish"}, 0)

    assert run.state.outputs["each"] == {"output": [{"token": "swordfish"}]}
    assert "swordfish" not in run.all_that_is_shown()
