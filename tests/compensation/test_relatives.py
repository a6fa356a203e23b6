"""Unwinds that cross runs: children and forks."""

import pytest

from flowkeel.engine.commands import Cancel
from flowkeel.engine.compensation import views
from flowkeel.model import attention, ids
from flowkeel.model.errors import FlowkeelError
from tests.compensation.saga import BOOM, Saga, chain, failed_saga, step, workflow

CALL = {"id": "call", "typeId": "core.subWorkflow", "config": {"workflowId": "kid"}}


def family(*child_nodes, call=CALL, **child_policy):
    saga = Saga(chain(step("a"), call, BOOM), children=[chain(*child_nodes, **child_policy) | {"id": "kid"}])
    saga.succeed("a")
    return saga, saga.relative(ids.child_run_id(saga.run_id, "call", 0, None))


def test_a_completed_child_is_one_entry_and_unwinds_whatever_its_triggers():
    parent, child = family(step("x"), step("y"), triggers=["run-cancel"])
    child.forward()
    parent.crash()
    assert (parent.tasks, parent.plan.entries[0].child_run_id) == ([], child.run_id)
    assert [task.node_id for task in child.finish()] == ["y", "x"]
    assert [task.node_id for task in parent.finish()] == ["a"]
    assert (parent.rollup, child.status, child.rollup) == ("completed", "completed", "completed")
    assert [(each.principal, each.allowed) for each in child.audit] == [(f"run:{parent.run_id}", True)]


def test_a_nodes_own_compensation_replaces_the_childs_unwind():
    parent, child = family(step("x"), call=step("call", inputMapping={}) | CALL)
    child.forward()
    assert [task.node_id for task in parent.finish()] == ["call", "a"]
    assert (parent.rollup, child.rollup) == ("completed", "none")


def test_a_child_that_undid_itself_is_no_entry():
    parent, child = family(step("x"), BOOM)
    child.finish()
    parent.finish()
    assert (parent.rollup, parent.entries) == ("completed", [("a", "completed", "")])


def test_a_child_that_stopped_half_way_under_its_nodes_own_compensation_is_an_unknown_outcome():
    parent, child = family({"id": "x", "typeId": "shop.do"}, BOOM, call=step("call", inputMapping={}) | CALL)
    child.finish()
    assert parent.entries[0] == ("call", "held", "unknown-outcome")


@pytest.mark.parametrize(
    ("disposition", "rollup", "entry"),
    [
        ("record-outcome", "partial", ("call", "failed", "child-incomplete")),
        ("manual-intervention", "manual", ("call", "held", "child-held")),
    ],
)
@pytest.mark.parametrize("child_fails", [True, False])
def test_a_child_that_still_owes_keeps_its_parent_from_completed(disposition, rollup, entry, child_fails):
    parent, child = family(step("x"), *[BOOM] * child_fails, exhaustedDisposition=disposition)
    child.succeed("x")
    child.fail("x", retryable=False)
    parent.finish()
    assert (parent.rollup, parent.entries[0]) == (rollup, entry)

    child.operate("retry")
    child.finish()
    parent.operate("retry")
    assert parent.rollup == "completed"


def test_a_childs_irreversible_effect_caps_its_parent():
    parent, child = family({"id": "email", "typeId": "shop.do", "irreversibleEffect": True})
    child.finish()
    parent.finish()
    assert (parent.rollup, child.entries) == ("partial", [("email", "irreversible", "")])


def test_a_replay_repeats_a_settled_unwind_and_fires_nothing():
    source = failed_saga("a", step("b", requiresApproval=True))
    source.answer("accept")
    source.fail("b", retryable=False)
    source.finish()

    replay = source.fork("replay")
    replay.crash()
    assert (replay.status, replay.rollup, replay.tasks, replay.questions) == ("failed", "partial", [], [])
    assert replay.payloads("compensation.") == source.payloads("compensation.")
    assert replay.plan.entries == source.plan.entries
    assert (replay.attention, list(views.compensation_effects(replay.state)), replay.types("replay.")) == (
        0,
        [],
        [],
    )
    assert "replay" in replay.operate("retry").message
    assert replay.fork("replay").plan.entries == source.plan.entries


def test_a_replay_of_an_unfinished_unwind_reports_none():
    replay = failed_saga("a").fork("replay")
    assert (replay.status, replay.rollup, replay.tasks) == ("failed", "none", [])


def after(saga, node_id):
    [completed] = [each for each in saga.records if (each.type, each.node_id) == ("node.completed", node_id)]
    return completed.sequence + 1


def test_no_fork_builds_on_an_effect_that_was_or_is_being_undone():
    source = Saga(chain(step("a"), step("b")))
    source.succeed("a")
    source.fail("b", retryable=False)
    with pytest.raises(FlowkeelError, match="is being undone"):
        source.fork("branch", after(source, "a"))
    source.finish()
    for fork in (("resume",), ("branch", after(source, "a"))):
        with pytest.raises(FlowkeelError, match="was undone"):
            source.fork(*fork)
    assert [task.node_id for task in source.fork("branch", 1).tasks] == ["a"]


