"""Definitions that look right and would do the wrong thing are refused, and their sound twins are not."""

from decimal import Decimal

import pytest

from flowkeel.model.node_types import NodeType, Parameter
from flowkeel.model.values import to_text
from flowkeel.planner.compiler import Catalogue, Document, compile_documents
from flowkeel.sdk import FlowkeelError
from tests.meaning.support import UNDO, call, choice, edge, flow, n, wait, work

PORT = {"connectable": True, "exposed": True}
TYPES = {
    "t.work": NodeType("t.work", accepts_any=True),
    "t.undo": NodeType("t.undo", accepts_any=True),
    "t.pay": NodeType(
        "t.pay", parameters={"card": Parameter(sensitive=True, **PORT), "discount": Parameter(**PORT)}
    ),
}
CHARGE = work("charge", compensation=UNDO, next="ship")
DISCOUNT = [{"name": "discount", "defaultValue": 0}]
PAY = n("pay", "t.pay", inputs={"discount": "{{ vars.discount }}"})


def paying(card):
    variables = [{"name": "saved", "sensitive": True}, {"name": "typed"}]
    return [flow(n("pay", "t.pay", inputs={"card": card}), variables=variables)]


def guarded(direct, by_log, *, later=False):
    def test(written):
        return {"type": "expression", "expression": written} if isinstance(written, str) else written

    edges = [
        edge("a", "b" if later else "ship", condition=test(direct)),
        edge("a", "log", condition=test(by_log)),
    ]
    more = [edge("b", "ship", "ok")] if later else []
    return [flow(work("a"), work("b"), work("log", next="ship"), work("ship"), edges=edges + more)]


def routed(*route, main=None, default=None, **branches):
    first = (
        choice("route", "inputs.code", default, **branches)
        if branches
        else work("route", next=route[0]["id"])
    )
    return [flow(CHARGE, work("ship", onError="route", **{"next": main} if main else {}), first, *route)]


def setting(name, **more):
    return n("set", "core.setVariable", inputs={name: 5}, **more)


def undoing(other, **more):
    undo = UNDO | {"inputMapping": {"id": f"${{nodes.{other}.output.id}}"}}
    nodes = work("a", compensation=undo, next="join", **more), work("b", next="join"), work("join")
    return [flow(choice("route", "inputs.x", a="a", b="b"), *nodes)]


def calling(route, **more):
    return [
        flow(call("c", "child", **more), work("ship")),
        flow(work("pay", onError=route), work("alert"), id="child"),
    ]


def returning(ours, theirs):
    caller = call("c", "child", {"outputMapping": {ours: theirs}}, next="pay")
    return [flow(caller, PAY, variables=DISCOUNT), flow(setting("rebate"), id="child")]


def retrying(target):
    back = edge("ship", target, triggerRule="any_failed", loopback={"maxIterations": 2, "effects": "keep"})
    return [flow(CHARGE, work("ship", compensation=UNDO), edges=[back])]


def computing(expression):
    expression = expression.replace("cents", "int(inputs.cents)").replace("price", "decimal(inputs.price)")
    return [flow(n("x", "core.transform", config={"expression": expression}))]


FAIL, ALERT = n("fail", "core.fail"), work("alert")
EQUALS = {"type": "equals", "left": "n", "right": 5}
CARD, ROUTE = "nodes[0].inputs.card", "nodes[1].onError"
MAPPING, EXPRESSION = "nodes[1].compensation.inputMapping.id", "nodes[0].config.expression"

