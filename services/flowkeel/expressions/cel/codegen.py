"""Turns an expression's terms into a Python function, which runs several times as fast as walking them.

Nothing that an author wrote goes into the Python source. Each literal, key and helper is a numbered global,
and each macro variable is numbered too. In the source `m` is the meter, and `found[n]` is the nth lookup.
"""

from collections.abc import Callable, Mapping
from itertools import count
from textwrap import indent
from typing import Any, Final, NamedTuple

from flowkeel.expressions.cel import arithmetic, operators
from flowkeel.expressions.cel.budget import CHARS_PER_STEP, Fault, Meter
from flowkeel.expressions.cel.functions import function_named
from flowkeel.expressions.cel.kinds import Type
from flowkeel.expressions.cel.syntax import Term
from flowkeel.model.bindings import Expression, Path

# What a term costs by itself. The helper that it calls pays for the rest.
_STEPS: Final = {
    "literal": 0,
    "type": 0,
    "variable": 0,
    "list": 4,
    "operator": 2,
    "function": 12,
    "method": 16,
    "macro": 8,
}

# `&&`, `||`, `all` and `exists` overrule a fault if another operand decides the result, in either order.
_OPERAND: Final = """\
try:
    if {test}:
        return {decisive}
except Fault as caught:
    m.spend_on_fault()
    fault = fault or caught
"""
_UNDECIDED: Final = """\
if fault is not None:
    raise fault
return not {decisive}
"""
_COLLECT: Final = """\
m.spend(len(values) * {steps})
results = []
for {variable} in values:
    if {test}:
        results.append({result})
"""


class Lookup(NamedTuple):
    path: Path
    presence: bool  # whether there is a value, in place of the value


