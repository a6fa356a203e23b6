"""Starting one execution, and stopping one, whatever its kind."""

from flowkeel.engine import builtin, children, gates, inputs, outcomes, tasks
from flowkeel.engine import vocabulary as words
from flowkeel.engine.checks import json_type
from flowkeel.engine.program import Vertex
from flowkeel.engine.state import SKIPPED, Execution
from flowkeel.engine.step import Step
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import exceeded
from flowkeel.model.parameters import SKIP


def launch(step: Step, vertex: Vertex, item: int | None = None) -> None:
    """Start a node or an item, or else skip or fail it."""
    state = step.state
    try:
        if vertex.is_map and item is None:
            _open_map(step, vertex)
        elif vertex.child_workflow is not None:
            # Only the child would find that an input is missing, and by then it is too late to skip.
            after_a_skip = any(state.nodes[link.source].status == SKIPPED for link in vertex.incoming)
            if after_a_skip and (reason := inputs.reason_to_skip(state, vertex, item)):
                _skip(step, vertex, item, *reason)
            else:
                children.launch(step, vertex, item)
        elif (parameters := inputs.resolved(state, vertex, item)) is SKIP:
            _skip(step, vertex, item, words.PARAMETER_MISSING)
        elif vertex.worker_type is not None:
            tasks.launch(step, vertex, item, parameters)
        else:
            behave = builtin.BEHAVIOURS.get(vertex.type_id, gates.open_gate)
            behave(step, outcomes.begin(step, vertex, None), parameters)
    except FlowkeelError as error:
        begun = state.execution_at(vertex.index, item)
        takes_inputs = begun is None and (item is not None or not vertex.is_map)
        if takes_inputs and (reason := inputs.reason_to_skip(state, vertex, item)):
            _skip(step, vertex, item, *reason)
        else:
            execution = begun or outcomes.begin(step, vertex, item, words.NOT_LAUNCHED)
            outcomes.fail(step, execution, error.as_failure())


def _skip(step: Step, vertex: Vertex, item: int | None, cause: str, because_of: str = "") -> None:
    if item is None:
        outcomes.skip(step, vertex, cause, because_of)
    else:
        step.emit(words.ITEM_SKIPPED, {"nodeId": vertex.id, "item": item}, vertex.id)


def _open_map(step: Step, vertex: Vertex) -> None:
    state = step.state
    limits, items = state.program.limits, None
    if state.nodes[vertex.index].map is None:
        items = builtin.evaluated(vertex, state.scope())
        if not isinstance(items, list):
            raise FlowkeelError("validation_error", f"items: expected an array, found {json_type(items)}")
        if len(items) > limits.map_items:
            raise exceeded("the map's items", "map_items", limits.map_items, len(items))
        step.measure(items, "the map's items")
    outcomes.begin(step, vertex, None, items)
    step.dirty_maps.append(vertex.index)


def halt(step: Step, execution: Execution, spare_tasks: bool) -> None:
    """Cancel what only waits, and ask what is at work to stop. `core.end` lets tasks settle."""
    if execution.halted:
        return
    items = step.state.nodes[execution.vertex.index].map
    if items is not None and execution.item is None:
        step.dirty_maps.append(execution.vertex.index)
        for each in [each for each in items.open.values() if not each.halted]:
            halt(step, each, spare_tasks)
            if step.is_full():
                return  # the map is not marked as halted, so the next step goes on with it
        if not spare_tasks:
            outcomes.note(step, words.HALTED, execution)
    elif execution.token:
        if not spare_tasks:
            tasks.halt(step, execution)
    elif execution.child_id:
        children.halt(step, execution)
    else:
        outcomes.cancel(step, execution)
