"""Gates, signals, operators and the clock."""

from datetime import UTC, datetime, timedelta

import pytest

from flowkeel.sdk import FlowkeelError
from flowkeel.sdk.testing import Deadlock
from tests.kit import shop
from tests.kit.shop import MONTH_MS, TRIAL, charging, core, flow, shipping

GATE = core("review", "approvalGate", timeoutMs=MONTH_MS)
PAID = core("paid", "interrupt", kind="external-event", data={"eventType": "payment"})
HELD = {"compensation": {"triggers": ["node-failure"], "exhaustedDisposition": "manual-intervention"}}


def test_the_clock_stops_at_a_gate_until_told_to_go_on(flowkeel):
    flowkeel.register(flow(charging(), GATE, shipping()), nodes=shop)
    accepted, rejected, forgotten = (flowkeel.run("flow") for _ in range(3))
    assert (accepted.status, accepted.elapsed) == ("waiting-approval", timedelta())
    assert accepted.approve().status == "completed"
    assert (rejected.reject().error.code, rejected.skipped) == ("approval_rejected", ["ship"])
    flowkeel.advance(days=30, milliseconds=-1)
    assert forgotten.status == "waiting-approval"
    flowkeel.advance(milliseconds=1)
    assert (forgotten.status, forgotten.undone) == ("failed", ["charge"])


def test_a_quorum_in_a_child_is_answered_through_its_parent(flowkeel):
    child = flow(core("review", "approvalGate", requiredApprovals=2, timeoutMs=1000), id="child")
    flowkeel.register(flow(core("call", "subWorkflow", workflowId="child")), child)
    run = flowkeel.run("flow")
    assert [each.status for each in run.children] == ["waiting-approval"]
    assert run.approve(by="finance").approve(by="finance").status == "running"
    assert run.approve("review", by="legal").status == "completed"
    with pytest.raises(FlowkeelError, match="expected one open question, found 0 in <flow completed>"):
        run.approve()


def test_a_childs_wait_is_skipped_and_its_effects_are_undone(flowkeel):
    child = flow(charging(), core("trial", "delay", delayMs=MONTH_MS), id="child")
    flowkeel.register(flow(core("call", "subWorkflow", workflowId="child"), shipping()), child, nodes=shop)
    flowkeel.fail("ship")
    flowkeel.fail("shop.refund", TimeoutError, times=1)
    run = flowkeel.run("flow")
    assert (run.compensation_status, run.children[0].undone) == ("completed", ["charge"])
    assert run.elapsed == timedelta(days=30, seconds=1)


def test_a_signal_ends_a_wait(flowkeel):
    flowkeel.register(flow(PAID))
    run = flowkeel.run("flow")
    assert run.signal("other").status == "waiting-external"
    assert run.signal("payment", {"cents": 5}).status == "completed"


def test_a_call_that_could_never_return_says_so(flowkeel):
    flowkeel.register(flow(PAID))
    with pytest.raises(Deadlock, match="for ever"):
        flowkeel.client.run("flow")
    assert flowkeel.runs()[0].signal("payment").status == "completed"


def test_the_client_skips_ahead_only_while_it_waits(flowkeel):
    flowkeel.register(TRIAL, nodes=shop)
    began = flowkeel.now
    run_id = flowkeel.client.start("flow").run_id
    assert flowkeel.now == began
    assert [each.type for each in flowkeel.client.events(run_id)][-1] == "run.completed"
    assert flowkeel.now == began + timedelta(days=30)


def test_a_paused_run_stays_put(flowkeel):
    flowkeel.register(TRIAL, nodes=shop)
    run = flowkeel.start("flow").pause()
    flowkeel.advance(days=3650)
    assert not flowkeel.calls("ship")
    assert run.resume().status == "completed"


def test_an_undo_that_needs_approval(flowkeel):
    flowkeel.register(flow(charging(requiresApproval=True)), nodes=shop)
    run = flowkeel.run("flow").request_compensation(by="operator")
    assert not run.undone
    assert run.approve(by="finance").undone == ["charge"]


@pytest.mark.parametrize(
    ("act", "state"),
    [
        (lambda run: run.retry_compensation(), "completed"),
        (lambda run: run.substitute_compensation(type_id="shop.ship", inputs={}), "completed"),
        (lambda run: run.skip_compensation(), "skipped"),
        (lambda run: run.terminate_compensation(), "terminated"),
    ],
)
def test_an_operator_settles_a_held_undo(flowkeel, act, state):
    flowkeel.register(flow(charging(), core("stop", "fail"), settings=HELD), nodes=shop)
    flowkeel.fail("shop.refund", TimeoutError())
    run = flowkeel.run("flow")
    assert (run.compensation_status, len(flowkeel.calls("shop.refund"))) == ("manual", 5)
    flowkeel.restore("shop.refund")
    assert [entry.state for entry in act(run).compensation.entries] == [state]


def test_a_dead_letter_resumes_from_its_failure(flowkeel):
    flowkeel.register(flow({**charging(), "compensation": None}, shipping()), nodes=shop)
    flowkeel.fail("ship", times=1)
    assert flowkeel.run("flow").fork("resume").status == "completed"
    assert [call.node_id for call in flowkeel.calls()] == ["charge", "ship", "ship"]


def test_a_run_behind_a_concurrency_key_is_pending(flowkeel):
    flowkeel.register(flow(GATE, settings={"concurrency": {"limit": 1}}))
    first, second = flowkeel.run("flow"), flowkeel.run("flow")
    assert (first.status, second.status) == ("waiting-approval", "pending")
    first.approve()
    assert second.status == "waiting-approval"


def test_schedules_fire_as_time_is_advanced(flowkeel):
    trigger = {"id": "daily", "type": "schedule", "config": {"cron": "0 0 * * *"}}
    flowkeel.register(flow(core("day", "delay", delayMs=86_400_000), triggers=[trigger]))
    flowkeel.advance(datetime(2030, 1, 4, tzinfo=UTC))
    assert [run.status for run in flowkeel.runs("flow")] == ["completed", "completed", "running"]


@pytest.mark.parametrize("span", [timedelta(seconds=-1), datetime(2031, 1, 1)])
def test_time_goes_forward_and_has_a_zone(flowkeel, span):
    with pytest.raises(ValueError, match="expected a"):
        flowkeel.advance(span)
