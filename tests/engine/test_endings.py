"""How a run starts, is steered and ends."""

import pytest

from flowkeel.engine import machine, views
from flowkeel.engine.commands import Admit, Cancel, Pause, Resume, Start, TaskInterrupted, TaskSucceeded, Tick
from flowkeel.engine.effects import RunTask, StopTask
from flowkeel.engine.program import Program
from flowkeel.model import attention
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import DEFAULT_LIMITS
from tests.support.core import RUN_ID, UNDO, core, edge, flow, retry, start, whole, work


def refusal(action, *arguments, **named):
    with pytest.raises(FlowkeelError) as caught:
        action(*arguments, **named)
    return caught.value


def test_a_run_whose_terminals_are_all_skipped_completes_and_names_them_in_authored_order():
    guard = {"type": "truthy", "left": "ok"}
    edges = [edge("guard", "z", condition=guard), edge("guard", "handler", "any_failed")]
    definition = flow(work("z"), work("off", disabled=True), work("guard"), work("handler"), edges=edges)
    declined, passed = start(definition), start(definition)
    declined.succeed("guard", {"ok": False})
    passed.succeed("guard", {"ok": True})

    assert declined.terminal == {"outputs": {}, "durationMs": 0, "skippedTerminals": ["z", "off", "handler"]}
    assert list(views.result_message(declined.state).skipped_terminals) == ["z", "off", "handler"]
    assert (declined.status, declined.summary.attention) == ("completed", 0)
    assert "skippedTerminals" not in passed.finish().terminal


def test_a_run_with_no_terminal_completes_and_names_none():
    again = edge("a", "a", condition={"type": "truthy", "left": "again"}, loopback={"maxIterations": 2})

    assert start(flow(work("a"), edges=[again])).finish().terminal == {"outputs": {}, "durationMs": 0}


def test_an_author_makes_nothing_routed_a_failure_with_a_fail_node():
    routes = {"expression": "inputs.kind", "branches": [{"when": "a", "target": "a"}], "default": "none"}
    run = start(
        flow(core("route", "conditional", routes), work("a"), core("none", "fail")), inputs={"kind": 1}
    )

    assert (run.status, run.terminal["failedNodeId"]) == ("failed", "none")


def test_fault_status_is_derived_from_leaves():
    cancelled = start(flow(work("a", next="b"), work("b")))
    cancelled.send(Cancel())
    assert cancelled.finish().status == "cancelled"

    never = {"type": "equals", "left": "output", "right": "never"}
    routed = start(
        flow(
            work("charge", onError="log"),
            work("log"),
            work("last"),
            edges=[edge("log", "last", condition=never)],
        )
    )
    routed.fail("charge", code="declined")
    assert (routed.finish().status, routed.error["code"], routed.terminal["failedNodeId"]) == (
        "failed",
        "declined",
        "charge",
    )


def test_an_unhandled_failure_stops_new_work_awaits_tasks_and_leaves_a_dead_letter():
    run = start(
        flow(
            work("done", next="bad"),
            work("bad", settings=retry(2, 0)),
            work("slow", next="never"),
            work("never"),
        )
    )
    run.succeed("done", 1)
    run.fail("bad")
    run.fail("bad")
    assert (run.status, run.effects_of(StopTask)) == ("running", [StopTask(run.task("slow").token)])

    run.succeed("slow", 2)
    assert run.terminal["x-partialOutputs"] == {"done": 1, "slow": 2}
    assert run.node("never").reason == "the run stopped at the failure of bad"
    assert run.events()[-1].payload == {"runId": RUN_ID, "reason": "boom", "attempts": 2, "nodeId": "bad"}
    assert run.summary.attention == attention.DEAD_LETTER


def test_a_task_that_does_not_stop_is_abandoned_after_30_seconds():
    run = start(flow(work("a")))
    token = run.task("a").token
    assert run.send(Cancel("no longer needed", "ops-1")).reply == "cancelling"
    assert list(machine.outstanding(run.state))[1:] == [StopTask(token)]
    run.wait(29_999)
    assert run.status == "cancelling"

    run.wait(1)
    assert run.terminal == {"reason": "no longer needed", "cancelledBy": "ops-1", "durationMs": 30_000}
    assert run.ledger() == [("a", "escaped")]
    assert run.send(TaskSucceeded(token, "{}")).records == []
    assert refusal(run.send, Cancel()).details == {"runStatus": "cancelled"}


