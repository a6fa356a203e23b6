"""`core.map`: keeping its window of items full, and joining them once."""

from flowkeel.engine.executions import outcomes
from flowkeel.engine.nodes import kind
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.state import Execution, MapRun
from flowkeel.engine.step import VALUES_AT_ONCE, Step
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.plan import Map


def proceed(step: Step, node: ProgramNode) -> None:
    state = step.state
    execution, items = state.execution_at(node.index, None), state.nodes[node.index].map
    if execution is None or items is None:
        return
    if state.stop is None and not state.ended_by:
        _fill_window(step, node, items)
    if items.verdict is not None and items.open:
        kind.halt(step, execution, spare_tasks=False)
    stopping = state.stop is not None or state.ended_by or items.verdict is not None
    if not items.open and (stopping or not items.unstarted):
        _join(step, execution, items)


def _fill_window(step: Step, node: ProgramNode, items: MapRun) -> None:
    program, action = step.state.program, node.spec.action
    assert isinstance(action, Map)
    width = action.max_parallel or program.plan.max_parallel or len(items.items)
    while items.unstarted and items.verdict is None and len(items.open) < width:
        before = step.measured_bytes
        kind.launch(step, node, items.unstarted[-1])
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
