"""Approvals of an undo or a waiver, as the interrupts that people see and answer."""

from itertools import islice
from typing import Final

from msgspec.structs import replace

from flowkeel.engine.commands import ResolveInterrupt
from flowkeel.engine.compensation.audit import fingerprinted, was_taken
from flowkeel.engine.compensation.records import APPROVAL_REQUESTED, APPROVAL_RESOLVED, APPROVAL_VOIDED, MARK
from flowkeel.engine.compensation.refusals import refuse
from flowkeel.engine.compensation.state import Asked, CompensationState
from flowkeel.engine.effects import AskCompensationService
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Step
from flowkeel.model import ids
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.operator import OperatorAction
from flowkeel.model.owner import subject_of
from flowkeel.model.values import JsonObject, admit

_TITLES: Final = {
    "inverse": "Undo {}",
    "skip": "Leave {} as it is",
    "dismiss": "Accept that {} did not happen",
}


def node_of(compensation: CompensationState, asked: Asked) -> str | None:
    ordinal = asked.approval.ordinal
    return None if ordinal is None else compensation.undos[ordinal].node_id


def payload_of(state: RunState, compensation: CompensationState, asked: Asked) -> JsonObject:
    """It shows ids, the undo's node type and the plan version, and never a value."""
    approval = asked.approval
    shown: JsonObject = {
        "interruptId": asked.interrupt_id,
        "subject": approval.subject,
        "planVersion": approval.plan_version,
    }
    title = "Abandon all that is still to be undone"
    if approval.ordinal is not None:
        undo = compensation.undos[approval.ordinal]
        shown |= {
            "ordinal": approval.ordinal,
            "nodeId": undo.node_id,
            "effectId": compensation.effect_ids[approval.ordinal],
            "forwardEffectId": undo.forward_effect_id,
        }
        if undo.type_id:
            shown["nodeTypeId"] = undo.type_id
        title = _TITLES[approval.subject].format(undo.node_id)
    data = {
        "artifactId": shown.get("effectId", state.run_id),
        "artifactType": f"compensation-{approval.subject}",
        "title": title,
        "actions": ["accept", "reject"],
        "artifactData": shown,
    }
    return {"kind": "approval", "key": f"{asked.interrupt_id}:{approval.plan_version}", "data": data}


def announce_opened(step: Step, compensation: CompensationState, asked: Asked) -> None:
    """After the terminal event another type is used, since no `interrupt.*` event may follow that."""
    event_type = "interrupt.requested" if step.state.ended_at_ms is None else APPROVAL_REQUESTED
    step.emit(event_type, payload_of(step.state, compensation, asked), node_of(compensation, asked), MARK)


def announce_closed(
    step: Step, compensation: CompensationState, asked: Asked, action: OperatorAction | None
) -> None:
    node_id = node_of(compensation, asked)
    payload: JsonObject = {"nodeId": node_id or "", "interruptId": asked.interrupt_id, "kind": "approval"}
    if action is None or action.interrupt_id != asked.interrupt_id:
        step.emit(APPROVAL_VOIDED, payload, node_id, MARK)
        return
    word, decision = ("accept", "granted") if action.kind == "approve" else ("reject", "rejected")
    payload |= {
        "action": word,
        "decision": decision,
        "resumeValue": {"action": word},
        "resolvedBy": subject_of(ids.tenant_of(step.state.run_id), action.principal),
    }
    event_type = "interrupt.resolved" if step.state.ended_at_ms is None else APPROVAL_RESOLVED
    step.emit(event_type, payload, node_id, MARK)


def resolve(step: Step, command: ResolveInterrupt) -> bool:
    """True if the answer is to an approval of the compensation. The compensation service then judges it."""
    compensation = step.state.compensation
    if compensation is None or compensation.replayed_id:
        return False

    def is_own(asked: Asked) -> bool:
        return node_of(compensation, asked) == command.node_id

    if command.interrupt_id:
        meant = list(filter(None, [compensation.asked.get(command.interrupt_id)]))
    else:  # the node's open approvals, or else its last one
        meant = list(filter(is_own, compensation.open_approvals.values()))
        meant = meant or list(islice(filter(is_own, reversed(compensation.asked.values())), 1))
    if not meant:
        return False
    asked = meant[0]
    command.check_node(node_of(compensation, asked))
    request_id = command.request_id and f"{command.principal} {command.request_id}"
    action = OperatorAction("approve", command.principal, request_id=request_id)
    try:
        sent = replace(action, node_id=command.node_id, interrupt_id=command.interrupt_id)
        action = fingerprinted(_with_answer(step.state, sent, command.resume_json))
        if was_taken(step.state, action):
            return True  # by node id alone, a repeat would answer for the next item or visit
        if len(meant) > 1:
            message = f"{len(meant)} approvals of this node's undos are open; name one by its interrupt id"
            raise FlowkeelError("validation_error", message)
        action = replace(action, ordinal=asked.approval.ordinal, interrupt_id=asked.interrupt_id)
        step.effects.append(AskCompensationService(action))
    except FlowkeelError as refusal:
        refuse(step, replace(action, ordinal=asked.approval.ordinal), refusal)
    return True


def _with_answer(state: RunState, action: OperatorAction, resume_json: str) -> OperatorAction:
    answer = admit(resume_json or "{}", "the answer", state.program.limits)
    word = answer.get("action") if isinstance(answer, dict) else None
    if word not in ("accept", "reject"):
        raise FlowkeelError("validation_error", "the answer's action: expected accept or reject")
    feedback = answer.get("feedback")
    return replace(
        action,
        kind="approve" if word == "accept" else "reject",
        justification=feedback if isinstance(feedback, str) else "",
    )
