"""The audit trail: one `authorization.decided` event for each action and each refusal."""

from typing import Final

from flowkeel.engine.commands import NoteRefusal
from flowkeel.engine.compensation.state import Audited, compensation_of
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Step
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.operator import OperatorAction
from flowkeel.model.records import Record

AUDITED: Final = "authorization.decided"
MAX_TEXT: Final = 4096  # characters, of a justification or a request id


def audit(
    step: Step,
    principal: str,
    action: str,
    resource: str,
    allowed: bool,
    reason: str = "",
    private: dict[str, str] | None = None,
) -> None:
    payload = {"principal": principal, "action": action, "resource": resource, "allowed": allowed}
    if reason:
        payload["reason"] = reason
    step.emit(AUDITED, payload, None, private)


def audit_action(step: Step, action: OperatorAction, refusal: FlowkeelError | None = None) -> None:
    """Call it before the action changes the plan, so that it is bound to the version that it acted on."""
    resource = f"{step.state.run_id}/compensation"
    if step.state.compensation is not None and step.state.compensation.plan_version:
        resource += f"/versions/{step.state.compensation.plan_version}"
    if action.ordinal is not None:
        resource += f"/entries/{action.ordinal}"
    elif action.effect_id and refusal is None:
        resource += f"/effects/{action.effect_id}"
    private = {"justification": action.justification[:MAX_TEXT]}  # never in an event
    if refusal is not None:
        private["message"] = refusal.message
        step.refusal = refusal
    elif action.request_id:
        private["request"] = _request_key(action)
    name = f"compensation.{action.kind}"
    audit(step, action.principal, name, resource, refusal is None, refusal.code if refusal else "", private)


def was_taken(state: RunState, action: OperatorAction) -> bool:
    return state.compensation is not None and _request_key(action) in state.compensation.request_ids


def _request_key(action: OperatorAction) -> str:
    return f"{action.kind}:{action.request_id}"


def note_refusal(step: Step, command: NoteRefusal) -> None:
    audit(step, command.principal, command.action, step.state.run_id, False, command.reason)


def apply_audited(state: RunState, record: Record) -> None:
    compensation = compensation_of(state)
    event, private = record.payload, record.private or {}
    reason = ": ".join(filter(None, (event.get("reason"), private.get("message"))))
    who_did_what = (event["principal"], event["action"], event["resource"], event["allowed"])
    compensation.audit.append(Audited(record.at_ms, *who_did_what, reason, private.get("justification", "")))
    if "request" in private:
        compensation.request_ids.add(private["request"])
