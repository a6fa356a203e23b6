"""The compensation service by itself."""

import random

import msgspec

from flowkeel.compensation.decide import answer
from flowkeel.compensation.service import Decider
from flowkeel.model.compensation import (
    Entry,
    Graph,
    Question,
    Tally,
    Unplanned,
    decode_decision,
    encode_message,
)
from flowkeel.model.plan import CompensationPolicy, Retry
from flowkeel.model.turns import MAX_AT_ONCE, Turns
from flowkeel.store.migrations import FORMAT_VERSION
from flowkeel.v1 import internal_pb2


def planning(nodes, graph=None):
    """The first question of an unwind whose effects, in order of completion, are those of `nodes`."""
    entries = [Entry(0, "inverse", Retry()) for _ in nodes]
    unplanned = Unplanned(entries, list(range(len(nodes))), nodes, graph)
    return encode_message(Question(7, 0, CompensationPolicy(), "none", 0, Tally(), [], [], unplanned))


async def test_a_bad_question_harms_neither_the_stream_nor_its_neighbours():
    good = planning([0])
    inconsistent = encode_message(Question(1, 0, CompensationPolicy(), "running", 1, Tally(), [], [3]))

    async def requests():
        yield internal_pb2.DecideRequest(
            questions=[b"\xc1", good, msgspec.msgpack.encode([1]), inconsistent], format=FORMAT_VERSION
        )
        yield internal_pb2.DecideRequest(questions=[good], format=FORMAT_VERSION)

    first, second = [response.decisions async for response in Decider().decide(requests(), None)]

    assert first[1] == second[0] == answer(good)
    for data in (first[0], first[2], first[3]):
        decision = decode_decision(data)
        assert (decision.change, decision.refusal.code) == (None, "internal_error")


def test_dependency_order_holds_on_random_graphs_however_entries_finish():
    rng = random.Random(151)
    for _ in range(150):
        size = rng.randint(1, 12)
        followers = [
            [later for later in range(node + 1, size) if rng.random() < 0.25] for node in range(size)
        ]
        downstream = {}
        for node in reversed(range(size)):
            downstream[node] = set(followers[node]).union(*(downstream[each] for each in followers[node]))
        nodes = [node for node in range(size) for _ in range(rng.choice([0, 1, 1, 3]))]
        planned = decode_decision(answer(planning(nodes, Graph(followers, [3] * size, [])))).change.planned
        node_of = [nodes[place] for place in planned.order]
        turns = Turns()
        turns.add(planned.stages)
        left, out = set(range(len(nodes))), set()
        while left:
            out.update(turns.admit(lambda _: True))
            owing = {node_of[ordinal] for ordinal in left}
            assert out == {ordinal for ordinal in left if not downstream[node_of[ordinal]] & owing}
            finished = rng.choice(sorted(out))
            out.remove(finished)
            left.remove(finished)
            turns.release(finished)


def test_a_wide_plan_starts_a_bounded_number_of_entries():
    graph = Graph([[] for _ in range(500)], [1] * 500, [])
    change = decode_decision(answer(planning(list(range(500)), graph))).change
    assert [entry.state for entry in change.entries] == ["running"] * MAX_AT_ONCE


def test_a_graph_that_is_no_dag_is_undone_in_reverse_completion():
    planned = decode_decision(answer(planning([0, 1], Graph([[1], [0]], [1, 1], [])))).change.planned
    assert planned.order == [1, 0]
    assert [(stage.ordinals, stage.width) for stage in planned.stages] == [([0, 1], 1)]
