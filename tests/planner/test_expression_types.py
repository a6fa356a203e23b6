"""The type that the planner finds for an expression covers every value that it gives."""

import random
from decimal import Decimal

from flowkeel.expressions.evaluation import evaluator
from flowkeel.expressions.schema_types import type_from
from flowkeel.expressions.scope import Scope
from flowkeel.expressions.templates import ExpressionError, compile_expression
from flowkeel.expressions.value_types import ANY, Comparer, constant, object_of
from flowkeel.model.errors import FlowkeelError
from flowkeel.planner.report import Report
from flowkeel.planner.types.expressions import Names, type_of_binding
from flowkeel.planner.types.messages import TypeReport

LINE = {"type": "object", "properties": {"n": {"type": "integer"}}, "additionalProperties": False}
INPUTS = {
    "whole": ({"type": "integer"}, 7),
    "price": ({"type": "number"}, Decimal("2.50")),
    "round": ({"type": "number"}, 100),
    "text": ({"type": "string"}, "n"),
    "flag": ({"type": "boolean"}, True),
    "maybe": ({"type": ["integer", "null"]}, 3),
    "line": (LINE, {"n": 3}),
    "lines": ({"type": "array", "items": LINE}, [{"n": 1}, {"n": 2}]),
    "number": (True, Decimal("0.5")),
    "list": (True, [1, Decimal("1.5")]),
}
LEAVES = [*(f"inputs.{name}" for name in INPUTS), "0", "2", "-1", "1.5", "'n'", "null", "[]", "{}", "v"]
LEAVES += ["duration('1h')", "timestamp('2030-01-01T00:00:00Z')"]
FORMS = [
    *(f"(@ {operator} @)" for operator in ("+", "+", "-", "*", "/", "/", "%")),
    *(f"{name}(@)" for name in ("size", "int", "decimal", "string", "round", "dyn", "-", "!")),
    *(f"(@).{call}" for call in ("n", "sum()", "split(@)", "getHours()", "map(v, @)", "filter(v, @)")),
    *("(@)[@]", "(@ ? @ : @)", "[@, @]", "{@: @}", "round(@, @)", "(@ < @)", "(@ == @)", "(@ in @)"),
]


def random_source(rng, depth):
    first, *rest = rng.choice(FORMS if depth else LEAVES).split("@")
    return first + "".join(random_source(rng, rng.randrange(depth)) + text for text in rest)


def test_a_type_covers_the_value_and_only_a_comparison_or_a_division_that_runs_is_refused():
    declared = object_of({name: type_from(schema) for name, (schema, _) in INPUTS.items()})
    scope = Scope("run", {name: value for name, (_, value) in INPUTS.items()}, {}, {})
    rng, evaluated = random.Random(1), 0
    for _ in range(2500):
        source, report = random_source(rng, rng.randint(1, 3)), Report()
        try:
            binding = compile_expression(source)
            names = Names({"inputs": declared}, lambda _: ANY)
            found = type_of_binding(binding, names, (), TypeReport(report, Comparer(), is_complete=True))
            value = evaluator(binding, strict=True)(scope)
        except (ExpressionError, FlowkeelError):
            continue
        evaluated += 1
        assert Comparer().clash(found, constant(value)) is None, source
        has_dead_parts = any(sign in source for sign in ("?", "[]", "{}"))
        if not has_dead_parts and not any(sign in source for sign in ("==", " in ", "/")):
            assert report.findings == [], source
    assert evaluated > 300
