"""Answers to gates, from people and from signals: who may give one, and when it decides."""

from datetime import UTC, datetime, timedelta
from typing import Final, Literal

import msgspec
from msgspec import Struct

from flowkeel.engine import record_types
from flowkeel.engine.commands import ResolveInterrupt, Signal
from flowkeel.engine.compensation import hooks
from flowkeel.engine.executions import outcomes
from flowkeel.engine.lifecycle.status import deadline_of
from flowkeel.engine.nodes import gate
from flowkeel.engine.refusals import check_schema, refusal, require_unended
from flowkeel.engine.state import Execution, Interrupt, Mailbox, RunState
from flowkeel.engine.step import Step
from flowkeel.model.errors import Failure, FlowkeelError, Issue
from flowkeel.model.schemas import compile_schema
from flowkeel.model.values import Json, JsonObject, admit, encode

MAX_KEPT_SIGNALS: Final = 1000
MAX_SIGNALS: Final = 100_000
_KEPT_VALUES: Final = 4  # kept signals may together be this many times the limit on one value
_NAME_CHARACTERS: Final = 256
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)


class _Feedback(Struct, rename="camel", forbid_unknown_fields=True):
    scope: Literal["whole", "section", "items"]
    section_path: str = ""
    item_ids: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    text: str = ""


def resolve(step: Step, command: ResolveInterrupt) -> None:
    state = step.state
    request = f"{state.run_id} {command.principal} {command.request_id}"  # a fork copies the record
    if state.gates is not None and request in state.gates.answered:
        return
    if state.gates is not None and command.interrupt_id in state.gates.asked:
        command.check_node(state.gates.asked[command.interrupt_id])
    if state.compensation is not None and hooks.resolve(step, command):
        return
    _answer_gate(step, command)
    if command.request_id and step.records and step.refusal is None:
        step.note(record_types.ANSWER_TAKEN, request)


def _answer_gate(step: Step, command: ResolveInterrupt) -> None:
    state = step.state
    execution, interrupt = _asking(state, command)
    if _is_overdue(step, execution):
        raise FlowkeelError(
            "interrupt_already_resolved", "expected an open interrupt, found one that timed out"
        )
    question = interrupt.payload
    principal = command.principal or "anonymous"
    approvers = question["data"].get("approversList") if question["kind"] == "approval" else None
    if approvers and principal not in approvers:
        hooks.audit(step, principal, "approval.respond", interrupt.id, False, "not-an-approver")
        step.refusal = FlowkeelError("forbidden", f"expected one of the gate's approvers, found {principal}")
        return
    value = admit(command.resume_json or "null", "resumeValue", state.program.limits)
    if question["kind"] == "approval" and isinstance(value, dict):
        _check_edits_seen(question.get("edits", 0), value)
    gate.check_answer(question, value)
    if question["kind"] == "approval":
        _check_vote(question["data"], value)
        _vote(step, execution, interrupt, value, principal)
        return
    if question["kind"] == "clarification":
        _check_answers(question["data"]["questions"], value)
    gate.resume(step, execution, value, principal)


def _is_overdue(step: Step, execution: Execution) -> bool:
    """Its timer, or the run's, is due and has not fired yet."""
    return any(
        due is not None and due <= step.now_ms for due in (execution.due_at_ms, deadline_of(step.state))
    )


def _asking(state: RunState, command: ResolveInterrupt) -> tuple[Execution, Interrupt]:
    asked = state.gates.asked if state.gates else {}
    if command.interrupt_id:
        execution = state.gates.open.get(command.interrupt_id) if state.gates else None
    else:
        node = state.program.by_id.get(command.node_id)
        execution = state.execution_at(node.index, None) if node else None
    if execution is not None and execution.interrupt is not None:
        return execution, execution.interrupt
    was_asked = command.interrupt_id in asked if command.interrupt_id else command.node_id in asked.values()
    if was_asked or state.ended_at_ms is not None:
        raise FlowkeelError(
            "interrupt_already_resolved", "expected an open interrupt, found it resolved or void"
        )
    raise FlowkeelError(
        "interrupt_not_found", "expected a node or interrupt that awaits an answer, found none"
    )


def _invalid(path: str, message: str) -> FlowkeelError:
    return refusal([Issue("invalid_field", f"resumeValue.{path}", message)])


def _check_answers(questions: list[JsonObject], value: Json) -> None:
    answers = value.get("answers") if isinstance(value, dict) else None
    names = [question["id"] for question in questions]
    if not isinstance(answers, dict) or answers.keys() != set(names):
        raise _invalid("answers", f"expected an object with exactly these members: {', '.join(names)}")
    for question in questions:
        if "schema" in question:
            where = f"resumeValue.answers.{question['id']}"
            check_schema(compile_schema(question["schema"]), answers[question["id"]], where)


def _check_edits_seen(edits: int, vote: JsonObject) -> None:
    """`editsSeen` is a condition and no part of the vote, so it is taken out."""
    if vote.pop("editsSeen", edits) != edits:
        message = f"the artifact has been edited since it was shown (expected editsSeen {edits}): look again"
        raise FlowkeelError("version_conflict", message)


