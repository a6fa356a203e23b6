"""After every command: do all that the run now can, one record at a time, and end it if that is all."""

from flowkeel.engine import record_types
from flowkeel.engine.commands import Tick
from flowkeel.engine.compensation import hooks
from flowkeel.engine.executions import outcomes
from flowkeel.engine.executions.timers import timer_owner
from flowkeel.engine.graph import edges, loops
from flowkeel.engine.lifecycle import budgets, ending
from flowkeel.engine.lifecycle.status import deadline_of
from flowkeel.engine.nodes import child_workflow, map, task
from flowkeel.engine.nodes.behaviour import behaviour_of
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.state import (
    BRANCH_NOT_TAKEN,
    CONDITION_FALSE,
    DISABLED,
    FAILED,
    NO_FAILURE,
    READ_UNAVAILABLE,
    RUN_ENDED,
    RUN_STOPPING,
    RUNNING,
    SKIPPED,
    UNSTARTED,
    UPSTREAM_FAILED,
    UPSTREAM_SKIPPED,
    RunState,
)
from flowkeel.engine.step import Step, applies, handles
from flowkeel.model.errors import Failure
from flowkeel.model.records import Record


def advance(step: Step) -> None:
    state = step.state
    if state.ending or state.awaits_source:
        return
    if state.timeout_ms is not None:
        _check_deadline(step)
    if state.paused and state.owed_grants:  # its children go on, and may need more of its budget
        budgets.review(step)
    if state.stop is None and (state.paused or not state.admitted or not state.program.trusted):
        return
    if state.unfinished is not None:
        step.dirty_maps[:0] = state.unfinished
        step.note(record_types.CONTINUED)
    while _move(step):
        if _has_more(step) and step.is_full() and not state.is_over_budget():
            _leave_the_rest(step)
            return
    if step.dirty_maps:  # the run waits for more of a budget
        _leave_the_rest(step)
    elif not state.running and not state.ready and not state.is_over_budget():
        _conclude(step)


@handles(Tick)
def tick(step: Step, command: Tick) -> None:
    """The run moves on before each timer, so that none starts work which an earlier one has ruled out."""
    state = step.state
    if state.compensation is not None:
        hooks.tick(step)
    advance(step)
    while state.timers and state.timers[0][0] <= step.now_ms and not step.is_full():
        execution = timer_owner(state, state.timers[0])
        assert execution is not None
        execution.behaviour.on_timer(step, execution)
        advance(step)


def _leave_the_rest(step: Step) -> None:
    step.note(record_types.YIELDED, list(dict.fromkeys(step.dirty_maps)))
    step.dirty_maps.clear()


def _has_more(step: Step) -> bool:
    """A run with nothing to decide until a task reports need not be woken."""
    state = step.state
    is_quiet = state.running and not (state.stop or state.ended_by or state.unhandled is not None)
    return not is_quiet or bool(
        state.owed_grants
        or step.dirty_maps
        or state.ready
        or state.to_skip
        or state.loops_due
        or state.parked
    )


def _move(step: Step) -> bool:
    """Take the most urgent decision. Skips come first, so all that they make ready is charged together."""
    state = step.state
    nodes = state.program.nodes
    stopping = state.stop is not None or state.ended_by != ""
    if state.to_skip:
        node = nodes[state.to_skip[0]]
        outcomes.skip(step, node, *_skip_cause(state, node))
    elif state.unhandled is not None and state.stop is None:
        ending.stop_for_node(step, state.unhandled)
    elif stopping and not state.swept:
        _sweep(step)
    elif state.loops_due and not stopping:
        loops.turn(step, state.program.loops[state.loops_due[0]])
    elif state.owed_grants or state.is_over_budget():
        return budgets.review(step)
    elif step.dirty_maps:
        map.proceed(step, nodes[step.dirty_maps.pop()])
    elif state.parked:
        for execution in list(state.parked.values()):
            task.attempt_again(step, execution)
            if step.is_full():
                break
    elif state.can_start():
        node = nodes[state.ready[0]]
        behaviour_of(node).launch(step, node, None)
    else:
        return False
    return True


