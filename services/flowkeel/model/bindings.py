"""What a plan holds in place of a value: how to find or compute it when the node starts."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

Root = Literal["inputs", "vars", "run_id", "outputs", "item", "index", "branches", "source"]


class Constant(Struct, frozen=True, tag="constant"):
    value: Any


class Path(Struct, frozen=True, tag="path"):
    """A plain lookup. Under `outputs` the first step is a node id; `source` is an edge's source's outputs."""

    root: Root
    steps: tuple[str | int, ...] = ()
    optional: bool = False


class Expression(Struct, frozen=True, omit_defaults=True, tag="expression"):
    """CEL, with every lookup that it makes as far as that is literal. `has()` makes one optional.

    JSON cannot tell a decimal 100 from an integer, so the planner decides from the declared types how each
    `/` divides, and lists its offset in `source`. One in neither list divides as its operands are written.
    """

    source: str
    paths: tuple[Path, ...]
    exact_divisions: tuple[int, ...] = ()  # 100 / 8 is 12.5
    whole_divisions: tuple[int, ...] = ()  # 100.0 / 8 is 12


class Text(Struct, frozen=True, tag="text"):
    parts: "tuple[Binding, ...]"


class ListOf(Struct, frozen=True, tag="list"):
    items: "tuple[Binding, ...]"


class ObjectOf(Struct, frozen=True, tag="object"):
    members: "dict[str, Binding]"


Binding = Constant | Path | Expression | Text | ListOf | ObjectOf


class Condition(Struct, frozen=True, omit_defaults=True):
    """An edge's condition. `left` is a path under `source`, or the expression."""

    type: Literal["truthy", "falsy", "equals", "notEquals", "contains", "regex", "expression"]
    left: Binding
    right: Any = None


def paths_of(binding: Binding) -> Iterator[Path]:
    """Every lookup that evaluating `binding` can make. A path covers all that lies under it."""
    match binding:
        case Path():
            yield binding
        case Expression(paths=paths):
            yield from paths
        case Text(parts=children) | ListOf(items=children):
            for child in children:
                yield from paths_of(child)
        case ObjectOf(members=members):
            for child in members.values():
                yield from paths_of(child)
