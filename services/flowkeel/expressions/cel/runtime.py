"""Runs an expression within its budget, and lets only JSON and value-free messages out of it."""

from decimal import Decimal
from functools import lru_cache
from typing import Any, Final

from flowkeel.expressions.cel.arithmetic import to_decimal
from flowkeel.expressions.cel.budget import CHARS_PER_STEP, Fault, Meter, OverBudget
from flowkeel.expressions.cel.codegen import Code, Lookup
from flowkeel.expressions.cel.operators import sorted_keys
from flowkeel.expressions.cel.syntax import ALL_ROOTS, parse
from flowkeel.expressions.cel.tokens import ExpressionError
from flowkeel.expressions.lookups import Evaluator, expression_failed, finder, nothing_at
from flowkeel.expressions.scope import Scope
from flowkeel.model.bindings import Expression, Path
from flowkeel.model.numbers import number_json
from flowkeel.model.values import ABSENT, Json

_SHORT_INTEGER_BITS: Final = 64
# Compiling is cached, so this is only enough to bound a node with thousands of expressions.
_COMPILE_STEPS: Final = 200
_COMPILE_STEPS_PER_CHAR: Final = 20


@lru_cache(maxsize=4096)
def compile_program(expression: Expression) -> Evaluator:
    try:
        code = Code(parse(expression.source, ALL_ROOTS), expression)
    except ExpressionError as error:
        raise expression_failed(error.message) from None
    # What is sensitive, and what a node waits for, were decided from the paths that the plan lists.
    if not {lookup.path for lookup in code.lookups} <= {Path(p.root, p.steps) for p in expression.paths}:
        raise expression_failed("expected only the lookups that the plan lists, found another")
    compute, finders = code.run, [_finder(lookup) for lookup in code.lookups]
    fee = _COMPILE_STEPS + _COMPILE_STEPS_PER_CHAR * len(expression.source)

    def run(scope: Scope) -> Json:
        meter, found = scope.meter or Meter(), _Found()
        found.finders, found.scope = finders, scope
        try:
            meter.spend(fee)
            return _as_json(meter, compute(meter, found))
        except (Fault, OverBudget) as error:
            raise expression_failed(str(error)) from None
        except RecursionError:
            raise expression_failed("expected a value that is nested less deeply") from None

    return run


def _finder(lookup: Lookup) -> tuple[Evaluator, str]:
    find = finder(lookup.path)
    return (lambda scope: find(scope) is not ABSENT) if lookup.presence else find, nothing_at(lookup.path)


class _Found(dict[int, Json]):
    """Each lookup is made once, when it is first reached. So an absent path fails only if it is reached."""

    __slots__ = ("finders", "scope")
    finders: list[tuple[Evaluator, str]]
    scope: Scope

    def __missing__(self, number: int) -> Json:
        find, if_absent = self.finders[number]
        if (value := find(self.scope)) is ABSENT:
            raise Fault(if_absent)
        self[number] = value
        return value


def _as_json(meter: Meter, value: Any) -> Json:
    """The value as it would be read back from the log. Its parts may be shared, so each use is paid for."""
    kind = type(value)
    if kind is str:
        if len(value) > CHARS_PER_STEP:
            meter.spend_chars(len(value))
    elif kind is int:
        if value.bit_length() > _SHORT_INTEGER_BITS:
            to_decimal(meter, value)
    elif kind is Decimal:
        text = number_json(value)
        meter.spend(4 + len(text) // 8)
        if text.removeprefix("-").isdigit():
            return int(text)
    elif kind is list:
        meter.spend(14 + len(value))
        return [_as_json(meter, item) for item in value]
    elif kind is dict:
        keys = sorted_keys(meter, value)
        if keys and type(keys[0]) is not str:  # text sorts last
            raise Fault("expected a JSON result, found an object with a key that is not a string")
        return {key: _as_json(meter, value[key]) for key in keys}
    elif kind is not bool and kind is not float and value is not None:
        raise Fault("expected JSON, found a time or a type; turn a time into text with string()")
    return value
