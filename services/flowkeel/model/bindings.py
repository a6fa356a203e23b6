"""What a plan holds in place of a value: how to find or compute it when the node starts."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from flowkeel.model.values import ABSENT, Json, JsonObject

Root = Literal["inputs", "vars", "run_id", "outputs", "item", "index", "branches", "source"]


class Constant(Struct, frozen=True, tag="constant"):
    value: Any


class Path(Struct, frozen=True, tag="path"):
    """A plain lookup. Under `outputs` the first step is a node id; `source` is an edge's source's outputs."""

    root: Root
    steps: tuple[str | int, ...] = ()
    optional: bool = False


class Expression(Struct, frozen=True, tag="expression"):
    """CEL, with every lookup that it makes as far as that is literal. `has()` makes one optional."""

    source: str
    paths: tuple[Path, ...]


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


class Scope(Struct, gc=False):
    """What bindings can see. Each field is named after a `Root`."""

    run_id: str
    inputs: JsonObject
    vars: JsonObject
    outputs: Mapping[str, JsonObject]
    item: Json = ABSENT
    index: Json = ABSENT
    branches: Json = ABSENT
    source: Json = ABSENT
