"""The plan: which effect gets which ordinal, and what each must wait for."""

from graphlib import CycleError, TopologicalSorter

from flowkeel.compensation.builder import DecisionBuilder
from flowkeel.model.compensation import REQUESTED, Planned, Unplanned
from flowkeel.model.turns import Stage


def plan(builder: DecisionBuilder, unplanned: Unplanned) -> None:
    """Ordinals follow reverse completion in both models. Effects that join a plan come after those in it."""
    total = builder.tally.total
    first = total - len(unplanned.settled)
    order = sorted(range(len(unplanned.settled)), key=unplanned.settled.__getitem__, reverse=True)
    stages = _by_dependency(unplanned, order, first) if unplanned.graph else None
    builder.change.planned = Planned(order, stages or [Stage(list(range(first, total)), [], 1)])
    builder.raise_version()
    builder.announce(REQUESTED)
    builder.question.status = "pending"


def _by_dependency(unplanned: Unplanned, order: list[int], first: int) -> list[Stage] | None:
    """A stage for each node, after those of its followers; one with no effects only passes the order on.

    Each visit of a loop depends on the one before, so a whole loop is one stage, undone an entry at a
    time. None if that leaves a cycle, and then plain reverse completion is the order that is safe.
    """
    stage_of = list(range(len(unplanned.graph)))
    stages = [Stage([], [], node.width) for node in unplanned.graph]
    for body in sorted((loop.body for loop in unplanned.loops), key=len):  # outer loops take over inner ones
        stages[body[0]].width = 1
        for position in body:
            stage_of[position] = body[0]
    for ordinal, place in enumerate(order, first):
        stages[stage_of[unplanned.nodes[place]]].ordinals.append(ordinal)
    for own, node in zip(stage_of, unplanned.graph, strict=True):
        stages[own].after += [stage_of[each] for each in node.followers if stage_of[each] != own]
    try:
        TopologicalSorter({index: stage.after for index, stage in enumerate(stages)}).prepare()
    except CycleError:
        return None
    return stages
