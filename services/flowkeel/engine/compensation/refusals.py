"""Refusals of operators' actions. Each says which undo, what happened to it, and who did that."""

from datetime import UTC, datetime
from typing import Final

from flowkeel.engine.compensation.audit import ANSWERS, audit_action
from flowkeel.engine.compensation.state import NO_COMPENSATION, CompensationState
from flowkeel.engine.step import Step
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.operator import OperatorAction

_CONFLICTS: Final = ("run_state_conflict", "interrupt_already_resolved")


def refuse(step: Step, action: OperatorAction, cause: FlowkeelError) -> None:
    """Audit the refusal, and make it the step's answer."""
    compensation = step.state.compensation or NO_COMPENSATION
    ordinal = action.ordinal if action.ordinal in range(len(compensation.undos)) else None
    subject = "the outcome" if action.kind in ("confirm", "dismiss") else "the undo"
    if ordinal is not None:
        undo = compensation.undos[ordinal]
        item = "" if undo.item is None else f", item {undo.item}"
        subject += f" of {undo.node_id} (entry {ordinal}{item})"
    message = f"cannot {action.kind} {subject}: {cause.message}"
    if cause.code == "version_conflict":
        message += _last_action(compensation, f"/versions/{action.plan_version}/")
    elif cause.code in _CONFLICTS:
        message += who_acted(compensation, ordinal)
    details, retry_after_ms = cause.details, cause.retry_after_ms
    audit_action(
        step, action, FlowkeelError(cause.code, message, details=details, retry_after_ms=retry_after_ms)
    )


def check_version(action: OperatorAction, version: int) -> None:
    if action.plan_version not in (None, version):
        message = f"the plan is at version {version}, not {action.plan_version}; look at it again"
        raise FlowkeelError("version_conflict", message, details={"planVersion": version})


def who_acted(compensation: CompensationState, ordinal: int | None) -> str:
    """A sentence to add to a refusal, on who last acted on the entry, or else on the whole plan."""
    if ordinal is None:
        return _last_action(compensation, "/compensation/", "run.resume ")
    about = [
        f"/entries/{ordinal}/",
        f"/effects/{compensation.undos[ordinal].forward_effect_id}/",
        "run.resume ",
    ]
    if compensation.terminated:
        about.append("compensation.terminate ")
    cause = compensation.trigger or "an unknown outcome"
    nobody = f". No operator has acted on it; it was planned after {cause}"
    return _last_action(compensation, *about) or _last_action(compensation, "compensation.request ") or nobody


def _last_action(compensation: CompensationState, *about: str) -> str:
    """The last allowed action whose name or resource has one of these parts, with any answer to it."""
    actions: list[str] = []
    for each in reversed(compensation.audit):
        if each.allowed and any(part in f"{each.action} {each.resource}/" for part in about):
            kind, at = each.action.partition(".")[2], datetime.fromtimestamp(each.at_ms / 1000, UTC)
            actions.insert(0, f"{kind} by {each.principal} at {at:%Y-%m-%d %H:%M:%S} UTC")
            if kind not in ANSWERS:
                break
    return f". Last action: {', then '.join(actions[-2:])}" if actions else ""