def test_the_first_cause_stands():
    failed, cancelled = start(flow(work("a"), work("b"))), start(flow(work("a"), work("b")))
    failed.fail("a")
    failed.send(Cancel())
    cancelled.send(Cancel())
    cancelled.fail("a")

    assert (failed.finish().status, cancelled.finish().status) == ("failed", "cancelled")


def test_fault_cancel_racing_a_completion():
    run = start(
        flow(work("a", compensation=UNDO), work("b", compensation=UNDO), work("c", settings=retry(3)))
    )
    run.fail("c")
    run.send(Cancel())
    run.interrupt("b", "withdrawn")
    run.succeed("a")
    run.wait(5000)

    assert [(task.node_id, bool(task.forward_effect_id)) for task in run.effects_of(RunTask)[3:]] == [
        ("a", True)
    ]
    assert (run.finish().status, run.summary.compensation_status) == ("cancelled", "completed")


@pytest.mark.parametrize("way", ["two branches", "a fail node", "a deadline"])
def test_fault_failure_handling_starts_twice_or_is_bypassed(way):
    rest = [core("x", "fail"), core("y", "noop")] if way == "a fail node" else [work("x"), work("y")]
    run = start(flow(work("charge", compensation=UNDO, next=["x", "y"]), *rest, settings={"timeout": 1000}))
    run.succeed("charge")
    if way == "a deadline":
        run.wait(1001)
    if way != "a fail node":
        run.fail("x")
        run.fail("y")
    run.wait(5000)
    run.finish()

    assert len(run.events("compensation.requested")) == 1
    assert len([task for task in run.effects_of(RunTask) if task.forward_effect_id]) == 1
    assert (run.status, run.summary.compensation_status) == ("failed", "completed")


def test_a_fan_out_over_the_budget_starts_none_of_it_and_cannot_be_routed():
    leaves = [f"leaf{number}" for number in range(150)]
    run = start(
        flow(core("fan", "noop", next=leaves), *(work(leaf, onError="fix") for leaf in leaves), work("fix")),
        caps={"recursionLimit": 16},
    )

    assert run.effects == []
    assert run.payloads("cap.breached") == [{"kind": "node-executions", "limit": 16, "observed": 151}]
    assert run.error["code"] == "recursion_limit_exceeded"
    assert "recursionLimit" in run.error["message"]


@pytest.mark.parametrize(("limit", "status", "ran"), [(101, "completed", 101), (100, "failed", 100)])
def test_a_chain_is_never_cut_short_and_called_a_success(limit, status, ran):
    nodes = [core(f"n{n}", "noop", next=f"n{n + 1}") for n in range(100)]
    run = start(flow(*nodes, core("n100", "noop")), caps={"recursionLimit": limit})

    assert (run.status, len(run.events("node.completed"))) == (status, ran)


def test_the_sooner_of_the_two_deadlines_applies():
    run = start(
        flow(core("nap", "delay", {"delayMs": 9000}), settings={"timeout": 5000}), caps={"runTimeoutMs": 1000}
    )
    run.wait(9000)

    assert run.payloads("cap.breached") == [{"kind": "run-duration", "limit": 1000, "observed": 1001}]
    assert (run.error["code"], run.statuses()) == ("run_timeout", {"nap": "cancelled"})


def test_a_late_report_starts_nothing_past_the_deadline():
    run = start(flow(work("a", next="b"), work("b"), settings={"timeout": 1000}))
    run.now_ms += 2000
    run.succeed("a")

    assert (run.error["code"], run.nodes_with("node.started")) == ("run_timeout", ["a"])


def test_a_pause_drains_and_only_resume_or_cancel_leaves_it():
    run = start(flow(work("a", next="b"), work("b"), work("flaky", settings=retry(2))))
    run.fail("flaky")
    assert run.send(Pause("looking")).reply == "paused"
    run.succeed("a")
    run.wait(5000)
    assert (run.status, run.running, run.summary.busy) == ("paused", [], False)
    assert run.node("b").reason == "the run is paused"
    assert refusal(run.send, Pause()).code == "run_state_conflict"

    assert run.send(Resume()).reply == "running"
    assert run.running == ["flaky", "b"]
    assert refusal(run.send, Resume()).details == {"runStatus": "running"}
    run.send(Pause())
    assert (run.finish().status, run.send(Cancel()).reply) == ("paused", "cancelled")


