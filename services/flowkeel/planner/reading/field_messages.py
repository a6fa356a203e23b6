"""Puts a field's type into words, for the message about a value that does not fit it."""

from functools import cache
from typing import Any

from msgspec import inspect

from flowkeel.model.values import Json
from flowkeel.planner.report import Report, quoted


def explain(value: Json, found: str, annotation: Any, report: Report) -> tuple[str, str | None]:
    """The message and a hint. `found` names the value's JSON type; the value itself is never shown."""
    options = _options(annotation)
    wanted = " or ".join(_words(option) for option in options)
    bare = [option.type if isinstance(option, inspect.Metadata) else option for option in options]
    choices = [
        str(word) for option in bare if isinstance(option, inspect.LiteralType) for word in option.values
    ]
    takes_text = bool(choices) or any(isinstance(option, inspect.StrType) for option in bare)
    hint = report.suggest(value, choices) if choices else None
    if value in ("", []):
        found = "empty text" if value == "" else "an empty list"
    elif found == "text" and takes_text:
        found = "other text"
    elif found == "a number" and any(
        isinstance(option, inspect.IntType | inspect.FloatType) for option in bare
    ):
        found = "another number"
    elif found in ("a number", "a boolean") and takes_text:
        hint = "put it in quotes"
    return f"expected {wanted}, found {found}", hint


@cache
def _options(annotation: Any) -> list[inspect.Type]:
    info = inspect.type_info(annotation)
    members = info.types if isinstance(info, inspect.UnionType) else (info,)
    return [member for member in members if not isinstance(member, inspect.NoneType)]


def _words(info: inspect.Type) -> str:
    match info:
        case inspect.Metadata(extra_json_schema={"description": str(description)}):
            return description
        case inspect.LiteralType():
            return "one of " + ", ".join(quoted(str(word)) for word in info.values)
        case inspect.StrType():
            return f"text of up to {info.max_length} characters" if info.max_length else "text"
        case inspect.IntType():
            return "a whole number" + ("" if info.ge is None else f" from {info.ge} to {info.le}")
        case inspect.FloatType():
            return f"a number from {info.ge} to {info.le}"
        case inspect.BoolType():
            return "true or false"
        case inspect.ListType():
            return "a list of at least one item" if info.min_length else "a list"
    return "an object"
