"""Reads a JSON Schema as a type. A keyword that it does not follow can only make the type wider."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Final
from urllib.parse import unquote

from flowkeel.expressions.lookups import child_of
from flowkeel.expressions.value_types import ANY, BY_KIND, MAX_DEPTH, NOTHING, Form, Type, object_of, union
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.schemas import compile_schema, type_of
from flowkeel.model.values import Json, JsonObject

DROPS_OTHERS: Final = "x-dropsOtherMembers"

# Each of these may describe members beside those in `properties`.
_MORE_MEMBERS: Final = frozenset(
    {
        "$ref",
        "allOf",
        "anyOf",
        "oneOf",
        "if",
        "dependentSchemas",
        "patternProperties",
        "unevaluatedProperties",
    }
)


def type_from(schema: Json) -> Type:
    """The type of the values that `schema` admits."""
    return _whole(schema, closed=False)


def outputs_from(schema: Json) -> Type:
    """A node's outputs, given the schema of its result, in which `properties` lists all the members.

    The engine puts a result that is no object on the port `output`.
    """
    result = _whole(schema, closed=True)
    others = Type(*(form for form in result.forms if form.kind != "object"))
    return union([result.only("object"), object_of({"output": others}, ["output"]) if others else NOTHING])


def _whole(schema: Json, closed: bool) -> Type:
    try:
        compile_schema(schema)
    except FlowkeelError:  # which is reported where the schema is declared
        return ANY
    return _Reader(schema).read(schema, closed)


class _Unread(Type):
    """A part of a schema that is read when it is first looked at, since a schema may hold itself."""

    def __init__(self, read: Callable[[], Type]) -> None:
        self._read = read

    @cached_property
    def forms(self) -> tuple[Form, ...]:  # type: ignore[override]
        return self._read().forms


class _Reader:
    def __init__(self, document: Json) -> None:
        self._document = document
        self._known: dict[tuple[int, bool], Type] = {}

    def read(self, schema: Json, closed: bool, depth: int = 0) -> Type:
        if not isinstance(schema, dict) or depth > MAX_DEPTH:
            return NOTHING if schema is False else ANY
        key = id(schema), closed
        if key not in self._known:
            self._known[key] = ANY  # for a reference that leads back here
            self._known[key] = self._read(schema, closed, depth + 1)
        return self._known[key]

    def _read(self, schema: JsonObject, closed: bool, depth: int) -> Type:
        if isinstance(values := [schema["const"]] if "const" in schema else schema.get("enum"), list):
            kinds = dict.fromkeys(map(type_of, values))
            return union(_listed(kind, [each for each in values if type_of(each) == kind]) for kind in kinds)
        applied = [keyword for keyword in schema if keyword in _MORE_MEMBERS]
        if "properties" in schema or "items" in schema or not applied:
            return self._stated(schema, closed and not applied)
        rule = schema[applied[0]]
        closed = closed and len(applied) == 1 and "additionalProperties" not in schema
        if applied[0] == "$ref":
            return self.read(self._referred(rule), closed, depth)
        if isinstance(rule, list) and rule:
            if applied[0] == "allOf":
                return self.read(rule[0], closed and len(rule) == 1, depth)
            if "type" not in schema or schema["type"] == "object":
                return union(self.read(each, closed, depth) for each in rule)
        return self._stated(schema, closed=False)

    def _referred(self, reference: Json) -> Json:
        if not isinstance(reference, str) or reference.partition("/")[0] != "#":
            return True
        target = self._document
        for step in unquote(reference).split("/")[1:]:
            target = child_of(target, step.replace("~1", "/").replace("~0", "~"))
        return target

    def _stated(self, schema: JsonObject, closed: bool) -> Type:
        kinds = schema.get("type", "object" if closed and "properties" in schema else None)
        if kinds is None:
            return ANY
        return Type(
            *(self._form(kind, schema, closed) for kind in ([kinds] if isinstance(kinds, str) else kinds))
        )

    def _form(self, kind: str, schema: JsonObject, closed: bool) -> Form:
        def part(rule: Json) -> Type:
            return (
                _Unread(partial(self.read, rule, closed))
                if rule and rule is not True
                else self.read(rule, closed)
            )

        if kind == "array":
            parts = {str(index): part(rule) for index, rule in enumerate(schema.get("prefixItems", ()))}
            is_full = bool(parts) and schema.get("maxItems") == len(parts)
            return Form(kind, parts, part(schema.get("items", not is_full)))
        if kind != "object":
            is_decimal = schema.get("format") == "decimal"
            return Form(kind, encoding="decimal" if is_decimal else schema.get("contentEncoding"))
        required = frozenset(schema.get("required", ()))
        is_complete = closed and "properties" in schema
        rest = (
            ANY
            if "patternProperties" in schema
            else part(schema.get("additionalProperties", not is_complete))
        )
        parts = dict.fromkeys(sorted(required), ANY if rest is NOTHING else rest)
        keys = part(schema.get("propertyNames", True)).only("string").forms
        if keys and all(form.values is not None for form in keys):
            parts, rest = {name: rest for form in keys for name in form.values or ()} | parts, NOTHING
        named = {name: part(rule) for name, rule in schema.get("properties", {}).items()}
        return Form(
            kind,
            named | {name: parts[name] for name in parts if name not in named},
            rest,
            required,
            drops_rest=schema.get(DROPS_OTHERS) is True,
        )


def _listed(kind: str, values: list[Json]) -> Type:
    return BY_KIND[kind] if kind in ("array", "object") else Type(Form(kind, values=tuple(values)))
