"""Commands that steer a whole run: admit, cancel, pause and resume."""

from typing import Final

from flowkeel.engine import record_types
from flowkeel.engine.commands import Admit, Cancel, ParentEnded, Pause, Resume
from flowkeel.engine.compensation import hooks
from flowkeel.engine.lifecycle import ending
from flowkeel.engine.nodes import task
from flowkeel.engine.refusals import require_unended, wrong_state
from flowkeel.engine.state import PARENT, RunState, StopCause
from flowkeel.engine.step import Step, applies, handles
from flowkeel.model.records import Record

_REASON_CHARACTERS: Final = 4096


@handles(Admit)
def admit(step: Step, command: Admit) -> None:
    if not step.state.admitted and step.state.stop is None:
        step.note(record_types.ADMITTED)


@applies(record_types.ADMITTED, needs_plan=False)
def apply_admitted(state: RunState, record: Record) -> None:
    state.admitted = True


@handles(Cancel, replies_with_status=True)
def cancel(step: Step, command: Cancel) -> None:
    require_unended(step.state)
    if not step.state.ending:
        reason = command.reason[:_REASON_CHARACTERS]
        ending.stop(
            step, StopCause("cancel", reason=reason, principal=command.principal, parent_id=command.parent_id)
        )
    elif step.state.compensation is not None:
        hooks.cancel(step)


@handles(ParentEnded)
def parent_ended(step: Step, command: ParentEnded) -> None:
    state = step.state
    if not state.admitted:
        ending.stop_with_parent(step)
    elif state.stop is None and not state.ending and not state.ended_by:
        step.note(record_types.PARENT_ENDED)


@applies(record_types.PARENT_ENDED)
def apply_parent_ended(state: RunState, record: Record) -> None:
    state.ended_by, state.paused = PARENT, False


@handles(Pause, replies_with_status=True)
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


@applies("run.paused")
def apply_paused(state: RunState, record: Record) -> None:
    state.paused = True


@handles(Resume, replies_with_status=True)
def resume(step: Step, command: Resume) -> None:
    state = step.state
    if not state.paused:
        raise wrong_state(state, "a paused run")
    step.emit("run.resumed", {"reason": command.reason[:_REASON_CHARACTERS]} if command.reason else {})
    step.dirty_maps.extend(node.index for node in reversed(state.program.nodes) if node.is_map)


@applies("run.resumed")
def apply_resumed(state: RunState, record: Record) -> None:
    state.paused = False
