"""Approvals, clarifications and signals."""

import pytest

from flowkeel.engine import views
from flowkeel.engine.commands import Cancel, ResolveInterrupt, Signal
from flowkeel.engine.machine import decide
from flowkeel.engine.nodes.gate_signals import MAX_KEPT_SIGNALS
from flowkeel.model import attention
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import decode
from tests.support.core import RUN_ID, core, flow, start, whole, work

ACCEPT, REJECT = {"action": "accept"}, {"action": "reject"}
EVERY_ACTION = ["accept", "reject", "refine", "edit-accept", "ask"]


def gate(**config):
    return start(flow(core("gate", "approvalGate", config)))


def refused(action, *arguments):
    with pytest.raises(FlowkeelError) as caught:
        action(*arguments)
    return caught.value.code


def test_an_approval_suspends_and_resumes():
    run = gate(title="Refund?")
    (asked,) = whole(views.run_message(run.state, False, "")).interrupts
    assert (run.status, run.summary.attention, run.summary.busy) == (
        "waiting-approval",
        attention.WAITS_FOR_INPUT,
        False,
    )
    data = {"artifactId": "gate", "artifactType": "node", "title": "Refund?", "actions": ["accept", "reject"]}
    assert run.payloads("interrupt.requested") == [
        {"kind": "approval", "key": f"{RUN_ID}:gate:0", "data": data}
    ]

    assert (
        run.send(
            ResolveInterrupt("", asked.interrupt_id, '{"action":"accept","decidedBy":"other"}', "ops-1")
        ).reply
        == "completed"
    )
    assert run.types()[1:-1] == [
        "node.started",
        "interrupt.requested",
        "node.suspended",
        "authorization.decided",
        "interrupt.resolved",
        "node.resumed",
        "node.completed",
    ]
    assert run.outputs == {
        "gate": {"action": "accept", "decidedBy": "ops-1", "decidedAt": "2027-01-15T08:00:00.000Z"}
    }
    assert refused(run.answer, "gate", ACCEPT) == "interrupt_already_resolved"


def test_a_rejection_fails_the_gate_and_may_be_routed():
    run, routed = gate(), start(flow(core("gate", "approvalGate", onError="tell"), work("tell")))
    run.answer("gate", REJECT)
    routed.answer("gate", REJECT)

    assert (run.error["code"], run.error["retryable"], run.terminal["failedNodeId"]) == (
        "approval_rejected",
        False,
        "gate",
    )
    assert routed.running == ["tell"]


@pytest.mark.parametrize(
    "value",
    [
        None,
        {},
        {"action": "timeout"},
        {"action": []},
        {"action": "refine"},
        {"action": "refine", "refineFeedback": {"scope": "x"}},
        {"action": "edit-accept"},
    ],
)
def test_a_malformed_answer_is_refused_and_the_gate_stays_open(value):
    run = gate(actions=EVERY_ACTION)

    assert (refused(run.answer, "gate", value), run.status) == ("validation_error", "waiting-approval")


@pytest.mark.parametrize(
    "value",
    [
        {"action": "refine", "refineFeedback": {"scope": "whole"}},
        {"action": "edit-accept", "editedArtifactData": {"a": 1}},
    ],
)
def test_asking_leaves_the_gate_open_and_the_other_actions_are_recorded(value):
    run = gate(actions=EVERY_ACTION)
    assert run.answer("gate", {"action": "ask", "feedback": "why?"}).reply == "waiting-approval"

    assert run.answer("gate", value).reply == "completed"
    assert value.items() <= run.payloads("interrupt.resolved")[0].items()


def test_a_quorum_counts_each_principal_once():
    run = gate(requiredApprovals=3, rejectionPolicy="majority")
    for principal, vote in [("a", ACCEPT), ("a", ACCEPT), ("b", REJECT), ("b", REJECT), ("c", ACCEPT)]:
        assert run.answer("gate", vote, principal).reply == "waiting-approval"
    assert (run.node("gate").reason, run.events("interrupt.resolved")) == ("waits for approval (2 of 3)", [])

    assert run.answer("gate", ACCEPT, "d").reply == "completed"
    assert [each["principal"] for each in run.payloads("authorization.decided")] == list("abcd")


@pytest.mark.parametrize(("policy", "rejections"), [("single-veto", 1), ("majority", 2)])
def test_how_many_rejections_decide(policy, rejections):
    run = gate(requiredApprovals=3, rejectionPolicy=policy)
    replies = [run.answer("gate", REJECT, f"ops-{number}").reply for number in range(rejections)]

    assert replies == ["waiting-approval"] * (rejections - 1) + ["failed"]


def test_an_edit_voids_the_acceptances_of_what_it_replaced():
    run = gate(requiredApprovals=2, actions=EVERY_ACTION)
    run.answer("gate", ACCEPT, "a")
    assert (
        run.answer("gate", {"action": "edit-accept", "editedArtifactData": 2}, "b").reply
        == "waiting-approval"
    )

    run.answer("gate", ACCEPT, "a")
    assert run.outputs["gate"]["editedArtifactData"] == 2


