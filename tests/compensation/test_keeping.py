"""What `core.commit` and a loop's `effects: keep` put out of reach of any undo."""

import pytest

from flowkeel.sdk import FlowkeelError
from tests.compensation.kit import call, calls_of, entries, mailed, owed, paid, plain, register, run
from tests.support.core import UNDO, core, edge, flow, start, work

BOOM = core("boom", "fail")


def commit(**fields):
    return core("commit", "commit", **fields)


def nap(node_id="nap", days=30, **fields):
    return core(node_id, "delay", {"delayMs": days * 86_400_000}, **fields)


def loop(source, target, effects, rounds=1200):
    loopback = {"maxIterations": rounds, "onExhausted": "withdraw", "effects": effects}
    return edge(source, target, loopback=loopback)


def undone_visits(run):
    return [(each.node_id, each.visit) for each in run.compensation.entries if each.state == "completed"]


def after(run, node_id):
    return (
        next(each.sequence for each in run.events if (each.type, each.node_id) == ("node.completed", node_id))
        + 1
    )


def test_a_commit_keeps_what_is_before_it_and_says_so(flowkeel):
    nodes = paid("a", next="mail"), mailed("mail", next="commit"), commit(next="b"), paid("b", next="boom")
    failed = run(flowkeel, flow(*nodes, BOOM))

    assert (failed.undone, failed.compensation_status) == (["b"], "completed")
    assert failed.kept == {"a": 1, "mail": 1}
    [kept] = [each.payload for each in failed.events if each.type == "flowkeel.effects-kept"]
    assert kept == {"nodeId": "commit", "effects": {"a": 1, "mail": 1}}


def test_before_means_upstream_and_not_earlier(flowkeel):
    nodes = paid("beside"), paid("a", next="nap"), nap(next="commit"), commit(next="boom")
    failed = run(flowkeel, flow(*nodes, BOOM))
    assert (failed.undone, failed.kept) == (["beside"], {"a": 1})


def test_a_branch_that_a_join_did_not_wait_for_is_not_kept(flowkeel):
    nodes = paid("quick"), paid("slow", next="nap"), nap(), commit(next="boom")
    edges = [edge(each, "commit", "any_success") for each in ("quick", "nap")]
    failed = run(flowkeel, flow(*nodes, BOOM, edges=edges))
    assert (failed.undone, failed.kept) == (["slow"], {"quick": 1})


def test_every_item_of_a_map_is_kept(flowkeel):
    each = paid("each", next="commit") | core("each", "map", {"items": "[1, 2, 3]", "typeId": "t.do"})
    failed = run(flowkeel, flow(each, commit(next="boom"), BOOM))
    assert (failed.compensation_status, failed.kept) == ("none", {"each": 3})


@pytest.mark.parametrize(("effects", "refunds"), [("keep", 1), ("undo", 36)])
def test_a_cancel_undoes_the_rounds_that_are_over_only_if_the_loop_says_so(flowkeel, effects, refunds):
    nodes = paid("box", next="charge"), paid("charge", next="nap"), nap()
    register(flowkeel, flow(*nodes, edges=[loop("nap", "charge", effects)]))
    live = flowkeel.start("main")
    flowkeel.advance(days=36 * 30 - 1)

    assert live.cancel().undone == ["charge"] * refunds + ["box"]
    assert undone_visits(live)[0] == ("charge", 35)
    assert live.kept.get("charge", 0) == 36 - refunds


def test_the_last_round_is_kept_when_the_loop_ends(flowkeel):
    failed = run(flowkeel, flow(paid("a", next="boom"), BOOM, edges=[loop("a", "a", "keep", rounds=2)]))
    assert (failed.undone, failed.kept) == ([], {"a": 3})


def test_a_round_that_an_early_exit_cuts_short_is_undone():
    nodes = work("a", compensation=UNDO), work("b"), BOOM
    exits = [
        edge("a", to, condition={"type": test, "left": "ok"})
        for to, test in (("b", "truthy"), ("boom", "falsy"))
    ]
    saga = start(flow(*nodes, edges=[*exits, loop("b", "a", "keep")]))
    saga.succeed("a", {"ok": True})
    saga.succeed("b")
    saga.succeed("a", {"ok": False})
    assert [(each.node_id, each.visit) for each in saga.tasks.values()] == [("a", 1)]
    assert saga.finish().summary.compensation_status == "completed"
    assert saga.state.compensation.kept == {"a": 1}


