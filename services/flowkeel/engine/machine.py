"""The engine's entry points: decide on a command, rebuild from a log, and say what is still owed."""

from collections.abc import Iterator
from typing import Final

from flowkeel.engine import commands
from flowkeel.engine.appliers.table import APPLIERS, rebuild
from flowkeel.engine.compensation import hooks
from flowkeel.engine.effects import Effect, StopTask
from flowkeel.engine.forks import forking
from flowkeel.engine.lifecycle import budgets
from flowkeel.engine.lifecycle.advance import advance
from flowkeel.engine.lifecycle.status import status_of, summary
from flowkeel.engine.nodes import child_workflow, task
from flowkeel.engine.state import RunState
from flowkeel.engine.step import HANDLERS, REPLY_WITH_STATUS, Deadline, Sliced, Step, handles
from flowkeel.model.errors import FlowkeelError

__all__ = ["decide", "fork", "outstanding", "rebuild", "summary"]


@handles(commands.Answered)
def _answered(step: Step, command: commands.Answered) -> None:
    if execution := (step.state.children or {}).get(command.key):
        child_workflow.let_go(step, execution)
    else:
        (budgets.answered if command.key == budgets.KEY else hooks.answered)(step, command)


_HANDLERS: Final = HANDLERS | hooks.COMMANDS


def decide(
    state: RunState, command: commands.AnyCommand, now_ms: int, is_late: Deadline | None = None
) -> Step:
    """The step's records are already applied. A refusal that is raised has changed nothing.

    Once `is_late` says so, the step leaves the rest of its work, and the run is due for a `Tick` at once.
    """
    kind = type(command)
    if not state.record_count and kind is not commands.Start:
        raise FlowkeelError("not_found", f"there is no run {state.run_id}")
    step = Step(state, now_ms, APPLIERS, is_late)
    _HANDLERS[kind](step, command)
    if step.records and kind is not commands.Tick:  # a tick advances by itself
        advance(step)
    is_action = type(command) is commands.CompensationDecided and command.action
    if (is_action or kind in REPLY_WITH_STATUS) and step.reply is None:
        step.reply = status_of(state)
    return step


def fork(state: RunState, command: commands.Fork, now_ms: int) -> Sliced[Step]:
    """The first step of an empty `state`, as `decide` gives it for a start."""
    step = Step(state, now_ms, APPLIERS)
    yield from forking.fork(step, command)
    advance(step)
    return step


def outstanding(state: RunState) -> Iterator[Effect]:
    """Every effect that was asked for and not yet answered. The run may take steps while this is read."""
    for token in list(state.tasks):
        if delivery := state.tasks.get(token):
            yield task.run_task(state, delivery.execution)
            if delivery.execution.halted:
                yield StopTask(token)
    for child_id in list(state.children or ()):
        if execution := (state.children or {}).get(child_id):
            yield child_workflow.start_child(state, execution)
            if execution.halted:
                yield child_workflow.stop_child(state, execution)
    if state.compensation is not None:
        yield from hooks.outstanding(state)
