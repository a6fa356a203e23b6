"""Effects that are kept for good: by `core.commit`, or by a loop with `effects: keep`.

A kept effect's fact is forgotten, so no plan, request or fork can reach it, and a loop of years holds
only its current round. An unknown outcome is never kept.
"""

from bisect import bisect_left
from collections import Counter
from typing import Final

from flowkeel.engine.compensation import facts
from flowkeel.engine.compensation.state import NO_COMPENSATION, compensation_of
from flowkeel.engine.graph import edges
from flowkeel.engine.program import Loop, ProgramNode
from flowkeel.engine.state import EffectFact, RunState
from flowkeel.engine.step import Step
from flowkeel.model.records import Record

KEPT: Final = "flowkeel.effects-kept"

Visits = dict[str, int]  # by node, the last visit that is kept


def commit(step: Step, node: ProgramNode) -> None:
    state = step.state
    if wanted := {fact.node_id for fact in state.effect_facts}.union(state.undeclared or ()):
        _keep(step, node, _before(state, node, wanted), 0)


def keep_round(step: Step, loop: Loop) -> None:
    state = step.state
    round_began = (state.compensation or NO_COMPENSATION).visit_cursors.get(loop.declared.body, 0)
    _keep(step, state.program.nodes[loop.link.source], visits_of(state, loop), round_began)


def visits_of(state: RunState, loop: Loop) -> Visits:
    return {state.program.nodes[index].id: state.nodes[index].visit for index in sorted(loop.body)}


def _before(state: RunState, commit: ProgramNode, wanted: set[str]) -> Visits:
    """What the commit follows from. The search ends once it has reached all the `wanted` nodes."""
    program = state.program
    visits: Visits = {}
    links = list(commit.incoming)
    around = commit.loop
    while around is not None and state.loops is not None:
        loop = program.loops[around]
        # A round begins when all of the one before has settled, and so has all that led into that.
        if earlier := state.loops[around].earlier:
            visits = earlier | visits
            entries = (link for index in loop.body for link in program.nodes[index].incoming)
            links += (link for link in entries if link.source not in loop.body)
        around = loop.parent
    reached: set[int] = set()
    while links and wanted:
        link = links.pop()
        if not edges.has_settled(state, link):  # a join went on without this branch
            continue
        for index in [link.source] if link.held_by is None else sorted(program.loops[link.held_by].body):
            if index not in reached:
                reached.add(index)
                node = program.nodes[index]
                visits[node.id] = state.nodes[index].visit
                wanted.discard(node.id)
                links += node.incoming
    return visits


def _is_kept(state: RunState, fact: EffectFact, visits: Visits) -> bool:
    if fact.visit > visits.get(fact.node_id, -1):
        return False
    if fact.child_status == "completed":  # such a child lists its own unknown outcomes
        return True
    # A child that stopped and began to compensate has undone its effects, or still owes them.
    return fact.child_rollup == "none" and not facts.classify(state, fact)[1]


def _keep(step: Step, keeper: ProgramNode, visits: Visits, first: int) -> None:
    state, node_id = step.state, keeper.id
    if state.failing is not None:  # a route with `then: fail` promises that the run's effects are undone
        failed = {state.program.nodes[index].id for index in state.failing.failures}
        if not failed.isdisjoint(_before(state, keeper, set(failed))):
            return
    kept = {
        place: fact
        for place, fact in enumerate(state.effect_facts[first:], first)
        if _is_kept(state, fact, visits)
    }
    executions = dict.fromkeys((fact.node_id, fact.visit, fact.item) for fact in kept.values())
    counts = Counter(each for each, _, _ in executions)
    if touched := [*counts, *(each for each in state.undeclared or () if each in visits)]:
        # With `first`, a rebuild need not look through the older facts.
        private = {
            "visits": {each: visits[each] for each in touched},
            "first": next(iter(kept), len(state.effect_facts)),
        }
        step.emit(KEPT, {"nodeId": node_id, "effects": dict(counts)}, node_id, private)


def apply_kept(state: RunState, record: Record) -> None:
    visits, first = record.private["visits"], record.private["first"]
    state.committed = True
    if state.undeclared:
        state.undeclared = {
            each: last for each, last in state.undeclared.items() if last > visits.get(each, -1)
        }
    compensation = compensation_of(state)
    for node_id, count in record.payload["effects"].items():
        compensation.kept[node_id] = compensation.kept.get(node_id, 0) + count
    kept = {fact.effect_id: fact for fact in state.effect_facts[first:] if _is_kept(state, fact, visits)}
    for effect_id, fact in kept.items():
        compensation.visit_outputs.pop(effect_id, None)
        compensation.holders.pop(effect_id, None)
        if fact.child_id:
            compensation.kept_children.add(fact.child_id)
    if state.reused_effects and not kept.keys().isdisjoint(state.reused_effects.values()):
        first = 0  # the unknown outcome that it settled is further back
    tail = state.effect_facts[first:]
    gone = [place for place, fact in enumerate(tail, first) if fact.effect_id in kept]
    state.effect_facts[first:] = [fact for fact in tail if fact.effect_id not in kept]
    for body, cursor in compensation.visit_cursors.items():
        compensation.visit_cursors[body] = cursor - bisect_left(gone, cursor)
