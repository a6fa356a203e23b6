"""A payment made in a child run is made once and refunded once, whichever run an operator acts on."""

import pytest

from flowkeel.sdk import FlowkeelError
from tests.support.core import core, flow, work

REFUND = {"nodeTypeId": "test.refund"}
CHARGE = work("charge", compensation=REFUND)
GATE = core("gate", "approvalGate")
KEEPING = {"compensation": {"triggers": ["operator-request"]}}


@pytest.fixture(autouse=True)
def nodes(flowkeel):
    for type_id in ("test.work", "test.refund"):
        flowkeel.mock(type_id)
    flowkeel.register(flow(CHARGE, id="leaf"))


def call(workflow_id, config=None, **fields):
    return core("call", "subWorkflow", {"workflowId": workflow_id, **(config or {})}, **fields)


def covered(flowkeel, depth):
    """A run at its gate, whose node's own inverse refunds what a descendant charged."""
    top = flow(call("leaf" if depth == 1 else "child", compensation=REFUND, next="gate"), GATE)
    flowkeel.register(top, flow(call("leaf"), id="child"))
    return flowkeel.run("main"), flowkeel.runs("leaf")[0]


@pytest.mark.parametrize("depth", [1, 2])
def test_a_child_that_its_callers_inverse_covers_is_not_refunded_by_itself_as_well(flowkeel, depth):
    top, leaf = covered(flowkeel, depth)
    for then in (top.reject, top.wait):
        with pytest.raises(FlowkeelError, match=f"act on {top.run_id}"):
            leaf.request_compensation()
        with pytest.raises(FlowkeelError, match=f"act on {top.run_id}"):
            leaf.fork("branch", from_sequence=3)
        then()

    assert (top.compensation_status, len(flowkeel.calls("test.refund"))) == ("completed", 1)
    assert not flowkeel.client.list_audit(leaf.run_id)[-1].allowed


def test_a_covered_child_can_be_undone_once_its_callers_entry_is_waived(flowkeel):
    top, leaf = covered(flowkeel, 1)
    flowkeel.fail("test.refund", times=1)
    top.reject().skip_compensation()

    assert leaf.request_compensation().undone == ["charge"]


def test_no_fork_builds_on_a_child_that_was_undone_after_it_completed_with_a_doubt(flowkeel):
    doubtful = work(
        "probe",
        compensation=REFUND,
        onError={"run": "charge", "then": "continue"},
        settings={"onUnknownOutcome": "compensate"},
    )
    flowkeel.register(
        flow(call("leaf", next="gate"), GATE, settings=KEEPING), flow(doubtful, CHARGE, id="leaf")
    )
    flowkeel.fail("probe", TimeoutError)
    top = flowkeel.run("main").reject()
    point = len(top.events) - 2
    top.fork("branch", from_sequence=point)

    assert top.children[0].request_compensation().undone == ["probe", "charge"]

    with pytest.raises(FlowkeelError, match="charge was undone"):
        top.fork("resume")


def let_go(flowkeel, first):
    """The child goes on after its parent has failed."""
    parent = flow(
        call("leaf", {"propagateCancellation": False}),
        work("reserve", compensation=REFUND, next="check"),
        core("check", "approvalGate"),
    )
    flowkeel.register(parent, flow(first | {"next": "gate"}, GATE, id="leaf"))
    return flowkeel.run("main").reject("check"), flowkeel.runs("leaf")[0]


def test_a_run_is_not_called_undone_while_a_child_that_it_let_go_keeps_a_charge(flowkeel):
    top, leaf = let_go(flowkeel, CHARGE)
    assert (top.compensation_status, leaf.status) == ("manual", "waiting-approval")
    assert top.fork("replay").compensation_status == "manual"

    assert top.retry_compensation().compensation_status == "completed"
    assert (leaf.status, leaf.undone) == ("cancelled", ["charge"])


def test_a_child_that_declares_no_effect_is_simply_let_go(flowkeel):
    assert let_go(flowkeel, work("look"))[0].compensation_status == "completed"


MAPPED = core("call", "map", {"workflowId": "leaf", "items": "[1, 2]", "maxParallel": 1})


@pytest.mark.parametrize("caller", [call("leaf"), call("child"), MAPPED], ids=["child", "grandchild", "map"])
@pytest.mark.parametrize(("failing", "error"), [("ship", "declined"), ("charge", TimeoutError)])
def test_a_resume_never_has_a_new_child_charge_again(flowkeel, caller, failing, error):
    leaf = flow(work("charge", next="ship"), work("ship"), id="leaf")
    flowkeel.register(flow(caller), flow(call("leaf"), id="child"), leaf)
    flowkeel.fail(failing, error, times=1)
    top = flowkeel.run("main")

    with pytest.raises(FlowkeelError, match="would run charge again"):
        top.fork("resume")

    assert len(flowkeel.calls("charge")) == 1


def test_a_resume_starts_a_child_again_that_left_nothing_behind(flowkeel):
    flowkeel.register(flow(call("leaf")), flow(CHARGE | {"next": "ship"}, work("ship"), id="leaf"))
    flowkeel.fail("ship", times=1)

    assert flowkeel.run("main").fork("resume").status == "completed"
    assert (len(flowkeel.calls("charge")), len(flowkeel.calls("test.refund"))) == (2, 1)


def test_a_resume_of_a_map_minds_only_the_children_that_it_starts_again(flowkeel):
    flowkeel.register(flow(MAPPED), flow(work("charge", next="gate"), GATE, id="leaf"))
    top = flowkeel.run("main")
    flowkeel.fail("charge", times=1)

    assert top.approve().fork("resume").approve().status == "completed"


def test_a_run_that_completes_owes_nothing_for_a_child_that_it_let_go(flowkeel):
    parent = flow(
        call("leaf", {"propagateCancellation": False}), work("look", next="end"), core("end", "end")
    )
    flowkeel.register(parent, flow(CHARGE | {"next": "gate"}, GATE, id="leaf"))

    top = flowkeel.run("main")

    assert (top.status, top.compensation_status) == ("completed", "none")
