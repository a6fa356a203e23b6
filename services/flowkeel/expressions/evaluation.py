"""Turns a binding into a function of the scope. Results share structure with it: never mutate one."""

from collections.abc import Iterable
from itertools import chain, islice, repeat
from typing import Final

from flowkeel.expressions.lookups import Evaluator, expression_failed, finder, nothing_at
from flowkeel.expressions.scope import Scope
from flowkeel.expressions.templates import as_text
from flowkeel.model.bindings import Binding, Constant, Expression, ListOf, ObjectOf, Path, Text, paths_of
from flowkeel.model.limits import DEFAULT_LIMITS, Limits, exceeded
from flowkeel.model.values import ABSENT, Json, JsonObject, encode

__all__ = ["Evaluator", "evaluator", "gather_within", "needs_measuring"]

# A list or object with no more lookups than this cannot grow far past the limit before its caller
# measures it, so the usual small one is not measured twice.
_UNMEASURED_LOOKUPS: Final = 16


def needs_measuring(bindings: Iterable[Binding], other_lookups: int = 0) -> bool:
    """Whether their values together could be many times the limit, and so must be measured one by one."""
    lookups = chain(repeat(True, other_lookups), *map(paths_of, bindings))
    return any(islice(lookups, _UNMEASURED_LOOKUPS, None))


def gather_within(members: Iterable[tuple[str, Json]], what: str, limits: Limits) -> JsonObject:
    """An object of those that are present, refused before the member after the one that overfills it."""
    gathered, size = {}, 0
    for name, value in members:
        if value is not ABSENT:
            gathered[name] = value
            size += len(encode(value))
            if size > limits.value_bytes:
                raise exceeded(what, "value_bytes", limits.value_bytes, size)
    return gathered


def evaluator(binding: Binding, limits: Limits = DEFAULT_LIMITS, *, strict: bool = False) -> Evaluator:
    """A plain path that finds nothing gives ABSENT, and an object leaves such a member out.

    With `strict`, any path that finds nothing fails instead. A failure raises FlowkeelError.
    """
    return _Builder(binding, limits, strict).whole()


class _Builder:
    def __init__(self, binding: Binding, limits: Limits, strict: bool) -> None:
        self._binding = binding
        self._limit = limits.value_bytes
        self._strict = strict
        self._measured = isinstance(binding, ListOf | ObjectOf) and needs_measuring([binding])

    def whole(self) -> Evaluator:
        return self._build(self._binding, self._strict)

    def _build(self, binding: Binding, required: bool) -> Evaluator:
        match binding:
            case Constant(value=value):
                return lambda scope: value
            case Path():
                return _required(binding) if required else finder(binding)
            case Expression():
                return _computed(binding)
            case Text():
                return self._text([self._build(part, True) for part in binding.parts])
            case ListOf():
                return self._list([self._build(item, True) for item in binding.items])
            case ObjectOf():
                members = binding.members.items()
                return self._object({key: self._build(member, self._strict) for key, member in members})

    def _text(self, parts: list[Evaluator]) -> Evaluator:
        limit = self._limit

        def render(scope: Scope) -> str:
            texts = []
            size = 0
            for part in parts:
                texts.append(text := as_text(part(scope)))
                size += len(text)
                if size > limit:
                    raise exceeded("a template's text", "value_bytes", limit)
            return "".join(texts)

        return render

    def _list(self, items: list[Evaluator]) -> Evaluator:
        if not self._measured:
            return lambda scope: [item(scope) for item in items]
        limit = self._limit

        def gather(scope: Scope) -> list[Json]:
            values = []
            size = 0
            for item in items:
                values.append(value := item(scope))
                size += 0 if value is ABSENT else len(encode(value))
                if size > limit:
                    raise exceeded("a template's value", "value_bytes", limit)
            return values

        return gather

    def _object(self, members: dict[str, Evaluator]) -> Evaluator:
        values = self._list(list(members.values()))
        return lambda scope: {
            key: value for key, value in zip(members, values(scope), strict=True) if value is not ABSENT
        }


def _required(path: Path) -> Evaluator:
    find = finder(path)

    def require(scope: Scope) -> Json:
        value = find(scope)
        if value is ABSENT:
            raise expression_failed(nothing_at(path))
        return value

    return require


def _computed(expression: Expression) -> Evaluator:
    """Compiles at first use, so that loading a plan costs nothing for branches that never run."""
    compiled: Evaluator | None = None

    def compute(scope: Scope) -> Json:
        nonlocal compiled
        if compiled is None:
            from flowkeel.expressions.cel.runtime import compile_program

            compiled = compile_program(expression)
        return compiled(scope)

    return compute
