"""An execution has at most one timer. When it is due, a tick calls the `on_timer` of its behaviour."""

from heapq import heappop, heappush

from flowkeel.engine.state import Execution, RunState


def set_timer(state: RunState, execution: Execution, due_at_ms: int | None) -> None:
    """Stale entries stay in the heap until they reach its top, which is always a live one."""
    execution.due_at_ms = due_at_ms
    timers = state.timers = state.timers or []
    if due_at_ms is not None:
        heappush(timers, (due_at_ms, execution.node.index, -1 if execution.item is None else execution.item))
    while timers:
        owner = timer_owner(state, timers[0])
        if owner is not None and owner.due_at_ms == timers[0][0]:
            break
        heappop(timers)


def timer_owner(state: RunState, timer: tuple[int, int, int]) -> Execution | None:
    return state.execution_at(timer[1], None if timer[2] < 0 else timer[2])


def stop_waiting(state: RunState, execution: Execution) -> None:
    set_timer(state, execution, None)
    if state.parked:
        state.parked.pop((execution.node.index, execution.item), None)
