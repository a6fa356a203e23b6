"""Seeded random expressions and templates, which must give JSON or one of our own errors."""

import random
from contextlib import suppress

import pytest

from flowkeel.expressions.cel.runtime import compile_program
from flowkeel.expressions.evaluation import evaluator
from flowkeel.expressions.scope import Scope
from flowkeel.expressions.templates import ExpressionError, compile_expression, compile_mapping, compile_value
from flowkeel.model.bindings import Path
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import ABSENT, decode, encode

INPUTS = {"n": 7, "s": 'é"x', "l": [3, -1, 2], "m": {"k": 5}, "t": True}
SCOPE = Scope("default/r1", INPUTS, {}, {})
# Each capital stands for an expression: Int, Bool, Text or List. The first three forms of each are leaves.
GRAMMAR = {
    "I": ["inputs.n", "-2", "inputs['m'].k", "I + I", "I - I", "I * I", "I / I", "I % I", "-(I)", "(I)",
          "(B ? I : I)", "size(L)", "(T).size()", "(L)[I]", "{'k': I}.k", "0x10"],
    "B": ["inputs.t", "false", "has(inputs.m.z)", "B && B", "B || B", "!(B)", "I < I", "T == T", "I in L",
          "(L).all(x, x > I)", "(L).exists(x, x == I || B)", "(T).contains(T)", "(B ? B : B ? B : B)"],
    "T": ["inputs.s", r"'}}\n\x41\101\u00e9'", r'''r"""\"a"""''', "T + T", "string(I)"],
    "L": ["inputs.l", "[]", "[1, 2,]", "[I, I]", "L + L", "(L).map(x, x * I)", "(L).filter(x, x < I)",
          "(L).map(inputs, inputs > 0, inputs + 1)"],
}  # fmt: skip
NOISE = [
    *"{}[]()'\"\\.,:?!-`$\0\n😀",
    "{{",
    "}}",
    "${",
    "run",
    "outputs",
    "has(",
    "null",
    "1e9",
    ".map(",
    "9" * 30,
]


def generate(rng, kind, depth):
    form = rng.choice(GRAMMAR[kind] if depth else GRAMMAR[kind][:3])
    return "".join(generate(rng, letter, depth - 1) if letter in GRAMMAR else letter for letter in form)


def test_any_operands_give_json_or_a_failure():
    """Every operator and function, on every pair of kinds of value."""
    values = [
        "null", "true", "2", "0", "-1.50", "1e999", "''", "'a'", "[1]", "['a']", "{'a': 1}", "{1: 1}", "int",
        "timestamp(0)", "duration('1s')",
    ]  # fmt: skip
    symbols = "+ - * / % == != < <= > >= in && ||"
    functions = "- ! size type bool int decimal double string timestamp duration round"
    forms = [
        *(f"@ {symbol} #" for symbol in symbols.split()),
        *(f"{name}(@)" for name in functions.split()),
        *(f"(@).{name}()" for name in ("trim", "lowerAscii", "sum", "join", "getHours", "getDate")),
        *(f"(@).{name}(#)" for name in ("contains", "endsWith", "matches", "split", "join", "getHours")),
        "round(@, #)", "(@)[#]", "has((@)[#])", "{ @: #}", "(@).all(x, #)", "(@).map(x, #)", "@ ? # : 1",
    ]  # fmt: skip
    sources = {form.replace("@", a).replace("#", b) for form in forms for a in values for b in values}
    results = 0
    for source in sorted(sources):
        with suppress(FlowkeelError):
            value = evaluator(compile_expression(source))(SCOPE)
            assert decode(encode(value)) == value, source
            results += 1
    assert results > 800


@pytest.mark.parametrize("compiler", [compile_value, compile_expression, compile_mapping])
def test_mutated_templates_give_json_or_one_of_two_errors(compiler, capfd):
    rng = random.Random(2)
    accepted = 0
    for _ in range(2500):
        text = "${nodes.a.output.b}-${inputs.s}"
        if compiler is not compile_mapping:
            text = f"{{{{ {generate(rng, rng.choice('IBTL'), 2)} }}}}"
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(["", rng.choice(NOISE)]) + text[at + rng.randint(0, 2) :]
        try:
            value = evaluator(compiler(text))(SCOPE)
        except ExpressionError:
            continue
        except FlowkeelError as error:
            assert error.code == "flowkeel.expression_failed", text
        else:
            assert value is ABSENT or decode(encode(value)) == value, text
        accepted += 1
    assert accepted > 200
    assert capfd.readouterr().err == ""


WRAPPERS = [
    "@ + 1", "@ < 1", "1 < (@)", "!(@)", "[@]", "{'a': @}", "true ? 1 : @", "(@) ? 1 : 2", "true ? (@) : 2",
    "(@) || true || false || true", "size(@)", "(@).startsWith('a')", "[1][@]", "(@).a", "has([@][0].a)",
    "(@).map(x, x)", "[1].map(x, @)", "[1].map(x, @, x)", "[1].filter(x, @)", "[1].exists_one(x, @)",
    "timestamp(0) + (@)", "-(@)",
]  # fmt: skip


def test_the_deepest_expression_that_validates_also_compiles():
    rng = random.Random(3)
    for wrappers in [[each] for each in WRAPPERS] + [rng.sample(WRAPPERS, 2) for _ in range(60)]:
        source = rng.choice(["inputs.n", "-1", "[1].map(y, inputs.n)"])
        with suppress(ExpressionError):
            while True:
                source = rng.choice(wrappers).replace("@", source)
                deepest = compile_expression(source)
        assert isinstance(deepest, Path) or callable(compile_program(deepest)), deepest