def failed_branch(source):
    branch = source.fork("branch", after(source, "a"))
    branch.succeed("b")
    branch.fail("c", retryable=False)
    return branch


def completed_source():
    source = Saga(chain(step("a"), step("b"), step("c")))
    source.finish()
    return source


def test_a_branch_undoes_its_own_effects_and_only_one_run_undoes_an_inherited_one():
    source = completed_source()
    first, second = failed_branch(source), failed_branch(source)
    for branch in (first, second):
        assert [task.node_id for task in branch.finish()] == ["b"]
        assert (branch.rollup, branch.entries[1]) == ("manual", ("a", "held", "inherited"))

    first.operate("retry")
    first.crash()
    second.operate("retry")
    [undone] = first.finish()
    forward = ids.effect_id(source.run_id, "a", 0, None)
    assert (undone.forward_effect_id, undone.effect_id) == (
        forward,
        ids.compensation_effect_id(first.run_id, forward, 0),
    )
    assert (first.rollup, source.rollup) == ("completed", "none")
    assert (second.tasks, second.entries[1]) == ([], ("a", "failed", "authority-denied"))

    source.operate("request")
    assert [task.node_id for task in source.finish()] == ["c", "b"]
    assert (source.rollup, source.entries[2]) == ("partial", ("a", "skipped", "ceded"))


def test_a_branch_cannot_undo_what_its_source_has_undone_since():
    source = completed_source()
    branch = failed_branch(source)
    branch.finish()
    source.operate("request")
    source.finish()
    branch.operate("retry")
    assert (branch.tasks, branch.entries[1]) == ([], ("a", "failed", "authority-denied"))
    assert "was undone" in branch.plan.entries[1].error.message


def held_source():
    nodes = step("a"), step("b", inputMapping={}), step("c")
    source = Saga(chain(*nodes, exhaustedDisposition="manual-intervention"))
    source.succeed("a")
    lost = source.task("b")
    source.interrupt("b", "timeout")
    return source, lost


def test_a_resumed_run_hands_its_effects_to_the_fork():
    source, lost = held_source()
    fork = source.fork("resume")
    assert not source.attention & attention.OWES_UNDO
    assert fork.run_id in source.operate("retry", ordinal=1).message
    assert fork.task("b").effect_id == lost.effect_id

    fork.succeed("b")
    fork.fail("c", retryable=False)
    assert [task.node_id for task in fork.finish()] == ["b"]
    assert fork.entries == [("b", "completed", ""), ("a", "held", "inherited")]
    fork.operate("retry")
    fork.finish()
    assert fork.rollup == "completed"


def test_a_doubt_outlives_a_resume_that_is_cancelled_before_a_worker_sees_the_node():
    fork = held_source()[0].fork("resume")
    fork.do(Cancel())
    fork.interrupt("b", "withdrawn")
    assert fork.entries[0] == ("b", "held", "unknown-outcome")


def test_a_doubt_outlives_a_resume_that_fails_before_the_node_starts_again():
    first, x, y = ({"id": name, "typeId": "shop.do"} for name in ("first", "x", "y"))
    definition = workflow(first | {"next": ["x", "y"]}, x, y, step("doubtful", inputMapping={}))
    definition["settings"]["maxParallel"] = 2
    source = Saga(definition)
    source.succeed("first")
    source.fail("x", retryable=False)
    source.interrupt("doubtful", "timeout")

    fork = source.fork("resume")
    fork.fail("x", retryable=False)
    fork.interrupt("y", "withdrawn")
    assert (source.entries, fork.entries) == (
        [("doubtful", "skipped", "ceded")],
        [("doubtful", "held", "unknown-outcome")],
    )


def test_a_resume_that_completes_the_node_settles_the_doubt():
    fork = held_source()[0].fork("resume")
    assert fork.finish() == []
    assert (fork.status, fork.rollup, fork.attention) == ("completed", "none", 0)


def test_a_doubt_outlives_a_resume_whose_own_attempt_had_no_effect():
    fork = held_source()[0].fork("resume")
    fork.fail("b", retryable=False)
    assert fork.entries[0] == ("b", "held", "unknown-outcome")


def test_a_run_that_was_undone_is_no_dead_letter():
    saga = failed_saga("a")
    saga.finish()
    assert (saga.status, saga.attention) == ("failed", 0)


@pytest.mark.parametrize("waiver", ["skip", "terminate"])
def test_what_was_waived_may_have_been_refunded_by_hand_so_no_fork_builds_on_it_or_refunds_it(waiver):
    source = Saga(chain(step("a"), step("b"), step("c"), triggers=["operator-request"]))
    source.succeed("a")
    source.fail("b", retryable=False)
    branch = source.fork("branch", after(source, "a"))
    source.operate("request")
    source.fail("a", retryable=False)
    assert source.attention == attention.OWES_UNDO | attention.DEAD_LETTER

    source.operate(waiver, justification="refunded at the counter")

    assert source.attention == 0
    with pytest.raises(FlowkeelError, match="was waived"):
        source.fork("resume")
    branch.operate("request")
    branch.interrupt("b", "withdrawn")
    branch.operate("retry")
    assert (branch.tasks, branch.entries) == ([], [("a", "failed", "authority-denied")])
