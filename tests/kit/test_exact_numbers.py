"""What nodes receive, and what becomes of a run that computes too much."""

from decimal import Decimal

from flowkeel.sdk import node


def workflow(*nodes, edges=()):
    return {"id": "w", "nodes": list(nodes), "edges": list(edges)}


def test_each_hint_gets_a_computed_price_in_its_own_type(flowkeel):
    seen = []

    @node("t.take")
    def take(exact: Decimal, binary: float, untyped, nested: dict, text: str):
        seen.append(repr((exact, binary, untyped, nested, text)))

    total = "{{ inputs.price * 3 }}"
    inputs = dict.fromkeys(("exact", "binary", "untyped"), total) | {
        "nested": {"a": total},
        "text": f"{total} EUR",
    }
    flowkeel.register(workflow({"id": "a", "typeId": "t.take", "inputs": inputs}), nodes=[take])
    flowkeel.run("w", {"price": Decimal("19.90")})
    assert seen == ["(Decimal('59.70'), 59.7, 59.7, {'a': 59.7}, '59.70 EUR')"]


def test_a_regex_condition_that_could_take_seconds_fails_the_run_at_once(flowkeel):
    condition = {"type": "regex", "left": "text", "right": "a[ab]{500}c"}
    edge = {"sourceNodeId": "a", "targetNodeId": "b", "condition": condition}
    nodes = {"id": "a", "typeId": "t.text"}, {"id": "b", "typeId": "core.noop"}
    flowkeel.register(
        workflow(*nodes, edges=[edge]), nodes=[node("t.text")(lambda: {"text": "ab" * 500_000})]
    )
    error = flowkeel.run("w").error
    assert (error.code, "steps" in error.message) == ("flowkeel.expression_failed", True)


def test_a_nodes_inputs_share_one_budget(flowkeel):
    heavy = "{{ inputs.many.map(x, x * 2).size() }}"
    flowkeel.mock("t.any")
    flowkeel.register(workflow({"id": "a", "typeId": "t.any", "inputs": {f"n{n}": heavy for n in range(60)}}))
    assert "steps" in flowkeel.run("w", {"many": list(range(9000))}).error.message
