"""Registration checks each use of a value against the outputs that its source declares."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import pytest

from flowkeel.model.node_types import NodeType
from flowkeel.model.values import to_text
from flowkeel.planner.compiler import Catalogue, Document, compile_documents
from flowkeel.sdk import FlowkeelError, Sensitive, SkipIfMissing, node


@dataclass
class Line:
    sku: str
    count: int
    parts: "list[Line]"


@dataclass
class Quote:
    discount: int
    price: Decimal
    fraud: bool
    state: Literal["paid", "refunded"]
    note: str | None
    lines: list[Line]
    pair: tuple[int, str]
    rates: dict[str, float]
    extra: dict


@dataclass
class Session:
    user: str
    token: Sensitive[str]


@node("t.quote")
def quote() -> Quote:
    return Quote(100, Decimal(100), False, "paid", None, [Line("a", 7, [])], (1, "a"), {"eur": 100}, {"n": 7})


@node("t.take")
def take(
    number: int = 0,
    text: str = "",
    price: Decimal = Decimal(0),
    line: Line | None = None,
    counts: list[int] = (),
    speed: Literal["slow", "fast"] = "slow",
    anything=None,
) -> None: ...


@node("t.count")
def count(sku: SkipIfMissing[str]) -> int: ...


@node("t.vague")
def vague() -> dict: ...


@node("t.login")
def login() -> Session: ...


NAMED = {"properties": {"total": {"type": "integer"}}}
STATED = {
    "t.stated": NAMED,
    "t.open": NAMED | {"additionalProperties": True},
    "t.either": {"oneOf": [NAMED, {"properties": {"reason": {"type": "string"}}}]},
    "t.both": {"allOf": [NAMED, {"properties": {"reason": {"type": "string"}}}]},
    "t.circular": {"$ref": "#"},
}
TYPES = {each.type_id: each.declaration for each in (quote, take, count, vague, login)}
TYPES |= {type_id: NodeType(type_id, outputs=schema) for type_id, schema in STATED.items()}


def n(id, type, **more):
    return {"id": id, "typeId": type, **more}


def flow(*nodes, id="w", **more):
    return {"id": id, "nodes": [n("q", "t.quote"), *nodes], **more}


def spelt(expression):
    return expression.replace("$", "run.outputs.")


def taking(**inputs):
    return n("t", "t.take", inputs={name: spelt(f"{{{{ {text} }}}}") for name, text in inputs.items()})


def computing(expression, id="x"):
    return n(id, "core.transform", config={"expression": spelt(expression)})


def edge(**more):
    return flow(n("t", "t.take"), edges=[{"sourceNodeId": "q", "targetNodeId": "t", **more}])


def condition(type, left, right=None, **more):
    return edge(condition={"type": type, "left": left, "right": right}, **more)


def routing(expression, when):
    config = {"expression": spelt(expression), "branches": [{"when": when, "target": "t"}]}
    return flow(n("r", "core.conditional", config=config), n("t", "t.take"))


def mapping(items="$q.lines", sku="item.sku", config=None, **more):
    config = {"items": spelt(items), "typeId": "t.count", **(config or {})}
    return n("m", "core.map", config=config, inputs={"sku": f"{{{{ {sku} }}}}"}, **more)


def undo(**mapping):
    return {"nodeTypeId": "t.take", "inputMapping": mapping}


def merging(strategy, *others, **config):
    merge = n("m", "core.merge", config={"strategy": strategy, **config})
    return flow(n("a", "t.quote", next="m"), n("b", "t.stated", next="m"), merge, *others)


def calling(*others, inputs=None, variables=(), **config):
    call = n("c", "core.subWorkflow", config={"workflowId": "child", **config}, inputs=inputs)
    return flow(call, *others, variables=list(variables))


CHILD = flow(id="child", variables=[{"name": "cents", "type": "number"}])
LINE = {"sku": "a", "count": 1, "parts": []}
SIGNAL = {"kind": "external-event", "data": {"eventType": "paid"}, "resumeSchema": {"type": "object"} | NAMED}
NAME = [{"name": "name", "type": "string"}]
QUESTIONS = {"questions": [{"id": "age", "question": "?", "schema": {"type": "integer"}}]}


def compiled(definition, *, stored=False, catalogue=Catalogue(TYPES)):  # noqa: B008
    documents = [Document(each["id"], to_text(each)) for each in (definition, CHILD)]
    return compile_documents(documents, catalogue, stored=stored)


REFUSED = [
    (flow(taking(number="$q.discont")), "inputs.number", 'did you mean "discount"?'),
    (flow(taking(text="$q.lines[0].parts[1].skus")), "inputs.text", 'did you mean "sku"?'),
    (flow(taking(number="$q.discount.cents")), "inputs.number", "to be an object"),
    (flow(taking(number="$q.pair[2]")), "inputs.number", "expected a position"),
    (flow(taking(anything="$q.rates[1]")), "inputs.anything", "put the key in quotes"),
    (flow(taking(number="has($q.discont) ? 1 : 0")), "inputs.number", '"discount"'),
    (flow(taking(counts="$q.lines.map(l, l.cont)")), "inputs.counts", 'a member of l, found "cont"'),
    (flow(computing("$q.lines.filter(l, l.parts.exists(p, has(p.skew)))")), "expression", '"sku"'),
    (flow(computing("'discont' in $q")), "expression", '"discount"'),
    (flow(n("t", "t.take", inputs={"text": spelt("a {{ $q.not }}")})), "inputs.text", '"note"'),
    (flow(taking(anything="$q.error.code")), "inputs.anything", "only a node that failed"),
    (flow(taking(number="$q.fraud")), "inputs.number", "expected integer for the parameter"),
    (flow(taking(text="$q.discount * 2")), "inputs.text", "found integer"),
    (flow(taking(counts="$q.lines.map(l, l.sku)")), "inputs.counts", "at [*], found string"),
    (flow(taking(line="{'sku': 'a', 'count': $q.note, 'parts': []}")), "inputs.line", "at count"),
    (flow(taking(line="$q")), "inputs.line", "at sku, found nothing"),
    (flow(n("t", "t.take", config={"line": LINE | {"cuont": 2}})), "config.line.cuont", '"count"'),
    (
        flow(n("t", "t.take", inputs={"line": LINE | {"parts": [LINE | {"skus": "{{ inputs.sku }}"}]}})),
        "inputs.line.parts[0].skus",
        'did you mean "sku"?',
    ),
    (flow(taking(speed="$q.state")), "inputs.speed", "one of the declared values"),
    (flow(taking(input="{'number': $q.state}")), "inputs.input", 'the parameter "number"'),
    (flow(taking(number="inputs.name"), variables=NAME), "inputs.number", "found string"),
    (flow(computing("$q.state == 'refnded'")), "expression", 'did you mean "refunded"?'),
    (flow(computing("$q.state in ['paid', 'refnded']")), "expression", 'did you mean "refunded"?'),
    (flow(computing("$q.discount != '50'")), "expression", "expected integer"),
    (flow(computing("$q.state > 5")), "expression", "expected string"),
    (flow(computing("$q.fraud * 2")), "expression", "expected number"),
    (flow(computing("$q.discount && true")), "expression", "expected boolean"),
    (flow(computing("$q.discount.trim()")), "expression", "expected string"),
    (condition("falsy", "fraut"), "condition.left", '"fraud"'),
    (condition("equals", "lines.0.count", "7"), "condition.right", "expected integer"),
    (condition("notEquals", "state", "payed"), "condition.right", '"paid"'),
    (condition("contains", "lines", "a"), "condition.right", "expected object"),
    (condition("contains", "discount", 1), "condition.left", "string or array"),
    (condition("regex", "discount", "1"), "condition.left", "expected string"),
    (condition("equals", "error.cod", "x", triggerRule="any_failed"), "condition.left", '"code"'),
    (edge(condition={"type": "expression", "expression": "outputs.discount"}), "expression", "boolean"),
    (routing("$q.fraud", "true"), "branches[0].when", "expected boolean"),
    (routing("$q.state", "refund"), "branches[0].when", '"refunded"'),
    (edge(sourceOutput="discont", targetInput="number"), "sourceOutput", '"discount"'),
    (edge(sourceOutput="fraud", targetInput="number"), "targetInput", "found boolean"),
    (edge(targetInput="number"), "targetInput", "found object"),
    (flow(mapping(items="$q.discount")), "config.items", "expected array"),
    (flow(mapping(sku="item.skew")), "inputs.sku", '"sku"'),
    (flow(mapping(sku="index")), "inputs.sku", "found integer"),
    (flow(mapping(), taking(text="$m.output[0]")), "inputs.text", "found integer or null"),
    (flow(mapping(compensation=undo(text="${nodes.m.output.output}"))), "inputMapping.text", "integer"),
    (flow(mapping(compensation=undo(text="${item.skew}"))), "inputMapping.text", '"sku"'),
    (flow(n("a", "t.quote", compensation=undo(number="${nodes.a.output.discont}"))), "number", '"discount"'),
    (flow(n("a", "t.quote", outputSensitivity={"not": True})), "outputSensitivity.not", '"note"'),
    (flow(n("a", "t.login")), "typeId", 'outputSensitivity: {"token": true}'),
    (flow(computing("$q.lines"), taking(text="$x.output[0].skew")), "inputs.text", '"sku"'),
    (flow(computing("1"), taking(number="$x.result")), "inputs.number", 'it has "output"'),
    (flow(n("i", "core.identity", inputs={"a": 1}), taking(text="$i.a")), "inputs.text", "found integer"),
    (flow(n("i", "core.input"), taking(text="$i.nam"), variables=NAME), "inputs.text", '"name"'),
    (flow(n("h", "core.http", config={"url": "u"}), taking(number="$h.state")), "number", '"status"'),
    (flow(n("g", "core.approvalGate"), computing("$g.output.action == 'accepted'")), "expression", "accept"),
    (
        flow(n("g", "core.clarificationGate", config=QUESTIONS), taking(text="$g.output.answers.age")),
        "inputs.text",
        "found integer",
    ),
    (
        flow(n("g", "core.interrupt", config=SIGNAL), taking(text="$g.output.total")),
        "inputs.text",
        "found integer",
    ),
    (merging("object_merge", taking(number="$m.output.totl")), "inputs.number", '"total"'),
    (merging("concat", taking(number="$m.output")), "inputs.number", "found array"),
    (merging("custom", expression="branches[1].totl"), "config.expression", '"total"'),
    (calling(taking(number="$c.childOutputs.q.discont")), "inputs.number", '"discount"'),
    (calling(inputs={"cents": spelt("{{ $q.state }}")}), "inputs.cents", 'variable "cents" of child'),
    (calling(inputMapping={"cents": "name"}, variables=NAME), "inputMapping.cents", "found string"),
    (calling(outputMapping={"name": "cents"}, variables=NAME), "outputMapping.name", "found number"),
    (
        flow(n("s", "core.setVariable", inputs={"name": spelt("{{ $q.fraud }}")}), variables=NAME),
        "name",
        "bool",
    ),
    (flow(n("a", "t.stated"), taking(number="$a.totl")), "inputs.number", '"total"'),
    (flow(n("a", "t.either"), taking(number="$a.reason")), "inputs.number", "found string"),
    (flow(computing("$q.extra.n / 2")), "expression", "`decimal(a) / b`"),
    (flow(computing("(inputs.a + 1) / $q.discount")), "expression", "character 16"),
]


@pytest.mark.parametrize(("definition", "place", "words"), REFUSED)
def test_a_use_that_cannot_work_stops_a_registration_and_no_stored_version(definition, place, words):
    (issue,) = compiled(definition).issues
    assert issue.path.endswith(place)
    assert words in f"{issue.message}; {issue.hint}"
    assert compiled(definition, stored=True).issues == []


@pytest.mark.parametrize(
    "definition",
    [
        flow(taking(number="$q.price", price="$q.discount", text="$q.note", line="$q.lines[0].parts[0]")),
        flow(taking(number="$q.extra.a.b[0]", price="$q.rates.usd", text="$q.pair[1]", counts="[]")),
        flow(taking(number="$q.fraud ? 1 : 'none'", speed="$q.note", line="$q.extra")),
        flow(computing("$q.discount == null || $q.price == 1 || $q.note in ['a', null]")),
        flow(computing("has($q.error) ? $q.error.details.a : $q.rates.map(k, k.trim())")),
        flow(computing("string(timestamp($q.note) + duration('1h') - duration('1m')) + 'Z'")),
        flow(computing("{1: 'a'}[1] + dyn($q).undeclared + $q[inputs.name]")),
        flow(computing("($q.lines + [{'own': 1}]).map(l, has(l.own))")),
        flow(n("a", "t.quote", onError="t"), taking(text="$a.error.message")),
        condition("truthy", "error", triggerRule="all_complete"),
        edge(sourceOutput="error", targetInput="anything", triggerRule="any_failed"),
        flow(n("i", "core.identity", inputs={"a": "x"}), computing("$i.a == 'y'")),
        flow(n("v", "t.vague", outputSensitivity={"key": True}), taking(number="$v.a", text="$v.b.c")),
        flow(n("a", "t.login", outputSensitivity={"token": True}), taking(text="$a.user")),
        flow(mapping(config={"maxFailures": 1}), computing("$m.output.filter(r, has(r.error))")),
        flow(mapping(), taking(counts="$m.output")),
        flow(
            n(
                "m",
                "core.map",
                config={"items": "[1]", "typeId": "t.login"},
                outputSensitivity={"output": True},
            )
        ),
        merging("object_merge", taking(number="$m.output.total + $m.output.discount")),
        calling(taking(number="$c.childOutputs.q.discount", text="$c.childError.code")),
        flow(n("c", "core.subWorkflow", config={"workflowId": "w"}), computing("$c.childOutputs.x.a")),
        flow(n("a", "t.open"), n("b", "t.both"), n("c", "t.circular"), computing("$a.x + $b.reason + $c.x")),
        flow(computing("inputs.a / 2.0 + decimal(inputs.a) / 2 + int(inputs.a / 2) + inputs.a / 1")),
    ],
)
def test_a_use_that_could_work_is_accepted(definition):
    assert compiled(definition).issues == []


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("$q.price / 8", 12.5),
        ("$q.discount / 8", 12),
        ("$q.discount / 8.0", 12.5),
        ("$q.rates.eur / 8", 12.5),
        ("inputs.cents / 8", 12.5),
        ("[$q.discount / 8, $q.price / 8].sum()", 24.5),
        ("($q.price * 1 - 0) / size($q.pair) / 4", 12.5),
        ("$q.lines.map(l, [l.count / 2, $q.price / 8].sum()).sum()", 15.5),
        ("int($q.extra.n / 2)", 3),
        ("decimal($q.extra.n) / 2", 3.5),
    ],
)
def test_division_follows_the_declared_types(flowkeel, expression, expected):
    flowkeel.register(flow(computing(expression), variables=CHILD["variables"]), nodes=[quote])
    assert flowkeel.run("w", {"cents": 100}).outputs["x"] == expected


def test_a_stored_version_divides_by_the_types_that_are_known():
    plan = compiled(flow(computing("$q.price / 8 + inputs.a / 2")), stored=True).plans["w"]
    expression = plan.nodes[1].action.expression
    assert (expression.exact_divisions, expression.whole_divisions) == ((expression.source.index("/"),), ())


def test_a_division_waits_for_the_catalogue_that_could_decide_it():
    offline = compiled(flow(computing("$q.price / 8")), catalogue=None)
    assert offline.issues == []
    assert any("division" in each.message for each in offline.deferred)


def test_a_mock_stands_in_for_a_node_whose_outputs_are_declared(flowkeel):
    definition = flow(computing("$q.price / 8"))
    flowkeel.mock("t.quote", {"price": 4})
    with pytest.raises(FlowkeelError, match="A mock declares no outputs"):
        flowkeel.register(definition)
    flowkeel.register(definition, nodes=[quote])
    assert flowkeel.run("w").outputs == {"x": 0.5}


def test_types_that_double_at_every_node_are_checked_without_unfolding_them():
    first = n("n0", "core.identity", inputs={"sku": "a", "count": 1, "parts": []})
    members = "{'sku': 'a', 'count': 1, 'parts': [@, @]}"
    nodes = [
        computing(members.replace("@", f"$n{i}" + ".output" * bool(i)), f"n{i + 1}") for i in range(1500)
    ]
    assert compiled(flow(first, *nodes, taking(line="$n1500.output"))).issues == []


def test_workflows_that_call_one_another_are_judged_alike_in_any_order():
    def calls(other):
        return n("c", "core.subWorkflow", config={"workflowId": other})

    a = flow(calls("b"), computing("$c.childOutputs.q.price / 8"), id="a")
    documents = [Document(each["id"], to_text(each)) for each in (a, flow(calls("a"), id="b"))]
    for batch in documents, documents[::-1]:
        assert [each.kind for each in compile_documents(batch, Catalogue(TYPES)).issues] == [
            "invalid_expression"
        ]
