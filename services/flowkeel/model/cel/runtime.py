"""Runs an expression in the native CEL library, and lets only JSON and value-free messages out of it."""

import math
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, Final

from cel_expr_python import cel

from flowkeel.model.bindings import Expression, Path, Scope
from flowkeel.model.cel.budget import BUDGET, METER, NOT_JSON, Fault, OverBudget, weigh
from flowkeel.model.cel.functions import FUNCTIONS
from flowkeel.model.cel.lowering import ARITHMETIC, PREFIX, Lowering, Slot, slot_name
from flowkeel.model.cel.syntax import ALL_ROOTS, parse, spell, walk
from flowkeel.model.cel.tokens import ExpressionError
from flowkeel.model.limits import MIB
from flowkeel.model.lookups import Evaluator, expression_failed, finder, nothing_at
from flowkeel.model.schemas import type_of
from flowkeel.model.values import ABSENT, Json

_OVER_BUDGET: Final = f"expected an expression to handle at most {BUDGET // MIB} MiB of data, found more"
_OUR_FAULT: Final = "OUT_OF_RANGE: flowkeel: "
_UNBOUND: Final = re.compile(r'UNKNOWN: No value with name "(\w+)" found')
_NO_OVERLOAD: Final = re.compile(r"UNKNOWN: No matching overloads found : ([^(]+)(?:\(([\w., ]*)\))?")
_NO_KEY: Final = 'NOT_FOUND: Key not found in map : "'
_TYPE_WORDS: Final = {"int64": "int", "null_type": "null"}
_OPERATIONS: Final = {
    **{name: f"`{symbol}`" for symbol, name in ARITHMETIC.items()},
    "ordered": "a macro",
    "emit": "a macro",
    "<ternary_condition>": "a condition",
}
# The library's own messages may quote a value, so none is passed on.
_CAUSES: Final = {
    "Key not found": "expected a key that the object has, found another",
    "Iteration budget": "expected fewer than 10000 macro iterations, found more; use core.map",
    "duplicate key": "expected distinct keys in an object, found one twice",
    "No matching overload": "expected types that the function takes, found others",
    "Index error: index": "expected an index inside the list, found one outside it",
    "Index error": "expected a whole number as a list's index, found something else",
    "container type": "expected an object or a list to look into, found something else",
    "key type": "expected a string as an object's key, found something else",
    "convert string": "expected text that the conversion can read, found other text",
    "conversion failed": "expected an RFC 3339 time or a duration such as 90s, found other text",
    "timezone": "expected a time zone, found other text",
    "overflow": "expected a result within its type's range, found an overflow",
    "OUT_OF_RANGE": "expected a result within its type's range, found an overflow",
}


@lru_cache(maxsize=4096)
def compile_program(expression: Expression) -> Evaluator:
    try:
        return _Program(expression).run
    except ExpressionError as error:
        raise expression_failed(error.message) from None
    except RuntimeError:
        raise expression_failed("expected an expression that CEL can compile, found another") from None