# The place that is refused, the definitions, and the sound ones that they resemble.
PAIRS = [
    (
        CARD,
        paying("{{ has(inputs.saved) ? inputs.saved : inputs.typed }}"),
        paying("{{ inputs.typed ? inputs.saved : 'x' }}"),
    ),
    (
        CARD,
        paying("k {{ true ? inputs.saved : inputs.typed }}"),
        paying("{{ inputs.typed }} {{ inputs.saved }}"),
    ),
    (CARD, paying("{{ [inputs.saved, inputs.typed] }}"), paying("{{ inputs.typed + inputs.saved }}")),
    (CARD, paying("{{ inputs.typed[inputs.saved] }}"), paying("{{ inputs.saved[inputs.typed] }}")),
    ("edges[0]", guarded("outputs.n < 50", "outputs.n > 0"), guarded("outputs.n < 50", "50 <= outputs.n")),
    (
        "edges[0]",
        guarded("outputs.n <= 5", "outputs.n >= 5"),
        guarded("outputs.n < 5", "outputs.n > 7 && outputs.m"),
    ),
    (
        "edges[0]",
        guarded("outputs.n != 'a'", "outputs.n != 'b'"),
        guarded("outputs.n == 'a'", "outputs.n == 'b'"),
    ),
    (
        "edges[0]",
        guarded("outputs.n < inputs.a", "outputs.n > inputs.b"),
        guarded("outputs.n < inputs.a", "!(outputs.n < inputs.a)"),
    ),
    (
        "edges[0]",
        guarded(EQUALS, {"type": "truthy", "left": "n"}),
        guarded(EQUALS, {"type": "falsy", "left": "n"}),
    ),
    ("edges[2]", guarded(EQUALS, "outputs.n > 1", later=True), guarded(EQUALS, "outputs.n > 5", later=True)),
    (
        ROUTE,
        routed(FAIL, ALERT, fatal="fail", default="alert"),
        routed(FAIL, ALERT | {"next": "fail"}, fatal="fail", default="alert"),
    ),
    (ROUTE, routed(FAIL, fatal="fail"), routed(FAIL)),
    (
        ROUTE,
        routed(work("done"), ALERT, main="done", known="done", default="alert"),
        routed(work("done"), FAIL, main="done", known="done", default="fail"),
    ),
    (ROUTE, routed(n("end", "core.end"), main="end"), routed(work("done"), main="done")),
    (
        "nodes[0].config.workflowId",
        calling("alert", next="ship"),
        calling({"run": "alert", "then": "fail"}, next="ship"),
    ),
    ("edges[0].loopback", retrying("charge"), retrying("ship")),
    (MAPPING, undoing("b"), undoing("join")),
    (MAPPING, undoing("a", settings={"onUnknownOutcome": "compensate"}), undoing("a")),
    (
        "nodes[0].inputs.discont",
        [flow(setting("discont", next="pay"), PAY, variables=DISCOUNT)],
        [flow(setting("note", next="pay"), PAY, variables=DISCOUNT)],
    ),
    (
        "nodes[1].inputs.discount",
        [flow(setting("discount"), PAY, variables=[{"name": "x"}])],
        [flow(setting("discount", next="pay"), PAY, variables=[{"name": "x"}])],
    ),
    (
        "nodes[0].config.outputMapping.discont",
        returning("discont", "rebate"),
        returning("discount", "rebate"),
    ),
    (
        "nodes[0].config.outputMapping.discount",
        returning("discount", "rebat"),
        returning("discount", "rebate"),
    ),
    (
        "nodes[0].inputs.input.discont",
        [flow(PAY | {"inputs": {"input": {"discont": 5}}})],
        [flow(PAY | {"inputs": {"input": {"discount": 5}}})],
    ),
    (EXPRESSION, computing("price * (15 / 100)"), computing("price * 15 / 100")),
    (EXPRESSION, computing("price + cents / 8"), computing("price + int(cents / 8)")),
    (EXPRESSION, computing("round(1 + cents / 8, 2)"), computing("1 + cents / 8")),
    (EXPRESSION, computing("decimal(cents / 8)"), computing("decimal(cents) / 8")),
]


def faults(definitions, stored=False):
    documents = [Document("", to_text(each)) for each in definitions]
    return compile_documents(documents, Catalogue(TYPES, {}), stored=stored).issues


@pytest.mark.parametrize(("path", "wrong", "sound"), PAIRS)
def test_it_is_refused_at_registration_only_and_its_twin_is_not(path, wrong, sound):
    assert [issue.path for issue in faults(wrong)] == [path]
    assert faults(wrong, stored=True) == faults(sound) == []


def test_a_plain_member_beside_a_secret_is_told_to_move():
    [issue] = faults(paying({"number": "{{ inputs.saved }}", "amount": "{{ inputs.typed }}"}))
    assert "under another name" in issue.hint


def test_a_failure_is_undone_although_the_deadline_cuts_its_route_short(flowkeel):
    settings = {"timeout": 5000, "compensation": {"triggers": ["node-failure"]}}
    ship = work("ship", onError={"run": "noted", "then": "fail"})
    flowkeel.register(flow(CHARGE, ship, wait("noted"), settings=settings))
    flowkeel.fail("ship", "undeliverable")
    run = flowkeel.run("w")
    flowkeel.advance(days=1)
    assert (run.status, run.undone) == ("failed", ["charge"])


def test_a_signal_that_breaks_its_gates_schema_is_refused_and_can_be_sent_again(flowkeel):
    gate = wait("paid")
    gate["config"]["resumeSchema"] = {"required": ["amount"]}
    flowkeel.register(flow(gate))
    run = flowkeel.run("w")
    with pytest.raises(FlowkeelError, match="amount"):
        run.signal("paid", {}, signal_id="s1")
    assert run.signal("paid", {"amount": Decimal(5)}, signal_id="s1").status == "completed"
