"""The core node types that need no worker. Each raises FlowkeelError to fail its node."""

from collections.abc import Callable
from math import ceil
from typing import Final

from flowkeel.engine import record_types
from flowkeel.engine.compensation import hooks
from flowkeel.engine.executions import outcomes
from flowkeel.engine.graph import edges
from flowkeel.engine.lifecycle.ending import check_total
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.refusals import json_type, variable_fault
from flowkeel.engine.secrets import masking, secret_parts
from flowkeel.engine.state import Execution, RunState
from flowkeel.engine.step import Step
from flowkeel.expressions.scope import Scope
from flowkeel.model import core_types
from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.masking import MASK
from flowkeel.model.plan import Merge
from flowkeel.model.values import ABSENT, Json, JsonObject, value_of


def masked_variables(state: RunState, values: JsonObject) -> JsonObject:
    return values | {name: MASK for name in state.program.secret_variables if name in values}


def evaluated(node: ProgramNode, scope: Scope) -> Json:
    assert node.expression is not None
    value = node.expression(scope)
    if value is ABSENT:
        raise FlowkeelError(
            "flowkeel.expression_failed", "expected the node's expression to find a value, found none"
        )
    return value


def _nothing(step: Step, execution: Execution, parameters: JsonObject) -> None:
    outcomes.complete(step, execution, {})


def _commit(step: Step, execution: Execution, parameters: JsonObject) -> None:
    hooks.commit(step, execution.node)
    outcomes.complete(step, execution, {})


def _identity(step: Step, execution: Execution, parameters: JsonObject) -> None:
    _complete_within(step, execution, parameters)


def _input(step: Step, execution: Execution, parameters: JsonObject) -> None:
    """A sensitive input is shown as a mask, and is not among what later nodes read."""
    state = step.state
    withheld = [name for name in state.program.secret_variables if name in state.inputs]
    _complete_within(
        step, execution, masked_variables(state, state.inputs), {"withheld": withheld} if withheld else None
    )


def _fail(step: Step, execution: Execution, parameters: JsonObject) -> None:
    message = parameters.get("message", f"the workflow failed itself at {execution.node.id}")
    outcomes.fail(
        step, execution, Failure(parameters.get("code", "flowkeel.node_failed"), message, None, False)
    )


def _delay(step: Step, execution: Execution, parameters: JsonObject) -> None:
    delay_ms = ceil(parameters["delayMs"])
    outcomes.note(step, record_types.DELAYED, execution, due=step.now_ms + delay_ms)
    if not delay_ms:
        end_delay(step, execution)


def end_delay(step: Step, execution: Execution) -> None:
    assert execution.due_at_ms is not None
    outcomes.complete(step, execution, {"waitedMs": execution.due_at_ms - execution.started_at_ms})


def _set_variable(step: Step, execution: Execution, parameters: JsonObject) -> None:
    program = step.state.program
    step.measure(parameters, "the node's inputs")
    for name, value in parameters.items():
        if name in program.variables and (fault := variable_fault(program.variables[name], value)):
            raise FlowkeelError("flowkeel.invalid_parameter", f"variable {name}: {fault}")
    parts = secret_parts.of_inputs(step.state, execution.node, program.secret_variables) or {}
    for name, value in parameters.items():
        outcomes.assign(step, execution, name, value, parts.get(name, ()))
    outcomes.complete(step, execution, {})


def _evaluate(step: Step, execution: Execution, parameters: JsonObject) -> None:
    _complete_within(step, execution, {"output": evaluated(execution.node, step.state.scope())})


def _merge(step: Step, execution: Execution, parameters: JsonObject) -> None:
    state, node = step.state, execution.node
    action = node.spec.action
    assert isinstance(action, Merge)
    feeders = _feeders(state, node, with_reads=False)
    branches = {node_id: feeders[node_id] for node_id in action.branches if node_id in feeders}
    result: Json = list(branches.values())
    if action.strategy == "first":
        result = result[0] if result else None
    elif action.strategy == "object_merge":
        result = _merged_objects(branches)
        check_total(result.values(), "the node's outputs", state.program.limits)
    else:
        check_total(result, "the merged branches", state.program.limits)
    if action.strategy == "custom":
        scope = state.scope()
        scope.branches = result
        result = evaluated(node, scope)
    _complete_within(step, execution, {"output": result})


def _merged_objects(branches: JsonObject) -> JsonObject:
    merged: JsonObject = {}
    for node_id, value in branches.items():
        if not isinstance(value, dict):
            message = f"object_merge: expected an object from {node_id}, found {json_type(value)}"
            raise FlowkeelError("validation_error", message)
        merged |= value
    return merged


def _output(step: Step, execution: Execution, parameters: JsonObject) -> None:
    feeders = _feeders(step.state, execution.node, with_reads=True)
    check_total(feeders.values(), "the node's outputs", step.state.program.limits)
    captured = dict(sorted(feeders.items())) if len(feeders) > 1 else next(iter(feeders.values()), None)
    _complete_within(step, execution, {"output": captured})


def _feeders(state: RunState, node: ProgramNode, with_reads: bool) -> JsonObject:
    """The value of each completed node whose edge into this one is live."""
    values = {}
    for link in node.incoming:
        source = state.nodes[link.source]
        if source.shown_outputs is None or not edges.has_settled(state, link):
            continue
        if with_reads if link.edge is None else edges.fires(link, source):
            feeder = state.program.nodes[link.source]
            values[feeder.id] = value_of(masking.passed_on(state, feeder))
    return values


def _complete_within(
    step: Step, execution: Execution, outputs: JsonObject, private: JsonObject | None = None
) -> None:
    step.measure(value_of(outputs), "the node's outputs")
    outcomes.complete(step, execution, outputs, private)


BEHAVIOURS: Final[dict[str, Callable[[Step, Execution, JsonObject], None]]] = {
    core_types.NOOP: _nothing,
    core_types.PARALLEL: _nothing,
    core_types.END: _nothing,
    core_types.COMMIT: _commit,
    core_types.IDENTITY: _identity,
    core_types.INPUT: _input,
    core_types.FAIL: _fail,
    core_types.DELAY: _delay,
    core_types.SET_VARIABLE: _set_variable,
    core_types.TRANSFORM: _evaluate,
    core_types.CONDITIONAL: _evaluate,
    core_types.MERGE: _merge,
    core_types.OUTPUT: _output,
}