def _check_vote(data: JsonObject, value: Json) -> None:
    if not isinstance(value, dict) or value.get("action") not in data["actions"]:
        raise _invalid("action", f"expected one of {', '.join(data['actions'])}")
    if value["action"] == "edit-accept" and "editedArtifactData" not in value:
        raise _invalid("editedArtifactData", "expected the edited artifact, found none")
    if value["action"] == "refine":
        try:
            msgspec.convert(value.get("refineFeedback"), _Feedback)
        except msgspec.ValidationError as error:
            raise _invalid("refineFeedback", str(error)) from None


def _vote(step: Step, execution: Execution, interrupt: Interrupt, value: JsonObject, principal: str) -> None:
    """A principal has one vote, and a later one replaces it."""
    action, node_id = value["action"], execution.node.id
    earlier = interrupt.votes.get(principal)
    if value == interrupt.edit if earlier == action == "edit-accept" else _side(earlier) == action:
        return
    hooks.audit(step, principal, f"approval.{action}", interrupt.id, True)
    if not _decides(interrupt, principal, action):
        payload = {
            "nodeId": node_id,
            "interruptId": interrupt.id,
            "principal": principal,
            "resumeValue": value,
        }
        step.emit(
            record_types.APPROVER_ASKED if action == "ask" else record_types.VOTED,
            outcomes.about(execution, payload),
            node_id,
        )
        return
    if action == "accept" and interrupt.edit is not None:
        value = interrupt.edit
    decided_at = (_EPOCH + timedelta(milliseconds=step.now_ms)).isoformat(timespec="milliseconds")
    value = value | {"decidedBy": principal, "decidedAt": decided_at.replace("+00:00", "Z")}
    fields: JsonObject = {
        name: value[name] for name in ("action", "refineFeedback", "editedArtifactData") if name in value
    }
    if action == "reject" or (action == "refine" and _would_pass_for_approval(step.state, execution)):
        gate.resolve(step, execution, principal, {"resumeValue": value, "decision": "rejected", **fields})
        details = {name: value[name] for name in ("decidedBy", "feedback") if name in value}
        what = (
            "rejected it" if action == "reject" else "sent it back, and the gate has no loop to go back along"
        )
        outcomes.fail(step, execution, Failure("approval_rejected", f"{principal} {what}", details, False))
    else:
        gate.resume(
            step,
            execution,
            value,
            principal,
            fields | ({} if action == "refine" else {"decision": "granted"}),
        )


def _would_pass_for_approval(state: RunState, execution: Execution) -> bool:
    """Completing the gate would let its successors, or a parent, go on as if it had been accepted."""
    gate = execution.node
    return bool(gate.links or state.parent_id) and gate.id not in state.program.gates_that_route_refine


def _side(action: str | None) -> str | None:
    return "accept" if action == "edit-accept" else action


def _decides(interrupt: Interrupt, principal: str, action: str) -> bool:
    data = interrupt.payload["data"]
    needed: int = data.get("requiredApprovals", 1)
    agreeing = 1 + sum(_side(vote) == action for voter, vote in interrupt.votes.items() if voter != principal)
    if action == "accept":
        return agreeing >= needed
    if action == "reject":
        return data.get("rejectionPolicy") != "majority" or agreeing * 2 > needed
    return action == "refine" or (action == "edit-accept" and needed == 1)


def signal(step: Step, command: Signal) -> None:
    state = step.state
    mailbox = state.mailbox or Mailbox()
    step.reply = command.signal_id not in mailbox.seen
    if not step.reply:
        return
    require_unended(state)
    if not command.name or max(len(command.name), len(command.signal_id)) > _NAME_CHARACTERS:
        message = f"expected a signal's name, and its id if any, of 1 to {_NAME_CHARACTERS} characters"
        raise FlowkeelError("validation_error", message)
    body = admit(command.payload_json or "{}", "the signal's payload", state.program.limits)
    taker = _taker(step, command.name, body)
    _check_room(state, mailbox, None if taker else len(encode(body)))
    payload = {"name": command.name} | ({"signalId": command.signal_id} if command.signal_id else {})
    step.emit(
        record_types.SIGNAL_RECEIVED,
        payload,
        None,
        None if taker else {"body": body, "principal": command.principal},
    )
    if taker is not None:
        gate.resume(step, taker, body, command.principal)


def _taker(step: Step, name: str, body: Json) -> Execution | None:
    """The oldest gate that waits for the signal. One that fits none of those it is meant for is refused."""
    unfit = None
    for execution in step.state.gates.open.values() if step.state.gates else ():
        assert execution.interrupt is not None
        question = execution.interrupt.payload
        if gate.is_meant_for(question, name, body) and not _is_overdue(step, execution):
            if gate.fits(question, body):
                return execution
            unfit = unfit or question
    if unfit:
        check_schema(compile_schema(unfit["resumeSchema"]), body, "payload")
    return None


def _check_room(state: RunState, mailbox: Mailbox, bytes_to_keep: int | None) -> None:
    most_bytes = _KEPT_VALUES * state.program.limits.value_bytes
    if mailbox.received >= MAX_SIGNALS:
        raise FlowkeelError("flowkeel.too_many_signals", f"a run takes at most {MAX_SIGNALS} signals")
    if bytes_to_keep and (
        len(mailbox.kept) >= MAX_KEPT_SIGNALS or mailbox.kept_bytes + bytes_to_keep > most_bytes
    ):
        message = (
            f"a run keeps at most {MAX_KEPT_SIGNALS} signals, or {most_bytes} bytes, that no node has taken"
        )
        raise FlowkeelError("flowkeel.too_many_signals", message)
