"""Replay, branch and resume."""

import pytest

from flowkeel.engine.commands import Cancel, Pause, Resume
from flowkeel.engine.effects import RunTask
from flowkeel.model.errors import FlowkeelError
from tests.support.core import UNDO, core, edge, flow, retry, start, work


def story(run):
    return [
        (event.type, event.node_id)
        for event in run.events()
        if event.type not in ("authorization.decided", "run.dead-lettered")
    ]


def order(**charge):
    return start(flow(work("charge", next="ship", **charge), work("ship", next="notify"), work("notify")))


def test_a_replay_repeats_every_recorded_outcome_and_fires_nothing():
    run = start(
        flow(
            work("a", next="nap", settings=retry(2)),
            core("nap", "delay", {"delayMs": 500}, next="gate"),
            core("gate", "approvalGate", next="call"),
            core("call", "subWorkflow", {"workflowId": "child", "outputMapping": {"got": "n"}}, next="each"),
            core("each", "map", {"items": "[vars.got, 2]", "typeId": "test.work"}, next="id"),
            core("id", "transform", {"expression": "run.id"}),
        ),
        flow(core("n", "noop"), id="child", variables=[{"name": "n", "defaultValue": 1}]),
    )
    run.fail("a")
    run.wait(1000)
    run.stream("a", 0, "x")
    run.finish().wait(500)
    run.answer("gate", {"action": "accept"})
    run.collect(run.child("call"))
    run.succeed("each", item=1)
    run.finish()

    replay = run.fork("replay")
    assert (story(replay), replay.outputs) == (story(run), run.outputs)
    assert (replay.state.publishes, replay.state.source_id) == (False, run.state.run_id)
    for point in range(len(run.events())):
        replay = run.fork("replay", point)
        assert (replay.effects, replay.ledger(), replay.events("replay.diverged"), replay.outputs) == (
            [],
            [],
            [],
            run.outputs,
        )


def test_a_replay_keeps_the_order_of_a_race_and_ignores_pauses():
    edges = [edge(name, "first", "any_success", targetInput="winner") for name in "ab"]
    run = start(flow(work("a"), work("b"), core("first", "identity"), edges=edges))
    run.send(Pause())
    run.succeed("b", "b")
    run.send(Resume())
    replay = run.finish().fork("replay")

    assert (replay.outputs, replay.events("replay.diverged")) == ({"first": {"winner": "b"}}, [])


def test_a_replay_from_any_point_cancels_the_items_that_its_source_did():
    each = core("each", "map", {"items": "[1, 2]", "typeId": "test.work"}, settings=retry(2))
    run = start(flow(each, work("other")))
    run.fail("each", 0)
    run.fail("each", 1)
    run.fail("other")

    for point in range(run.events("run.failed")[0].sequence):
        replay = run.fork("replay", point)
        assert (replay.events("replay.diverged"), replay.statuses()) == ([], run.statuses()), point


def test_a_replay_ends_with_the_same_skipped_terminals():
    run = start(flow(work("a", onError="b"), work("b"))).finish()

    assert run.fork("replay").terminal["skippedTerminals"] == ["b"]


def test_a_replay_repeats_an_unwind_and_fires_no_inverse():
    run = order(compensation=UNDO)
    run.succeed("charge")
    run.fail("ship")
    replay = run.finish().fork("replay")

    assert (story(replay), replay.effects) == (story(run), [])
    assert (replay.summary.compensation_status, replay.summary.attention) == ("completed", 0)


def test_an_effect_with_no_recorded_outcome_fails_the_replay_which_says_that_it_diverged():
    run = start(flow(core("nap", "delay", {"delayMs": 5000}, next="effect"), work("effect")))
    run.send(Cancel())
    replay = run.fork("replay")

    assert (replay.error["code"], replay.terminal["failedNodeId"], replay.effects) == (
        "replay_source_missing",
        "effect",
        [],
    )
    assert [
        (each["divergenceKind"], each["divergencePoint"]) for each in replay.payloads("replay.diverged")
    ] == [("type-mismatch", type) for type in ("node.completed", "node.failed", "run.failed")]


def test_a_branch_keeps_the_events_before_its_point_and_runs_the_rest_afresh():
    run = order().finish()
    branch = run.fork("branch", 4)

    assert branch.events()[:4] == run.events()[:4]
    assert branch.running == ["ship"]
    assert branch.task("ship").effect_id != run.effects_of(RunTask)[1].effect_id
    assert branch.finish().fork("replay").events("replay.diverged") == []


