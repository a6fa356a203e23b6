"""The events that open and close an execution, whether it is a node's or a map item's.

Edge conditions are evaluated here, once, and only those that did not hold are recorded.
"""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from typing import Any

from flowkeel.engine import record_types
from flowkeel.engine.lifecycle import ending
from flowkeel.engine.program import Link, ProgramNode
from flowkeel.engine.secrets import secret_parts
from flowkeel.engine.state import RUN_ENDED, RUN_STOPPING, Execution, StopCause
from flowkeel.engine.step import Step
from flowkeel.expressions.cel.budget import Meter
from flowkeel.expressions.scope import Scope
from flowkeel.model.errors import Failure, FlowkeelError, error_payload
from flowkeel.model.masking import MASK, Secret
from flowkeel.model.values import ABSENT, Json, JsonObject, value_of


def about(execution: Execution, payload: JsonObject) -> JsonObject:
    """Add to a payload what tells its execution from the node's others."""
    if execution.item is not None:
        payload["item"] = execution.item
    if execution.visit:
        payload["x-visit"] = execution.visit
    return payload


def note(step: Step, type: str, execution: Execution, **private: Any) -> None:
    step.note(type, {"item": execution.item, **private}, execution.node.id)


def wait_until(step: Step, execution: Execution, due_at_ms: int) -> None:
    note(step, record_types.DELAYED, execution, due=due_at_ms)


def note_echoes(step: Step, execution: Execution, secrets: Iterable[Secret]) -> None:
    """From here on, the run masks these in all that it shows."""
    known = step.state.echoes
    if new := [[text, name] for text, name in secrets if known is None or (text, name) not in known]:
        note(step, record_types.ECHOED, execution, secrets=new)


def begin(
    step: Step, node: ProgramNode, item: int | None, private: Any = None, attempt: int = 0
) -> Execution:
    run = step.state.nodes[node.index]
    payload: JsonObject = {"nodeId": node.id, "typeId": node.type_id, "attempt": attempt}
    if run.visit:
        payload["x-visit"] = run.visit
    if item is None:
        step.emit("node.started", payload, node.id, private)
        assert run.execution is not None
        return run.execution
    payload["item"] = item
    step.emit(record_types.ITEM_STARTED, payload, node.id, private)
    assert run.map is not None
    return run.map.open[item]


def complete(
    step: Step, execution: Execution, outputs: JsonObject, private: JsonObject | None = None
) -> None:
    node = execution.node
    payload = {
        "nodeId": node.id,
        "outputs": outputs,
        "durationMs": max(0, step.now_ms - execution.started_at_ms),
    }
    if node.spec.sensitive_outputs and (secrets := secret_ports(node, outputs)):
        payload["outputs"] = outputs | dict.fromkeys(secrets, MASK)
        private = {**(private or {}), "secrets": secrets}
    if execution.item is not None:
        _close_item(step, record_types.ITEM_COMPLETED, execution, payload, private)
    elif node.tested:
        _close_routing(step, "node.completed", execution, payload, private, outputs)
    else:
        step.emit("node.completed", about(execution, payload), node.id, private)


def complete_within_limits(
    step: Step, execution: Execution, outputs: JsonObject, private: JsonObject | None = None
) -> None:
    """For outputs that the engine computed, which nothing has measured yet."""
    step.measure(value_of(outputs), "the node's outputs")
    complete(step, execution, outputs, private)


def secret_ports(node: ProgramNode, outputs: JsonObject) -> JsonObject:
    if node.is_map:
        return outputs
    return {port: outputs[port] for port in node.spec.sensitive_outputs if port in outputs}


def fail(step: Step, execution: Execution, failure: Failure, private: JsonObject | None = None) -> None:
    error = error_payload(failure)
    payload = {"nodeId": execution.node.id, "error": error, "attempts": execution.attempts}
    if execution.item is not None:
        _close_item(step, record_types.ITEM_FAILED, execution, payload, private)
    else:
        _close_routing(step, "node.failed", execution, payload, private, {"error": error})


def cancel(step: Step, execution: Execution, private: JsonObject | None = None) -> None:
    state, node = step.state, execution.node
    reason = RUN_STOPPING if state.stop else RUN_ENDED if state.ended_by else "map-failed"
    payload = {"nodeId": node.id, "reason": reason}
    if execution.item is not None:
        _close_item(step, record_types.ITEM_CANCELLED, execution, payload, private)
    else:
        step.emit("node.cancelled", about(execution, payload), node.id, private)


def skip(step: Step, node: ProgramNode, cause: str, because_of: str = "", item: int | None = None) -> None:
    if item is not None:
        step.emit(record_types.ITEM_SKIPPED, {"nodeId": node.id, "item": item}, node.id)
        return
    payload: JsonObject = {"nodeId": node.id, "reason": "branch_not_active", "x-cause": cause}
    if because_of:
        payload["x-causeNodeId"] = because_of
    if visit := step.state.nodes[node.index].visit:
        payload["x-visit"] = visit
    step.emit("node.skipped", payload, node.id)


def assign(step: Step, execution: Execution, name: str, value: Json, parts: Sequence[Json]) -> None:
    """ABSENT unsets the variable. `previous` is left out, since the log already holds it."""
    node_id = execution.node.id
    if value is ABSENT:
        if name in step.state.variables:
            step.emit("variable.changed", about(execution, {"name": name, "nodeId": node_id}), node_id)
        return
    secret = name in step.state.program.secret_variables
    payload = {"name": name, "next": MASK if secret else value, "nodeId": node_id}
    private = {"secret": value, "parts": secret_parts.held_by(value, parts)} if secret else None
    step.emit("variable.changed", about(execution, payload), node_id, private)


def _close_item(
    step: Step, type: str, execution: Execution, payload: JsonObject, private: JsonObject | None
) -> None:
    step.emit(type, about(execution, payload), execution.node.id, private)
    step.dirty_maps.append(execution.node.index)


def _close_routing(
    step: Step,
    type: str,
    execution: Execution,
    payload: JsonObject,
    private: JsonObject | None,
    outputs: JsonObject,
) -> None:
    """A condition that cannot be evaluated fails the run. The outcome stands, and no route is guessed."""
    node = execution.node
    dead, broken = [], None
    scope = step.state.scope()
    scope.source, scope.outputs = outputs, ChainMap({node.id: outputs}, step.state.outputs)
    scope.meter = Meter()  # one budget for all of a node's conditions, which are tested in one go
    for link in node.tested:
        try:
            if (link.rule == "any_failed") == (type == "node.failed") and not _holds(execution, link, scope):
                dead.append(link.number)
        except FlowkeelError as error:
            dead.append(link.number)
            edge = f"{node.id} → {step.state.program.nodes[link.target].id}"
            broken = broken or Failure(error.code, f"the condition on {edge}: {error.message}", None, False)
    step.emit(
        type, about(execution, payload), node.id, {**(private or {}), "dead": dead} if dead else private
    )
    if broken is not None:
        ending.stop(step, StopCause("failure", broken, node.id, resumable=False))


def _holds(execution: Execution, link: Link, scope: Scope) -> bool:
    assert link.edge is not None
    is_chosen = execution.behaviour.takes_edge(execution.node, link.edge, scope.source)
    return is_chosen and (link.test is None or link.test(scope))
