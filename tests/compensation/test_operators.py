"""Operators' actions, approvals, and the audit of both."""

from collections import deque

import pytest

from flowkeel.engine.commands import Cancel, NoteRefusal, Operate, ResolveInterrupt, TaskSucceeded
from flowkeel.model import attention
from flowkeel.model.operator import OperatorAction
from flowkeel.model.values import decode, encode
from tests.compensation.saga import Saga, chain, failed_saga, step


def stuck(b="b", **policy):
    """The inverse of b has given up, and that of a has run if the policy lets it."""
    saga = failed_saga("a", b, **policy)
    saga.fail("b", retryable=False)
    saga.finish()
    return saga


def test_a_retry_is_a_new_attempt_under_the_same_id():
    saga = stuck(exhaustedDisposition="manual-intervention")
    assert saga.operate("retry") is None
    task = saga.task("b")
    assert (saga.rollup, task.attempt, task.effect_id) == ("running", 2, saga.plan.entries[0].effect_id)
    assert [task.node_id for task in saga.finish()] == ["b", "a"]
    assert (saga.status, saga.rollup, saga.attention & attention.OWES_UNDO) == ("failed", "completed", 0)


def test_later_entries_wait_again_for_one_that_an_operator_reopened():
    saga = failed_saga("a", "b", "c")
    saga.fail("c", retryable=False)
    saga.operate("retry")
    saga.succeed("b")
    assert [task.node_id for task in saga.tasks] == ["c"]
    assert [task.node_id for task in saga.finish()] == ["c", "a"]


@pytest.mark.parametrize("second", ["retry", "skip", "substitute"])
def test_two_operators_at_once_give_one_effect(second):
    saga = stuck()
    saga.service_up = False
    saga.operate("retry", principal="ops-1")
    saga.operate(second, principal="ops-2", justification="why", substitute=saga.node_types["shop.other"])
    saga.restore_service()

    assert len(saga.finish()) == 1
    assert [(each.principal, each.allowed) for each in saga.audit] == [("ops-1", True), ("ops-2", False)]


def test_a_repeated_request_id_changes_nothing():
    saga = stuck()
    saga.service_up = False
    saga.operate("retry", request_id="r-1")
    saga.operate("retry", request_id="r-1")
    saga.restore_service()
    saga.fail("b", retryable=False)
    saga.crash()
    assert saga.do(Operate(OperatorAction("retry", "ops-1", request_id="r-1"))).records == []
    assert (saga.tasks, len(saga.audit)) == ([], 1)


def test_a_skip_needs_a_justification_which_stays_out_of_events():
    saga = stuck(exhaustedDisposition="manual-intervention")
    assert saga.operate("skip", justification="  ").code == "validation_error"
    assert saga.operate("skip", justification="x" * 5000).code == "validation_error"
    assert saga.operate("skip", justification="refunded by hand") is None
    saga.finish()

    assert (saga.rollup, saga.attention & attention.OWES_UNDO) == ("partial", 0)
    taken = saga.audit[-1]
    assert (taken.action, taken.justification) == ("compensation.skip", "refunded by hand")
    assert taken.resource == f"{saga.run_id}/compensation/versions/1/entries/0"
    assert b"by hand" not in encode(saga.payloads(""))


def test_a_pending_entry_can_be_skipped_or_substituted_and_keeps_its_place():
    saga = failed_saga("a", "b", "c")
    saga.operate("skip", ordinal=1, justification="not needed")
    saga.substitute("shop.other", ordinal=2)
    assert [(task.node_id, task.type_id) for task in saga.finish()] == [
        ("c", "shop.undo"),
        ("a", "shop.other"),
    ]
    assert saga.rollup == "partial"


def test_a_substitute_runs_under_the_same_id_in_a_new_version():
    saga = stuck()
    effect_id = saga.plan.entries[0].effect_id
    for inputs in ('{"id": 5}', "[]", "{", '{"id": "x", "extra": 1}'):
        assert saga.substitute("shop.strict", inputs).code == "validation_error"
    assert saga.plan.plan_version == 1

    assert saga.substitute("shop.strict", plan_version=1) is None
    saga.crash()
    task = saga.task("b")
    assert (task.type_id, task.effect_id, task.inputs_json) == ("shop.strict", effect_id, '{"id":"b-id"}')
    assert saga.operate("terminate", plan_version=1).code == "version_conflict"


