"""Fits a JSON value to a shape, reporting every field that does not fit.

msgspec is the judge, but it stops at the first fault. So where it refuses, each part is put to it alone.
A part that does not fit is replaced by a blank, which lets the later checks go on with the rest.
"""

from decimal import Decimal
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Final, TypeVar, Union, cast, get_args, get_origin

import msgspec
from msgspec import Struct, UnsetType
from msgspec.structs import FieldInfo

from flowkeel.model.numbers import as_whole
from flowkeel.model.values import Json
from flowkeel.planner.report import Place, Report, quoted

S = TypeVar("S", bound=Struct)

_BLANK: Final = ""
_JSON_TYPES: Final = {
    NoneType: "null",
    bool: "a boolean",
    str: "text",
    dict: "an object",
    list: "a list",
}
# Fields that people look for in the wrong place, or under another engine's name.
_ELSEWHERE: Final = {
    ("Node", "retry"): "put it under settings",
    ("Node", "timeoutMs"): "put it under settings",
    ("Node", "branches"): "put it under config",
    ("Node", "expression"): "put it under config",
    ("Node", "workflowId"): "put it under config",
    ("Edge", "from"): 'did you mean "sourceNodeId"?',
    ("Edge", "to"): 'did you mean "targetNodeId"?',
    ("Definition", "steps"): 'did you mean "nodes"?',
    ("Definition", "inputs"): 'did you mean "variables"?',
}


def conform(value: Json, shape: type[S], place: Place, report: Report) -> S:
    return cast(S, _conform(value, shape, place, report))


def json_type(value: Json) -> str:
    return _JSON_TYPES.get(type(value), "a number")


def _conform(value: Json, annotation: Any, place: Place, report: Report) -> Any:
    try:
        return msgspec.convert(value, annotation)
    except msgspec.ValidationError:
        pass
    for option in _options(annotation):
        if option is int and isinstance(value, float | Decimal) and (whole := as_whole(value)) is not None:
            return _conform(whole, annotation, place, report)
        if isinstance(value, dict) and _is_struct(option):
            return _conform_struct(value, option, place, report)
        if isinstance(value, dict) and get_origin(option) is dict:
            member = get_args(option)[1]
            return {key: _conform(value[key], member, (*place, key), report) for key in value}
        if isinstance(value, list) and value and get_origin(option) is list:
            item = get_args(option)[0]
            return [
                _conform(value[index], item, (*place, index), report)
                for index in range(len(value))
                if not report.full
            ]
    from flowkeel.planner.reading.field_messages import (
        explain,  # needs msgspec.inspect, which is slow to import
    )

    report.unreadable(place, *explain(value, json_type(value), annotation, report))
    return _blank(annotation)


def _conform_struct(value: dict[str, Json], shape: type[Struct], place: Place, report: Report) -> Struct:
    fields = _fields(shape)
    unused = [name for name in fields if name not in value]
    members, misspelt = {}, []
    for key, member in value.items():
        if field := fields.get(key):
            members[field.name] = _conform(member, field.type, (*place, key), report)
        elif not report.full:
            hint = _ELSEWHERE.get((shape.__name__, key)) or report.suggest(key, unused)
            misspelt.append(hint or "")
            message = f"expected a known field, found {quoted(key)}"
            report.add("unknown_field", (*place, key), message, hint, at_key=True)
    for name in unused:
        if fields[name].required:
            members[fields[name].name] = _blank(fields[name].type)
            if any(quoted(name) in hint for hint in misspelt):
                report.pass_over((*place, name))
            else:
                report.unreadable((*place, name), f"expected the field {quoted(name)}, which is required")
    return shape(**members)


def _blank(annotation: Any) -> Any:
    options = _options(annotation)
    if NoneType in options:
        return None
    if _is_struct(options[0]):
        required = (field for field in _fields(options[0]).values() if field.required)
        return options[0](**{field.name: _blank(field.type) for field in required})
    kind = get_origin(options[0]) or options[0]
    return kind() if kind in (list, dict, int, bool) else _BLANK


def _options(annotation: Any) -> list[Any]:
    """The members of a union, without their constraints."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return _options(get_args(annotation)[0])
    if origin is Union or origin is UnionType:
        return [
            option
            for member in get_args(annotation)
            if member is not UnsetType
            for option in _options(member)
        ]
    return [annotation]


def _is_struct(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Struct)


@cache
def _fields(shape: type[Struct]) -> dict[str, FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(shape)}
