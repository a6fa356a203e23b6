"""Refuses a template, reference or binding where it would be taken for plain data."""

import re
from collections.abc import Iterator
from typing import Final

from flowkeel.model.values import Json
from flowkeel.planner.report import Place, Report

_TEMPLATE: Final = re.compile(r"\{\{[^{}]++\}\}")
_OUR_NAME: Final = r"(?:(?:inputs|vars|run|nodes|outputs)[.\[]|(?:item|index)\b)"
OUR_TEMPLATE: Final = re.compile(rf"\{{\{{\s*+{_OUR_NAME}")
_UNDO_REFERENCE: Final = re.compile(rf"\$\{{\s*+{_OUR_NAME}")
_BINDING_KEYS: Final = {"variable": "variableName", "connection": "nodeId", "expression": "expression"}
AS_TEXT: Final = "for literal text, write {type: static, value: ...} under inputs"


def check_input(value: Json, place: Place, report: Report) -> None:
    for at, text in _texts_in(value, place):
        if _UNDO_REFERENCE.search(_TEMPLATE.sub("", text)):
            hint = f"write {{{{ inputs.name }}}} or {{{{ run.outputs.node.port }}}}; {AS_TEXT}"
            _not_evaluated(report, at, "a ${...} reference", hint)
    for at in _bindings_in(value, place):
        _not_evaluated(report, at, "a binding inside a value", "write a {{ }} template here")


def check_mapping(value: Json, place: Place, report: Report) -> None:
    for at in _bindings_in(value, place):
        _not_evaluated(report, at, "a binding", "write ${nodes.<id>.output.<port>} or ${inputs.<name>}")


def check_constant(
    value: Json, place: Place, report: Report, hint: str | None = None, template: re.Pattern[str] = _TEMPLATE
) -> None:
    for at, text in _texts_in(value, place):
        if template.search(text):
            _not_evaluated(report, at, "a {{ }} template", hint)
        elif _UNDO_REFERENCE.search(text):
            _not_evaluated(report, at, "a ${...} reference", hint)
    for at in _bindings_in(value, place):
        _not_evaluated(report, at, "a binding", hint)


def _not_evaluated(report: Report, place: Place, found: str, hint: str | None) -> None:
    report.refuse_new("invalid_expression", place, f"{found} is not evaluated here", hint)


def _parts(value: Json, place: Place) -> Iterator[tuple[Place, Json]]:
    pending = [(place, value)]
    while pending:
        yield (part := pending.pop())
        if isinstance(part[1], dict):
            pending += (((*part[0], key), member) for key, member in part[1].items())
        elif isinstance(part[1], list):
            pending += (((*part[0], index), item) for index, item in enumerate(part[1]))


def _texts_in(value: Json, place: Place) -> Iterator[tuple[Place, str]]:
    return ((at, part) for at, part in _parts(value, place) if isinstance(part, str) and "{" in part)


def _bindings_in(value: Json, place: Place) -> Iterator[Place]:
    for at, part in _parts(value, place):
        kind = part.get("type") if isinstance(part, dict) else None
        if isinstance(kind, str) and _BINDING_KEYS.get(kind) in part and len(part) <= 4:
            yield at