class Code:
    """`run` takes a meter and a mapping from each of `lookups`' positions to what it finds."""

    def __init__(self, term: Term, expression: Expression) -> None:
        self.lookups: dict[Lookup, int] = {}
        self._divisions = {
            **dict.fromkeys(expression.exact_divisions, arithmetic.divide_exactly),
            **dict.fromkeys(expression.whole_divisions, arithmetic.divide_whole),
        }
        self._globals: dict[str, Any] = {"Fault": Fault}
        self._numbers = count()
        self._variables: list[str] = []  # of the enclosing macros, outermost first
        self._functions: list[str] = []
        source = f"def run(m, found):\n    return {self._write(term)}\n"
        exec("".join([*self._functions, source]), self._globals)
        self.run: Callable[[Meter, Mapping[int, Any]], Any] = self._globals["run"]

    def _name(self, value: Any) -> str:
        name = f"g{next(self._numbers)}"
        self._globals[name] = value
        return name

    def _call(self, helper: Callable[..., Any], *arguments: str) -> str:
        return f"{self._name(helper)}(m, {', '.join(arguments)})"

    def _function(self, body: str) -> str:
        """Defines one, for what needs statements, and gives the call to it."""
        parameters = ["m", "found", *(f"v{number}" for number in range(len(self._variables)))]
        call = f"f{next(self._numbers)}({', '.join(parameters)})"
        self._functions.append(f"def {call}:\n{indent(body, '    ')}")
        return call

    def _write(self, term: Term) -> str:
        match term.kind:
            case "literal":
                return self._name(term.value)
            case "type":
                return self._name(Type(term.value))
            case "lookup" | "present":
                lookup = Lookup(term.value, term.kind == "present")
                return f"found[{self.lookups.setdefault(lookup, len(self.lookups))}]"
            case "variable":
                return f"v{max(n for n, name in enumerate(self._variables) if name == term.value)}"
            case "index":
                return self._index(*term.parts)
            case "has":
                return self._has(*term.parts)
            case "list":
                return self._list(*term.parts)
            case "map":
                return self._call(operators.object_of, self._list(*term.parts))
            case "operator" if _is_int64(term):
                return self._call(arithmetic.fitting_64_bits, self._operator(term))
            case "operator":
                return self._operator(term)
            case "macro":
                return self._macro(term)
            case "function" | "method":
                return self._call(function_named(term.value), *map(self._write, term.parts))

    def _list(self, *terms: Term) -> str:
        return f"[{', '.join(map(self._write, terms))}]"

    def _index(self, target: Term, key: Term) -> str:
        container, name = self._write(target), self._write(key)
        if key.kind != "literal" or type(key.value) is not str or len(key.value) > CHARS_PER_STEP:
            return self._call(operators.index, container, name, str(key.kind == "literal"))
        held = f"t{next(self._numbers)}"
        otherwise = self._call(operators.index, held, name, "True")
        return (
            f"({held}[{name}] if type({held} := {container}) is dict and {name} in {held} else {otherwise})"
        )

    def _has(self, target: Term, *keys: Term) -> str:
        if target.kind == "index":
            return self._has(*target.parts, *keys)
        return self._call(operators.has, self._write(target), self._list(*keys))

    def _is(self, wanted: bool, term: Term, operation: str) -> str:
        """A test that `term` is `wanted`, which fails unless it is a boolean."""
        held = f"t{next(self._numbers)}"
        refusal = f"{self._name(operators.not_boolean)}({held}, {self._name(operation)})"
        return f"(({held} := {self._write(term)}) is {wanted} or {held} is not {not wanted} and {refusal})"

    def _operator(self, term: Term) -> str:
        symbol, parts = term.value, term.parts
        if symbol in ("&&", "||"):
            decisive = symbol == "||"
            tests = (
                _OPERAND.format(test=self._is(decisive, part, symbol), decisive=decisive) for part in parts
            )
            return self._deciding("".join(tests), decisive)
        if symbol == "?":
            return (
                f"({self._write(parts[1])} if {self._is(True, parts[0], '?')} else {self._write(parts[2])})"
            )
        if symbol == "!":
            return self._is(False, parts[0], symbol)
        if len(parts) == 1:
            return self._call(arithmetic.negate, self._write(parts[0]))
        return self._call(self._divisions.get(term.at, operators.BINARY[symbol]), *map(self._write, parts))

    def _deciding(self, tests: str, decisive: bool) -> str:
        return self._function("fault = None\n" + tests + _UNDECIDED.format(decisive=decisive))

    def _macro(self, term: Term) -> str:
        macro, (values, declared, *bodies) = term.value, term.parts
        start = f"values = {self._call(operators.visited, self._write(values))}\n"
        variable, steps = f"v{len(self._variables)}", 1 + sum(map(_steps, bodies))
        self._variables.append(declared.value)
        result = self._write(bodies.pop()) if macro == "map" else variable
        test = self._is(macro != "all", bodies[0], macro) if bodies else "True"
        self._variables.pop()
        if macro in ("all", "exists"):
            step = f"m.spend({steps + 1})\n" + _OPERAND.format(test=test, decisive=macro == "exists")
            return self._deciding(
                f"{start}for {variable} in values:\n{indent(step, '    ')}", macro == "exists"
            )
        loop = _COLLECT.format(steps=steps, variable=variable, test=test, result=result)
        return self._function(
            f"{start}{loop}return {'len(results) == 1' if macro == 'exists_one' else 'results'}\n"
        )


def _is_int64(term: Term) -> bool:
    """CEL's integer literals have 64 bits, and so has arithmetic on them. A number from JSON has no width."""
    if term.kind == "operator":
        return term.value in ("+", "-", "*", "/", "%") and all(map(_is_int64, term.parts))
    return term.kind == "literal" and type(term.value) is int and term.value in arithmetic.INT64


def _steps(term: Term) -> int:
    """To evaluate `term` once. A macro inside it pays for its own rounds."""
    parts = term.parts[:1] if term.kind == "macro" else term.parts
    return _STEPS.get(term.kind, 1) + len(parts) // 3 + sum(map(_steps, parts))
