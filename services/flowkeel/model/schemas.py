"""JSON Schema 2020-12 checks: offline, with linear-time patterns, and with messages that echo no value."""

from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any, Final, NamedTuple

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import Json, decode, encode, to_text

_TYPE_NAMES: Final[dict[type, str]] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    Decimal: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_JSON_TYPES: Final = tuple(dict.fromkeys(_TYPE_NAMES.values()))
_TEXT_ANNOTATIONS: Final = frozenset({"title", "description"})
_MAX_VIOLATIONS: Final = 64
_MAX_RULE_CHARS: Final = 120


class Violation(NamedTuple):
    keyword: str
    message: str
    place: str = ""  # inside the value, as in `.lines[0]`

    def __str__(self) -> str:
        return f"at {self.place}: {self.message}" if self.place else self.message


def type_of(value: Json) -> str:
    return _TYPE_NAMES.get(type(value), "no JSON value")


class Schema:
    """A compiled schema. A value whose class is in `sure_classes` is valid with no further check."""

    __slots__ = ("_document", "_types", "_validator", "sure_classes")

    def __init__(self, document: Json) -> None:
        self._document = document
        self._types = _plain_types(document)
        self._validator = _validator(document) if self._types is None else None
        types = self._types or ()
        self.sure_classes = frozenset(
            cls for cls, name in _TYPE_NAMES.items() if name in types or (cls is int and "number" in types)
        )

    def is_valid(self, value: Json) -> bool:
        if self._validator is not None:
            return bool(self._validator.is_valid(value))
        return type(value) in self.sure_classes or ("integer" in (self._types or ()) and _is_whole(value))

    def violations(self, value: Json) -> list[Violation]:
        """A wrong `type`, or else `enum`, is reported alone. Otherwise each failing keyword is."""
        if self.is_valid(value):
            return []
        if self._validator is None:
            return [Violation("type", f"expected {' or '.join(self._types or ())}, found {type_of(value)}")]
        errors = list(islice(self._validator.iter_errors(value), _MAX_VIOLATIONS))
        for keyword in ("type", "enum"):
            for error in errors:
                if error.kind.name == keyword and not error.instance_path:
                    return [self._describe(error)]
        return list(dict.fromkeys(map(self._describe, errors)))

    def _describe(self, error: Any) -> Violation:
        keyword: str = error.kind.name
        rule = self._rule_at(error.schema_path)
        if keyword == "type" and isinstance(rule, str | list):
            names = rule if isinstance(rule, str) else " or ".join(map(str, rule))
            message = f"expected {names}, found {type_of(error.instance)}"
        elif keyword == "required":
            message = f"expected the member {error.kind.property!r}, found none"
        else:
            shown = "" if rule is None or len(text := to_text(rule)) > _MAX_RULE_CHARS else f" {text}"
            message = f"expected a value that meets {keyword}{shown}"
        # A key is part of the value, so only those that the schema itself names are shown.
        named = set(error.evaluation_path)
        place = "".join(
            f"[{step}]" if isinstance(step, int) else f".{step}" if step in named else ".*"
            for step in error.instance_path
        )
        return Violation(keyword, message, place)

    def _rule_at(self, steps: list[str | int]) -> Json:
        rule = self._document
        try:
            for step in steps:
                rule = rule[step]
        except (LookupError, TypeError):  # the path is relative to an embedded `$id`
            return None
        return rule


def compile_schema(schema: Json) -> Schema:
    """Raises FlowkeelError `validation_error` when the schema itself is at fault."""
    return _compiled(encode(schema))


@lru_cache(maxsize=1024)
def _compiled(text: bytes) -> Schema:
    return Schema(decode(text))


def _plain_types(document: Json) -> tuple[str, ...] | None:
    """The types that a schema admits, if it says no more than that. Such a one needs no library."""
    if document is True:
        return _JSON_TYPES
    if not isinstance(document, dict):
        return None
    for keyword, rule in document.items():
        if keyword not in ("type", "default") and not (
            keyword in _TEXT_ANNOTATIONS and isinstance(rule, str)
        ):
            return None
    declared = document.get("type", list(_JSON_TYPES))
    names = tuple(declared) if isinstance(declared, list) else (declared,)
    return names if names and all(name in _JSON_TYPES for name in names) else None


def _is_whole(value: Json) -> bool:
    if isinstance(value, Decimal):
        return value == value.to_integral_value()
    return isinstance(value, float) and value.is_integer()


def _validator(document: Json) -> Any:
    import jsonschema_rs

    if not isinstance(document, dict | bool):
        raise _invalid(f"found {type_of(document)}")
    try:
        return jsonschema_rs.Draft202012Validator(
            document,
            offline=True,
            validate_formats=True,
            ignore_unknown_formats=True,
            pattern_options=jsonschema_rs.RegexOptions(),
        )
    except jsonschema_rs.ValidationError as error:
        raise _invalid(_schema_fault(error)) from None
    except (ValueError, jsonschema_rs.ReferencingError):
        raise _invalid("found one that cannot be read") from None


def _schema_fault(error: Any) -> str:
    if error.kind.name in ("$ref", "referencing"):
        return "found a reference that does not resolve inside it; nothing is fetched"
    place = "/".join(map(str, error.instance_path))
    if error.kind.name == "format" and "pattern" in place:
        return f"found a broken pattern at {place!r}; lookaround and backreferences are not supported"
    if place.rpartition("/")[2] == "type":
        return f"found an unknown type at {place!r}; the types are {', '.join(_JSON_TYPES)}"
    return f"found a fault at {place!r}"


def _invalid(found: str) -> FlowkeelError:
    return FlowkeelError("validation_error", f"expected a JSON Schema, {found}")
