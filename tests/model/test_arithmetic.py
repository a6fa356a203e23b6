"""Expressions compute as Python's `decimal` does."""

import operator
import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import ROUND_HALF_UP, Context, Decimal, localcontext
from fractions import Fraction

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from flowkeel.expressions.evaluation import evaluator
from flowkeel.expressions.scope import Scope
from flowkeel.expressions.templates import compile_expression, compile_value
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import decode, to_text

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "%": operator.mod}
COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne, ">": operator.gt}


def compute(source, **inputs):
    return evaluator(compile_expression(source))(Scope("r", inputs, {}, {}))


def written(number):
    return format(number if number else abs(number), "f")


def pairs(count):
    """Each goes through JSON, as a run's inputs do."""
    rng = random.Random(1)

    def number():
        digits = rng.choice([1, 2, 4, 9, 17, 30])
        return Decimal(f"{rng.randint(-(10**digits), 10**digits)}e-{rng.choice([0, 0, 1, 2, 5, 12])}")

    for _ in range(count):
        a, b = number(), number()
        yield a, b, decode(to_text({"a": a, "b": b}))


def test_arithmetic_comparison_rounding_and_text_agree_with_decimal():
    for a, b, inputs in pairs(1500):
        with localcontext(prec=200):
            expected = {f"A {name} B": written(apply(a, b)) for name, apply in OPERATORS.items() if b}
            expected |= {f"A {name} B": str(holds(a, b)).lower() for name, holds in COMPARISONS.items()}
            expected |= {
                "[A, B, A].sum()": written(a + b + a),
                "-A": written(-a),
                "int(A)": str(int(a)),
                "round(A)": str(int(a.quantize(1, ROUND_HALF_UP))),
                "round(A * B, 2)": written((a * b).quantize(Decimal("0.01"), ROUND_HALF_UP)),
                "decimal(string(A)) * 1": written(a),
            }
        for form, text in expected.items():
            source = form.replace("A", "inputs.a").replace("B", "inputs.b")
            assert to_text(compute(f"[{source}, string({source})]", **inputs)) == f'[{text},"{text}"]', (
                form,
                a,
                b,
            )


def test_a_quotient_is_exact_if_it_ends_and_else_has_the_stated_precision():
    for a, b, inputs in pairs(1500):
        if not b:
            continue
        exact = Fraction(a) / Fraction(b)
        quotient = compute("decimal(inputs.a) / inputs.b", **inputs)
        if 10**200 % exact.denominator == 0:
            assert quotient == exact, (a, b)
        elif abs(exact) < 10**18:
            assert quotient == Context(prec=28).divide(a, b), (a, b)
        else:
            assert abs(Fraction(quotient) - exact) <= Fraction(1, 2 * 10**10), (a, b)
        assert compute("inputs.a * inputs.b / inputs.b", **inputs) == a


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ int(19.90 * 100) }} {{ 19.90 * 3 }} {{ 0.1 + 0.2 }} {{ 10.00 / 4 }}", "1990 59.70 0.3 2.50"),
        ("{{ 7 / 2 }} {{ decimal(7) / 2 }} {{ decimal(8) / 2 }} {{ 100 / 0.5 }}", "3 3.5 4 200.0"),
        ("{{ 1e-7 }} {{ 1e21 }} {{ 1e21 * 1 }}", "0.0000001 1000000000000000000000 1000000000000000000000"),
        ("{{ [0.001 * 0.0001, 1e2] }} {{ string(1e-7) }}", "[0.0000001,100] 0.0000001"),
        (
            "{{ round(5.0, 2) }} {{ round(-0.001, 2) }} {{ double(5) }} {{ double('1.50') }}",
            "5.00 0.00 5.0 1.50",
        ),
        (
            "= {{ 1.0 / 1152921504606846976 }}",
            "= 0.000000000000000000867361737988403547205962240695953369140625",
        ),
    ],
)
def test_numbers_in_text(template, text):
    assert evaluator(compile_value(template))(Scope("r", {}, {}, {})) == text


def test_the_plan_says_how_each_division_divides():
    expression = compile_expression("[inputs.a / 8, inputs.b / 8, inputs.a / 8, inputs.b / 8]")
    first, second, *_ = (at for at, character in enumerate(expression.source) if character == "/")
    marked = replace(expression, exact_divisions=(first,), whole_divisions=(second,))
    scope = Scope("r", decode('{"a": 100, "b": 100.0}'), {}, {})
    assert to_text(evaluator(marked)(scope)) == "[12.5,12,12,12.5]"


def test_compounding_for_years_neither_fails_nor_grows_without_end():
    balance = Decimal("1000.00")
    for _ in range(360):
        balance = compute("inputs.balance * (1 + 0.05 / 12)", balance=balance)
    assert (round(balance, 2), len(balance.as_tuple().digits)) == (Decimal("4467.74"), 1000)


def test_a_number_of_a_million_digits_is_refused():
    with pytest.raises(FlowkeelError, match="steps"):
        compute("inputs.a * inputs.a", a=decode("0." + "7" * 10**6))


def test_the_threads_own_decimal_context_changes_nothing():
    with localcontext(prec=2, traps=[]):
        assert (
            to_text(compute("[-(19.95), 19.95 * 3, 1.0 / 8, round(19.955, 2)]"))
            == "[-19.95,59.85,0.125,19.96]"
        )


@pytest.mark.parametrize("seed", range(20))
def test_times_that_travel_as_text_are_ordered_and_added_by_value(seed):
    chance = random.Random(seed)
    spans = [
        timedelta(seconds=chance.randint(-(10**6), 10**6), milliseconds=chance.choice([0, 500])) for _ in "ab"
    ]
    noon = datetime(2030, 1, 1, 12, tzinfo=UTC)
    moments = [
        (noon + span / 50).astimezone(timezone(timedelta(hours=chance.randint(-11, 11)))) for span in spans
    ]
    for a, b in (spans, moments):
        assert compute("inputs.a < inputs.b", **to_builtins({"a": a, "b": b})) == (a < b)
    later = compute(
        "string(timestamp(inputs.a) + duration(inputs.b))", **to_builtins({"a": noon, "b": spans[0]})
    )
    assert datetime.fromisoformat(later) == noon + spans[0]
