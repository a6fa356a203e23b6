"""The compensation service by itself."""

import random

import pytest
from msgspec import inspect

from flowkeel.compensation.decide import answer
from flowkeel.compensation.service import Decider
from flowkeel.model import compensation
from flowkeel.model.compensation import GraphNode, Question, Tally, Unplanned
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.plan import CompensationPolicy
from flowkeel.model.turns import Turns
from flowkeel.store.migrations import FORMAT_VERSION
from flowkeel.v1 import compensation_decisions_pb2 as pb
from flowkeel.v1 import internal_pb2
from flowkeel.wire.compensation import from_message, to_message


def planning(nodes, followers=(), width=1):
    """The first question about a run whose effects, in order of completion, are those of `nodes`."""
    unplanned = Unplanned(list(range(len(nodes))), nodes, [GraphNode(each, width) for each in followers])
    tally = Tally(pending=len(nodes), owed=len(nodes), total=len(nodes))
    return to_message(Question(7, 0, CompensationPolicy(), "none", 0, tally, [], [], unplanned))


async def test_a_bad_question_harms_no_other():
    good = planning([0])
    inconsistent = to_message(Question(1, 0, CompensationPolicy(), "running", 1, Tally(), [], [3]))

    questions = [pb.Question(), good, pb.Question(status=99), inconsistent]
    request = internal_pb2.DecideRequest(questions=questions, format=FORMAT_VERSION)

    first = (await Decider().decide(request, None)).decisions

    assert first[1] == answer(good)
    for decision in map(from_message, (first[0], first[2], first[3])):
        assert (decision.change, decision.refusal.code) == (None, "internal_error")


async def test_the_compensation_service_makes_an_older_scheduler_wait():
    request = internal_pb2.DecideRequest.FromString(b"\x0a\x0bof format 1")
    with pytest.raises(FlowkeelError, match="another release") as refusal:
        await Decider().decide(request, None)
    assert refusal.value.code == "service_unavailable"


@pytest.mark.parametrize("name", pb.DESCRIPTOR.message_types_by_name)
def test_each_message_has_the_fields_and_words_of_its_class(name):
    not_sent = {"triggers", "ordering_model", "details", "retryable"}
    fields = pb.DESCRIPTOR.message_types_by_name[name].fields_by_name
    members = {each.name: each.type for each in inspect.type_info(getattr(compensation, name)).fields}
    assert set(fields) == members.keys() - not_sent
    for field in fields.values():
        assert field.type != field.TYPE_BYTES
        if isinstance(members[field.name], inspect.LiteralType):
            values = field.enum_type.values
            prefix = values[0].name.removesuffix("UNSPECIFIED")
            words = {prefix + word.upper().replace("-", "_") for word in members[field.name].values if word}
            assert words == {value.name for value in values[1:]}


def test_the_first_answer_has_the_entries_their_order_and_the_ending():
    change = from_message(answer(planning([0, 1, 2]))).change
    assert (change.planned.order, change.planned.stages[0].ordinals) == ([2, 1, 0], [0, 1, 2])
    assert change.course.ending.type == "compensation.completed"


def test_planning_the_largest_map_takes_a_few_bytes_an_entry():
    question = planning([0] * 50_000, [[]], 64)
    assert max(question.ByteSize(), answer(question).ByteSize()) < 6 * 50_000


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
        planned = from_message(answer(planning(nodes, followers, 3))).change.planned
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


def test_a_graph_that_is_no_dag_is_undone_in_reverse_completion():
    planned = from_message(answer(planning([0, 1], [[1], [0]]))).change.planned
    assert planned.order == [1, 0]
    assert [(stage.ordinals, stage.width) for stage in planned.stages] == [([0, 1], 1)]
