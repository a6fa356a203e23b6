"""People's answers to gates: who may give one, how votes are counted, and when they decide."""

from typing import Literal

import msgspec
from msgspec import Struct

from flowkeel.engine import record_types
from flowkeel.engine.appliers.executions import execution_of
from flowkeel.engine.commands import ResolveInterrupt
from flowkeel.engine.compensation import hooks
from flowkeel.engine.executions import outcomes
from flowkeel.engine.nodes import gate
from flowkeel.engine.refusals import check_schema, refusal
from flowkeel.engine.state import Execution, Interrupt, RunState
from flowkeel.engine.step import Step, applies, handles
from flowkeel.model.envelope import iso_time
from flowkeel.model.errors import Failure, FlowkeelError, Issue
from flowkeel.model.plan import digest_of
from flowkeel.model.records import Record
from flowkeel.model.schemas import compile_schema
from flowkeel.model.values import Json, JsonObject, admit, by_value, encode_canonical


class _Feedback(Struct, rename="camel", forbid_unknown_fields=True):
    scope: Literal["whole", "section", "items"]
    section_path: str = ""
    item_ids: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    text: str = ""


@handles(ResolveInterrupt, replies_with_status=True)
def resolve(step: Step, command: ResolveInterrupt) -> None:
    state = step.state
    request = f"{state.run_id} {command.principal} {command.request_id}"  # a fork copies the record
    if state.gates is not None and request in state.gates.answered:
        if state.gates.answered[request] not in ("", _digest(state, command)):
            message = "this request id was already used for a different answer; give each answer its own"
            raise FlowkeelError("idempotency_key_mismatch", message)
        return
    if state.gates is not None and command.interrupt_id in state.gates.asked:
        command.check_node(state.gates.asked[command.interrupt_id])
    if state.compensation is not None and hooks.resolve(step, command):
        return
    _answer_gate(step, command)
    if command.request_id and step.records and step.refusal is None:
        step.note(record_types.ANSWER_TAKEN, [request, _digest(state, command)])


def _digest(state: RunState, command: ResolveInterrupt) -> str:
    value = by_value(admit(command.resume_json or "null", "resumeValue", state.program.limits))
    return digest_of(encode_canonical([command.node_id, command.interrupt_id, value]))


def _answer_gate(step: Step, command: ResolveInterrupt) -> None:
    state = step.state
    execution, interrupt = _asking(state, command)
    if gate.is_overdue(step, execution):
        raise FlowkeelError(
            "interrupt_already_resolved", f"{execution.node.id} timed out before this answer came"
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
            "interrupt_already_resolved", "the question is closed: it was answered, timed out or was stopped"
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
    value = value | {"decidedBy": principal, "decidedAt": iso_time(step.now_ms)}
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


@applies(record_types.VOTED)
def apply_voted(state: RunState, record: Record) -> None:
    interrupt = execution_of(state, record).interrupt
    assert interrupt is not None
    vote = record.real_payload()["resumeValue"]
    if vote["action"] == "edit-accept":
        # Earlier acceptances were of something else.
        interrupt.votes = {voter: action for voter, action in interrupt.votes.items() if action == "reject"}
        interrupt.edit = vote
        data = interrupt.payload["data"] | {"artifactData": vote["editedArtifactData"]}
        interrupt.payload = interrupt.payload | {"data": data, "edits": interrupt.payload.get("edits", 0) + 1}
    interrupt.votes[record.payload["principal"]] = vote["action"]
    interrupt.payload = interrupt.payload | {"votes": interrupt.votes}  # a copy: the first is an event's


@applies(record_types.ANSWER_TAKEN)
def apply_answer_taken(state: RunState, record: Record) -> None:
    assert state.gates is not None
    request, digest = (record.private, "") if isinstance(record.private, str) else record.private  # format 1
    state.gates.answered[request] = digest
