"""The core node types that need no worker."""

from decimal import Decimal

import pytest

from flowkeel.engine.effects import StopTask
from flowkeel.model.limits import Limits
from tests.support.core import core, edge, flow, retry, start, work


def fan(strategy, **config):
    """The parallel lists its branches in another order than the definition does."""
    merge = core("join", "merge", {"strategy": strategy, **config})
    return flow(
        core("fan", "parallel", {"branches": ["c", "a", "b"]}, after="join"), *map(work, "abc"), merge
    )


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (fan("concat"), [{"k": "c", "c": 1}, {"k": "a", "a": 1}, {"k": "b", "b": 1}]),
        (fan("object_merge"), {"k": "b", "a": 1, "b": 1, "c": 1}),
        (fan("first"), {"k": "c", "c": 1}),
        (fan("custom", expression="branches.map(b, b.k)"), ["c", "a", "b"]),
    ],
)
def test_a_merge_waits_for_all_and_takes_them_in_the_parallels_order(definition, expected):
    run = start(definition)
    for name in "cba":
        assert run.statuses()["join"] == "pending"
        run.succeed(name, {"k": name, name: 1})

    assert run.outputs == {"join": expected}


def test_a_merge_omits_skipped_branches_and_is_skipped_when_all_are():
    def merged(*disabled):
        branches = [work(name, next="join", disabled=name in disabled) for name in "abc"]
        return start(flow(*branches, core("join", "merge", {"strategy": "concat"}))).finish().terminal

    assert merged("b")["outputs"] == {"join": ["a", "c"]}
    assert merged("a", "b", "c")["skippedTerminals"] == ["join"]


def test_object_merge_is_one_level_deep_and_no_key_is_special():
    run = start(fan("object_merge"))
    for name in "abc":
        run.succeed(name, {"nested": {name: 1}, "__proto__": {"__class__": name}})

    assert run.outputs == {"join": {"nested": {"b": 1}, "__proto__": {"__class__": "b"}}}


def test_object_merge_refuses_a_branch_that_is_no_object():
    assert (
        start(fan("object_merge")).finish().error["message"]
        == "object_merge: expected an object from c, found string"
    )


