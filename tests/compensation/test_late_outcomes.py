"""An undo that may have taken effect is never shown as not done, and its late success is recorded."""

import pytest

from flowkeel.engine.commands import TaskSucceeded
from flowkeel.model.attention import OWES_UNDO
from tests.compensation.saga import failed_saga, step
from tests.compensation.test_relatives import family

UNKNOWN = ("held", "undo-outcome-unknown")
TERMINATED = ("terminated", "operator-terminated")


def terminated(*nodes):
    saga = failed_saga(*nodes)
    assert saga.operate("terminate") is None
    saga.crash()
    return saga


def test_terminating_while_an_attempt_is_out_says_that_its_outcome_is_unknown():
    saga = terminated("a", "b")
    assert (saga.status, saga.rollup, saga.entries) == (
        "failed",
        "manual",
        [("b", *UNKNOWN), ("a", *TERMINATED)],
    )
    assert [each.undo_outcome_unknown for each in saga.plan.entries] == [True, False]
    assert [(each.node_id, each.of_undo) for each in saga.plan.unknown_outcomes] == [("b", True)]
    assert saga.attention & OWES_UNDO
    assert "terminated" in saga.operate("retry").message


@pytest.mark.parametrize(("nodes", "rollup"), [("b", "completed"), ("ab", "partial")])
@pytest.mark.parametrize("timed_out", [False, True])
def test_its_success_is_recorded_however_late(nodes, rollup, timed_out):
    saga = terminated(*nodes)
    token = saga.task("b").token
    if timed_out:
        saga.interrupt("b", "timeout")
        assert (saga.entries[0], saga.busy) == (("b", *UNKNOWN), False)
    saga.do(TaskSucceeded(token, "{}"))
    assert (saga.rollup, saga.entries[0], saga.attention, saga.tasks) == (
        rollup,
        ("b", "completed", ""),
        0,
        [],
    )
    assert saga.fork("replay").entries == saga.entries


def test_an_earlier_attempt_that_never_answered_keeps_the_doubt_open():
    saga = failed_saga("a")
    saga.interrupt("a", "timeout")
    saga.operate("terminate")
    assert (saga.rollup, saga.entries) == ("manual", [("a", *UNKNOWN)])


@pytest.mark.parametrize(
    ("kind", "rollup", "state", "still_unknown"),
    [
        ("confirm", "completed", "completed", False),
        ("dismiss", "failed", "terminated", False),
        ("skip", "failed", "skipped", True),
    ],
)
def test_an_operator_settles_one_that_never_reports(kind, rollup, state, still_unknown):
    saga = terminated("a")
    saga.fail("a", declared=False)
    assert saga.operate(kind, justification="asked the bank") is None
    assert (saga.rollup, saga.entries[0][1], saga.attention & OWES_UNDO) == (rollup, state, 0)
    assert saga.plan.entries[0].undo_outcome_unknown == still_unknown


def test_an_undo_that_timed_out_for_good_may_have_happened_and_may_yet_say_so():
    saga = failed_saga(step("a", retry={"maxAttempts": 1}, waiveRequiresApproval=True))
    token = saga.task("a").token
    saga.interrupt("a", "timeout")
    saga.operate("skip", justification="by hand")
    assert (saga.rollup, saga.plan.entries[0].undo_outcome_unknown) == ("failed", True)

    saga.do(TaskSucceeded(token, "{}"))

    assert (saga.rollup, saga.interrupts, saga.plan.entries[0].undo_outcome_unknown) == (
        "completed",
        [],
        False,
    )


def test_a_late_success_stands_although_the_next_attempt_fails():
    saga = failed_saga("a")
    token = saga.task("a").token
    saga.interrupt("a", "lost")
    saga.do(TaskSucceeded(token, "{}"))
    saga.fail("a", retryable=False)
    assert saga.rollup == "completed"


def test_a_child_that_goes_on_unwinding_is_reported_when_it_has():
    parent, child = family(step("x"))
    child.forward()
    parent.operate("terminate")
    assert parent.entries[0] == ("call", *UNKNOWN)
    child.finish()
    assert (parent.rollup, parent.entries[0]) == ("partial", ("call", "completed", ""))


def test_an_undo_has_one_id_wherever_it_stands_in_the_plan():
    def id_of_a(*nodes):
        return failed_saga(*nodes).plan.entries[-1].effect_id

    assert id_of_a("a") == id_of_a("a", "b", "c")
