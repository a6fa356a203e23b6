import pytest

from flowkeel.model.plan import Read
from tests.planner.definitions import (
    compiled,
    conditional,
    edge,
    faults,
    flow,
    node,
    nodes_of,
    only_issue,
    parallel,
    plan,
)

A, B, C = node("a"), node("b"), node("c")
MERGE = node("join", "core.merge", config={"strategy": "concat"})
TWICE = {"maxIterations": 2}
GATE = node("gate", "core.approvalGate", config={"actions": ["accept", "refine"]})


def reading(node_id, template, **fields):
    return node(node_id, inputs={"value": template}, **fields)


REFUSED = {
    "entrypoint names nothing": (flow(A, entrypoint="nowhere"), "unknown_entrypoint", "entrypoint"),
    "entrypoint is empty": (flow(A, entrypoint=""), "unknown_entrypoint", "entrypoint"),
    "entrypoint leaves a node out": (flow(A, B, entrypoint="a"), "unreachable_node", "nodes[1].id"),
    "next names nothing": (flow(node("a", next="nowhere")), "unknown_edge_target", "nodes[0].next"),
    "onError names nothing": (flow(node("a", onError="x")), "unknown_edge_target", "nodes[0].onError"),
    "onError is a list": (flow(node("a", onError=["b"]), B), "invalid_field", "nodes[0].onError"),
    "edge from nothing": (flow(A, edges=[edge("x", "a")]), "unknown_edge_target", "edges[0].sourceNodeId"),
    "branch names nothing": (
        flow(conditional("if", (1, "x"))),
        "unknown_edge_target",
        "nodes[0].config.branches[0].target",
    ),
    "default names nothing": (
        flow(conditional("if", (1, "a"), default="x"), A),
        "unknown_edge_target",
        "nodes[0].config.default",
    ),
    "member names nothing": (
        flow(parallel("fan", "x")),
        "unknown_edge_target",
        "nodes[0].config.branches[0]",
    ),
    "shared node id": (flow(A, A), "duplicate_id", "nodes[1].id"),
    "shared edge id": (
        flow(A, B, C, edges=[edge("a", "b", id="e"), edge("a", "c", id="e")]),
        "duplicate_id",
        "edges[1].id",
    ),
    "end with next": (flow(node("end", "core.end", next="a"), A), "unread_edge", "nodes[0].next"),
    "edge out of an output": (
        flow(node("out", "core.output"), A, edges=[edge("out", "a")]),
        "unread_edge",
        "edges[0]",
    ),
    "conditional with next": (
        flow(conditional("if", (1, "a"), next="b"), A, B),
        "unread_edge",
        "nodes[0].next",
    ),
    "task with after": (flow(node("a", after="b"), B), "unread_edge", "nodes[0].after"),
    "parallel with onError": (
        flow(parallel("fan", "a", onError="b"), A, B),
        "unread_edge",
        "nodes[0].onError",
    ),
    "error edge out of a parallel": (
        flow(parallel("fan", "a"), A, B, edges=[edge("fan", "b", triggerRule="any_failed")]),
        "unread_edge",
        "edges[0]",
    ),
    "misspelt type": (flow(node("a", "core.conditonal")), "dangling_ref", "nodes[0].typeId"),
    "undotted type": (flow(node("a", "swich")), "invalid_field", "nodes[0].typeId"),
    "conditional as a leaf": (
        flow(parallel("fan", "if", after="b"), conditional("if", (1, "a")), A, B),
        "invalid_parallel_branch",
        "nodes[0].config.branches[0]",
    ),
    "end as a leaf": (
        flow(parallel("fan", "end", after="b"), node("end", "core.end"), B),
        "invalid_parallel_branch",
        "nodes[0].config.branches[0]",
    ),
    "leaf with next": (
        flow(parallel("fan", "a", after="b"), node("a", next="b"), B),
        "invalid_parallel_branch",
        "nodes[0].config.branches[0]",
    ),
    "edge to a non-member": (
        flow(parallel("fan", "a"), A, B, edges=[edge("fan", "b")]),
        "invalid_parallel_branch",
        "edges[0].targetNodeId",
    ),
    "repeated next": (flow(node("a", next=["b", "b"]), B), "duplicate_edge", "nodes[0].next[1]"),
    "repeated member": (flow(parallel("fan", "a", "a"), A), "duplicate_edge", "nodes[0].config.branches[1]"),
    "next beside its edge": (
        flow(node("a", next="b"), B, edges=[edge("a", "b")]),
        "duplicate_edge",
        "nodes[0].next",
    ),
    "two rules": (
        flow(A, B, C, edges=[edge("a", "c"), edge("b", "c", triggerRule="any_success")]),
        "mixed_trigger_rules",
        "edges[1]",
    ),
    "handle on a task": (
        flow(A, B, edges=[edge("a", "b", sourceOutput="yes")]),
        "invalid_handle",
        "edges[0].sourceOutput",
    ),
    "self loop": (flow(node("a", next="a")), "cycle", "nodes[0].next"),
    "cycle through a branch": (flow(node("a", next="if"), conditional("if", (1, "a"))), "cycle", None),
    "cycle through a read": (
        flow(reading("a", "{{ run.outputs.b }}", next="b"), B),
        "cycle",
        "nodes[0].inputs.value",
    ),
    "read of itself": (flow(reading("a", "{{ run.outputs.a }}")), "cycle", "nodes[0].inputs.value"),
    "read of nothing": (flow(reading("a", "{{ run.outputs.x }}")), "dangling_ref", "nodes[0].inputs.value"),
    "computed read": (flow(reading("a", "{{ run.outputs[inputs.x] }}")), "invalid_expression", None),
    "loopback to a later node": (
        flow(A, B, edges=[edge("a", "b", loopback=TWICE)]),
        "invalid_field",
        "edges[0]",
    ),
    "unbounded loopback": (
        flow(A, edges=[edge("a", "a", loopback={})]),
        "invalid_field",
        "edges[0].loopback.maxIterations",
    ),
    "refine out of a task": (
        flow(A, edges=[edge("a", "a", loopback={**TWICE, "on": "refine"})]),
        "invalid_field",
        "edges[0].loopback.on",
    ),
    "refine is not offered": (
        flow(node("gate", "core.approvalGate"), edges=[edge("gate", "gate", loopback=TWICE)]),
        "invalid_field",
        "edges[0].loopback",
    ),
    "data on a loopback": (
        flow(A, edges=[edge("a", "a", loopback=TWICE, targetInput="x")]),
        "invalid_field",
        "edges[0].targetInput",
    ),
    "overlapping loops": (
        flow(
            node("a", next="b"),
            node("b", next="c"),
            C,
            edges=[edge("b", "a", loopback=TWICE), edge("c", "b", loopback=TWICE)],
        ),
        "cycle",
        "edges[1]",
    ),
    "loops that wait for each other": (
        flow(
            node("a", next=["b", "d"]),
            B,
            node("c", next=["d", "b"]),
            node("d"),
            edges=[edge("b", "a", loopback=TWICE), edge("d", "c", loopback=TWICE)],
        ),
        "cycle",
        "edges[0]",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_graph_that_cannot_run_as_declared_is_refused(case):
    definition, kind, path = REFUSED[case]
    issue = only_issue(definition)
    assert (issue.kind, issue.path) == (kind, path or issue.path)
    assert issue.line == 1


@pytest.mark.parametrize("handle", [None, "unmatched", "default", "2", "1"])
def test_an_edge_out_of_a_conditional_must_name_a_branch_with_its_target(handle):
    choose = conditional("if", (True, "a"), (2, "b"), default="a")
    issue = only_issue(flow(choose, A, B, edges=[edge("if", "a", sourceOutput=handle)]))
    assert issue.kind == "invalid_handle"
    assert "unmatched" not in repr(issue)


def test_a_handle_edge_to_nothing_is_reported_once():
    definition = flow(conditional("if", (1, "a")), A, edges=[edge("if", "x")])
    assert faults(definition) == [("unknown_edge_target", "edges[0].targetNodeId")]


def test_branches_become_one_edge_for_each_target_and_declared_edges_take_their_place():
    choose = conditional("if", ("x", "a"), (1, "b"), (True, "a"), default="a", onError="c")
    edges = plan(flow(choose, A, B, C, edges=[edge("if", "b", sourceOutput="1.0", id="e")])).edges
    assert [(each.target, each.branches, each.rule, each.id) for each in edges] == [
        ("b", (1,), "all_success", "e"),
        ("c", None, "any_failed", None),
        ("a", (0, 2, -1), "all_success", None),
    ]


def test_every_cycle_is_spelt_out():
    nodes = [node("tail"), node("a", next="b"), node("b", next="c"), node("c", next=["a", "tail", "d"])]
    messages = [issue.message for issue in compiled(flow(*nodes, node("d", next="d"))).issues]
    assert messages == ["expected no cycle, found a → b → c → a", "expected no cycle, found d → d"]


def test_order_takes_the_earliest_authored_of_all_ready_nodes():
    result = plan(
        flow(
            node("late"),
            node("root", next="late"),
            node("alone"),
            reading("r", "{{ run.outputs.z }}"),
            node("z"),
        )
    )
    assert result.order == ("root", "late", "alone", "z", "r")
    assert result.terminals == ("late", "alone", "r")


def test_a_long_chain_is_planned_whole():
    chain = [node(f"n{number}", next=f"n{number + 1}") for number in range(2000)]
    assert plan(flow(node("n2000"), *chain)).order == tuple(f"n{number}" for number in range(2001))


def test_null_shorthands_are_absent_and_disabled_nodes_still_count():
    result = plan(flow(node("end", "core.end", next=None, after=None), node("a", disabled=True)))
    assert (result.edges, result.terminals) == ((), ("end", "a"))


def test_after_joins_the_branches_and_no_join_is_invented():
    joined = plan(flow(parallel("fan", "a", "b", after="if"), A, B, conditional("if", (1, "c")), C))
    assert {("a", "if"), ("b", "if")} < {(each.source, each.target) for each in joined.edges}
    loose = plan(flow(parallel("fan", "a", "b"), A, B, edges=[edge("fan", "a")]))
    assert (loose.order, len(loose.edges)) == (("fan", "a", "b"), 2)


@pytest.mark.parametrize(
    ("parallels", "order"),
    [
        ([], "abc"),
        ([parallel("fan", "c", "b", "a")], "cba"),
        ([parallel("fan", "c", "b")], "cba"),
        ([parallel("fan", "c", "a")], "cab"),
        ([parallel("fan", "c", "other")], "abc"),
        ([parallel("one", "c", "b"), parallel("two", "b", "a")], "abc"),
    ],
)
def test_merge_order_is_that_of_the_one_parallel_it_joins(parallels, order):
    edges = [*(edge(source, "join") for source in "bca"), edge("other", "join", triggerRule="any_failed")]
    nodes = nodes_of(flow(A, B, C, node("other"), MERGE, *parallels, edges=edges))
    assert nodes["join"].action.branches == tuple(order)


@pytest.mark.parametrize(
    ("value", "required"),
    [
        ("{{ run.outputs.a.id }}", True),
        ("id {{ run.outputs['a'].id }}", True),
        ({"type": "expression", "expression": "run.outputs.a.n + 1"}, True),
        ({"type": "connection", "nodeId": "a", "outputKey": "id"}, True),
        ({"type": "connection", "nodeId": "a", "outputKey": "id", "optional": True}, False),
        ("{{ has(run.outputs.a) ? run.outputs.a.id : 0 }}", False),
    ],
)
def test_a_read_orders_its_reader_without_being_an_edge(value, required):
    result = plan(flow(reading("b", value), A))
    assert (result.order, result.edges, result.nodes[0].reads) == (("a", "b"), (), (Read("a", required),))


def test_reads_on_an_error_route_are_not_required():
    template = "{{ run.outputs.a.error }}"
    handler = reading("handler", template, next="later")
    nodes = nodes_of(
        flow(node("a", onError="handler"), handler, reading("later", template), reading("b", template))
    )
    assert [nodes[each].reads[0].required for each in ("handler", "later", "b")] == [False, False, True]


def test_the_source_waits_for_what_its_condition_reads():
    condition = {"type": "expression", "expression": "outputs.n > run.outputs.c.n"}
    assert plan(flow(A, B, C, edges=[edge("a", "b", condition=condition)])).order == ("c", "a", "b")


@pytest.mark.parametrize(
    ("condition", "kind", "field"),
    [
        ({"type": "truthy"}, "invalid_field", "left"),
        ({"type": "truthy", "left": ""}, "invalid_field", "left"),
        ({"type": "equals", "left": "x"}, "invalid_field", "right"),
        ({"type": "regex", "left": "x", "right": "("}, "invalid_expression", "right"),
        ({"type": "regex", "left": "x", "right": 1}, "invalid_expression", "right"),
        ({"type": "expression", "expression": "1 +"}, "invalid_expression", "expression"),
        ({"type": "falsy", "left": "x", "expression": "true"}, "invalid_field", "expression"),
        ({"type": "equal", "left": "x"}, "invalid_field", "type"),
    ],
)
def test_conditions_are_checked(condition, kind, field):
    assert faults(flow(A, B, edges=[edge("a", "b", condition=condition)])) == [
        (kind, f"edges[0].condition.{field}")
    ]


def test_loops_nest_and_take_their_defaults_from_their_source():
    edges = [edge("b", "b", loopback=TWICE), edge("gate", "a", loopback={**TWICE, "historyInput": "rounds"})]
    result = plan(flow(node("a", next=["b", "c"]), node("b", next="gate"), GATE, C, edges=edges))
    inner, outer = (each.loopback for each in result.edges[:2])
    assert (inner.body, inner.on_exhausted, inner.on) == (("b",), "fail", None)
    assert (outer.body, outer.on_exhausted, outer.on) == (("a", "b", "gate"), "withdraw", "refine")
    assert result.terminals == ("c",)