def test_a_commit_in_a_loop_keeps_all_of_the_earlier_rounds(flowkeel):
    nodes = paid("a", next="commit"), commit(next="b"), paid("b", next="nap"), nap()
    register(flowkeel, flow(*nodes, edges=[loop("nap", "a", "undo")]))
    live = flowkeel.start("main")
    flowkeel.advance(days=75)
    assert (undone_visits(live.cancel()), live.kept) == ([("b", 2)], {"a": 3, "b": 2})


def test_a_commit_after_a_loop_keeps_all_its_rounds(flowkeel):
    nodes = paid("a", next=["b", "commit"]), paid("b"), commit(next="boom"), BOOM
    failed = run(flowkeel, flow(*nodes, edges=[loop("b", "a", "undo", rounds=1)]))
    assert (failed.undone, failed.kept) == ([], {"a": 2, "b": 2})


@pytest.mark.parametrize(
    ("inner", "outer", "undone"),
    [("keep", "undo", [("a", 1), ("a", 0)]), ("undo", "keep", [("b", 3), ("b", 2), ("a", 1)])],
)
def test_each_of_two_nested_loops_answers_for_its_own_rounds(flowkeel, inner, outer, undone):
    nodes = paid("a", next="b"), paid("b", next="nap"), nap()
    register(flowkeel, flow(*nodes, edges=[loop("b", "b", inner, rounds=1), loop("nap", "a", outer)]))
    live = flowkeel.start("main")
    flowkeel.advance(days=45)
    assert undone_visits(live.cancel()) == undone


def test_a_commit_beside_an_inner_loop_keeps_only_its_earlier_outer_rounds(flowkeel):
    nodes = (
        plain("top", next=["b", "day"]),
        paid("b", next="nap"),
        nap("day", 1, next="commit"),
        commit(next="nap"),
    )
    edges = [loop("b", "b", "undo", rounds=1), loop("nap", "top", "undo")]
    register(flowkeel, flow(*nodes, nap(), edges=edges))
    live = flowkeel.start("main")
    flowkeel.advance(days=45)
    assert (undone_visits(live.cancel()), live.kept) == ([("b", 3), ("b", 2)], {"b": 2})


def test_a_loop_of_years_remembers_only_its_current_round():
    undo = UNDO | {"inputMapping": {"of": "${nodes.a.output.output}"}}
    nodes = work("a", next="b"), work("b", compensation=undo, next="c"), work("c")
    saga = start(flow(*nodes, edges=[loop("c", "a", "keep")]))
    for node_id in "abc" * 20 + "ab":
        saga.succeed(node_id, 1)
    assert (len(saga.state.effect_facts), saga.state.compensation.visit_outputs) == (1, {})


def test_an_unknown_outcome_before_a_commit_is_still_owed(flowkeel):
    nodes = paid("a", next="lost"), paid("lost"), commit(next="boom"), BOOM
    flowkeel.fail("lost", RuntimeError("no answer"))
    failed = run(flowkeel, flow(*nodes, edges=[edge("lost", "commit", "all_complete")]))
    assert (entries(failed), failed.kept) == ([("lost", "held", "unknown-outcome")], {"a": 1})
    assert owed(flowkeel) == [failed.run_id]


def test_a_request_cannot_reach_what_was_kept_in_the_run_or_in_its_children(flowkeel):
    parent = flow(call("middle", next="commit"), commit())
    done = run(flowkeel, parent, flow(call("leaf"), id="middle"), flow(paid("a"), id="leaf"))
    for each in (done, done.children[0], done.children[0].children[0]):
        with pytest.raises(FlowkeelError, match=r"kept .*for good"):
            each.request_compensation()
    assert not flowkeel.calls("t.undo")


def test_a_child_that_a_resume_of_its_parent_kept_is_out_of_reach(flowkeel):
    policy = {"compensation": {"triggers": ["operator-request"]}}
    flowkeel.fail("b", "down", times=1)
    parent = flow(call("kid", next="b"), plain("b", next="commit"), commit(), settings=policy)
    failed = run(flowkeel, parent, flow(paid("a"), id="kid"))
    assert failed.fork("resume").kept == {"call": 1}
    with pytest.raises(FlowkeelError, match=r"kept .*for good"):
        failed.children[0].request_compensation()