def _check_deadline(step: Step) -> None:
    state = step.state
    deadline = deadline_of(state)
    if deadline is not None and state.timeout_ms is not None and step.now_ms >= deadline:
        error = Failure("run_timeout", f"the run passed its deadline of {state.timeout_ms} ms")
        ending.breach(step, "run-duration", state.timeout_ms, step.now_ms - state.created_at_ms, error)


def _skip_cause(state: RunState, node: ProgramNode) -> tuple[str, str]:
    """Why a node must be skipped, and the node that made it so."""
    run, nodes = state.nodes[node.index], state.program.nodes
    if node.spec.disabled:
        return DISABLED, ""
    if run.lost_read is not None:
        return READ_UNAVAILABLE, nodes[run.lost_read].id
    blocking = 0 if state.program.is_format_1 else edges.blocking_failures(state, node)
    if blocking and (run.live_edges or node.rule == "none_failed"):
        return UPSTREAM_FAILED, nodes[blocking.bit_length() - 1].id
    settled = [link for link in node.incoming if link.edge and edges.has_settled(state, link)]
    # The most telling edge: a failure before a choice, and an ordinary edge before an error route.
    link = min(
        settled, key=lambda each: (each.rule == "any_failed", state.nodes[each.source].status != FAILED)
    )
    if not blocking and not run.open_edges:
        link = edges.failed_guard(state, node) or link
    status = state.nodes[link.source].status
    if status == SKIPPED:
        cause = UPSTREAM_SKIPPED
    elif link.rule == "any_failed":
        cause = CONDITION_FALSE if status == FAILED and link.test else NO_FAILURE
    elif status == FAILED:
        cause = UPSTREAM_FAILED
    else:
        cause = CONDITION_FALSE if link.edge and link.edge.branches is None else BRANCH_NOT_TAKEN
    return cause, nodes[link.source].id


def _sweep(step: Step, *, may_yield: bool = True) -> None:
    """Nothing new will start: stop what is running and skip the rest, over several steps if need be."""
    state = step.state
    spare_tasks = state.stop is None
    cause, because_of = (RUN_ENDED, state.ended_by) if spare_tasks else (RUN_STOPPING, "")
    for node, run in zip(state.program.nodes, state.nodes, strict=True):
        if run.status == RUNNING and run.execution is not None:
            if run.map is not None and run.execution.halted:  # its last item may have settled in a pause
                step.dirty_maps.append(node.index)
            if not run.execution.halted:
                run.execution.behaviour.stop(step, run.execution, spare_tasks)
        elif run.status in UNSTARTED:
            outcomes.skip(step, node, cause, because_of)
        if may_yield and step.is_full():
            return
    if state.stop is not None and state.ended_by and state.children:  # they had only been told to end
        step.effects += (child_workflow.stop_child(state, each) for each in state.children.values())
    step.note(record_types.SWEPT)


def _conclude(step: Step) -> None:
    state = step.state
    if state.stop is None:
        ending.judge(step)
        if state.unsettled:
            _sweep(step, may_yield=False)
    if state.effect_facts or state.compensation is not None:
        step.note(record_types.ENDING)
        if hooks.begin(step, ending.compensation_trigger(state)):
            return
    ending.finish(step)


@applies(record_types.SWEPT, needs_plan=False)
def apply_swept(state: RunState, record: Record) -> None:
    state.swept = True


@applies(record_types.YIELDED, needs_plan=False)
def apply_yielded(state: RunState, record: Record) -> None:
    state.unfinished = record.private


@applies(record_types.CONTINUED, needs_plan=False)
def apply_continued(state: RunState, record: Record) -> None:
    state.unfinished = None


@applies(record_types.ENDING, needs_plan=False)
def apply_ending(state: RunState, record: Record) -> None:
    state.ending = True
