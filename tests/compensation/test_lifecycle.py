"""From a trigger to the rollup, with no operator."""

import pytest

from flowkeel.engine.commands import Cancel, CompensationDecided, TaskFailed, TaskInterrupted, TaskSucceeded
from flowkeel.engine.compensation import views
from flowkeel.model import attention, ids
from flowkeel.wire.enums import EFFECT_STATE
from tests.compensation.saga import BOOM, Saga, chain, failed_saga, step, workflow


def test_three_steps_are_undone_in_reverse_with_four_questions():
    saga = failed_saga("a", "b", "c")
    undone = saga.finish()

    assert [(task.node_id, task.inputs_json) for task in undone] == [
        (name, f'{{"id":"{name}-id"}}') for name in "cba"
    ]
    assert (saga.status, saga.rollup, saga.attention & attention.OWES_UNDO) == ("failed", "completed", 0)
    assert len(saga.questions) == 1
    assert saga.types("compensation.", "run.failed") == [
        "compensation.requested",
        *["compensation.started"] * 3,
        "compensation.completed",
        "run.failed",
    ]
    assert [(each.node_id, each.outcome) for each in saga.plan.attempts] == [(n, "succeeded") for n in "cba"]


def test_a_healthy_run_and_one_with_nothing_to_undo_ask_nothing():
    healthy = Saga(chain(step("a")))
    healthy.finish()
    bare = Saga(chain({"id": "a", "typeId": "shop.do"}, BOOM))
    bare.finish()
    assert (healthy.status, bare.status) == ("completed", "failed")
    for saga in (healthy, bare):
        assert (saga.rollup, saga.questions, saga.types("compensation.")) == ("none", [], [])


def test_nothing_is_undone_and_nothing_is_lost_while_the_service_is_down():
    saga = Saga(chain(step("a"), BOOM))
    saga.service_up = False
    saga.succeed("a")
    saga.crash()
    assert (saga.tasks, saga.rollup, saga.busy, saga.ended) == ([], "none", True, False)

    saga.restore_service()
    assert [task.node_id for task in saga.finish()] == ["a"]
    assert saga.types("compensation.requested") == ["compensation.requested"]


def test_an_inverse_keeps_its_id_through_retries_losses_and_crashes():
    saga = failed_saga("a")
    forward = ids.effect_id(saga.run_id, "a", 0, None)
    seen = [saga.task("a")]
    saga.crash()
    assert saga.tasks == seen
    for cause in ("orphaned", "lost"):
        saga.interrupt("a", cause)
        seen.append(saga.task("a"))
    saga.interrupt("a", "timeout")
    saga.wait(1000)
    seen.append(saga.task("a"))

    assert {(task.effect_id, task.forward_effect_id) for task in seen} == {
        (ids.compensation_effect_id(saga.run_id, forward, 0), forward)
    }
    assert [task.attempt for task in seen] == [1, 2, 3, 4]
    assert saga.do(TaskFailed(seen[0].token, "late", "")).records == []
    saga.succeed("a")
    assert saga.do(TaskSucceeded(seen[-1].token, "{}")).records == []
    rows = list(views.compensation_effects(saga.state))
    assert [EFFECT_STATE.word[row.state] for row in rows] == ["escaped"] * 3 + ["completed"]


def test_an_inverse_that_no_worker_saw_leaves_no_doubt_in_the_ledger():
    saga = failed_saga("a")
    saga.do(TaskInterrupted(saga.task("a").token, "shelved"))
    saga.crash()
    saga.interrupt("a", "orphaned")
    assert [EFFECT_STATE.word[row.state] for row in views.compensation_effects(saga.state)] == [
        "released",
        "claimed",
    ]


def test_by_default_five_attempts_of_a_minute_back_off_from_a_second():
    saga = failed_saga("a")
    assert saga.task("a").timeout_ms == 60_000
    for delay in (1000, 2000, 4000, 8000):
        saga.fail("a")
        saga.wait(delay - 1)
        assert (saga.tasks, saga.busy) == ([], False)
        saga.wait(1)
    saga.fail("a")
    assert (saga.rollup, saga.entries) == ("failed", [("a", "failed", "retries-exhausted")])


def test_lost_workers_cost_an_attempt_only_after_three_redeliveries():
    saga = failed_saga(step("a", retry={"maxAttempts": 1}))
    for cause in ["orphaned"] * 5 + ["lost"] * 3:
        saga.interrupt("a", cause)
    assert saga.rollup == "running"
    saga.interrupt("a", "lost")
    assert saga.rollup == "failed"


def test_an_exhausted_inverse_dead_letters_the_run_and_the_rest_goes_on():
    saga = failed_saga("a", "b", "c")
    saga.fail("c", retryable=False)
    saga.fail("b", retryable=False)
    saga.succeed("a")

    assert (saga.status, saga.rollup) == ("failed", "partial")
    assert saga.attention & attention.OWES_UNDO and saga.attention & attention.DEAD_LETTER
    letters = [each for each in saga.payloads("run.dead-lettered") if each["reason"] == "retries-exhausted"]
    assert letters == [{"runId": saga.run_id, "reason": "retries-exhausted", "attempts": 1, "nodeId": "c"}]
    assert "compensation.completed" not in saga.types()


