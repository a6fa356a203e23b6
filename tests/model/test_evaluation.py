import subprocess
import sys
from decimal import Decimal

import pytest
from msgspec.structs import replace

from flowkeel.expressions.cel.budget import STEPS, Meter
from flowkeel.expressions.evaluation import evaluator
from flowkeel.expressions.scope import Scope
from flowkeel.expressions.templates import compile_expression, compile_value
from flowkeel.model.bindings import Expression
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import ABSENT, encode

SECRET = "hunter2"
INPUTS = {
    "n": 3,
    "none": None,
    "secret": SECRET,
    "lines": [{"price": 2.5, "count": 2}, {"price": 4, "count": 1, "tag": {"gift": True}}],
    "table": {key: len(key) for key in ("pear", "fig", "apple", "kiwi")},
    "nul": "a\0b",
    "nul_key": {"a\0b": 1},
    "huge": 2**64,
    "fine": Decimal("0.10000000000000000001"),
    "vast": Decimal("1e999999"),
    "template": "{{ inputs.secret }}",
    "long": "x" * 2**20,
    "many": list(range(9000)),
}
SCOPE = Scope("default/r1", INPUTS, {}, {"a-b": {"id": 7}})


def render(template, **options):
    return evaluator(compile_value(template), **options)(SCOPE)


def compute(source):
    return evaluator(compile_expression(source))(SCOPE)


@pytest.mark.parametrize("name", ["none", "nul", "nul_key", "huge", "fine", "table", "template"])
def test_a_plain_path_gives_the_value_untouched(name):
    assert compute(f"inputs.{name}") is INPUTS[name]


@pytest.mark.parametrize(
    "path",
    [
        "inputs.x",
        "inputs.none.x",
        "inputs.lines[2]",
        "inputs.lines[-1]",
        "inputs.secret[0]",
        "run.outputs.x.y",
    ],
)
def test_absent_is_a_result_alone_and_a_failure_inside_anything(path):
    token = f"{{{{ {path} }}}}"
    assert render(token) is ABSENT
    assert render({"gone": token, "kept": "{{ inputs.none }}"}) == {"kept": None}
    for template in (f"a{token}", [token], f"{{{{ {path} == null }}}}"):
        with pytest.raises(FlowkeelError, match="found none"):
            render(template)
    with pytest.raises(FlowkeelError, match="found none"):
        render({"gone": token}, strict=True)


