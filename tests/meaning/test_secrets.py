"""Masks are in what is shown, and never in what a node or an undo is given."""

from random import Random

import pytest

from flowkeel.model.masking import MASK
from flowkeel.sdk import NodeError, Sensitive, node
from flowkeel.sdk.testing import Sandbox
from tests.meaning.support import call, edge, flow, issues, n, wait, work

NUMBER = "4000000000000002"
CARD = {"number": NUMBER, "month": 12, "year": 2030, "cvc": "412"}
SENSITIVE_CARD = [{"name": "card", "sensitive": True}]


def charging(answer, hint=Sensitive[dict]):
    def charge(card):
        if isinstance(answer, NodeError):
            raise answer
        return answer

    charge.__annotations__ = {"card": hint}
    return node("t.charge")(charge)


def charge(**more):
    return n("charge", "t.charge", inputs={"card": "{{ inputs.card }}"}, **more)


def all_shown(flowkeel, *workflows):
    runs = [run for workflow in workflows for run in flowkeel.runs(workflow)]
    return repr([(run.events, run.snapshot, run.compensation) for run in runs])


def travels(variables):
    """An echo goes through every kind of node, into a child and back, and into an undo."""
    undo = {"nodeTypeId": "t.undo", "inputMapping": {"note": "${nodes.charge.output.note}"}}
    data = {"eventType": "go", "correlation": {"note": "{{ vars.note }}"}}
    nodes = [
        charge(compensation=undo),
        n("text", "core.transform", config={"expression": "[run.outputs.charge.note]"}, next="merge"),
        n("merge", "core.merge", config={"strategy": "first"}),
        n(
            "map",
            "core.map",
            config={"items": "run.outputs.merge.output", "typeId": "t.same"},
            inputs={"v": "{{ item }}"},
        ),
        call(
            "child",
            "child",
            {"outputMapping": {"back": "kept"}},
            inputs={"note": "{{ run.outputs.map.output[0] }}"},
            next="set",
        ),
        n("set", "core.setVariable", inputs={"note": "{{ vars.back }}"}, next="go"),
        n("go", "core.interrupt", inputs={"kind": "external-event", "data": data}, next="last"),
        work("last", inputs={"all": "{{ run.outputs.child.childOutputs }}"}, next="fail"),
        n("fail", "core.fail", inputs={"message": "about {{ vars.note }}"}),
    ]
    keep = n("keep", "core.setVariable", inputs={"kept": "{{ inputs.note }}"})
    return flow(*nodes, variables=variables), flow(
        keep, n("same", "t.same", inputs={"v": "{{ inputs.note }}"}), id="child"
    )


def journey(card, note, *, sensitive):
    with Sandbox() as flowkeel:
        for type in ("t.work", "t.undo"):
            flowkeel.mock(type)
        flowkeel.mock("t.same", lambda v: {"output": v})
        nodes = [charging({"note": note}, Sensitive[dict] if sensitive else dict)]
        flowkeel.register(*travels([{"name": "card", "sensitive": sensitive}]), nodes=nodes)
        run = flowkeel.run("w", {"card": card})
        shown = all_shown(flowkeel, "w", "child")
        assert run.signal("go", {"note": note}).undone == ["charge"]
        assert [each for each in run.fork("replay").events if each.type == "replay.diverged"] == []
        return [(each.node_id, each.inputs) for each in flowkeel.calls()], shown + all_shown(
            flowkeel, "w", "child"
        )


@pytest.mark.parametrize("seed", range(12))
def test_nodes_get_the_same_inputs_with_and_without_sensitive(seed):
    random = Random(seed)
    token = f"tok_{random.getrandbits(48):x}"
    card = {"token": token, "month": random.randint(1, 12), "cvc": str(random.randint(100, 999))}
    pieces = [token, f"sent {token}!", card["month"], card["cvc"], f"pay_88{card['cvc']}37", card, {token: 1}]
    note = [token, *random.sample(pieces, 3)]

    given, shown = journey(card, note, sensitive=True)
    assert given == journey(card, note, sensitive=False)[0]
    assert MASK not in repr(given)
    assert token not in shown


@pytest.mark.parametrize(
    ("outputs", "shown"),
    [
        (
            {
                "id": "pay_884120937",
                "on": "2030-01-01",
                "items": 12,
                "text": "12 items, 4.412 kg",
                "ref": "A-412",
            },
            None,
        ),
        ({"exp_month": 12, "code": "412"}, {"exp_month": MASK, "code": MASK}),
        (
            {"log": f"card={NUMBER}x, cvc 412. 'month': 12"},
            {"log": f"card={MASK}x, cvc {MASK}. 'month': {MASK}"},
        ),
        ({"card": CARD}, {"card": dict.fromkeys(CARD, MASK)}),
    ],
)
def test_an_echo_is_hidden_and_a_resemblance_is_not(flowkeel, outputs, shown):
    flowkeel.register(flow(charge(), variables=SENSITIVE_CARD), nodes=[charging(outputs)])
    assert flowkeel.run("w", {"card": CARD}).outputs == {"charge": shown or outputs}