class _Program:
    def __init__(self, expression: Expression) -> None:
        term = parse(expression.source, ALL_ROOTS)
        lowered = Lowering(term)
        declared = {Path(path.root, path.steps) for path in expression.paths}
        if any(slot.path not in declared for slot in lowered.slots):
            raise ExpressionError("expected only the lookups that the plan lists, found another")
        self._literals = {part.value for part in walk(term) if part.kind == "literal"}
        self._slots = [
            (slot_name(number), number, slot, finder(slot.path), lowered.uses_outside_macros[number])
            for slot, number in lowered.slots.items()
        ]
        self._native = _environment().compile(lowered.source, disable_check=True)

    def run(self, scope: Scope) -> Json:
        METER.start()
        data = {}
        # A lookup that has no usable value stays unbound, and is a failure only if it is reached.
        unbound = {}
        try:
            for name, number, slot, find, uses in self._slots:
                try:
                    data[name] = _bound(find(scope), slot, number, uses)
                except Fault as fault:
                    unbound[name] = str(fault)
            result = self._native.eval(data=data)
            value = result.plain_value()
            if isinstance(value, str) and result.type() == cel.Type.ERROR:
                raise Fault(self._explain(value, unbound))
            return _as_json(value)
        except (OverBudget, RuntimeError, OverflowError, ValueError) as error:
            over = isinstance(error, OverBudget) or METER.left < 0
            raise expression_failed(_OVER_BUDGET if over else _cause(str(error))) from None
        except Fault as fault:
            raise expression_failed(str(fault)) from None

    def _explain(self, native: str, unbound: dict[str, str]) -> str:
        if native.startswith(_OUR_FAULT):
            return native.removeprefix(_OUR_FAULT)
        if (match := _UNBOUND.match(native)) and match[1] in unbound:
            return unbound[match[1]]
        if match := _NO_OVERLOAD.match(native):
            return _mismatch(match[1].removeprefix(PREFIX), match[2])
        if native.startswith(_NO_KEY) and (key := native[len(_NO_KEY) : -1]) in self._literals:
            return f"expected an object with the key {key!r}, found one without it"
        return _cause(native)


def _bound(value: Json, slot: Slot, number: int, uses: int) -> Json:
    if slot.wants == "presence":
        return value is not ABSENT
    if value is ABSENT:
        raise Fault(nothing_at(slot.path))
    if slot.wants == "size":
        if isinstance(value, str | list | dict):
            return len(value)
        raise Fault(
            f"{spell(slot.path)}: expected a string, list or object in `size`, found {type_of(value)}"
        )
    try:
        weight = METER.weights[number] = weigh(value)
    except Fault as fault:
        raise Fault(f"{spell(slot.path)}: {fault}") from None
    METER.spend(weight * max(uses, 1))
    return value


def _as_json(value: Any) -> Json:
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise Fault("expected a JSON result, found an object with a key that is not a string")
        return {key: _as_json(value[key]) for key in sorted(value)}  # its order differs between processes
    if isinstance(value, float) and not math.isfinite(value):
        raise Fault("expected a JSON result, found a number that is not finite")
    if value is None or isinstance(value, str | int | float):
        return value
    raise Fault(NOT_JSON)


def _cause(native: str) -> str:
    known = (message for mark, message in _CAUSES.items() if mark in native)
    return next(known, "expected values that the expression can compute with, found others")


def _mismatch(function: str, types: str | None) -> str:
    operation = _OPERATIONS.get(function) or f"`{function.strip('_@')}`"
    if types is None:
        wanted = "a list or an object" if operation == "`in`" else "true or false"
        return f"expected {wanted} for {operation}, found another type"
    names = [_TYPE_WORDS.get(name, name) for name in types.split(", ")]
    if operation == "a macro":
        del names[1:]  # the other arguments are ours
    advice = "; convert with string(), int() or double()" if len({*names} - {"null"}) > 1 else ""
    return f"expected types that {operation} takes, found {' and '.join(names)}{advice}"


def _guarded(function: Callable[..., Json]) -> Callable[..., Json]:
    def call(*arguments: Json) -> Json:
        try:
            return function(*arguments)
        except Fault as fault:
            raise ValueError(f"flowkeel: {fault}") from None
        except OverBudget:
            # An exception only becomes an error value, and a macro would go on to its next item.
            # A result that is no CEL value ends the whole evaluation.
            METER.left = -1
            return ABSENT

    return call


@cache
def _environment() -> cel.Env:
    declarations = []
    for name, (function, signatures) in FUNCTIONS.items():
        overloads = [
            cel.Overload(
                f"{PREFIX}{name}_{number}",
                cel.Type.DYN,
                [getattr(cel.Type, kind) for kind in signature.split()],
                impl=_guarded(function),
            )
            for number, signature in enumerate(signatures)
        ]
        declarations.append(cel.FunctionDecl(PREFIX + name, overloads))
    return cel.NewEnv(functions=declarations)
