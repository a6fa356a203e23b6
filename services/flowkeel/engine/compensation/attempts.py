"""The effects that start and stop an attempt at an undo."""

from flowkeel.engine.commands import CedeEffect
from flowkeel.engine.compensation import inputs
from flowkeel.engine.compensation.state import CompensationDelivery, CompensationState
from flowkeel.engine.effects import CompensateChild, Effect, RunTask, Send, StopTask
from flowkeel.engine.state import RunState


def is_task(compensation: CompensationState, delivery: CompensationDelivery) -> bool:
    return not delivery.awaits_cession and not compensation.undos[delivery.ordinal].child_id


def effect_of(state: RunState, compensation: CompensationState, delivery: CompensationDelivery) -> Effect:
    undo = compensation.undos[delivery.ordinal]
    if delivery.awaits_cession:
        claim = CedeEffect(undo.forward_effect_id, state.run_id)
        return Send(compensation.holders[undo.forward_effect_id], claim, delivery.token)
    if undo.child_id:
        return CompensateChild(undo.child_id)
    return RunTask(
        delivery.token,
        undo.type_id,
        state.program.workflow_id,
        undo.node_id,
        undo.visit,
        undo.item,
        delivery.attempt,
        compensation.effect_ids[delivery.ordinal],
        inputs.task_inputs(state, undo),
        undo.timeout_ms,
        inputs.node_type_of(state, undo).throttle,
        undo.forward_effect_id,
        state.traceparent,
        state.tracestate,
        delivery.at_ms,
        compensation.entries[delivery.ordinal].losses,
    )


def stops(compensation: CompensationState) -> list[Effect]:
    """What a terminated plan asks of attempts that are out. Their reports are still awaited."""
    return [StopTask(each.token) for each in compensation.out.values() if is_task(compensation, each)]
