"""`core.map`: runs a task or a child for each item, a window of them at a time, and joins their results."""

from flowkeel.engine import record_types
from flowkeel.engine.appliers.executions import close_execution, open_execution, real_outputs
from flowkeel.engine.executions import outcomes
from flowkeel.engine.executions.inputs import evaluated
from flowkeel.engine.nodes import task
from flowkeel.engine.nodes.behaviour import BEHAVIOURS, TASK, Behaviour, runs
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.refusals import json_type
from flowkeel.engine.state import Execution, MapRun, RunState
from flowkeel.engine.step import VALUES_AT_ONCE, Step, applies
from flowkeel.model import core_types
from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.limits import exceeded
from flowkeel.model.plan import Map
from flowkeel.model.records import Record
from flowkeel.model.values import Json, encode, value_of


@runs(core_types.MAP)
class MapNode(Behaviour):
    def start(self, step: Step, node: ProgramNode, item: int | None) -> None:
        state = step.state
        limits, items = state.program.limits, None
        if state.nodes[node.index].map is None:  # a fork's map already has its items, and some results
            items = evaluated(node, state.scope())
            if not isinstance(items, list):
                raise FlowkeelError("validation_error", f"items: expected an array, found {json_type(items)}")
            if len(items) > limits.map_items:
                raise exceeded("the map's items", "map_items", limits.map_items, len(items))
            step.measure(items, "the map's items")
        outcomes.begin(step, node, None, items)
        step.dirty_maps.append(node.index)

    def stop(self, step: Step, execution: Execution, spare_tasks: bool) -> None:
        step.dirty_maps.append(execution.node.index)
        for each in [each for each in _items(step.state, execution.node).open.values() if not each.halted]:
            each.behaviour.stop(step, each, spare_tasks)
            if step.is_full():
                return  # the map is not marked as halted, so the next step goes on with it
        if not spare_tasks:
            outcomes.note(step, record_types.HALTED, execution)

    def waits_for(self, state: RunState, execution: Execution) -> tuple[str, str]:
        items = _items(state, execution.node)
        return "worker", f"{len(items.results)} of {len(items.items)} items have settled"

    def apply_start(self, state: RunState, execution: Execution, record: Record) -> None:
        run = state.nodes[execution.node.index]
        run.map = run.map or MapRun(record.private, list(reversed(range(len(record.private)))))
        state.charged += len(run.map.unstarted)


def _items(state: RunState, node: ProgramNode) -> MapRun:
    items = state.nodes[node.index].map
    assert items is not None
    return items


def _behaviour_of_items(node: ProgramNode) -> Behaviour:
    return BEHAVIOURS[TASK if node.worker_type else core_types.SUB_WORKFLOW]


def proceed(step: Step, node: ProgramNode) -> None:
    """Start more items, or finish the map. Called whenever it is among `step.dirty_maps`."""
    state = step.state
    execution, items = state.execution_at(node.index, None), state.nodes[node.index].map
    if execution is None or items is None:
        return
    if state.stop is None and not state.ended_by:
        _fill_window(step, node, items)
    if items.verdict is not None and items.open and not execution.halted:
        execution.behaviour.stop(step, execution, spare_tasks=False)
    stopping = state.stop is not None or state.ended_by or items.verdict is not None
    if not items.open and (stopping or not items.unstarted):
        _join(step, execution, items)


def _fill_window(step: Step, node: ProgramNode, items: MapRun) -> None:
    program, action = step.state.program, node.spec.action
    assert isinstance(action, Map)
    width = action.max_parallel or program.plan.max_parallel or len(items.items)
    while items.unstarted and items.verdict is None and len(items.open) < width:
        before = step.measured_bytes
        _behaviour_of_items(node).launch(step, node, items.unstarted[-1])
        # Items that share a large input each hold a copy of it, so bytes close the window too.
        if (step.measured_bytes - before) * len(items.open) >= VALUES_AT_ONCE * program.limits.value_bytes:
            return
        if step.is_full():
            step.dirty_maps.append(node.index)
            return


