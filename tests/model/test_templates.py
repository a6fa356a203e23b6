import msgspec
import pytest

from flowkeel.expressions.templates import (
    ALL_ROOTS,
    ExpressionError,
    compile_expression,
    compile_mapping,
    compile_value,
)
from flowkeel.model.bindings import Binding, Constant, Expression, ListOf, ObjectOf, Path, Text, paths_of
from flowkeel.model.values import encode

SKU = Path("inputs", ("sku",))


@pytest.mark.parametrize(
    ("written", "binding"),
    [
        ("", Constant("")),
        ("plain }} {text}", Constant("plain }} {text}")),
        ({"a": [1, None], "{{ key }}": "b"}, Constant({"a": [1, None], "{{ key }}": "b"})),
        ("{{ 7 }}", Constant(7)),
        ('{{ "" }}', Constant("")),
        ('{{ "{{" }} {{ null }} {{ "}}" }}', Constant("{{ null }}")),
        ("{{inputs.sku}}", SKU),
        ("{{\r\n inputs['sku']\r\n}}", SKU),
        (" {{ inputs.sku }}", Text((Constant(" "), SKU))),
        ("{{ inputs }}", Path("inputs")),
        ("{{ run.id }}", Path("run_id")),
        ('{{ run.outputs["a-b"].lines[0] }}', Path("outputs", ("a-b", "lines", 0))),
        ("{{ run['outputs'].`a-b` }}", Path("outputs", ("a-b",))),
        ("{{ outputs.ok }}", Path("source", ("ok",))),
        ('{{ {"a": {"b": 1}}}}', Expression('{"a": {"b": 1}}', ())),
        ({"a": ["{{ inputs.sku }}", 1]}, ObjectOf({"a": ListOf((SKU, Constant(1)))})),
    ],
)
def test_a_template_compiles_to_the_simplest_binding(written, binding):
    compiled = compile_value(written, roots=ALL_ROOTS)
    assert compiled == binding
    assert msgspec.json.decode(encode(compiled), type=Binding) == binding


@pytest.mark.parametrize(
    ("source", "paths"),
    [
        ("size(inputs) + size(vars)", [Path("inputs"), Path("vars")]),
        ("inputs[vars.key].sku", [Path("inputs"), Path("vars", ("key",))]),
        ("[inputs][0].sku", [Path("inputs")]),
        ("(inputs).sku == 1", [SKU]),
        ("inputs.sku.size()", [SKU]),
        ("{inputs.sku: vars}", [SKU, Path("vars")]),
        ("'inputs.sku' + ''", []),
        ("inputs.sku.map(inputs, inputs.other)", [SKU]),
        ("[1].map(vars, vars) + vars.after", [Path("vars", ("after",))]),
        ("[1].map(run, run.outputs.x)", []),
        ("has(inputs.sku) ? inputs.sku : vars.x", [Path("inputs", ("sku",), True), Path("vars", ("x",))]),
        (
            "has(run.outputs.a) ? run.outputs.a.x : run.outputs.b.x",
            [Path("outputs", ("a",), True), Path("outputs", ("a", "x"), True), Path("outputs", ("b", "x"))],
        ),
    ],
)
def test_paths_cover_every_lookup(source, paths):
    assert list(paths_of(compile_expression(source))) == paths


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("{{ input.sku }}", "did you mean `inputs`?"),
        ("{{ run.output.a }}", "did you mean `run.outputs`?"),
        ("{{ inputs.a.startswith('x') }}", "did you mean `startsWith`?"),
        ("{{ run.outputs.check-stock.ok }}", "hyphen"),
        ("{{ item }}", "not available here"),
        ("{{ run }}", "`id` or `outputs`"),
        ("{{ run.outputs }}", "literal node id"),
        ("{{ run.outputs[inputs.node] }}", "literal node id"),
        ("{{ run.outputs['a' + 'b'] }}", "literal node id"),
        ("{{ run.outputs.map(id, id) }}", "literal node id"),
        ("{{ inputs.a", "`}}`, found the end"),
        ("{{ inputs.a } }", "`}}`"),
        ("{{ }}", "expected a value"),
        ("{{ 'open }}", "not closed"),
        ("{{ inputs.a = 1 }}", "`==`"),
        ("{{ inputs.a and true }}", "`&&`"),
        ("{{ has(1 + 1) }}", "inside `has()`"),
        ("{{ size() }}", "expected 1 argument"),
        (r"{{ '\d' }}", "escape"),
        (r"{{ '\ud800' }}", "escape"),
        ("{{ " + "9" * 80 + " }}", "256 bits"),
        ("{{ 1e999999 }}", "1000 digits"),
        ("{{ 1e99999999999999999999 }}", "1000 digits"),
        ("{{ inputs.a.matches('(') }}", "RE2"),
        pytest.param("{{" + "(" * 4000, "nested", id="brackets"),
        pytest.param("{{" + "!" * 4000 + "true }}", "nested", id="signs"),
        pytest.param("{{ '" + "a" * 100_000 + "' }}", "8192", id="length"),
    ],
)
def test_a_bad_template_is_refused_with_its_cause(written, words):
    with pytest.raises(ExpressionError) as refusal:
        compile_value(written)
    assert words in f"{refusal.value.message} {refusal.value.hint}"


def test_an_expression_is_bare_or_one_lone_token():
    assert compile_expression(" {{ inputs.sku }}\n") == compile_expression("inputs.sku") == SKU
    with pytest.raises(ExpressionError, match="one expression"):
        compile_expression("{{ inputs.a }}{{ inputs.b }}")


@pytest.mark.parametrize(
    ("written", "binding"),
    [
        ("${inputs.sku}", SKU),
        ("${nodes.a-b.output.id}", Path("outputs", ("a-b", "id"))),
        ("${nodes.output.output.a.b}", Path("outputs", ("output", "a", "b"))),
        (["id-${inputs.sku}"], ListOf((Text((Constant("id-"), SKU)),))),
        ("$5 $${inputs.sku}", Constant("$5 ${inputs.sku}")),
    ],
)
def test_compensation_mappings(written, binding):
    assert compile_mapping(written) == binding


@pytest.mark.parametrize(
    "written",
    ["${vars.a}", "${inputs}", "${inputs.}", "${nodes.a.id}", "${inputs.a", "${item}", "{{ inputs.a }}"],
)
def test_a_mapping_that_cannot_resolve_is_refused(written):
    with pytest.raises(ExpressionError):
        compile_mapping(written)
