"""What a loop does once its body has settled."""

from flowkeel.model.errors import Failure
from flowkeel.scheduler.core import ending
from flowkeel.scheduler.core import vocabulary as words
from flowkeel.scheduler.core.appliers import graph
from flowkeel.scheduler.core.program import Loop
from flowkeel.scheduler.core.state import RunState
from flowkeel.scheduler.core.step import Step


def rounds_of(state: RunState, loop: Loop) -> int:
    assert state.loops is not None
    return len(state.loops[loop.index].rounds)


def turn(step: Step, loop: Loop) -> None:
    state = step.state
    source = state.program.vertices[loop.link.source]
    rounds, limit = rounds_of(state, loop), loop.declared.max_iterations
    if not graph.fires(loop.link, state.nodes[source.index]):
        step.note(words.LOOP_ENDED, {"loop": loop.index})
    elif rounds < limit:
        _repeat(step, loop)
    else:
        step.emit(
            "workflow.loopback-limit", {"nodeId": source.id, "iterations": rounds, "limit": limit}, source.id
        )
        if loop.declared.on_exhausted == "withdraw":
            step.note(words.LOOP_ENDED, {"loop": loop.index})
        else:
            message = f"the loop from {source.id} would pass its maxIterations of {limit}"
            error = Failure("loop_limit_exceeded", message)
            ending.breach(step, "loopback-iterations", limit, rounds + 1, error, source.id)


def _repeat(step: Step, loop: Loop) -> None:
    state = step.state
    source, target = state.program.vertices[loop.link.source], state.program.vertices[loop.link.target]
    for index in state.failed or ():
        # A fresh visit would erase a failure that only a route out of the loop could have handled.
        if index in loop.body and index != source.index and not state.nodes[index].handled:
            ending.stop_for_node(step, index)
            return
    limit = (state.options or {}).get("run", {}).get("maxLoopIterations")
    if limit is not None and state.loop_rounds >= limit:
        error = Failure("loop_limit_exceeded", f"the run would pass its maxLoopIterations of {limit}")
        ending.breach(step, "loop-iterations", limit, state.loop_rounds + 1, error, source.id)
        return
    payload = {"nodeId": source.id, "targetNodeId": target.id, "iteration": rounds_of(state, loop) + 1}
    step.emit(words.LOOP_REPEATED, payload, source.id, {"loop": loop.index})