def test_an_error_route_in_the_parent_gets_the_real_error(flowkeel):
    parent = flow(
        call("c", "child", inputs={"card": "{{ inputs.card }}"}, onError="alert"),
        work("alert", inputs={"text": "{{ run.outputs.c.error.message }}"}),
        variables=SENSITIVE_CARD,
    )
    child = flow(charge(), variables=SENSITIVE_CARD, id="child")
    flowkeel.register(parent, child, nodes=[charging(NodeError("declined", f"no such card: {NUMBER}"))])
    flowkeel.run("w", {"card": CARD})
    assert flowkeel.calls("alert")[0].inputs["text"].endswith(NUMBER)
    assert NUMBER not in all_shown(flowkeel, "w", "child")


def test_a_marked_port_that_is_not_there_hides_all_the_outputs(flowkeel):
    flowkeel.mock("a", {"token": "tok_5b1c9e77d2"})
    flowkeel.register(
        flow(
            work("a", outputSensitivity={"tokn": True}), work("b", inputs={"t": "{{ run.outputs.a.token }}"})
        )
    )
    flowkeel.run("w")
    assert flowkeel.calls("b")[0].inputs == {"t": "tok_5b1c9e77d2"}
    assert "tok_5b1c9e77d2" not in all_shown(flowkeel, "w")


def given(card, *before, **more):
    return flow(*before, n("charge", "t.charge", inputs={"card": card}), **more)


LOGIN = flow(work("login", outputSensitivity={"token": True}), id="child")
PUBLISHED = {
    "an input": [given("{{ inputs.card }}")],
    "one member": [
        given(
            {"a": "{{ inputs.card }}", "b": "{{ inputs.cvc }}"}, variables=[*SENSITIVE_CARD, {"name": "cvc"}]
        )
    ],
    "an output": [given("{{ run.outputs.a.card }}", work("a"))],
    "a signal": [given("{{ run.outputs.a.output }}", wait("a"))],
    "a wire": [
        flow(work("a"), n("c", "t.charge"), edges=[edge("a", "c", sourceOutput="card", targetInput="card")])
    ],
    "a whole wire": [flow(work("a"), n("c", "t.charge"), edges=[edge("a", "c", targetInput="card")])],
    "an undo": [
        flow(work("a", compensation={"nodeTypeId": "t.charge", "inputMapping": {"card": "${inputs.card}"}}))
    ],
    "an item": [
        flow(
            n(
                "m",
                "core.map",
                config={"items": "inputs.all", "typeId": "t.charge"},
                inputs={"card": "{{ item }}"},
            )
        )
    ],
    "a variable": [
        flow(
            n("s", "core.setVariable", inputs={"card": "{{ inputs.plain }}"}),
            variables=[*SENSITIVE_CARD, {"name": "plain"}],
        )
    ],
    "a child's input": [
        flow(call("c", "child", inputs={"card": "{{ inputs.card }}"})),
        flow(charge(), variables=SENSITIVE_CARD, id="child"),
    ],
    "a child's variable": [
        flow(call("c", "child", {"outputMapping": {"card": "card"}}), variables=SENSITIVE_CARD),
        flow(n("x"), id="child"),
    ],
    "a bundle": [flow(n("c", "t.charge", inputs={"input": "{{ inputs }}"}))],
    "all inputs": [
        flow(n("i", "core.input"), work("a", inputs={"x": "{{ run.outputs.i }}"}), variables=SENSITIVE_CARD)
    ],
    "a child's port": [
        flow(call("c", "child"), work("a", inputs={"x": "{{ run.outputs.c.childOutputs.login }}"})),
        LOGIN,
    ],
}


@pytest.mark.parametrize("case", PUBLISHED)
def test_a_secret_is_sensitive_at_both_ends(flowkeel, case):
    [issue] = issues(flowkeel, *PUBLISHED[case], nodes=[charging({})])
    assert (issue.kind, bool(issue.hint)) == ("secret_leak", True)


def test_a_map_reads_its_secrets_by_index(flowkeel):
    config = {"items": "inputs.orders", "typeId": "t.charge"}
    each = n("m", "core.map", config=config, inputs={"card": "{{ inputs.card[index] }}"})
    flowkeel.register(
        flow(each, variables=[*SENSITIVE_CARD, {"name": "orders"}]), nodes=[charging({"n": NUMBER})]
    )
    assert flowkeel.run("w", {"orders": [1], "card": [CARD]}).outputs == {"m": [{"n": MASK}]}
