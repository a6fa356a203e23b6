"""A gate's life: asking its question, and going on once that is settled. Answers are judged in `answers`."""

from hashlib import sha256
from typing import Final

from flowkeel.engine.executions import outcomes
from flowkeel.engine.graph import loops
from flowkeel.engine.refusals import check_schema
from flowkeel.engine.state import Execution, RunState
from flowkeel.engine.step import Step
from flowkeel.model import ids
from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.gate_questions import question_of
from flowkeel.model.owner import subject_of
from flowkeel.model.schemas import compile_schema
from flowkeel.model.values import ABSENT, Json, JsonObject, json_equal

_KEY_CHARACTERS: Final = 256


def open_gate(step: Step, execution: Execution, parameters: JsonObject) -> None:
    state, node_id = step.state, execution.node.id
    key = f"{state.author_id}:{node_id}:{execution.visit}"
    digest = sha256(key.encode()).hexdigest()
    interrupt_id = f"{ids.tenant_of(state.run_id)}/i{digest[:31]}"
    payload = _question(state, execution, parameters) | {
        "key": key if len(key) <= _KEY_CHARACTERS else digest
    }
    step.measure(payload, "the interrupt")
    step.emit("interrupt.requested", payload, node_id, {"id": interrupt_id})
    suspended = {
        "nodeId": node_id,
        "interruptId": interrupt_id,
        "kind": payload["kind"],
        "key": payload["key"],
    }
    step.emit("node.suspended", outcomes.about(execution, suspended), node_id)
    if state.mailbox is not None and state.publishes:
        for number, (name, body, sender, _) in state.mailbox.kept.items():
            if is_meant_for(payload, name, body) and fits(payload, body):
                resume(step, execution, body, sender, private={"signal": number})
                return


def _question(state: RunState, execution: Execution, parameters: JsonObject) -> JsonObject:
    node = execution.node
    kind, data = question_of(node.type_id, parameters)
    if kind == "approval":
        withdrawn = _withdrawn_actions(state, execution)
        named = {"artifactId": node.id, "artifactType": "node", "title": node.spec.name or node.id}
        data = named | data | {"actions": [action for action in data["actions"] if action not in withdrawn]}
    question: JsonObject = {"kind": kind, "data": data}
    if parameters.get("timeoutMs"):
        question["timeoutMs"] = int(parameters["timeoutMs"])
    if "resumeSchema" in parameters:
        question["resumeSchema"] = parameters["resumeSchema"]
    return question


def _withdrawn_actions(state: RunState, execution: Execution) -> set[str | None]:
    closed = [state.program.loops[link.closes] for link in execution.node.links if link.closes is not None]
    return {
        loop.declared.on
        for loop in closed
        if loop.declared.on_exhausted == "withdraw"
        and loops.rounds_of(state, loop) >= loop.declared.max_iterations
    }


def check_answer(question: JsonObject, value: Json) -> None:
    """What holds for an answer of any kind, and for a signal."""
    if "resumeSchema" in question:
        check_schema(compile_schema(question["resumeSchema"]), value, "resumeValue")
    if question["kind"] == "external-event" and (name := _uncorrelated(question, value)) is not None:
        message = f"resumeValue.{name}: expected the value in the interrupt's correlation, found another"
        raise FlowkeelError("validation_error", message)


def _uncorrelated(question: JsonObject, value: Json) -> str | None:
    members = value if isinstance(value, dict) else {}
    wanted: JsonObject = question["data"]["correlation"]
    return next((name for name in wanted if not json_equal(members.get(name, ABSENT), wanted[name])), None)


def is_meant_for(question: JsonObject, name: str, body: Json) -> bool:
    """Whether a signal has the name and the correlation that a gate waits for."""
    is_named = question["kind"] == "external-event" and question["data"]["eventType"] == name
    return is_named and _uncorrelated(question, body) is None


def fits(question: JsonObject, body: Json) -> bool:
    return compile_schema(question.get("resumeSchema", True)).is_valid(body)


def resolve(
    step: Step, execution: Execution, principal: str | None, fields: JsonObject, private: Json = None
) -> str:
    """Close the interrupt, and return its id."""
    interrupt, node_id = execution.interrupt, execution.node.id
    assert interrupt is not None
    payload = {"nodeId": node_id, "interruptId": interrupt.id, "kind": interrupt.payload["kind"], **fields}
    if principal is not None:
        payload["resolvedBy"] = subject_of(ids.tenant_of(step.state.run_id), principal)
    step.emit("interrupt.resolved", outcomes.about(execution, payload), node_id, private)
    return interrupt.id


def resume(
    step: Step,
    execution: Execution,
    value: Json,
    principal: str,
    fields: JsonObject | None = None,
    private: Json = None,
) -> None:
    node_id = execution.node.id
    interrupt_id = resolve(step, execution, principal, {"resumeValue": value, **(fields or {})}, private)
    step.emit(
        "node.resumed", outcomes.about(execution, {"nodeId": node_id, "interruptId": interrupt_id}), node_id
    )
    outcomes.complete(step, execution, {"output": value})


def time_out(step: Step, execution: Execution) -> None:
    """An approval that times out is rejected, whatever `onTimeout` says: silence never approves."""
    assert execution.interrupt is not None
    question = execution.interrupt.payload
    message = f"no answer came within the gate's timeoutMs of {question['timeoutMs']} ms"
    if question["kind"] == "approval":
        code, fields = "approval_rejected", {"action": "timeout", "decision": "rejected", "reason": "timeout"}
    else:
        code, fields = "flowkeel.interrupt_timeout", {"reason": "timeout"}
    resolve(step, execution, None, dict(fields))
    outcomes.fail(step, execution, Failure(code, message, {"reason": "timeout"}, retryable=False))