def test_embedded_values_read_as_json_and_are_not_evaluated_again():
    text = render("{{ inputs.none }} {{ inputs.fine }} {{ inputs.lines[1].tag }} {{ inputs.template }}")
    assert text == 'null 0.10000000000000000001 {"gift":true} {{ inputs.secret }}'


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("inputs.n * 1.5", 4.5),
        ("1 + inputs.n * 2 - (4 - 1)", 4),
        ("[7 / 2, -7 / 2, 7 / 2.0, -7 % 2, 7.5 % 2]", [3, -3, 3.5, -1, 1.5]),
        ("inputs.n == 3.0 && 2 < 2.5 && true != 1", True),
        ("inputs.lines.map(l, l.price * l.count).sum()", 9.0),
        ("inputs.lines.filter(l, has(l.tag.gift)).map(l, l.count)", [1]),
        ("[1, 2].map(a, a > 1, [1, 2].map(b, a * b))", [[2, 4]]),
        ("[0, 1].exists(a, [a].map(b, 1 / b) == [1])", True),
        ("[[].all(a, false), [1, 1].exists_one(a, a == 1)]", [True, False]),
        ("inputs.table.map(key, key)", ["apple", "fig", "kiwi", "pear"]),
        ("[inputs.table]", [{"apple": 5, "fig": 3, "kiwi": 4, "pear": 4}]),
        ("inputs.table['f' + 'ig']", 3),
        ("[round(2.675, 2), round(-2.5), round(3, 1)]", [2.68, -3, 3.0]),
        ("' A-b '.trim().lowerAscii().replace('a', 'é').upperAscii().split('-').join('+')", "é+B"),
        (r"'a1'.matches(r'^a\d') && 'abc'.contains('b') && 'abc'.startsWith('a')", True),
        ("string(timestamp('2031-01-01T00:00:00Z') + duration('90m'))", "2031-01-01T01:30:00Z"),
        ("has(run.outputs.x.y) ? run.outputs.x.y : run.outputs['a-b'].id", 7),
        ("[has(inputs.none), has(inputs.none.x), has(inputs.lines[1])]", [True, False, True]),
        ("inputs.n > 1 || inputs.gone > 1", True),
        ("[inputs.nul == 'a', inputs.nul + '\\x00', inputs.nul_key]", [False, "a\0b\0", {"a\0b": 1}]),
        ("[inputs.huge * 2 + 1, inputs.huge / 3, inputs.fine > 0.1]", [2**65 + 1, 2**64 // 3, True]),
        ("[inputs.vast > 1, string(inputs.vast)]", [True, "1E+999999"]),
        ("[0, 60].map(x, timestamp(x)).map(t, string(t + duration('1.5s')))[1]", "1970-01-01T00:01:01.500Z"),
        ("{true: 'a', 1: 'b'}.map(k, {true: 'a', 1: 'b'}[k])", ["a", "b"]),
        ("[1].map(x, [2].map(x, x) + [x])", [[2, 1]]),
        ("[1].map(m, [2].map(found, m + found))", [[3]]),
        ("(inputs.many + inputs.many).filter(x, x % 2 == 0).size()", 9000),
        ("inputs.long.matches('error|warning|[0-9]{4}')", False),
        ("size(inputs.nul) + size(inputs)", 16),
        ("inputs.many.map(x, x * 2 + size(inputs.many)).size()", 9000),
    ],
)
def test_expressions(source, expected):
    assert encode(compute(source)) == encode(expected)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("9223372036854775807 + 1", "overflow"),
        ("1e999 * 10", "overflow"),
        ("inputs.vast + 1", "overflow"),
        ("1 / inputs.vast", "overflow"),
        ("int(inputs.vast)", "256 bits"),
        ("round(inputs.vast, 2)", "overflow"),
        ("inputs.huge * inputs.huge * inputs.huge * inputs.huge", "256 bits"),
        ("timestamp(0).getHours(inputs.secret)", "time zone"),
        ("duration(inputs.secret)", "90s"),
        ("[1.0 / 0]", "zero"),
        ("double('nan')", "conversion"),
        ("{1: 2}", "not a string"),
        ("[timestamp(0)]", "string()"),
        ("[0].map(x, timestamp(x))", "string()"),
        ("type(1)", "expected JSON"),
        ("inputs.secret + 1", "`+` takes, found string and int"),
        ("inputs.secret ? 1 : 2", "true or false"),
        ("inputs.table[inputs.secret]", "a key that the object has"),
        ("inputs.lines.map(l, l.tag)", "the key 'tag'"),
        ("int(inputs.secret)", "conversion"),
        ("timestamp(inputs.secret)", "RFC 3339"),
        ("'a'.matches('(' + inputs.secret)", "RE2"),
        ("{inputs.secret: 1, inputs.secret: 2}", "twice"),
        ("inputs.many.all(a, inputs.many.all(b, true))", "steps"),
        ("[inputs.long]" + ".map(x, [x, x, x, x])" * 5, "steps"),
        ("[" + "inputs.long, " * 100 + "]", "steps"),
        ("inputs.many.map(x, inputs.long)", "steps"),
        ("inputs.many.exists(x, inputs.long + 'a' == '') || true", "steps"),
        ("inputs.long.replace('x', inputs.long)", "steps"),
        ("inputs.long.matches('x[xy]{500}z')", "steps"),
        ("inputs.many.all(a, inputs.many.all(b, 1 / 0 == 1 || true))", "steps"),
        ("inputs.many.map(a, inputs.many == inputs.many)", "steps"),
        ("inputs.many.map(x, '').join(inputs.long)", "steps"),
    ],
    ids=lambda text: text[:40],
)
def test_a_failure_names_its_cause_and_no_value(source, words, capfd):
    with pytest.raises(FlowkeelError) as failure:
        compute(source)
    assert failure.value.code == "flowkeel.expression_failed"
    assert words in failure.value.message
    assert SECRET not in failure.value.message
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "template", ["{{ inputs.long }}" * 5, ["{{ inputs.long }}"] * 1000], ids=["text", "list"]
)
def test_repeating_a_value_stops_at_the_size_limit(template):
    with pytest.raises(FlowkeelError, match="value_bytes"):
        render(template)


def test_the_expressions_of_one_scope_share_its_meter():
    one = "{{ inputs.many.map(x, x * 2).size() }}"
    assert render([one] * 60) == [9000] * 60
    with pytest.raises(FlowkeelError, match="steps"):
        evaluator(compile_value([one] * 60))(replace(SCOPE, meter=Meter()))


def test_a_lookup_in_a_macro_costs_the_same_however_large_its_value():
    parts = [{"id": number, "name": f"part {number}", "notes": "x" * 1000} for number in range(2000)]
    scope = Scope("r", {"parts": parts, "wanted": 7}, {}, {}, meter=Meter())
    find = evaluator(compile_expression("inputs.parts.filter(p, p.id == inputs.wanted)[0].name"))
    assert find(scope) == "part 7"
    assert STEPS - scope.meter.left < 10 * len(parts)


@pytest.mark.parametrize("source", ["inputs.secret + ''", "1 +"])
def test_a_tampered_expression_fails(source):
    with pytest.raises(FlowkeelError):
        evaluator(Expression(source, ()))(SCOPE)


def test_libraries_load_only_when_needed_and_a_long_map_takes_little_memory():
    script = """
import resource, sys
from flowkeel.expressions import conditions, evaluation, scope, templates
from flowkeel.model import parameters, schemas
scope = scope.Scope("r", {"a": list(range(9000))}, {}, {})
evaluation.evaluator(templates.compile_value("is {{ inputs.a[0] }}"))(scope)
schemas.compile_schema({"type": "string"}).violations(1)
doubled = evaluation.evaluator(templates.compile_expression("inputs.a.map(x, x * 2)"))
assert not {"re2", "jsonschema_rs"} & set(sys.modules)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
assert doubled(scope)[-1] == 17998
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 4 * before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
