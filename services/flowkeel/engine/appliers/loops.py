"""Appliers of a loop's two decisions: go back, or end."""

from flowkeel.engine.compensation import hooks
from flowkeel.engine.graph import edges, readiness
from flowkeel.engine.secrets.masking import passed_on
from flowkeel.engine.state import COMPLETED, FAILED, RunState
from flowkeel.model.records import Record
from flowkeel.model.values import value_of


def repeated(state: RunState, record: Record) -> None:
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


def ended(state: RunState, record: Record) -> None:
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
