"""Follows a path through a scope."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Final

from flowkeel.expressions.cel.syntax import spell
from flowkeel.expressions.scope import Scope
from flowkeel.model.bindings import Path
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import ABSENT, Json

Evaluator = Callable[[Scope], Json]

_INDEX_DIGITS: Final = 9


def expression_failed(message: str) -> FlowkeelError:
    return FlowkeelError("flowkeel.expression_failed", message)


def nothing_at(path: Path) -> str:
    return f"expected a value at {spell(path)}, found none"


def finder(path: Path) -> Evaluator:
    """Gives the very value that is stored, or ABSENT."""
    root = attrgetter(path.root)
    steps = path.steps

    def find(scope: Scope) -> Json:
        value = root(scope)
        for step in steps:
            value = value.get(step, ABSENT) if type(value) is dict else child_of(value, step)
            if value is ABSENT:
                break
        return value

    return find


def child_of(value: Json, step: str | int) -> Json:
    if isinstance(value, list):
        # A dot path has only text for steps, as in `lines.0.sku`.
        if isinstance(step, str):
            step = int(step) if len(step) <= _INDEX_DIGITS and step.isdecimal() else -1
        return value[step] if 0 <= step < len(value) else ABSENT
    return value.get(step, ABSENT) if isinstance(value, Mapping) else ABSENT