def test_terminate_stops_what_is_out_lists_what_stays_and_is_final():
    saga = failed_saga("a", "b", "c")
    saga.succeed("c")
    out = saga.task("b")
    assert saga.operate("terminate") is None
    saga.interrupt("b", "withdrawn")

    assert (saga.status, saga.rollup, saga.stopped, saga.busy) == ("failed", "partial", [out.token], False)
    assert [state for _, state, _ in saga.entries] == ["completed", "terminated", "terminated"]
    assert saga.do(TaskSucceeded(out.token, "{}")).records == []
    for kind in ("retry", "skip", "terminate", "request"):
        assert "terminated" in saga.operate(kind, ordinal=1, justification="late").message


def test_terminating_before_anything_is_undone_is_failed():
    saga = failed_saga("a")
    saga.operate("terminate")
    saga.fail("a")
    assert (saga.rollup, saga.attention & attention.OWES_UNDO) == ("failed", 0)


def test_every_refusal_is_audited_and_changes_nothing():
    saga = stuck()
    before = saga.plan
    refusals = [
        saga.operate("retry", ordinal=1),
        saga.operate("skip", ordinal=1, justification="done already"),
        saga.operate("retry", ordinal=9),
        saga.operate("retry", plan_version=4),
        saga.operate("request"),
    ]
    saga.do(NoteRefusal("reader", "compensation.retry", "forbidden"))

    codes = ["run_state_conflict"] * 2 + ["not_found", "version_conflict", "run_state_conflict"]
    assert [refusal.code for refusal in refusals] == codes
    assert [(each["allowed"], each["reason"]) for each in saga.payloads("authorization.")] == [
        (False, code) for code in [*codes, "forbidden"]
    ]
    assert saga.plan == before


def test_an_action_must_name_its_entry_when_several_are_stuck():
    saga = failed_saga("a", "b")
    saga.fail("b", retryable=False)
    saga.fail("a", retryable=False)
    assert saga.operate("retry").code == "validation_error"
    saga.operate("retry", ordinal=1)
    saga.succeed("a")
    assert saga.rollup == "partial"


def test_a_request_unwinds_a_completed_run_if_the_workflow_allows_it():
    allowed, barred = Saga(chain(step("a"))), Saga(chain(step("a"), triggers=["node-failure"]))
    for saga in (allowed, barred):
        saga.finish()
        assert "has no compensation plan" in saga.operate("retry").message
    assert "triggers" in barred.operate("request").message
    assert "triggers" in barred.operate("request", principal="run:default/not-its-parent").message

    assert allowed.operate("request") is None
    allowed.finish()
    assert (allowed.status, allowed.rollup) == ("completed", "completed")


def test_a_request_stands_while_the_service_is_down_although_its_caller_gives_up():
    saga = Saga(chain(step("a")))
    saga.finish()
    saga.service_up = False
    assert saga.operate("request") is saga.operate("request") is None
    saga.owed = deque(effect for effect in saga.owed if effect.action is None)
    saga.restore_service()
    assert len(saga.finish()) == 1


def test_a_request_made_while_the_run_stops_for_an_unlisted_cause_still_unwinds():
    saga = Saga(chain(step("a"), step("b"), triggers=["operator-request"]))
    saga.do(Cancel())
    saga.operate("request")
    saga.succeed("a")
    saga.finish()
    assert (saga.status, saga.rollup) == ("cancelled", "completed")


def test_an_inverse_waits_for_its_approval_which_shows_no_value():
    saga = failed_saga(step("a", requiresApproval=True), "b")
    saga.succeed("b")
    saga.crash()
    assert (saga.status, saga.rollup, saga.tasks, saga.busy) == ("waiting-approval", "running", [], False)
    assert saga.attention & attention.WAITS_FOR_INPUT
    [asked] = saga.interrupts
    shown = decode(asked.payload_json)["data"]["artifactData"]
    assert (shown["nodeTypeId"], shown["planVersion"], asked.compensation) == ("shop.undo", 1, True)
    assert "a-id" not in asked.payload_json
    assert saga.payloads("interrupt.requested") == [decode(asked.payload_json)]

    assert saga.answer("refine").code == "validation_error"
    saga.do(Cancel())
    saga.do(ResolveInterrupt("a", "", '{"action": "accept"}', "approver-1"))
    assert saga.answer("reject", asked.interrupt_id).code == "interrupt_already_resolved"
    saga.fail("a")
    saga.wait(1000)
    assert len(saga.finish()) == 1
    assert (saga.status, saga.rollup, len(saga.types("interrupt."))) == ("failed", "completed", 2)
    assert [each.allowed for each in saga.audit] == [False, True, False]


