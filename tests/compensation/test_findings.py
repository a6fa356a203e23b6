"""An operator says what became of an unknown outcome, and the undo or a resume goes on from there."""

from dataclasses import dataclass

import pytest

from flowkeel.sdk import FlowkeelError, Sensitive, node
from tests.compensation.kit import call, calls_of, entries, mailed, owed, paid, plain, run
from tests.support.core import core, edge, flow

HOLDING = {"triggers": ["node-failure", "operator-request"], "exhaustedDisposition": "manual-intervention"}
ON_REQUEST = {"triggers": ["operator-request"]}
SHIP = plain("ship", inputs={"payment": "{{ run.outputs.charge.id }}"})


def order(flowkeel, policy=HOLDING, charge=None):
    """The charge ends in a way that leaves its outcome unknown."""
    flowkeel.fail("charge", RuntimeError("no answer"), times=1)
    nodes = paid("reserve", next="charge"), (charge or paid("charge")) | {"next": "ship"}, SHIP
    return run(flowkeel, flow(*nodes, settings={"compensation": policy}))


def audited(flowkeel, run):
    return [(each.action, each.allowed) for each in flowkeel.client.list_audit(run.run_id)]


def test_it_happened_and_the_undo_runs_on_those_outputs(flowkeel):
    failed = order(flowkeel)
    [doubt] = failed.compensation.unknown_outcomes
    assert (doubt.node_id, doubt.ordinal, doubt.effect_id) == (
        "charge",
        0,
        calls_of(flowkeel, "charge")[0].effect_id,
    )

    failed.confirm_effect(outputs={"id": "pay_1"}, by="ops-1")

    assert (failed.undone, failed.compensation_status) == (["charge", "reserve"], "completed")
    assert flowkeel.calls("t.undo")[0].inputs == {"id": "pay_1"}
    assert (failed.compensation.unknown_outcomes, failed.compensation.entries[0].outcome_unknown) == (
        [],
        False,
    )
    assert audited(flowkeel, failed) == [("compensation.confirm", True)]
    assert {each.state for each in flowkeel.client.get_effects(failed.run_id)} == {"completed"}
    assert entries(failed.fork("replay")) == entries(failed)


def test_it_did_not_happen_and_the_rest_is_undone(flowkeel):
    failed = order(flowkeel).dismiss_effect()
    assert entries(failed) == [("charge", "dismissed", "did-not-happen"), ("reserve", "completed", "")]
    assert (failed.undone, failed.compensation_status, owed(flowkeel)) == (["reserve"], "completed", [])
    assert flowkeel.client.get_effects(failed.run_id)[1].state == "released"


@pytest.mark.parametrize(
    ("policy", "charge"),
    [
        (HOLDING, paid("charge")),
        (HOLDING, mailed("charge")),
        (ON_REQUEST, paid("charge")),
        (ON_REQUEST, plain("charge")),
    ],
)
class TestAResume:
    def test_builds_on_what_happened(self, flowkeel, policy, charge):
        failed = order(flowkeel, policy, charge)
        failed.confirm_effect(outputs={"id": "mistyped"}, hold=True)
        resumed = failed.confirm_effect(outputs={"id": "pay_1"}, hold=True).fork("resume")

        assert (resumed.status, resumed.compensation_status, owed(flowkeel)) == ("completed", "none", [])
        assert (len(calls_of(flowkeel, "charge")), flowkeel.calls("t.undo")) == (1, [])
        assert calls_of(flowkeel, "ship")[0].inputs == {"payment": "pay_1"}
        assert resumed.fork("replay").outputs == resumed.outputs
        assert resumed.compensation.unknown_outcomes == []

    def test_runs_again_what_did_not(self, flowkeel, policy, charge):
        failed = order(flowkeel, policy, charge).dismiss_effect(hold=True)
        resumed = failed.fork("resume")

        assert (resumed.status, resumed.compensation_status, owed(flowkeel)) == ("completed", "none", [])
        assert (len(calls_of(flowkeel, "charge")), flowkeel.calls("t.undo")) == (2, [])


def test_a_resume_undoes_the_confirmed_effect_once_if_it_fails_later(flowkeel):
    flowkeel.fail("ship", "closed")
    resumed = order(flowkeel).confirm_effect(outputs={"id": "pay_1"}, hold=True).fork("resume")
    [refund] = flowkeel.calls("t.undo")
    assert (refund.inputs, refund.forward_effect_id) == (
        {"id": "pay_1"},
        calls_of(flowkeel, "charge")[0].effect_id,
    )
    assert resumed.undone == ["charge"]


def test_a_held_finding_can_be_undone_after_all(flowkeel):
    failed = order(flowkeel).confirm_effect(outputs={"id": "pay_1"}, hold=True)
    assert entries(failed) == [("charge", "held", "confirmed"), ("reserve", "pending", "")]
    assert failed.retry_compensation(0).undone == ["charge", "reserve"]


