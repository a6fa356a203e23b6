"""The core's entry points: decide on a command, rebuild from a log, and say what is still owed."""

from collections.abc import Callable, Iterator
from typing import Any, Final

from flowkeel.engine import commands
from flowkeel.engine.appliers.table import APPLIERS, rebuild
from flowkeel.engine.compensation import hooks
from flowkeel.engine.effects import Effect, StopTask
from flowkeel.engine.forks import forking
from flowkeel.engine.lifecycle import budgets, controls, start
from flowkeel.engine.lifecycle.advance import advance
from flowkeel.engine.lifecycle.status import status_of, summary
from flowkeel.engine.nodes import child_workflow, gate_answers, task
from flowkeel.engine.state import Delivery, RunState
from flowkeel.engine.step import Deadline, Sliced, Step
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.operator import OperatorAction

__all__ = ["decide", "fork", "outstanding", "question", "rebuild", "summary"]


def _report(ours: Callable[[Step, Any, Delivery], None]) -> Callable[[Step, Any], None]:
    """A token that is not a forward task's is an inverse's, or stale."""

    def handle(step: Step, command: Any) -> None:
        delivery = step.state.tasks.get(command.token)
        if delivery is not None:
            ours(step, command, delivery)
        elif step.state.compensation is not None:
            hooks.task_reported(step, command)

    return handle


def _answered(step: Step, command: commands.Answered) -> None:
    if execution := (step.state.children or {}).get(command.key):
        child_workflow.let_go(step, execution)
    else:
        (budgets.answered if command.key == budgets.KEY else hooks.answered)(step, command)


_HANDLERS: Final[dict[type, Callable[[Step, Any], None]]] = {
    commands.Start: start.start,
    commands.ReserveResume: forking.reserve_resume,
    commands.Admit: controls.admit,
    commands.Tick: controls.tick,
    commands.Cancel: controls.cancel,
    commands.Pause: controls.pause,
    commands.Resume: controls.resume,
    commands.TaskSucceeded: _report(task.succeeded),
    commands.TaskFailed: _report(task.failed),
    commands.TaskStreamed: _report(task.streamed),
    commands.TaskInterrupted: _report(task.interrupted),
    commands.ChildEnded: child_workflow.ended,
    commands.ChildRefused: child_workflow.refused,
    commands.ResolveInterrupt: gate_answers.resolve,
    commands.Signal: gate_answers.signal,
    commands.AskBudget: budgets.asked,
    commands.GrantBudget: budgets.granted,
    commands.ParentEnded: controls.parent_ended,
    commands.Answered: _answered,
    **hooks.COMMANDS,
}
_REPLY_WITH_STATUS: Final = {commands.Cancel, commands.Pause, commands.Resume, commands.ResolveInterrupt}


def decide(
    state: RunState, command: commands.AnyCommand, now_ms: int, is_late: Deadline | None = None
) -> Step:
    """The step's records are already applied. A refusal that is raised has changed nothing.

    Once `is_late` says so, the step leaves the rest of its work, and the run is due for a `Tick` at once.
    """
    kind = type(command)
    if not state.record_count and kind is not commands.Start:
        raise FlowkeelError("not_found", f"expected a run that exists, found no {state.run_id}")
    step = Step(state, now_ms, APPLIERS, is_late)
    _HANDLERS[kind](step, command)
    if step.records and kind is not commands.Tick:  # a tick advances by itself
        advance(step)
    is_action = type(command) is commands.CompensationDecided and command.action
    if (is_action or kind in _REPLY_WITH_STATUS) and step.reply is None:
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


def question(state: RunState, action: OperatorAction | None, now_ms: int) -> Any:
    return hooks.question(state, action, now_ms)