def test_a_rejected_inverse_is_denied_and_a_retry_asks_again_after_the_terminal_event():
    saga = failed_saga("a", approvalScope="all")
    saga.answer("reject")
    assert (saga.status, saga.rollup, saga.entries) == (
        "failed",
        "failed",
        [("a", "failed", "approval-denied")],
    )
    assert saga.payloads("run.dead-lettered")[0]["reason"] == "approval-denied"

    saga.operate("retry")
    assert (saga.status, saga.rollup, saga.tasks) == ("failed", "running", [])
    saga.answer("accept")
    saga.finish()
    assert saga.types("flowkeel.approval") == ["flowkeel.approval-requested", "flowkeel.approval-resolved"]
    assert saga.rollup == "completed"


def test_a_substitution_voids_open_and_granted_approvals():
    saga = failed_saga("a", step("b", requiresApproval=True))
    [old] = saga.interrupts
    saga.substitute("shop.other", ordinal=0)
    assert saga.answer("accept", old.interrupt_id).code == "interrupt_already_resolved"
    assert saga.tasks == []
    saga.answer("accept")
    saga.fail("b")

    saga.substitute("shop.other", ordinal=1)
    saga.wait(1000)
    assert saga.tasks == []
    assert decode(saga.interrupts[0].payload_json)["data"]["artifactData"]["planVersion"] == 3


@pytest.mark.parametrize(("kind", "state"), [("skip", "skipped"), ("terminate", "terminated")])
def test_a_guarded_waiver_waits_for_approval(kind, state):
    saga = stuck(step("b", waiveRequiresApproval=True), exhaustedDisposition="manual-intervention")
    saga.operate(kind, justification="written off")
    assert (saga.rollup, saga.entries[0][1]) == ("manual", "held")
    assert saga.interrupts[0].interrupt_id == (saga.plan.interrupt_id or saga.plan.entries[0].interrupt_id)
    assert "already awaits" in saga.operate(kind, justification="again").message
    saga.answer("reject")
    assert (saga.rollup, saga.entries[0][1], saga.interrupts) == ("manual", "held", [])

    saga.operate(kind, justification="written off")
    saga.answer("accept")
    assert saga.entries[0][1] == state


def test_a_waiver_is_guarded_by_default_exactly_when_the_inverse_is():
    guarded = failed_saga(step("a", requiresApproval=True))
    guarded.operate("skip", ordinal=0, justification="no")
    assert len(guarded.interrupts) == 2
    assert (
        guarded.do(ResolveInterrupt("a", "", '{"action": "accept"}', "x")).refusal.code == "validation_error"
    )

    free = failed_saga(step("a", requiresApproval=True, waiveRequiresApproval=False))
    free.operate("skip", ordinal=0, justification="no")
    assert (free.status, free.rollup, free.interrupts) == ("failed", "failed", [])


def test_a_waiver_is_void_once_its_entry_is_retried():
    saga = stuck(step("b", waiveRequiresApproval=True))
    saga.operate("skip", justification="written off")
    [waiver] = saga.interrupts
    saga.operate("retry")
    assert saga.answer("accept", waiver.interrupt_id).code == "interrupt_already_resolved"
    saga.finish()
    assert saga.rollup == "completed"


def test_no_waiver_is_opened_for_an_entry_whose_attempt_starts_at_that_moment():
    saga = failed_saga(step("a", waiveRequiresApproval=True))
    saga.fail("a")
    saga.world.now_ms += 1000  # its backoff is over, and the timer has yet to fire

    assert saga.operate("skip", ordinal=0, justification="written off").code == "run_state_conflict"
    saga.wait(0)
    saga.finish()
    assert (saga.interrupts, saga.entries) == ([], [("a", "completed", "")])
