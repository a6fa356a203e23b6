"""The plan: which effect gets which ordinal, and what each must wait for."""

from graphlib import CycleError, TopologicalSorter
from itertools import islice

from flowkeel.compensation.draft import DecisionBuilder
from flowkeel.model.compensation import REQUESTED, Entry, Graph, Planned, Unplanned
from flowkeel.model.turns import Stage, Turns


def plan(draft: DecisionBuilder, unplanned: Unplanned) -> None:
    """Ordinals follow reverse completion in both models. Effects that join a plan come after those in it."""
    first = draft.tally.total
    earlier_unfinished = draft.tally.pending or draft.tally.active
    order = sorted(range(len(unplanned.entries)), key=unplanned.settled.__getitem__, reverse=True)
    entries = [unplanned.entries[place] for place in order]
    for ordinal, entry in enumerate(entries, first):
        entry.ordinal = ordinal
        draft.tally.count(entry, 1)

    stages = None
    if unplanned.graph is not None:
        stages = _by_dependency(unplanned.graph, [unplanned.nodes[place] for place in order], first)
    stages = stages or [Stage(list(range(first, first + len(order))), [], 1)]
    draft.change.planned = Planned(order, stages)
    draft.raise_version()
    draft.announce(REQUESTED)
    draft.question.status = "pending"

    if not earlier_unfinished:
        pending = {entry.ordinal: entry for entry in entries if entry.state == "pending"}
        draft.question.ready = _first_turns(stages, pending)
        for ordinal in draft.question.ready:
            draft.entries[ordinal] = pending[ordinal]


def _first_turns(stages: list[Stage], pending: dict[int, Entry]) -> list[int]:
    if len(stages) == 1 and stages[0].width == 1:  # the usual saga, which needs no counters
        return list(islice(pending, 1))
    turns = Turns()
    turns.add(stages)
    return turns.admit(pending.__contains__)


def _by_dependency(graph: Graph, node_of_entry: list[int], first: int) -> list[Stage] | None:
    """A stage for each node, after those of its followers; one with no effects only passes the order on.

    Each visit of a loop depends on the one before, so a whole loop is one stage, undone an entry at a
    time. None if that leaves a cycle, and then plain reverse completion is the order that is safe.
    """
    stage_of = list(range(len(graph.followers)))
    stages = [Stage([], [], width) for width in graph.widths]
    for body in sorted(graph.loops, key=len):  # an outer loop takes over those inside it
        stages[body[0]].width = 1
        for node in body:
            stage_of[node] = body[0]
    for ordinal, node in enumerate(node_of_entry, first):
        stages[stage_of[node]].ordinals.append(ordinal)
    for node, followers in enumerate(graph.followers):
        own = stage_of[node]
        stages[own].after += [stage_of[follower] for follower in followers if stage_of[follower] != own]
    try:
        TopologicalSorter({index: stage.after for index, stage in enumerate(stages)}).prepare()
    except CycleError:
        return None
    return stages
