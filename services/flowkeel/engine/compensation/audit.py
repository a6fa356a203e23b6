"""The audit trail: one `authorization.decided` event for each action and each refusal."""

from typing import Final

from msgspec.structs import replace

from flowkeel.engine.commands import NoteRefusal
from flowkeel.engine.compensation.state import NO_COMPENSATION, Audited, compensation_of
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Step
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.operator import OperatorAction
from flowkeel.model.plan import digest_of
from flowkeel.model.records import Record
from flowkeel.model.values import encode

ANSWERS: Final = ("approve", "reject")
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
        private |= {"request": f"{action.kind}:{action.request_id}", "fingerprint": action.fingerprint}
    name = f"compensation.{action.kind}"
    audit(step, action.principal, name, resource, refusal is None, refusal.code if refusal else "", private)


def fingerprinted(action: OperatorAction) -> OperatorAction:
    """Call it on the action as it arrives. Who sent it, why, and on which version may differ in a repeat."""
    sent = replace(action, principal="", justification="", plan_version=None, substitute=None)
    return replace(
        action, fingerprint=digest_of(encode([sent, action.substitute and action.substitute.type_id]))
    )


def was_taken(state: RunState, action: OperatorAction) -> bool:
    """True for a repeat. Raises if the request id was used for something else."""
    requests = (state.compensation or NO_COMPENSATION).requests
    for kind in ANSWERS if action.kind in ANSWERS else (action.kind,):
        if (earlier := requests.get(f"{kind}:{action.request_id}")) is not None:
            # Stored format 1 has no fingerprints.
            if kind != action.kind or earlier not in ("", action.fingerprint):
                message = f"its request id was already used for a different {kind}; use a new id"
                raise FlowkeelError("idempotency_key_mismatch", message)
            return True
    return False


def note_refusal(step: Step, command: NoteRefusal) -> None:
    audit(step, command.principal, command.action, step.state.run_id, False, command.reason)


def apply_audited(state: RunState, record: Record) -> None:
    compensation = compensation_of(state)
    event, private = record.payload, record.private or {}
    reason = ": ".join(filter(None, (event.get("reason"), private.get("message"))))
    who_did_what = (event["principal"], event["action"], event["resource"], event["allowed"])
    compensation.audit.append(Audited(record.at_ms, *who_did_what, reason, private.get("justification", "")))
    if "request" in private:
        compensation.requests[private["request"]] = private.get("fingerprint", "")
