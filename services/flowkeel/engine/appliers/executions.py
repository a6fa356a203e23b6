"""The books of one execution, a node's or a map item's: its deliveries, its timer and its effect."""

from heapq import heappop, heappush

from flowkeel.engine.appliers import budgets
from flowkeel.engine.compensation import facts
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.record_types import NOT_LAUNCHED
from flowkeel.engine.secrets import secret_parts
from flowkeel.engine.state import (
    COMPLETED,
    OUTCOME_UNKNOWN,
    RELEASED,
    Delivery,
    Execution,
    RunState,
    execution_key,
)
from flowkeel.model import ids
from flowkeel.model.errors import Failure
from flowkeel.model.masking import Secrets
from flowkeel.model.records import PRIVATE, Record
from flowkeel.model.values import JsonObject

_WAITING_STATUS = {"approval": "waiting-approval", "external-event": "waiting-external"}


def waiting_status(kind: str) -> str:
    return _WAITING_STATUS.get(kind, "waiting-input")


def execution_of(state: RunState, record: Record) -> Execution:
    """The open execution that a record is about."""
    item = (record.private if record.sequence == PRIVATE else record.payload).get("item")
    execution = state.execution_at(state.program.by_id[record.node_id or ""].index, item)
    assert execution is not None
    return execution


def open_execution(
    state: RunState, node: ProgramNode, visit: int, item: int | None, record: Record
) -> Execution:
    execution = Execution(node, visit, item, record.at_ms)
    if node.is_map and item is None:
        return execution
    if node.worker_type is not None or node.child_workflow is not None:
        _identify(state, execution)
    if record.private is NOT_LAUNCHED:
        return execution
    execution.inputs_json = record.private
    if node.secret_inputs:
        execution.secret_parts = secret_parts.of_inputs(state, node, node.secret_inputs)
    if node.worker_type is not None:
        _open_delivery(state, execution, record.at_ms)
    elif node.child_workflow is not None:
        execution.child_id = ids.child_run_id(state.author_id, node.id, visit, item)
        state.children = state.children or {}
        state.children[execution.child_id] = execution
    return execution


def _identify(state: RunState, execution: Execution) -> None:
    node_id, visit, item = execution.node.id, execution.visit, execution.item
    if state.reused_effects and (reused := state.reused_effects.get(execution_key(node_id, visit, item))):
        execution.effect_id, execution.uncertain = reused, True
    else:
        execution.effect_id = ids.effect_id(state.author_id, node_id, visit, item)


def next_attempt(state: RunState, execution: Execution, at_ms: int) -> None:
    _stop_waiting(state, execution)
    execution.attempts += 1
    execution.losses = 0
    _open_delivery(state, execution, at_ms)


def close_execution(
    state: RunState, execution: Execution, outputs: JsonObject | None, record: Record
) -> None:
    """`outputs` is None unless it completed."""
    private = record.private or {}
    if outputs is not None:
        _close_delivery(state, execution, COMPLETED, record.at_ms)
    else:
        _close_delivery(state, execution, private.get("effect", RELEASED), record.at_ms)
    if execution.due_at_ms is not None or state.parked:
        _stop_waiting(state, execution)
    if execution.interrupt is not None:
        close_interrupt(state, execution)
    if execution.child_id and state.children is not None:
        del state.children[execution.child_id]
        if not state.program.is_format_1:
            budgets.close_loan(state, execution.child_id, private.get("spent"))
    if execution.effect_id and (execution.node.has_effect or "child" in private or state.parent_id):
        facts.add(state, execution, outputs, private.get("child"))


def _open_delivery(state: RunState, execution: Execution, at_ms: int) -> None:
    delivery = Delivery(execution, execution.attempts, at_ms)
    state.ledger.append(delivery)
    execution.token = ids.task_token(state.run_id, len(state.ledger))
    state.tasks[execution.token] = delivery


def _close_delivery(state: RunState, execution: Execution, effect: str, at_ms: int) -> None:
    if effect == OUTCOME_UNKNOWN:
        execution.uncertain = True
    if execution.token:
        delivery = state.tasks.pop(execution.token)
        delivery.state, delivery.at_ms = effect, at_ms
        execution.token = ""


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


def _stop_waiting(state: RunState, execution: Execution) -> None:
    set_timer(state, execution, None)
    if state.parked:
        state.parked.pop((execution.node.index, execution.item), None)


def close_interrupt(state: RunState, execution: Execution) -> None:
    assert state.gates is not None and execution.interrupt is not None
    del state.gates.open[execution.interrupt.id]
    state.gates.open_by_status[waiting_status(execution.interrupt.payload["kind"])] -= 1
    execution.interrupt = None
    set_timer(state, execution, None)


def retried(state: RunState, record: Record) -> None:
    execution = execution_of(state, record)
    _close_delivery(state, execution, record.private["effect"], record.at_ms)
    execution.failures += 1
    execution.last_error = Failure(**record.payload["lastError"])
    set_timer(state, execution, record.at_ms + record.payload["delayMs"])


def redelivered(state: RunState, record: Record) -> None:
    execution = execution_of(state, record)
    _close_delivery(state, execution, record.private["effect"], record.at_ms)
    execution.losses += record.payload["cause"] == "lost"
    _open_delivery(state, execution, record.at_ms)


def never_delivered(state: RunState, record: Record) -> None:
    state.tasks[execution_of(state, record).token].never_delivered = True


def echoed(state: RunState, record: Record) -> None:
    state.echoes = state.echoes or Secrets()
    state.echoes.add(record.private["secrets"])


def chunk(state: RunState, record: Record) -> None:
    execution_of(state, record).chunks = record.payload["index"] + 1


def delayed(state: RunState, record: Record) -> None:
    set_timer(state, execution_of(state, record), record.private["due"])


def parked(state: RunState, record: Record) -> None:
    execution = execution_of(state, record)
    _close_delivery(state, execution, record.private.get("effect", RELEASED), record.at_ms)
    set_timer(state, execution, None)
    state.parked = state.parked or {}
    state.parked[execution.node.index, execution.item] = execution


def halted(state: RunState, record: Record) -> None:
    execution = execution_of(state, record)
    execution.halted = True
    set_timer(state, execution, record.private.get("due"))
