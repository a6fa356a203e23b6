"""What is drawn of plans that are too much to draw whole."""

from flowkeel.gateway.console.graph import MOST_NODES, draw
from flowkeel.model.plan import Builtin, Edge, Node, Plan, Read


def plan_of(size, pairs, reads=()):
    ids = tuple(map(str, range(size)))
    nodes = [
        Node(id, "core.noop", Builtin(), reads=tuple(Read(str(a), True) for a, b in reads if str(b) == id))
        for id in ids
    ]
    return Plan("w", "", tuple(nodes), tuple(Edge(str(a), str(b)) for a, b in pairs), ids, ())


def test_a_wide_fan_shows_both_its_ends_and_counts_what_is_left_out():
    last = MOST_NODES
    pairs = [pair for leaf in range(1, last) for pair in ((0, leaf), (leaf, last))]
    drawing = draw(plan_of(last + 1, pairs), "7", {})
    hidden = {box.node.id: box.hidden_neighbours for box in drawing.boxes}
    leaves = len(hidden) - 2
    assert drawing.partial and hidden["7"] == 0
    assert hidden["0"] == hidden[str(last)] == last - 1 - leaves


def test_a_small_but_dense_plan_is_not_laid_out_whole():
    drawing = draw(plan_of(60, [(a, b) for b in range(60) for a in range(b)]), "30", {})
    assert drawing.partial and len(drawing.links) <= 100
    assert sum("30" in link[:2] for link in drawing.links) == len(drawing.boxes) - 1


def test_a_read_is_drawn_only_where_no_edges_lead_the_same_way():
    drawing = draw(plan_of(4, [(0, 1), (1, 2)], reads=[(0, 2), (0, 3)]), "", {})
    assert [link[:2] for link in drawing.links if link.kind == "read"] == [("0", "3")]
