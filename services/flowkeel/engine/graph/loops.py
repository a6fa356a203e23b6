"""What a loop does once its body has settled: go round again, or end."""

from flowkeel.engine import record_types
from flowkeel.engine.compensation import hooks
from flowkeel.engine.graph import edges, readiness
from flowkeel.engine.lifecycle import ending
from flowkeel.engine.program import Loop
from flowkeel.engine.secrets.masking import passed_on
from flowkeel.engine.state import COMPLETED, FAILED, RunState
from flowkeel.engine.step import Step, applies
from flowkeel.model.errors import Failure
from flowkeel.model.records import Record
from flowkeel.model.values import value_of


def rounds_of(state: RunState, loop: Loop) -> int:
    assert state.loops is not None
    return len(state.loops[loop.index].rounds)


def turn(step: Step, loop: Loop) -> None:
    state = step.state
    source = state.program.nodes[loop.link.source]
    rounds, limit = rounds_of(state, loop), loop.declared.max_iterations
    fires = edges.fires(loop.link, state.nodes[source.index])
    if loop.declared.effects == "keep" and _is_round_over(state, loop, goes_back=fires and rounds < limit):
        hooks.keep_round(step, loop)
    if not fires:
        step.note(record_types.LOOP_ENDED, {"loop": loop.index})
    elif rounds < limit:
        _repeat(step, loop)
    else:
        step.emit(
            "workflow.loopback-limit", {"nodeId": source.id, "iterations": rounds, "limit": limit}, source.id
        )
        if loop.declared.on_exhausted == "withdraw":
            step.note(record_types.LOOP_ENDED, {"loop": loop.index})
        else:
            message = f"the loop from {source.id} would pass its maxIterations of {limit}"
            error = Failure("loop_limit_exceeded", message)
            ending.breach(step, "loopback-iterations", limit, rounds + 1, error, source.id)


def _is_round_over(state: RunState, loop: Loop, goes_back: bool) -> bool:
    """A round that a failure or an early exit cut short is not over, so its effects are not kept."""
    if state.failing is not None and not loop.body.isdisjoint(state.failing.failures):
        return False
    reached_its_end = goes_back or state.nodes[loop.link.source].status == COMPLETED
    return reached_its_end and _unhandled_failure(state, loop) is None


def _unhandled_failure(state: RunState, loop: Loop) -> int | None:
    """A node before the loop's last that failed, and that nothing inside the loop has handled."""
    inside = (index for index in state.failed or () if index in loop.body and index != loop.link.source)
    return next((index for index in inside if not state.nodes[index].handled), None)


def _repeat(step: Step, loop: Loop) -> None:
    state = step.state
    source, target = state.program.nodes[loop.link.source], state.program.nodes[loop.link.target]
    # A fresh visit would erase a failure that only a route out of the loop could have handled.
    if (failed := _unhandled_failure(state, loop)) is not None:
        ending.stop_for_node(step, failed)
        return
    limit = (state.options or {}).get("run", {}).get("maxLoopIterations")
    if limit is not None and state.loop_rounds >= limit:
        error = Failure("loop_limit_exceeded", f"the run would pass its maxLoopIterations of {limit}")
        ending.breach(step, "loop-iterations", limit, state.loop_rounds + 1, error, source.id)
        return
    payload = {"nodeId": source.id, "targetNodeId": target.id, "iteration": rounds_of(state, loop) + 1}
    step.emit(record_types.LOOP_REPEATED, payload, source.id, {"loop": loop.index})


@applies(record_types.LOOP_REPEATED)
def apply_repeated(state: RunState, record: Record) -> None:
    assert state.loops is not None and state.loops_due is not None
    loop = state.program.loops[record.private["loop"]]
    state.loops_due.remove(loop.index)
    state.loop_rounds += 1
    rounds = state.loops[loop.index].rounds
    has_history = loop.declared.history_input and state.nodes[loop.link.source].status == COMPLETED
    outputs = passed_on(state, state.program.nodes[loop.link.source]) if has_history else None
    rounds.append(value_of(outputs) if outputs else None)
    if state.effect_facts:
        hooks.visit_ends(state, loop.declared.body)
    restarting = [loop]
    for each in restarting:
        state.loops[each.index] = readiness.fresh_loop(each)
        restarting.extend(state.program.loops[inner] for inner in each.inner)
    state.loops[loop.index].rounds = rounds
    state.loops[loop.index].earlier = hooks.visits_of(state, loop)
    readiness.reopen(state, sorted(loop.body), next_visit=True)


@applies(record_types.LOOP_ENDED)
def apply_ended(state: RunState, record: Record) -> None:
    assert state.loops is not None and state.loops_due is not None
    loop = state.program.loops[record.private["loop"]]
    state.loops_due.remove(loop.index)
    state.loops[loop.index].ended = True
    source = state.nodes[loop.link.source]
    if source.status == FAILED and edges.fires(loop.link, source):
        readiness.lose_route(state, loop.link.source)
    for link in loop.exits:
        readiness.deliver(state, link)
    if loop.parent is not None:
        readiness.leave_loop(state, loop.parent)