def test_manual_intervention_holds_the_rest():
    saga = failed_saga("a", "b", exhaustedDisposition="manual-intervention")
    saga.fail("b", retryable=False)
    assert (saga.status, saga.rollup, saga.tasks, saga.busy) == ("failed", "manual", [], False)
    assert saga.entries == [("b", "held", "retries-exhausted"), ("a", "pending", "")]
    [event] = saga.payloads("compensation.manual-intervention-required")
    assert (event["nodeId"], event["reason"]) == ("b", "retries-exhausted")


def test_an_irreversible_effect_caps_the_rollup_and_emits_nothing():
    email = {"id": "email", "typeId": "shop.do", "irreversibleEffect": True}
    saga = failed_saga("a", email)
    saga.finish()
    assert (saga.rollup, saga.entries) == ("partial", [("email", "irreversible", ""), ("a", "completed", "")])
    assert all(each.get("nodeId") != "email" for each in saga.payloads("compensation."))
    assert failed_saga(email).rollup == "none"


def stopped_by(cause, **policy):
    definition = chain(step("a"), {"id": "b", "typeId": "shop.do"}, **policy)
    definition["settings"]["timeout"] = 5000
    saga = Saga(definition)
    saga.succeed("a")
    if cause == "run-cancel":
        saga.do(Cancel())
    elif cause == "cap-breach":
        saga.wait(5001)
    elif cause == "operator-request":
        saga.operate("request")
    saga.fail("b", retryable=False)
    return saga


@pytest.mark.parametrize("trigger", ["node-failure", "run-cancel", "cap-breach", "operator-request"])
def test_each_trigger_gives_one_plan_and_one_refund(trigger):
    for saga in (stopped_by(trigger), stopped_by(trigger, triggers=[trigger])):
        assert len(saga.finish()) == 1
        assert (saga.plan.trigger, saga.rollup, saga.ended) == (trigger, "completed", True)
        assert len(saga.types("compensation.requested")) == 1


@pytest.mark.parametrize("cause", ["node-failure", "run-cancel", "cap-breach"])
def test_an_unlisted_trigger_keeps_the_effects(cause):
    saga = stopped_by(cause, triggers=["operator-request"])
    assert (saga.ended, saga.rollup, saga.tasks) == (True, "none", [])


def test_two_branches_failing_at_once_give_one_plan():
    branches = [{"id": name, "typeId": "shop.do"} for name in "xy"]
    saga = Saga(workflow(step("charge") | {"next": ["x", "y"]}, *branches))
    saga.succeed("charge")
    failures = [TaskFailed(task.token, "no", "no", retryable=False, declared=True) for task in saga.tasks]
    for failure in failures * 2:
        saga.do(failure)
    assert [task.node_id for task in saga.finish()] == ["charge"]
    assert len(saga.types("compensation.requested")) == 1


def test_a_step_that_completes_as_the_cancel_arrives_is_undone():
    saga = Saga(chain(step("a"), step("b")))
    saga.do(Cancel())
    saga.succeed("a")
    assert [task.node_id for task in saga.finish()] == ["a"]
    assert (saga.status, saga.rollup) == ("cancelled", "completed")


def test_neither_cancels_nor_the_deadline_cut_an_unwind_short():
    definition = chain(step("a"), step("b"), BOOM)
    definition["settings"]["timeout"] = 5000
    saga = Saga(definition)
    saga.succeed("a")
    saga.succeed("b")
    saga.do(Cancel())
    assert saga.do(Cancel()).records == []
    saga.wait(60_000)
    assert [task.node_id for task in saga.finish()] == ["b", "a"]
    assert (saga.status, saga.rollup, saga.stopped) == ("failed", "completed", [])


@pytest.mark.parametrize(("policy", "held_as"), [("pause", "running"), ("manual", "manual")])
def test_a_cancel_can_hold_the_unwind_until_an_operator_releases_it(policy, held_as):
    saga = failed_saga("a", "b", onParentCancel=policy)
    saga.do(Cancel())
    assert not saga.ended
    saga.succeed("b")
    assert (saga.status, saga.rollup, saga.tasks) == ("failed", held_as, [])
    assert saga.attention & attention.OWES_UNDO
    [hold] = saga.payloads("compensation.paused", "compensation.manual")
    assert "reason" not in hold

    saga.operate("retry")
    assert [task.node_id for task in saga.finish()] == ["a"]
    assert saga.rollup == "completed"


def test_a_cancel_holds_a_backoff_too_and_nothing_once_the_last_inverse_is_done():
    waiting = failed_saga("a", onParentCancel="manual")
    waiting.fail("a")
    waiting.do(Cancel())
    waiting.wait(10_000)
    assert (waiting.rollup, waiting.tasks) == ("manual", [])

    last = failed_saga("a", onParentCancel="manual")
    last.do(Cancel())
    last.succeed("a")
    assert (last.status, last.rollup) == ("failed", "completed")


def test_a_repeated_or_stale_decision_changes_nothing():
    saga = failed_saga("a", "b")
    first = saga.decisions[0]
    saga.service_up = False
    saga.succeed("b")
    assert saga.do(CompensationDecided(first)).records == []
    saga.restore_service()
    assert [task.node_id for task in saga.finish()] == ["a"]