@pytest.mark.parametrize("covered", [False, True])
def test_a_commit_in_a_child_binds_its_parent_and_the_callers_own_undo(flowkeel, covered):
    child = flow(paid("a", next="commit"), commit(next="b"), paid("b"), id="kid")
    failed = run(flowkeel, flow(call("kid", covered, next="boom"), BOOM), child)
    assert (failed.compensation_status, failed.children[0].undone) == ("completed", ["b"])
    assert not flowkeel.calls("t.cancel")


def test_work_that_only_the_caller_could_undo_is_listed_once_a_child_below_has_committed(flowkeel):
    middle = flow(call("leaf", next="b"), plain("b"), id="middle")
    leaf = flow(plain("a", next="commit"), commit(), id="leaf")
    caller = call("middle", True, next="boom", settings={"onUnknownOutcome": "compensate"})
    failed = run(flowkeel, flow(caller, BOOM), middle, leaf)
    assert entries(failed) == [("call", "held", "child-committed")]
    with pytest.raises(FlowkeelError, match="kept for good"):
        failed.retry_compensation()
    assert not flowkeel.calls("t.cancel")
    assert failed.substitute_compensation(type_id="t.undo", inputs={"id": "b"}).undone == ["call"]


def test_a_commit_with_nothing_before_it_leaves_the_callers_undo_in_force(flowkeel):
    run(flowkeel, flow(call("kid", True, next="boom"), BOOM), flow(commit(next="a"), plain("a"), id="kid"))
    assert len(flowkeel.calls("t.cancel")) == 1


def test_forks_keep_what_their_source_kept(flowkeel):
    flowkeel.fail("b", "down", times=1)
    source = run(flowkeel, flow(paid("a", next="commit"), commit(next="b"), plain("b", next="boom"), BOOM))
    for fork in (
        source.fork("resume"),
        source.fork("replay"),
        source.fork("branch", from_sequence=after(source, "a")),
    ):
        assert (fork.status, fork.kept, fork.compensation_status) == ("failed", {"a": 1}, "none")
    assert (len(calls_of(flowkeel, "a")), flowkeel.calls("t.undo")) == (1, [])


def test_a_branch_from_before_the_commit_cannot_undo_what_its_source_kept(flowkeel):
    source = run(flowkeel, flow(paid("a", next="b"), plain("b", next="commit"), commit()))
    flowkeel.fail("b", "down")
    branch = source.fork("branch", from_sequence=after(source, "a")).retry_compensation()
    assert entries(branch) == [("a", "failed", "authority-denied")]
    assert "kept for good" in branch.compensation.entries[0].error.message


@pytest.mark.parametrize("keeper", ["commit", "loop"])
def test_nothing_is_kept_on_a_route_that_ends_in_failure(flowkeel, keeper):
    ship = plain("ship", onError={"run": "alert", "then": "fail"}, next="b")
    nodes = paid("a", next="ship"), ship, plain("alert", next="b"), paid("b", next="commit")
    flowkeel.fail("ship", "no stock")
    if keeper == "commit":
        failed = run(flowkeel, flow(*nodes, commit()))
    else:
        failed = run(
            flowkeel,
            flow(*nodes, plain("commit", next="z"), plain("z"), edges=[loop("commit", "b", "keep", 1)]),
        )
    assert (failed.status, failed.kept) == ("failed", {})
    assert failed.undone == [*(each.node_id for each in calls_of(flowkeel, "b")), "a"]


@pytest.mark.parametrize("undo_fails", [False, True])
def test_a_child_that_failed_and_began_to_undo_itself_is_not_kept(flowkeel, undo_fails):
    if undo_fails:
        flowkeel.fail("t.undo", "declined")
    parent = flow(call("kid", onError={"run": "commit", "then": "continue"}), commit())
    done = run(flowkeel, parent, flow(paid("a", next="boom"), BOOM, id="kid"))
    assert (done.status, done.kept) == ("completed", {})
    assert owed(flowkeel) == [done.children[0].run_id] * undo_fails
