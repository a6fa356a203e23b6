"""What is known of a JSON value before a run: the forms that it may take, and whether two types can meet.

A type may admit values that never occur, but never leaves one out. So two types that do not meet are a fault.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Final, NamedTuple

from msgspec import Struct, field

from flowkeel.model.schemas import compile_schema, type_of
from flowkeel.model.values import Json, json_equal

# Past these, detail is dropped, which keeps the checks linear in the size of a definition.
MAX_FORMS: Final = 64
MAX_DEPTH: Final = 32


class Type:
    def __init__(self, *forms: "Form") -> None:
        self.forms = forms

    def __bool__(self) -> bool:
        return bool(self.forms)

    @cached_property
    def kinds(self) -> frozenset[str]:
        return frozenset(form.kind for form in self.forms)

    def __str__(self) -> str:
        if self.kinds >= ANY.kinds:
            return "any value"
        return " or ".join(dict.fromkeys(form.kind for form in self.forms)) or "nothing"

    def only(self, *kinds: str) -> "Type":
        return Type(*(form for form in self.forms if form.kind in kinds))

    def child(self, step: str | int) -> "Type":
        """What one step of a path finds. It is NOTHING if there can be no such member or element."""
        return self if self is ANY else union(form.child(step) for form in self.forms)

    def children(self) -> "Type":
        """Any member or element."""
        return union(form.children for form in self.forms)

    def names(self) -> list[str]:
        return list(
            dict.fromkeys(name for form in self.forms if form.kind == "object" for name in form.parts)
        )


NOTHING: Final = Type()


class Form(Struct, eq=False, dict=True):
    """One kind of value, named as in JSON Schema. An array's `parts` are named by position."""

    kind: str
    parts: Mapping[str, Type] = field(default_factory=dict)
    rest: Type = NOTHING  # the members or elements that are not among `parts`
    required: frozenset[str] = frozenset()
    values: tuple[Json, ...] | None = None  # the only ones that it takes
    is_constant: bool = False  # `values` is what a definition happens to say, and no declaration
    is_declared: bool = True  # false for a number that may be meant as an integer or as a decimal
    drops_rest: bool = False  # a parameter admits other members, and its node never sees them
    encoding: str | None = None  # `decimal`, or the schema's `contentEncoding`

    @cached_property
    def children(self) -> Type:
        return union([*self.parts.values(), self.rest])

    def child(self, step: str | int) -> Type:
        name = str(step)
        if self.kind == "array" and name.isdecimal():
            return self.parts.get(name.lstrip("0") or "0", self.rest)
        if self.kind == "object" and isinstance(step, str):
            return self.parts.get(name, self.rest)
        return NOTHING


NULL: Final = Type(Form("null"))
BOOLEAN: Final = Type(Form("boolean"))
INTEGER: Final = Type(Form("integer"))
DECIMAL: Final = Type(Form("number"))
NUMBER: Final = Type(Form("number", is_declared=False))
STRING: Final = Type(Form("string"))
ANY: Final = Type()
ARRAY: Final = Type(Form("array", rest=ANY))
OBJECT: Final = Type(Form("object", rest=ANY))
ANY.forms = tuple(each.forms[0] for each in (STRING, NUMBER, BOOLEAN, ARRAY, OBJECT, NULL))

NUMERIC: Final = ("integer", "number")
BY_KIND: Final = {
    each.forms[0].kind: each for each in (NULL, BOOLEAN, INTEGER, DECIMAL, STRING, ARRAY, OBJECT)
}


def union(types: Iterable[Type]) -> Type:
    distinct = list(dict.fromkeys(each for each in types if each))
    if len(distinct) == 1:
        return distinct[0]
    if ANY in distinct:
        return ANY
    forms = dict.fromkeys(form for each in distinct for form in each.forms)
    if len(forms) > MAX_FORMS:
        forms = dict.fromkeys(BY_KIND[form.kind].forms[0] if form.is_declared else form for form in forms)
    return Type(*forms) if forms else NOTHING


def array_of(element: Type) -> Type:
    return Type(Form("array", rest=element))


def tuple_of(elements: Iterable[Type]) -> Type:
    return Type(Form("array", {str(index): element for index, element in enumerate(elements)}))


def object_of(members: Mapping[str, Type], required: Iterable[str] = (), rest: Type = NOTHING) -> Type:
    return Type(Form("object", members, rest, frozenset(required)))


def constant(value: Json) -> Type:
    if isinstance(value, dict):
        return object_of({name: constant(member) for name, member in value.items()}, value)
    if isinstance(value, list):
        return tuple_of(map(constant, value))
    kind = type_of(value)
    return Type(Form(kind, values=(value,), is_constant=True)) if kind in BY_KIND else ANY


class Clash(NamedTuple):
    """Where inside a value two types cannot meet, and what each has there."""

    steps: tuple[str, ...]  # each as `.name` or `[0]`
    wanted: Type
    found: Type


class Comparer:
    """Remembers each pair, so that types which are shared or recursive are compared once."""

    def __init__(self) -> None:
        self._known: dict[tuple[Form, Form], Clash | None] = {}

    def clash(self, wanted: Type, found: Type, depth: int = 0) -> Clash | None:
        """None if a value can have both types. It is not enough that both allow an empty list or object."""
        if wanted is ANY or found is ANY or not found or depth > MAX_DEPTH:
            return None
        inner = None
        for left in wanted.forms:
            for right in found.forms:
                if (left, right) not in self._known:
                    if not _may_be_equal(left, right):
                        continue
                    self._known[left, right] = None
                    self._known[left, right] = self._compare_parts(left, right, depth + 1)
                if self._known[left, right] is None:
                    return None
                inner = inner or self._known[left, right]
        return inner or Clash((), wanted, found)

    def _compare_parts(self, wanted: Form, found: Form, depth: int) -> Clash | None:
        # Members that only one side names matter only if the other side says what the rest must be.
        names = [*wanted.parts, *sorted(wanted.required), *(found.parts if wanted.rest is not ANY else ())]
        for name in dict.fromkeys(names):
            left, right = wanted.child(name), found.child(name)
            if left and right:
                clash = self.clash(left, right, depth)
            else:
                is_needed = name in (wanted.required if left else found.required)
                clash = Clash((), left, right) if is_needed else None
            if clash:
                step = f"[{name}]" if wanted.kind == "array" else f".{name}"
                return clash._replace(steps=(step, *clash.steps))
        if wanted.rest and (clash := self.clash(wanted.rest, found.rest, depth)):
            return clash._replace(steps=("[*]" if wanted.kind == "array" else ".*", *clash.steps))
        return None


def _may_be_equal(left: Form, right: Form) -> bool:
    if left.kind != right.kind and not (left.kind in NUMERIC and right.kind in NUMERIC):
        return False
    if left.is_constant and right.is_constant:
        return True
    if left.values is not None and right.values is not None:
        return any(json_equal(one, other) for one in left.values for other in right.values)
    listed, other = (left, right) if right.values is None else (right, left)
    if listed.values is not None and (listed.kind, other.kind) == ("number", "integer"):
        return any(map(compile_schema({"type": "integer"}).is_valid, listed.values))
    return True