def test_an_immediate_pause_cuts_the_attempt_and_costs_no_retry():
    run = start(flow(work("a")))
    first = run.task("a")
    run.send(Pause(immediate=True))
    assert run.payloads("run.paused") == [
        {"drainPolicy": "immediate", "interruptedNodeId": "a", "interruptedAttempt": 1}
    ]
    assert run.send(TaskSucceeded(first.token, "{}")).records == []

    run.send(Resume())
    assert (run.task("a").attempt, run.task("a").effect_id) == (2, first.effect_id)
    assert run.finish().ledger() == [("a", "escaped"), ("a", "completed")]


@pytest.mark.parametrize("was_lost", [False, True])
def test_a_task_that_was_only_queued_at_an_immediate_pause_has_a_known_outcome(was_lost):
    run = start(flow(work("a")))
    if was_lost:
        run.send(TaskInterrupted(run.task("a").token, "lost"))
    withdrawn = TaskInterrupted(run.task("a").token, "withdrawn")
    run.send(Pause(immediate=True))
    assert run.send(withdrawn).records and not run.send(withdrawn).records
    assert run.ledger() == [("a", "escaped")] * was_lost + [("a", "released")]
    assert run.state.nodes[0].execution.uncertain == was_lost


def keyed(account, **fields):
    settings = {"concurrency": {"key": "inputs.account", "limit": 1}}
    return start(flow(work("a"), settings=settings), inputs={"account": account} if account else {}, **fields)


def test_a_run_with_a_slot_is_pending_until_admitted():
    run = keyed("x")
    assert (run.status, run.effects, run.summary.busy) == ("pending", [], False)
    assert run.state.slot == keyed("x").state.slot != keyed("y").state.slot
    assert keyed("x", slot_key="nightly").state.slot == run.state.slot  # a schedule does not escape the limit
    assert refusal(keyed, None).code == "validation_error"

    run.send(Admit())
    assert (run.running, run.send(Admit()).records) == (["a"], [])


def test_fault_a_queued_run_cannot_be_stopped_until_it_gets_a_slot():
    run = keyed("x")

    assert run.send(Cancel()).reply == "cancelled"
    assert (run.send(Admit()).records, run.effects) == ([], [])


VARIABLES = [{"name": "n", "type": "number", "required": True}, {"name": "any"}]


@pytest.mark.parametrize(
    ("request_", "code", "words"),
    [
        ({"inputs": {"any": 1}}, "validation_error", "inputs.n: expected a value"),
        ({"inputs": {"n": True}}, "validation_error", "expected number, found boolean"),
        ({"inputs": {"n": 1, "m": 1}}, "validation_error", "inputs.m: expected one of"),
        ({"inputs": [1]}, "validation_error", "expected a JSON object, found array"),
        ({"tags": ("t",) * 101}, "validation_error", "at most 100"),
        ({"tags": ("t" * 257,)}, "validation_error", "at most 256"),
        ({"metadata_json": "{"}, "validation_error", "metadata: expected JSON"),
        ({"caps": {"runTimeoutMs": 0}}, "validation_error", "runTimeoutMs"),
        ({"configurable_json": '{"version":1,"run.recursionLimit":3}'}, "validation_error", "unknown field"),
        ({"configurable_json": '{"version":1,"budget":{}}'}, "capability_required", "budget"),
    ],
)
def test_a_bad_start_is_refused_with_its_cause(request_, code, words):
    error = refusal(start, flow(work("a"), variables=VARIABLES), **{"inputs": {"n": 1}, **request_})

    assert error.code == code
    assert words in error.message


def test_options_may_hold_nulls_and_must_meet_the_workflows_schema():
    options = '{"version":1,"ai":null,"run":{"recursionLimit":null}}'
    assert start(flow(work("a")), configurable_json=options).state.options == {"version": 1, "run": {}}

    strict = flow(work("a"), configurableSchema={"type": "object", "additionalProperties": False})
    assert refusal(start, strict, configurable_json=options).code == "validation_error"


def test_a_repeated_start_and_an_early_tick_change_nothing():
    run = start(flow(work("a")))

    assert run.send(Start("main", "{}")).records == run.send(Tick()).records == []


def test_a_run_on_a_damaged_plan_does_nothing_and_shows_no_secret():
    run = start(
        flow(work("a", next="b"), work("b"), variables=[{"name": "key", "sensitive": True}]),
        inputs={"key": "hunter2"},
    )
    run.succeed("a")
    state = whole(machine.rebuild(RUN_ID, Program.untrusted("main", "digest", DEFAULT_LIMITS), run.log))
    assert (list(machine.outstanding(state)), machine.decide(state, Tick(), run.now_ms).records) == ([], [])
    assert "hunter2" not in str(whole(views.run_message(state, False, "")))