def test_a_branch_of_a_cancelled_run_goes_on_under_its_overlay():
    run = order()
    run.send(Cancel())
    last = run.finish().events()[-1].sequence

    assert run.fork("branch", last).finish().outputs == {"notify": "notify"}
    assert (
        run.fork("branch", last, {"version": 1, "run": {"recursionLimit": 2}}).finish().error["code"]
        == "recursion_limit_exceeded"
    )


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (("branch", None), "validation_error"),
        (("branch", -1), "validation_error"),
        (("branch", 99), "fork_point_invalid"),
        (("replay", 0, {"version": 1}), "validation_error"),
        (("resume",), "run_state_conflict"),
    ],
)
def test_a_bad_fork_is_refused(arguments, code):
    with pytest.raises(FlowkeelError) as caught:
        order().finish().fork(*arguments)

    assert caught.value.code == code


def test_fault_manual_retry_reopens_successful_steps():
    run = order()
    run.succeed("charge")
    run.fail("ship")
    resumed = run.fork("resume").finish()

    assert [task.node_id for task in resumed.effects_of(RunTask)] == ["ship", "notify"]
    assert (resumed.status, run.status, run.summary.attention) == ("completed", "failed", 0)
    assert resumed.fork("replay").outputs == resumed.outputs


def test_fault_a_resume_or_branch_builds_on_a_refunded_charge():
    run = order(compensation=UNDO)
    run.succeed("charge")
    run.fail("ship")
    run.finish()

    for arguments in [("resume",), ("branch", 3)]:
        with pytest.raises(FlowkeelError, match="charge was undone"):
            run.fork(*arguments)
    assert run.fork("branch", 1).running == ["charge"]


def test_a_resume_reuses_the_effect_id_of_an_unknown_outcome_only():
    run = start(flow(work("declined"), work("unknown"), work("finished")))
    before = {task.node_id: task.effect_id for task in run.tasks.values()}
    run.fail("declined")
    run.succeed("finished")
    run.wait(30_000)
    resumed = run.fork("resume")

    assert {task.node_id: task.effect_id == before[task.node_id] for task in resumed.tasks.values()} == {
        "declined": False,
        "unknown": True,
    }
    resumed.fail("unknown")
    resumed.succeed("declined")
    assert resumed.fork("resume").task("unknown").effect_id == before["unknown"]


def test_a_resumed_branch_does_not_take_up_an_effect_id_of_the_run_that_it_branched_from():
    run = start(flow(work("pay", settings=retry(2, 0))))
    run.fail("pay", declared=False)
    branch = run.fork("branch", run.state.next_sequence - 1)
    while branch.tasks:
        branch.fail("pay")

    assert branch.fork("resume").task("pay").effect_id != run.task("pay").effect_id


def test_a_resumed_map_keeps_its_completed_items():
    run = start(
        flow(core("each", "map", {"items": "[1, 2, 3]", "typeId": "test.work", "maxParallel": 1})),
        caps={"recursionLimit": 4},
    )
    run.succeed("each", "kept", 0)
    run.fail("each", 1)
    resumed = run.fork("resume").finish()

    assert [task.item for task in resumed.effects_of(RunTask)] == [1, 2]
    assert resumed.outputs == {"each": ["kept", "each", "each"]}


def test_a_resume_goes_on_in_the_same_visit_of_a_loop():
    again = edge(
        "b",
        "a",
        condition={"type": "equals", "left": "output", "right": "again"},
        loopback={"maxIterations": 3},
    )
    run = start(flow(work("a", next="b"), work("b", next="c"), work("c"), edges=[again]))
    run.succeed("a")
    run.succeed("b", "again")
    run.succeed("a")
    run.fail("b")
    resumed = run.fork("resume").finish()

    assert [(task.node_id, task.visit) for task in resumed.effects_of(RunTask)] == [("b", 1), ("c", 0)]


def test_a_resume_is_refused_while_a_failed_childs_effects_stand():
    child = flow(work("mail", irreversibleEffect=True, next="bad"), core("bad", "fail"), id="child")
    run = start(
        flow(
            core("call", "subWorkflow", {"workflowId": "child"}),
            settings={"compensation": {"triggers": ["run-cancel"]}},
        ),
        child,
    )
    run.collect(run.child("call").finish())

    with pytest.raises(FlowkeelError, match="the child of call would repeat effects"):
        run.fork("resume")
