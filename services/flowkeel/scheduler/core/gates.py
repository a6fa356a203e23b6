"""A gate's life: asking its question, and going on once that is settled. Answers are judged in `answers`."""

from hashlib import sha256
from typing import Final

from flowkeel.model import core_types, ids
from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.owner import subject_of
from flowkeel.model.parameters import Resolver
from flowkeel.model.schemas import compile_schema
from flowkeel.model.values import Json, JsonObject, encode_within, json_equal
from flowkeel.scheduler.core import loops, outcomes
from flowkeel.scheduler.core.checks import check_schema
from flowkeel.scheduler.core.state import Execution, RunState
from flowkeel.scheduler.core.step import Step

_KEY_CHARACTERS: Final = 256
_GATE_OF_KIND: Final = {"approval": core_types.APPROVAL_GATE, "clarification": core_types.CLARIFICATION_GATE}
_KIND_OF_GATE: Final = {gate: kind for kind, gate in _GATE_OF_KIND.items()}
_NAMED_BY: Final = {"external-event": "eventType", "custom": "customKind"}


def open_gate(step: Step, execution: Execution, parameters: JsonObject) -> None:
    state, node_id = step.state, execution.vertex.id
    key = f"{state.run_id}:{node_id}:{execution.visit}"
    digest = sha256(key.encode()).hexdigest()
    interrupt_id = f"{ids.tenant_of(state.run_id)}/i{digest[:31]}"
    payload = _question(state, execution, parameters) | {
        "key": key if len(key) <= _KEY_CHARACTERS else digest
    }
    encode_within(payload, "the interrupt", state.program.limits)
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
            if awaits_signal(execution, name, body):
                resume(step, execution, body, sender, private={"signal": number})
                return


def _question(state: RunState, execution: Execution, parameters: JsonObject) -> JsonObject:
    vertex = execution.vertex
    if vertex.type_id == core_types.INTERRUPT:
        kind, data = parameters["kind"], _checked_data(parameters["kind"], parameters["data"])
    else:
        kind = _KIND_OF_GATE[vertex.type_id]
        data = {name: value for name, value in parameters.items() if name not in ("timeoutMs", "profile")}
    if kind == "approval":
        withdrawn = _withdrawn_actions(state, execution)
        named = {"artifactId": vertex.id, "artifactType": "node", "title": vertex.node.name or vertex.id}
        data = named | data | {"actions": [action for action in data["actions"] if action not in withdrawn]}
        _check_quorum(data)
    question = {"kind": kind, "data": data}
    if parameters.get("timeoutMs"):
        question["timeoutMs"] = int(parameters["timeoutMs"])
    if "resumeSchema" in parameters:
        question["resumeSchema"] = parameters["resumeSchema"]
    # A broken schema fails the node now, in place of refusing every answer later.
    for holder, name in [(question, "resumeSchema"), *((each, "schema") for each in _questions(kind, data))]:
        if name in holder:
            compile_schema(holder[name])
    return question


def _questions(kind: str, data: JsonObject) -> list[JsonObject]:
    return list(data["questions"]) if kind == "clarification" else []


def _checked_data(kind: str, data: JsonObject) -> JsonObject:
    """`core.interrupt` takes as `data` what the gate of its kind takes as parameters."""
    if kind in _GATE_OF_KIND:
        checked = Resolver(core_types.DECLARATIONS[_GATE_OF_KIND[kind]], {}).resolve(data)
        assert isinstance(checked, dict)
        return data | checked
    if not isinstance(data.get(_NAMED_BY[kind]), str):
        raise FlowkeelError("flowkeel.invalid_parameter", f"data.{_NAMED_BY[kind]}: expected a string")
    if kind == "external-event":
        data = {**data, "correlation": data.get("correlation", {})}
        if not isinstance(data["correlation"], dict):
            raise FlowkeelError("flowkeel.invalid_parameter", "data.correlation: expected an object")
    return data


def _check_quorum(data: JsonObject) -> None:
    needed, listed = data.get("requiredApprovals", 1), len(data.get("approversList", ()))
    if 0 < listed < needed:
        message = f"approversList: expected at least the {needed} of requiredApprovals, found {listed}"
        raise FlowkeelError("flowkeel.invalid_parameter", message)


def _withdrawn_actions(state: RunState, execution: Execution) -> set[str | None]:
    closed = [state.program.loops[link.closes] for link in execution.vertex.links if link.closes is not None]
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
    if question["kind"] == "external-event":
        for name, expected in question["data"]["correlation"].items():
            if not isinstance(value, dict) or name not in value or not json_equal(value[name], expected):
                message = (
                    f"resumeValue.{name}: expected the value in the interrupt's correlation, found another"
                )
                raise FlowkeelError("validation_error", message)


def awaits_signal(execution: Execution, name: str, body: Json) -> bool:
    assert execution.interrupt is not None
    question = execution.interrupt.payload
    if question["kind"] != "external-event" or question["data"]["eventType"] != name:
        return False
    try:
        check_answer(question, body)
    except FlowkeelError:
        return False
    return True


def resolve(
    step: Step, execution: Execution, principal: str | None, fields: JsonObject, private: Json = None
) -> str:
    """Close the interrupt, and return its id."""
    interrupt, node_id = execution.interrupt, execution.vertex.id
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
    node_id = execution.vertex.id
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
