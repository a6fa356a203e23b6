"""Works out the type of a binding, refusing what cannot work and deciding how each `/` divides."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Final, NamedTuple

from msgspec.structs import force_setattr

from flowkeel.expressions import value_types as types
from flowkeel.expressions.cel.syntax import ALL_ROOTS, Term, parse, spell
from flowkeel.expressions.value_types import (
    ANY,
    ARRAY,
    BOOLEAN,
    DECIMAL,
    INTEGER,
    NUMBER,
    OBJECT,
    STRING,
    Type,
    union,
)
from flowkeel.model.bindings import Binding, Constant, Expression, ListOf, ObjectOf, Path, Root, Text
from flowkeel.planner.drafting.bindings import UNKNOWN
from flowkeel.planner.report import Place, quoted
from flowkeel.planner.types.messages import TypeReport

_COLLECTION: Final = union([ARRAY, OBJECT])
_SIZED: Final = union([STRING, ARRAY, OBJECT])
_ADDABLE: Final = union([NUMBER, STRING, ARRAY])
_ORDERED: Final = union([NUMBER, STRING, BOOLEAN])
# What a function or a method needs as its first operand, and what it gives. Any other is not checked.
_CALLS: Final[dict[str, tuple[Type, Type]]] = {
    "size": (_SIZED, INTEGER),
    "int": (ANY, INTEGER),
    "bool": (ANY, BOOLEAN),
    "string": (ANY, STRING),
    "join": (ARRAY, STRING),
    "split": (STRING, types.array_of(STRING)),
    **dict.fromkeys(("decimal", "double"), (ANY, DECIMAL)),
    **dict.fromkeys(("contains", "startsWith", "endsWith", "matches"), (STRING, BOOLEAN)),
    **dict.fromkeys(("trim", "lowerAscii", "upperAscii", "replace"), (STRING, STRING)),
}
_FROM_NODES: Final = ("outputs", "item", "branches", "source")
_EITHER_WAY: Final = "write `decimal(a) / b` to keep the fraction, or `int(a / b)` to drop it"


class Names(NamedTuple):
    """The types of what a binding can see."""

    roots: Mapping[Root, Type]
    outputs: Callable[[str], Type]  # by node id


def type_of_binding(binding: Binding, names: Names, place: Place, report: TypeReport) -> Type:
    def of(part: Binding) -> Type:
        return type_of_binding(part, names, place, report)

    match binding:
        case Constant(value=value):
            return types.constant(value)
        case Path():
            return ANY if binding is UNKNOWN else _found_at(binding, names, place, report)
        case Expression():
            return _Typer(binding, names, place, report).whole()
        case Text(parts=parts):
            for part in parts:
                of(part)
            return STRING
        case ListOf(items=items):
            return types.tuple_of(map(of, items))
        case ObjectOf(members=members):
            certain = [name for name, member in members.items() if not isinstance(member, Path)]
            return types.object_of({name: of(member) for name, member in members.items()}, certain)


def _found_at(path: Path, names: Names, place: Place, report: TypeReport) -> Type:
    first = 1 if path.root == "outputs" else 0
    found = names.outputs(str(path.steps[0])) if first else names.roots.get(path.root, ANY)
    for number in range(first, len(path.steps)):
        if found is ANY:
            break
        holder, step = found, path.steps[number]
        if not (found := holder.child(step)):
            report.missing(step, holder, spell(Path(path.root, path.steps[:number])), place)
            return ANY
    return found


class _Typer:
    def __init__(self, expression: Expression, names: Names, place: Place, report: TypeReport) -> None:
        self._expression = expression
        self._names = names
        self._place = place
        self._report = report
        self._variables: dict[str, Type] = {}
        self._exact: list[int] = []
        self._whole: set[int] = set()

    def whole(self) -> Type:
        result = self._of(parse(self._expression.source, ALL_ROOTS))
        # The plan was built before the catalogue was at hand, so its expression is completed in place.
        force_setattr(self._expression, "exact_divisions", tuple(sorted(self._exact)))
        force_setattr(self._expression, "whole_divisions", tuple(sorted(self._whole)))
        return result

    def _of(self, term: Term) -> Type:
        match term.kind:
            case "literal":
                return types.constant(term.value)
            case "lookup" | "present":
                found = _found_at(term.value, self._names, self._place, self._report)
                return found if term.kind == "lookup" else BOOLEAN
            case "variable":
                return self._variables.get(term.value) or ANY
            case "index" | "has":
                found = self._indexed(*term.parts)
                return found if term.kind == "index" else BOOLEAN
            case "operator":
                return self._operation(term)
            case "function" | "method":
                return self._call(term)
            case "macro":
                return self._macro(term)
        parts = list(map(self._of, term.parts))
        if term.kind == "list":
            return types.tuple_of(parts)
        keys = [key.value for key in term.parts[::2] if key.kind == "literal" and isinstance(key.value, str)]
        if term.kind == "map" and len(keys) * 2 == len(parts):
            return types.object_of(dict(zip(keys, parts[1::2], strict=True)), keys)
        return ANY

    def _operand(self, term: Term, wanted: Type, user: str) -> Type:
        found = self._of(term)
        fits = self._report.fits(wanted, found, f"{_named(term)} in `{user}`", self._place)
        return found if fits else ANY

    def _indexed(self, target: Term, key: Term) -> Type:
        if key.kind != "literal" or type(key.value) not in (str, int):
            self._of(key)
            return self._operand(target, _COLLECTION, "[ ]").children() or ANY
        holder = self._of(target)
        if not (found := holder.child(key.value)):
            self._report.missing(key.value, holder, _named(target), self._place)
        return found or ANY

    def _operation(self, term: Term) -> Type:
        operator, parts = term.value, term.parts
        if operator in ("&&", "||", "!"):
            for part in parts:
                self._operand(part, BOOLEAN, operator)
        elif operator == "?":
            self._operand(parts[0], BOOLEAN, "? :")
            return union(map(self._of, parts[1:]))
        elif operator in ("==", "!="):
            left, right = sorted(parts, key=lambda part: part.kind == "literal")
            self._report.may_equal(self._of(left), self._of(right), _named(left), self._place)
        elif operator == "in":
            self._membership(*parts)
        elif operator in ("<", "<=", ">", ">="):
            self._alike(term, _ORDERED)
        else:
            return self._arithmetic(term)
        return BOOLEAN

    def _membership(self, member: Term, collection: Term) -> None:
        found, holder = self._of(member), self._operand(collection, _COLLECTION, "in")
        if collection.kind == "list":
            for element in holder.forms[0].parts.values():
                self._report.may_equal(found, element, _named(member), self._place)
        elif "object" not in holder.kinds:
            self._report.may_equal(
                holder.children(), found, f"an element of {_named(collection)}", self._place
            )
        elif "array" not in holder.kinds and member.kind == "literal" and not holder.child(member.value):
            self._report.missing(member.value, holder, _named(collection), self._place)

    def _alike(self, term: Term, allowed: Type) -> tuple[Type, Type]:
        """The types of two operands that must be of one kind."""
        left = self._operand(term.parts[0], allowed, term.value)
        same = _narrowed(allowed, frozenset(_kinds(left)))
        return left, self._operand(term.parts[1], same, term.value)

    def _arithmetic(self, term: Term, *, truncated: bool = False) -> Type:
        if len(term.parts) == 1:
            operand = self._operand(term.parts[0], NUMBER, term.value)
            return ANY if operand is ANY else _number_from(operand)
        left, right = self._alike(term, _ADDABLE if term.value == "+" else NUMBER)
        if left is ANY and right is ANY and term.value in "+-":  # they may be times
            return ANY
        number = _number_from(left, right)
        if number is DECIMAL:
            self._used_as_decimal(*term.parts)
        if term.value == "/":
            self._divide(term, number, truncated)
        kinds = _kinds(left) & _kinds(right)
        if term.value != "+" or kinds == {"number"}:
            return number
        elements = union(each.only("array").children() for each in (left, right))
        sums = {"number": number, "string": STRING, "array": types.array_of(elements)}
        return union(sums[kind] for kind in sums if kind in kinds) or ANY

    def _divide(self, term: Term, quotient: Type, truncated: bool) -> None:
        divisor = term.parts[1]
        if quotient is DECIMAL:
            self._exact.append(term.at)
        elif quotient is INTEGER:
            self._whole.add(term.at)
        elif not truncated and not (divisor.kind == "literal" and divisor.value in (1, -1)):
            reads_nodes = any(path.root in _FROM_NODES for path in self._expression.paths)
            self._report.ambiguous(term.at, _EITHER_WAY, self._place, reads_nodes=reads_nodes)

    def _used_as_decimal(self, *terms: Term) -> None:
        """Nobody means `amount * (15 / 100)` to be 0."""
        for term in (each for each in terms if each.kind == "operator"):
            if term.value == "/" and term.at in self._whole:
                self._report.drops_fraction(term.at, _EITHER_WAY, self._place)
            elif term.value in ("+", "-", "*", "?"):
                self._used_as_decimal(*term.parts)

    def _call(self, term: Term) -> Type:
        name, (first, *others) = term.value, term.parts
        for other in others:
            self._of(other)
        if name == "int" and (first.kind, first.value) == ("operator", "/"):
            self._arithmetic(first, truncated=True)  # both readings give the same integer
            return INTEGER
        if name == "sum":
            return _number_from(self._operand(first, types.array_of(NUMBER), name).children() or INTEGER)
        if name == "round":
            number = _number_from(self._operand(first, NUMBER, name))
            self._used_as_decimal(first)
            return INTEGER if not others else number if others[0].value == 0 else DECIMAL
        wanted, result = _CALLS.get(name, (ANY, INTEGER if name.startswith("get") else ANY))
        self._operand(first, wanted, name)
        if result is DECIMAL:
            self._used_as_decimal(first)
        return result

    def _macro(self, term: Term) -> Type:
        collection, variable, *bodies = term.parts
        holder = self._operand(collection, _COLLECTION, term.value)
        element = union(
            [holder.only("array").children(), STRING if "object" in holder.kinds else types.NOTHING]
        )
        outer, self._variables = self._variables, self._variables | {variable.value: element}
        mapped = self._of(bodies.pop()) if term.value == "map" else element
        for test in bodies:
            self._operand(test, BOOLEAN, term.value)
        self._variables = outer
        return types.array_of(mapped) if term.value in ("map", "filter") else BOOLEAN


@cache  # the comparer remembers types by identity
def _narrowed(allowed: Type, kinds: frozenset[str]) -> Type:
    return Type(*(form for form in allowed.forms if form.kind in kinds))


def _kinds(of: Type) -> set[str]:
    return {"number" if kind == "integer" else kind for kind in of.kinds}


def _number_from(*operands: Type) -> Type:
    """One decimal makes the result a decimal. It is an integer only if all are known to be."""
    numbers = [operand.only(*types.NUMERIC) for operand in operands]
    declared = [each for each in numbers if each and all(form.is_declared for form in each.forms)]
    if any("number" in each.kinds for each in declared):
        return DECIMAL
    return INTEGER if len(declared) == len(operands) else NUMBER


def _named(term: Term) -> str:
    if term.kind == "lookup":
        return spell(term.value)
    if term.kind == "variable":
        return str(term.value)
    if (
        term.kind == "index"
        and term.parts[1].kind == "literal"
        and term.parts[0].kind in ("variable", "index")
    ):
        key = term.parts[1].value
        step = f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{quoted(str(key))}]"
        return _named(term.parts[0]) + step
    return "the operand"