@pytest.mark.parametrize("happened", [True, False])
def test_a_finding_made_before_there_is_a_plan_shapes_it(flowkeel, happened):
    failed = order(flowkeel, ON_REQUEST)
    failed.confirm_effect(outputs={"id": "pay_1"}) if happened else failed.dismiss_effect()
    assert failed.request_compensation().undone == ["charge"] * happened + ["reserve"]
    assert failed.compensation_status == "completed"


def test_a_live_run_takes_a_finding_about_a_failure_that_it_handled(flowkeel):
    flowkeel.fail("charge", RuntimeError("no answer"))
    live = run(
        flowkeel,
        flow(paid("charge"), core("gate", "approvalGate"), edges=[edge("charge", "gate", "all_complete")]),
    )
    assert live.dismiss_effect().approve().status == "completed"
    assert (live.compensation_status, owed(flowkeel)) == ("none", [])


def test_a_dismissal_in_a_child_lets_its_parent_be_resumed(flowkeel):
    flowkeel.fail("charge", RuntimeError("no answer"), times=1)
    failed = run(flowkeel, flow(call("kid")), flow(plain("charge"), id="kid"))
    with pytest.raises(FlowkeelError, match="may have taken effect"):
        failed.fork("resume")
    failed.children[0].dismiss_effect()
    assert failed.fork("resume").status == "completed"


def test_a_finding_must_name_one_unknown_outcome_and_fit_its_undo(flowkeel):
    flowkeel.fail("t.do", RuntimeError("no answer"))
    failed = run(flowkeel, flow(paid("a"), paid("b")))
    refusals = {
        "found 2 unknown outcomes": lambda: failed.confirm_effect(outputs={"id": "x"}),
        "one of the run's unknown outcomes": lambda: failed.dismiss_effect(node_id="c"),
        "inputMapping.id": lambda: failed.confirm_effect(node_id="a", outputs={"di": "x"}),
        "justification": lambda: failed.dismiss_effect(node_id="a", justification=" "),
    }
    before = failed.compensation
    for cause, act in refusals.items():
        with pytest.raises(FlowkeelError, match=cause):
            act()
    assert failed.compensation == before
    assert [allowed for _, allowed in audited(flowkeel, failed)] == [False] * 4

    failed.dismiss_effect(node_id="a").confirm_effect(outputs={"id": "x"})
    with pytest.raises(FlowkeelError, match="no outcome is unknown"):
        failed.confirm_effect(node_id="a", outputs={"id": "x"})


def test_outputs_that_a_resume_may_build_on_must_fit_the_nodes_type(flowkeel):
    @dataclass
    class Payment:
        id: str
        cents: int

    @node("t.pay")
    def pay() -> Payment:
        raise TimeoutError

    flowkeel.register(flow({"id": "pay", "typeId": "t.pay"}), nodes=[pay])
    failed = flowkeel.run("main")
    for outputs, cause in (
        ({}, "'id'"),
        ({"id": "p"}, "'cents'"),
        ({"id": "p", "cents": "5"}, r"\.cents .* integer"),
    ):
        with pytest.raises(FlowkeelError, match=cause):
            failed.confirm_effect(outputs=outputs)
    assert failed.confirm_effect(outputs={"id": "p", "cents": 5}).fork("resume").outputs == {
        "pay": {"id": "p", "cents": 5}
    }


def test_a_dismissal_needs_the_approval_that_a_skip_needs(flowkeel):
    charge = paid("charge")
    charge["compensation"]["waiveRequiresApproval"] = True
    failed = order(flowkeel, ON_REQUEST, charge)
    with pytest.raises(FlowkeelError, match="needs an approval"):
        failed.dismiss_effect()
    failed.request_compensation().dismiss_effect().reject()
    assert [each.node_id for each in failed.compensation.unknown_outcomes] == ["charge"]
    assert failed.dismiss_effect().approve().compensation_status == "completed"


@pytest.mark.parametrize("resumes", [False, True])
def test_a_sensitive_output_reaches_the_undo_and_is_shown_nowhere(flowkeel, resumes):
    received = []

    @node("t.void")
    def void(token: Sensitive[str], note: str) -> None:
        received.append((token, note))

    mapping = {"token": "${nodes.charge.output.token}", "note": "${nodes.charge.output.note}"}
    undo = {"nodeTypeId": "t.void", "inputMapping": mapping}
    flowkeel.mock("t.do")
    flowkeel.fail("charge", RuntimeError("no answer"), times=1)
    charge = plain("charge", compensation=undo, outputSensitivity={"token": True}, next="boom")
    flowkeel.register(flow(charge, core("boom", "fail")), nodes=[void])
    outputs = {"token": "tok_8Zq41xWv", "note": "paid with tok_8Zq41xWv"}
    runs = [flowkeel.run("main").confirm_effect(outputs=outputs, hold=resumes)]
    runs += [runs[0].fork("resume")] if resumes else []

    assert received == [tuple(outputs.values())]
    shown = [
        (each.snapshot, each.events, each.compensation, flowkeel.client.list_audit(each.run_id))
        for each in runs
    ]
    assert "8Zq41xWv" not in repr(shown)