def test_an_output_node_captures_one_feeder_verbatim_several_by_id_and_none_as_null():
    edges = [
        edge("b", "one"),
        edge("off", "one"),
        edge("b", "many"),
        edge("a", "many"),
        edge("off", "none", "none_failed"),
    ]
    outputs = [core(name, "output") for name in ("one", "many", "none")]
    run = start(
        flow(work("b"), work("a"), work("off", disabled=True), work("stray"), *outputs, edges=edges)
    ).finish()

    assert run.outputs == {"one": "b", "many": {"a": "a", "b": "b"}, "none": None}
    assert list(run.outputs["many"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("value", "taken"), [(1, "one"), (1.0, "one"), ("1", "other"), (True, "yes"), (None, "other")]
)
def test_a_conditional_takes_the_first_equal_branch_or_its_default(value, taken):
    branches = [{"when": 1, "target": "one"}, {"when": True, "target": "yes"}]
    switch = core(
        "switch", "conditional", {"expression": "inputs.v", "branches": branches, "default": "other"}
    )

    assert start(flow(switch, *map(work, ["one", "yes", "other"])), inputs={"v": value}).running == [taken]


def test_a_parallels_branch_runs_its_whole_subgraph():
    switch = core(
        "choose", "conditional", {"expression": "true", "branches": [{"when": True, "target": "side"}]}
    )
    run = start(flow(core("fan", "parallel", {"branches": ["choose"]}), switch, work("side")))

    assert run.running == ["side"]


def test_end_skips_the_rest_cancels_waits_and_lets_running_tasks_settle():
    run = start(
        flow(
            work("busy", next="later"),
            work("later"),
            work("backing_off", settings=retry(2)),
            core("nap", "delay", {"delayMs": 5000}),
            core("gate", "approvalGate"),
            work("first", next="stop"),
            core("stop", "end"),
        )
    )
    run.fail("backing_off")
    run.succeed("first")

    assert (run.status, run.running, run.effects_of(StopTask)) == ("running", ["busy"], [])
    assert run.nodes_with("node.cancelled") == ["backing_off", "nap", "gate"]
    assert run.node("later").reason == "stop ended the run"
    assert run.finish().outputs == {"stop": {}}


def test_an_end_inside_a_parallel_ends_the_run():
    run = start(flow(core("fan", "parallel", {"branches": ["stop", "b"]}), core("stop", "end"), work("b")))

    assert (run.status, run.statuses()["b"]) == ("completed", "skipped")


def test_a_task_that_fails_after_end_fails_the_run():
    run = start(flow(work("busy", onError="fix", settings=retry(3)), work("fix"), core("stop", "end")))
    run.fail("busy")

    assert (run.status, run.terminal["failedNodeId"]) == ("failed", "busy")


def test_variables_change_and_inputs_do_not():
    run = start(
        flow(
            core("set", "setVariable", inputs={"n": "{{ vars.n + 1 }}"}, next="see"),
            core(
                "see",
                "identity",
                inputs={"now": "{{ vars.n }}", "given": "{{ inputs.n }}", "run": "{{ run.id }}"},
            ),
            core("in", "input"),
            variables=[{"name": "n", "type": "number", "defaultValue": 1}],
        )
    )

    assert run.payloads("variable.changed") == [{"name": "n", "next": 2, "nodeId": "set"}]
    assert run.outputs == {"see": {"now": 2, "given": 1, "run": run.state.run_id}, "in": {"n": 1}}


def test_a_variable_keeps_its_declared_type():
    node = core("set", "setVariable", inputs={"free": 1, "n": "{{ inputs.free }}"})
    run = start(
        flow(node, variables=[{"name": "n", "type": "number"}, {"name": "free"}]), inputs={"free": "x"}
    )

    assert (run.error["message"], run.events("variable.changed")) == (
        "variable n: expected number, found string",
        [],
    )


def test_a_delay_is_running_and_not_busy():
    run = start(flow(core("nap", "delay", inputs={"delayMs": "{{ inputs.ms }}"})), inputs={"ms": 500})
    run.wait(499)
    assert (run.status, run.summary.busy, run.node("nap").reason) == (
        "running",
        False,
        "waits out a delay of 500 ms",
    )

    run.wait(1)
    assert run.outputs == {"nap": {"waitedMs": 500}}


def test_values_come_back_unchanged():
    value = {
        "big": 2**70,
        "exact": Decimal("0.1234567890123456789012"),
        "text": "a\0\U0001f600",
        "none": None,
        "z": {},
        "a": [],
    }
    run = start(flow(work("a", inputs={"v": "{{ inputs.v }}"})), inputs={"v": value})
    assert run.given("a") == {"v": value}

    run.succeed("a", value)
    assert list(run.outputs["a"].items()) == list(value.items())


def test_a_value_that_is_only_passed_on_is_stored_once():
    run = start(flow(work("a"), work("b", inputs={"v": "{{ run.outputs.a.output }}"})))
    run.succeed("a", "marker")

    assert run.node("b").inputs_json == '{"v":"marker"}'
    assert repr(run.log).count("marker") == 1


def test_a_retry_is_given_what_the_first_attempt_was_though_a_variable_has_changed():
    run = start(
        flow(
            work("a", inputs={"n": "{{ vars.n }}"}, settings=retry(2, 0)),
            core("set", "setVariable", inputs={"n": 2}),
            variables=[{"name": "n", "defaultValue": 1}],
        )
    )
    run.fail("a")

    assert run.given("a") == {"n": 1}


@pytest.mark.parametrize(
    "join", [core("join", "merge", {"strategy": "concat"}), core("join", "output"), None]
)
def test_fault_legal_results_whose_total_is_too_big(join):
    nodes = [work(name, next="join") for name in "abc"] + [join] if join else map(work, "abc")
    run = start(flow(*nodes), limits=Limits(value_bytes=1000))
    for name in "abc":
        run.succeed(name, "x" * 400)

    assert (run.error["code"], run.error["retryable"]) == ("payload_too_large", False)
    assert "value_bytes is 1000, found 1206" in run.error["message"]
    assert run.terminal["x-partialOutputsOmitted"] is True


def test_a_copy_of_all_variables_does_not_change_with_them():
    run = start(
        flow(
            core("first", "setVariable", inputs={"n": 1}, next="copy"),
            core("copy", "transform", {"expression": "vars"}, next="second"),
            core("second", "setVariable", inputs={"n": 2}),
        )
    )

    assert (run.state.outputs["copy"], run.state.variables) == ({"output": {"n": 1}}, {"n": 2})


def test_a_step_that_writes_much_stops_and_a_tick_goes_on():
    nodes = [
        core(f"n{number}", "identity", inputs={"v": "{{ inputs.v }}"}, next="end") for number in range(50)
    ]
    run = start(flow(*nodes, core("end", "noop")), inputs={"v": "x" * 900}, limits=Limits(value_bytes=1000))
    assert 10 < len(run.events("node.completed")) < 20
    assert (run.summary.busy, run.node("n49").reason) == (True, "it is about to start")

    run.wait(0)
    assert (run.status, run.fork("replay").status) == ("completed", "completed")
