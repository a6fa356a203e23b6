"""Approval gates, clarification gates and interrupts: asking the question, timing out, and going on.

What comes back is judged in `gate_answers` if a person sends it, and in `gate_signals` if it is a signal.
"""

from hashlib import sha256
from typing import Final

from flowkeel.engine.appliers.executions import execution_of
from flowkeel.engine.executions import outcomes
from flowkeel.engine.executions.timers import set_timer
from flowkeel.engine.graph import loops
from flowkeel.engine.lifecycle.status import deadline_of
from flowkeel.engine.nodes.behaviour import Behaviour, runs
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.refusals import check_schema
from flowkeel.engine.state import Execution, Gates, Interrupt, RunState
from flowkeel.engine.step import Step, applies
from flowkeel.model import core_types, ids
from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.gate_questions import question_of
from flowkeel.model.owner import subject_of
from flowkeel.model.plan import Edge
from flowkeel.model.records import Record
from flowkeel.model.schemas import compile_schema
from flowkeel.model.values import ABSENT, Json, JsonObject, json_equal

_KEY_CHARACTERS: Final = 256


_WAITING_STATUS: Final = {"approval": "waiting-approval", "external-event": "waiting-external"}


@runs(core_types.APPROVAL_GATE, core_types.CLARIFICATION_GATE, core_types.INTERRUPT)
class Gate(Behaviour):
    def run(self, step: Step, execution: Execution, parameters: JsonObject) -> None:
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

    def on_timer(self, step: Step, execution: Execution) -> None:
        """An approval that times out is rejected, whatever `onTimeout` says: silence never approves."""
        assert execution.interrupt is not None
        question = execution.interrupt.payload
        message = f"no answer came within the gate's timeoutMs of {question['timeoutMs']} ms"
        if question["kind"] == "approval":
            code, fields = (
                "approval_rejected",
                {"action": "timeout", "decision": "rejected", "reason": "timeout"},
            )
        else:
            code, fields = "flowkeel.interrupt_timeout", {"reason": "timeout"}
        resolve(step, execution, None, dict(fields))
        outcomes.fail(step, execution, Failure(code, message, {"reason": "timeout"}, retryable=False))

    def waits_for(self, state: RunState, execution: Execution) -> tuple[str, str]:
        assert execution.interrupt is not None
        kind, data = execution.interrupt.payload["kind"], execution.interrupt.payload["data"]
        if kind == "external-event":
            return "signal", f"waits for the signal {data['eventType']}"
        if kind != "approval":
            return "answer", "waits for an answer"
        given = sum(vote != "reject" for vote in execution.interrupt.votes.values())
        needed = data.get("requiredApprovals", 1)
        return "answer", f"waits for approval ({given} of {needed})" if needed > 1 else "waits for approval"

    def takes_edge(self, node: ProgramNode, edge: Edge, outputs: JsonObject) -> bool:
        answer = outputs.get("output")
        action = answer.get("action") if isinstance(answer, dict) else None
        return edge.loopback is None or edge.loopback.on in (None, action)

    def apply_end(self, state: RunState, execution: Execution, record: Record, completed: bool) -> None:
        if execution.interrupt is not None:
            _close_interrupt(state, execution)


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


def is_overdue(step: Step, execution: Execution) -> bool:
    """Its timer, or the run's, is due and has not fired yet."""
    return any(
        due is not None and due <= step.now_ms for due in (execution.due_at_ms, deadline_of(step.state))
    )


@applies("interrupt.requested")
def apply_interrupt_requested(state: RunState, record: Record) -> None:
    execution = execution_of(state, record)
    interrupt = execution.interrupt = Interrupt(record.private["id"], record.real_payload(), record.at_ms)
    gates = state.gates = state.gates or Gates()
    gates.open[interrupt.id] = execution
    gates.asked[interrupt.id] = execution.node.id
    status = _waiting_status(record.payload["kind"])
    gates.open_by_status[status] = gates.open_by_status.get(status, 0) + 1
    if "timeoutMs" in record.payload:
        set_timer(state, execution, record.at_ms + record.payload["timeoutMs"])


@applies("interrupt.resolved")
def apply_interrupt_resolved(state: RunState, record: Record) -> None:
    _close_interrupt(state, execution_of(state, record))
    if record.private is not None and state.mailbox is not None:
        state.mailbox.kept_bytes -= state.mailbox.kept.pop(record.private["signal"])[3]


def _close_interrupt(state: RunState, execution: Execution) -> None:
    assert state.gates is not None and execution.interrupt is not None
    del state.gates.open[execution.interrupt.id]
    state.gates.open_by_status[_waiting_status(execution.interrupt.payload["kind"])] -= 1
    execution.interrupt = None
    set_timer(state, execution, None)


def _waiting_status(kind: str) -> str:
    return _WAITING_STATUS.get(kind, "waiting-input")
