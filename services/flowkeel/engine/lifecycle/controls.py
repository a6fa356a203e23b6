"""Commands that steer a whole run, and the passing of time."""

from typing import Final

from flowkeel.engine import record_types
from flowkeel.engine.appliers.executions import timer_owner
from flowkeel.engine.commands import Admit, Cancel, ParentEnded, Pause, Resume, Tick
from flowkeel.engine.compensation import hooks
from flowkeel.engine.lifecycle import ending
from flowkeel.engine.lifecycle.advance import advance
from flowkeel.engine.nodes import basic, gate, task
from flowkeel.engine.refusals import require_unended, wrong_state
from flowkeel.engine.state import Execution, StopCause
from flowkeel.engine.step import Step
from flowkeel.model import core_types

_REASON_CHARACTERS: Final = 4096


def admit(step: Step, command: Admit) -> None:
    if not step.state.admitted and step.state.stop is None:
        step.note(record_types.ADMITTED)


def cancel(step: Step, command: Cancel) -> None:
    require_unended(step.state)
    if not step.state.ending:
        reason = command.reason[:_REASON_CHARACTERS]
        ending.stop(
            step, StopCause("cancel", reason=reason, principal=command.principal, parent_id=command.parent_id)
        )
    elif step.state.compensation is not None:
        hooks.cancel(step)


def parent_ended(step: Step, command: ParentEnded) -> None:
    state = step.state
    if not state.admitted:
        ending.stop_with_parent(step)
    elif state.stop is None and not state.ending and not state.ended_by:
        step.note(record_types.PARENT_ENDED)


def pause(step: Step, command: Pause) -> None:
    state = step.state
    if state.paused or state.stop or state.ending or state.ended_by or not state.admitted:
        raise wrong_state(state, "a run that is under way")
    # A task that has streamed cannot start again, so it is left to finish.
    running = [delivery.execution for delivery in state.tasks.values()] if command.immediate else []
    cut = [execution for execution in running if not execution.chunks and not execution.halted]
    payload: dict[str, str | int] = {
        "drainPolicy": "immediate" if command.immediate else "drain-current-node"
    }
    if command.reason:
        payload["reason"] = command.reason[:_REASON_CHARACTERS]
    if cut:
        payload |= {"interruptedNodeId": cut[0].node.id, "interruptedAttempt": cut[0].attempts}
    step.emit("run.paused", payload)
    for execution in cut:
        task.cut(step, execution)


def resume(step: Step, command: Resume) -> None:
    state = step.state
    if not state.paused:
        raise wrong_state(state, "a paused run")
    step.emit("run.resumed", {"reason": command.reason[:_REASON_CHARACTERS]} if command.reason else {})
    step.dirty_maps.extend(node.index for node in reversed(state.program.nodes) if node.is_map)


def tick(step: Step, command: Tick) -> None:
    """The run moves on before each timer, so that none starts work which an earlier one has ruled out."""
    state = step.state
    if state.compensation is not None:
        hooks.tick(step)
    advance(step)
    while state.timers and state.timers[0][0] <= step.now_ms and not step.is_full():
        execution = timer_owner(state, state.timers[0])
        assert execution is not None
        _fire(step, execution)
        advance(step)


def _fire(step: Step, execution: Execution) -> None:
    if execution.halted:
        task.abandon(step, execution)
    elif execution.interrupt is not None:
        gate.time_out(step, execution)
    elif execution.node.type_id == core_types.DELAY:
        basic.end_delay(step, execution)
    else:
        task.attempt_again(step, execution)