def test_an_open_gate_shows_the_edit_that_an_acceptance_would_approve():
    run = gate(requiredApprovals=2, actions=EVERY_ACTION, artifactData=1)
    run.answer("gate", {"action": "edit-accept", "editedArtifactData": 2}, "b")

    shown = decode(whole(views.run_message(run.state)).interrupts[0].payload_json)
    assert (shown["data"]["artifactData"], shown["edits"], shown["votes"]) == (2, 1, {"b": "edit-accept"})
    assert run.payloads("interrupt.requested")[0]["data"]["artifactData"] == 1
    assert refused(run.answer, "gate", ACCEPT | {"editsSeen": 0}, "a") == "version_conflict"
    assert run.answer("gate", ACCEPT | {"editsSeen": 1}, "a").reply == "completed"


def test_an_outsiders_answer_is_refused_and_audited():
    run = gate(approversList=["ops-1"])

    assert run.answer("gate", ACCEPT, "ops-2").refusal.code == "forbidden"
    assert [(each["principal"], each["allowed"]) for each in run.payloads("authorization.decided")] == [
        ("ops-2", False)
    ]
    assert run.answer("gate", ACCEPT, "ops-1").reply == "completed"


def test_a_timeout_rejects_and_a_late_answer_cannot_beat_the_timer():
    run = gate(timeoutMs=1500, onTimeout="reject")
    run.now_ms += 1500
    assert refused(run.answer, "gate", ACCEPT) == "interrupt_already_resolved"

    run.wait(0)
    assert {"action": "timeout", "decision": "rejected", "reason": "timeout"}.items() <= run.payloads(
        "interrupt.resolved"
    )[0].items()
    assert run.error["code"] == "approval_rejected"


def test_a_cancel_voids_the_interrupt():
    run = start(flow(core("gate", "approvalGate"), work("slow")))
    assert refused(run.answer, "slow", ACCEPT) == "interrupt_not_found"
    run.send(Cancel())

    assert (refused(run.answer, "gate", ACCEPT), run.summary.attention) == ("interrupt_already_resolved", 0)


def test_a_clarification_needs_an_answer_to_each_question():
    run = start(
        flow(
            core(
                "ask",
                "clarificationGate",
                {"questions": [{"id": "q", "question": "How many?", "schema": {"type": "integer"}}]},
            )
        )
    )
    for answers in ({}, {"q": "two"}, {"q": 2, "other": 1}):
        assert (refused(run.answer, "ask", {"answers": answers}), run.status) == (
            "validation_error",
            "waiting-input",
        )

    run.answer("ask", {"answers": {"q": 2}})
    assert run.outputs == {"ask": {"answers": {"q": 2}}}


@pytest.mark.parametrize(
    "config",
    [
        {"kind": "external-event", "data": "{{ inputs.data }}"},
        {"kind": "clarification", "data": "{{ inputs.data }}"},
        {"kind": "custom", "data": {"customKind": "x"}, "resumeSchema": "{{ inputs.schema }}"},
    ],
)
def test_an_interrupt_that_could_never_be_answered_fails_its_node(config):
    run = start(
        flow(core("wait", "interrupt", inputs=config)), inputs={"data": {}, "schema": {"type": "nonsense"}}
    )

    assert (run.status, run.events("interrupt.requested")) == ("failed", [])


def order(number, **config):
    data = {"eventType": "paid", "correlation": {"order": "{{ inputs.order }}"}}
    wait = core("wait", "interrupt", {"kind": "external-event", **config}, inputs={"data": data})
    return start(flow(work("before", next="wait"), wait), inputs={"order": number})


@pytest.mark.parametrize("early", [True, False])
def test_fault_a_signal_racing_its_wait(early):
    run = order(1)
    if not early:
        assert run.finish().status == "waiting-external"
    assert run.signal("paid", {"order": 2}, "other") is True
    assert run.signal("shipped", {"order": 1}) is True
    assert [run.signal("paid", {"order": 1, "cents": 5}, "s-1") for _ in range(2)] == [True, False]

    assert run.finish().outputs == {"wait": {"order": 1, "cents": 5}}
    assert run.signal("paid", {"order": 1}, "s-1") is False
    assert refused(run.signal, "paid", {"order": 1}, "s-2") == "run_terminal"


def test_an_external_event_must_match_its_correlation_and_schema_or_time_out():
    run = order(1, resumeSchema={"required": ["cents"]}, timeoutMs=100).finish()
    assert (
        refused(run.answer, "wait", {"order": 2, "cents": 1})
        == refused(run.answer, "wait", {"order": 1})
        == "validation_error"
    )

    run.wait(100)
    assert run.error["code"] == "flowkeel.interrupt_timeout"


def test_kept_signals_are_taken_oldest_first_and_once_each():
    waits = [
        core(name, "interrupt", {"kind": "external-event", "data": {"eventType": "tick"}}) for name in "abc"
    ]
    run = start(flow(work("before", next=list("abc")), *waits))
    run.signal("tick", 1)
    run.signal("tick", 2)
    run.finish()

    assert [each["outputs"]["output"] for each in run.payloads("node.completed")[1:]] == [1, 2]
    assert run.node("c").reason == "waits for the signal tick"


def test_kept_signals_are_bounded():
    state = order(1).state
    for _ in range(MAX_KEPT_SIGNALS):
        decide(state, Signal("other", "{}"), 0)

    assert refused(decide, state, Signal("other", "{}"), 0) == "flowkeel.too_many_signals"
