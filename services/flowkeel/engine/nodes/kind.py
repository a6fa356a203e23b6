"""Starting one execution, and stopping one, whatever its kind."""

from flowkeel.engine import record_types
from flowkeel.engine.executions import inputs, outcomes
from flowkeel.engine.nodes import basic, child_workflow, gate, task
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.refusals import json_type
from flowkeel.engine.state import PARAMETER_MISSING, SKIPPED, Execution
from flowkeel.engine.step import Step
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import exceeded
from flowkeel.model.parameters import SKIP


def launch(step: Step, node: ProgramNode, item: int | None = None) -> None:
    """Start a node or an item, or else skip or fail it."""
    state = step.state
    try:
        if node.is_map and item is None:
            _open_map(step, node)
        elif node.child_workflow is not None:
            # Only the child would find that an input is missing, and by then it is too late to skip.
            after_a_skip = any(state.nodes[link.source].status == SKIPPED for link in node.incoming)
            if after_a_skip and (reason := inputs.reason_to_skip(state, node, item)):
                _skip(step, node, item, *reason)
            else:
                child_workflow.launch(step, node, item)
        elif (parameters := inputs.resolved(state, node, item)) is SKIP:
            _skip(step, node, item, PARAMETER_MISSING)
        elif node.worker_type is not None:
            task.launch(step, node, item, parameters)
        else:
            behave = basic.BEHAVIOURS.get(node.type_id, gate.open_gate)
            behave(step, outcomes.begin(step, node, None), parameters)
    except FlowkeelError as error:
        begun = state.execution_at(node.index, item)
        takes_inputs = begun is None and (item is not None or not node.is_map)
        if takes_inputs and (reason := inputs.reason_to_skip(state, node, item)):
            _skip(step, node, item, *reason)
        else:
            execution = begun or outcomes.begin(step, node, item, record_types.NOT_LAUNCHED)
            outcomes.fail(step, execution, error.as_failure())


def _skip(step: Step, node: ProgramNode, item: int | None, cause: str, because_of: str = "") -> None:
    if item is None:
        outcomes.skip(step, node, cause, because_of)
    else:
        step.emit(record_types.ITEM_SKIPPED, {"nodeId": node.id, "item": item}, node.id)


def _open_map(step: Step, node: ProgramNode) -> None:
    state = step.state
    limits, items = state.program.limits, None
    if state.nodes[node.index].map is None:
        items = basic.evaluated(node, state.scope())
        if not isinstance(items, list):
            raise FlowkeelError("validation_error", f"items: expected an array, found {json_type(items)}")
        if len(items) > limits.map_items:
            raise exceeded("the map's items", "map_items", limits.map_items, len(items))
        step.measure(items, "the map's items")
    outcomes.begin(step, node, None, items)
    step.dirty_maps.append(node.index)


def halt(step: Step, execution: Execution, spare_tasks: bool) -> None:
    """Cancel what only waits, and ask what is at work to stop. `core.end` lets tasks settle."""
    if execution.halted:
        return
    items = step.state.nodes[execution.node.index].map
    if items is not None and execution.item is None:
        step.dirty_maps.append(execution.node.index)
        for each in [each for each in items.open.values() if not each.halted]:
            halt(step, each, spare_tasks)
            if step.is_full():
                return  # the map is not marked as halted, so the next step goes on with it
        if not spare_tasks:
            outcomes.note(step, record_types.HALTED, execution)
    elif execution.token:
        if not spare_tasks:
            task.halt(step, execution)
    elif execution.child_id:
        child_workflow.halt(step, execution)
    else:
        outcomes.cancel(step, execution)