def _join(step: Step, execution: Execution, items: MapRun) -> None:
    if items.verdict is not None:
        outcomes.fail(step, execution, items.verdict, {"streamed": True} if items.streamed else None)
    elif len(items.results) < len(items.items):
        outcomes.cancel(step, execution)
    else:
        results = [items.results[item] for item in range(len(items.items))]
        try:
            step.measure(results, f"the result of map {execution.node.id}")
        except FlowkeelError as error:
            outcomes.fail(step, execution, error.as_failure())
        else:
            outcomes.complete(step, execution, {"output": results})


def _item(state: RunState, record: Record) -> tuple[ProgramNode, MapRun, int]:
    node = state.program.by_id[record.node_id or ""]
    return node, _items(state, node), record.payload["item"]


@applies(record_types.ITEM_STARTED)
def apply_item_started(state: RunState, record: Record) -> None:
    node, items, item = _item(state, record)
    if item in items.open:
        task.apply_next_attempt(state, items.open[item], record.at_ms)
        return
    items.unstarted.pop()
    execution = items.open[item] = open_execution(state, node, _behaviour_of_items(node), item, record)
    if execution.child_id:
        items.child_ids.append(execution.child_id)


@applies(record_types.ITEM_SKIPPED)
def apply_item_skipped(state: RunState, record: Record) -> None:
    node, items, item = _item(state, record)
    items.unstarted.pop()
    state.charged -= 1
    _add_result(state, node, items, item, None)


@applies(record_types.ITEM_COMPLETED)
def apply_item_completed(state: RunState, record: Record) -> None:
    node, items, item = _item(state, record)
    outputs = real_outputs(record)
    close_execution(state, items.open[item], outputs, record)
    del items.open[item]
    _add_result(state, node, items, item, value_of(outputs))


@applies(record_types.ITEM_FAILED)
def apply_item_failed(state: RunState, record: Record) -> None:
    node, items, item = _item(state, record)
    close_execution(state, items.open[item], None, record)
    del items.open[item]
    error = record.real_payload()["error"]
    failure = items.failures[item] = Failure(**error)
    items.streamed |= "streamed" in (record.private or ())
    assert isinstance(node.spec.action, Map)
    if items.verdict is None and (items.streamed or len(items.failures) > node.spec.action.max_failures):
        items.verdict = Failure(failure.code, f"item {item}: {failure.message}", failure.details, False)
    _add_result(state, node, items, item, {"error": error})


@applies(record_types.ITEM_CANCELLED)
def apply_item_cancelled(state: RunState, record: Record) -> None:
    _, items, item = _item(state, record)
    close_execution(state, items.open[item], None, record)
    del items.open[item]


def _add_result(state: RunState, node: ProgramNode, items: MapRun, item: int, value: Json) -> None:
    """The total is known as it grows, so a map whose result cannot be carried stops early."""
    items.results[item] = value
    items.result_bytes += len(encode(value))
    limit = state.program.limits.value_bytes
    if items.verdict is None and items.result_bytes > limit:
        what = f"the result of map {node.id}"
        items.verdict = exceeded(what, "value_bytes", limit, items.result_bytes).as_failure()


def rewound(items: MapRun, resuming: bool) -> MapRun:
    """A map as a fork takes it over: settled items stay, except that a resume tries failed ones again."""
    failures = {} if resuming else items.failures
    results = {
        item: value for item, value in items.results.items() if item in failures or item not in items.failures
    }
    unstarted = [item for item in reversed(range(len(items.items))) if item not in results]
    again = MapRun(items.items, unstarted, results=results, failures=failures, child_ids=items.child_ids)
    again.result_bytes = sum(len(encode(value)) for value in results.values())
    if not resuming:
        again.verdict, again.streamed = items.verdict, items.streamed
    return again
