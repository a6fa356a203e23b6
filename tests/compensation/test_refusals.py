"""A refusal says which undo it is about, what happened to it, and who did that."""

import pytest

from flowkeel.engine.commands import ResolveInterrupt
from flowkeel.model.errors import FlowkeelError
from tests.compensation.saga import failed_saga, step

AT = "at 1970-01-01 00:16:40 UTC"


def stuck(**undo):
    saga = failed_saga("reserve", step("charge", **undo), exhaustedDisposition="manual-intervention")
    saga.fail("charge", retryable=False)
    return saga


def test_an_undo_that_another_operator_retried():
    saga = stuck()
    saga.operate("retry", "ops-1")
    about = "cannot retry the undo of charge (entry 0)"
    assert saga.operate("retry", "ops-2", ordinal=0).message == (
        f"{about}: an attempt is under way; wait for its outcome. Last action: retry by ops-1 {AT}"
    )
    saga.succeed("charge")
    assert saga.operate("retry", "ops-2", ordinal=0).message == (
        f"{about}: it has already succeeded. Last action: retry by ops-1 {AT}"
    )


def test_an_undo_that_nobody_touched():
    saga = failed_saga("charge")
    saga.finish()
    assert saga.operate("skip", ordinal=0, justification="why").message == (
        "cannot skip the undo of charge (entry 0): it has already succeeded. "
        "No operator has acted on it; it was planned after node-failure"
    )


def test_a_waiver_names_who_asked_and_who_approved():
    saga = stuck(waiveRequiresApproval=True)
    saga.operate("skip", justification="why")
    saga.answer("accept")
    assert saga.operate("retry", ordinal=0).message.endswith(
        f"it was already skipped. Last action: skip by ops-1 {AT}, then approve by approver-1 {AT}"
    )


def test_a_terminated_plan_names_who_terminated_it():
    saga = stuck()
    saga.operate("terminate", "ops-9")
    for ordinal in (None, 1):
        message = saga.operate("retry", ordinal=ordinal).message
        assert message.endswith(f"terminated, which is final. Last action: terminate by ops-9 {AT}")


def test_a_stale_version_names_who_changed_the_plan():
    saga = stuck()
    saga.substitute("shop.other", principal="ops-9")
    saga.fail("charge", retryable=False)
    saga.operate("retry")
    refusal = saga.operate("terminate", plan_version=1)
    assert (refusal.code, refusal.details) == ("version_conflict", {"planVersion": 2})
    assert refusal.message.endswith(
        f"version 2, not 1; look at it again. Last action: substitute by ops-9 {AT}"
    )


def test_a_fork_names_the_effect_and_who_waived_it():
    saga = stuck()
    saga.operate("skip", "ops-9", ordinal=1, justification="why")
    with pytest.raises(FlowkeelError) as refused:
        saga.fork("resume")
    assert refused.value.message == (
        f"cannot build a fork on {saga.run_id}: the effect of reserve was waived, so it may have been undone "
        f"by hand. Last action: skip by ops-9 {AT}. Branch from before reserve, or start a new run"
    )


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("other", [{"ordinal": 1}, {"type_id": "shop.undo"}, {"inputs_json": '{"id":"x"}'}])
def test_a_request_id_that_was_used_for_something_else(other, waits):
    saga, first = stuck(), {"type_id": "shop.other", "ordinal": 0, "request_id": "r-1"}
    saga.service_up = not waits
    assert saga.substitute(**first) is saga.substitute(**first) is None
    saga.substitute(**first | other)
    saga.restore_service()
    assert saga.refusal.code == "idempotency_key_mismatch"
    assert [each.allowed for each in saga.audit] == [True, False]


@pytest.mark.parametrize("answers", [("accept", "reject"), ("reject", "accept")])
def test_the_opposite_answer_under_the_same_request_id(answers):
    saga = failed_saga(step("charge", requiresApproval=True))
    first, second = (
        ResolveInterrupt("charge", "", f'{{"action":"{each}"}}', "approver-1", request_id="r-1")
        for each in answers
    )
    assert saga.refusal_of(first) is None
    saga.crash()
    assert saga.refusal_of(first) is None
    assert saga.refusal_of(second).code == "idempotency_key_mismatch"
