"""Compiles a definition's templates and expressions, noting what each looks up and where the result goes."""

from collections.abc import Callable
from typing import Any, Final

from msgspec import Struct, field

from flowkeel.expressions.templates import (
    NODE_ROOTS,
    ExpressionError,
    compile_expression,
    compile_mapping,
    compile_value,
)
from flowkeel.model import shapes
from flowkeel.model.bindings import Binding, Constant, ObjectOf, Path, Root, paths_of
from flowkeel.model.values import ABSENT, Json, JsonObject
from flowkeel.planner.reading.fields import conform
from flowkeel.planner.report import Place, Report, quoted

PER_ITEM: Final = frozenset[Root]({"item", "index"})
ITEM_ROOTS: Final = NODE_ROOTS | PER_ITEM
MERGE_ROOTS: Final = NODE_ROOTS | frozenset[Root]({"branches"})
CONDITION_ROOTS: Final = NODE_ROOTS | frozenset[Root]({"source"})
MAPPING_ROOTS: Final = frozenset[Root]({"inputs", "outputs"})
START_ROOTS: Final = frozenset[Root]({"inputs", "vars"})

UNKNOWN: Final = Path("run_id")  # stands for a value that is known only at run time, or did not compile


def by_name(members: JsonObject) -> JsonObject:
    """The order in which names are written is not part of a plan. Inside a value, it is."""
    return members if len(members) < 2 else {name: members[name] for name in sorted(members)}


class Argument(Struct, gc=False):
    place: Place
    binding: Binding = UNKNOWN

    @property
    def constant(self) -> Json:
        """ABSENT unless the value is known before the run."""
        return self.binding.value if isinstance(self.binding, Constant) else ABSENT

    def members(self) -> "dict[str, Argument]":
        """Those of an object that is written out, with or without templates inside it."""
        members = self.binding.members if isinstance(self.binding, ObjectOf) else {}
        if isinstance(self.constant, dict):
            members = {name: Constant(value) for name, value in self.constant.items()}
        return {name: Argument((*self.place, name), binding) for name, binding in members.items()}


class NodeCall(Struct, gc=False):
    """All that is handed to one node type or child workflow. `place` is the field that names it."""

    place: Place
    type_id: str | None = None
    workflow_id: str | None = None
    config: dict[str, Argument] = field(default_factory=dict)
    inputs: dict[str, Argument] = field(default_factory=dict)
    output_mapping: dict[str, str] = field(default_factory=dict)
    inputs_place: Place = ()
    disabled: bool = False
    undoes: bool = False
    per_item: bool = False


class Use(Struct, gc=False):
    """One lookup. Its value goes to the input `name` of `call`, or into the engine's own computing."""

    path: Path
    place: Place
    reader: int | None  # the node that it holds back, if it is a read
    call: NodeCall | None = None
    name: str = ""


class Binder:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.uses: list[Use] = []
        self.calls: list[NodeCall] = []

    def expression(self, source: str, place: Place, roots: frozenset[Root], reader: int | None) -> Binding:
        binding = self._compiled(compile_expression, source, place, roots)
        self.uses += (Use(path, place, reader) for path in paths_of(binding))
        return binding

    def node_input(self, value: Json, place: Place, roots: frozenset[Root]) -> Binding:
        if not isinstance(value, dict) or "type" not in value:
            return self._compiled(compile_value, value, place, roots)
        kind = value["type"]
        if not isinstance(kind, str) or kind not in shapes.BINDINGS:
            message = "expected a binding's type: one of " + ", ".join(map(quoted, shapes.BINDINGS))
            hint = "to pass an object that has a type key, write {type: static, value: ...}"
            self.report.unreadable(
                (*place, "type"), message, self.report.suggest(kind, shapes.BINDINGS) or hint
            )
            return UNKNOWN
        match conform(value, shapes.BINDINGS[kind], place, self.report):
            case shapes.StaticBinding(value=constant) if "value" in value:
                return Constant(constant)
            case shapes.VariableBinding(variable_name=name, optional=optional) if name:
                return Path("vars", (name,), optional)
            case shapes.ConnectionBinding(node_id=node, output_key=key, optional=optional) if node:
                return Path("outputs", (node, key), optional)
            case shapes.ExpressionBinding(expression=source):
                return self._compiled(compile_expression, source, (*place, "expression"), roots)
        return UNKNOWN

    def mapping(self, members: JsonObject, call: NodeCall, roots: frozenset[Root]) -> dict[str, Binding]:
        """A compensation's `inputMapping`, which holds no node back."""
        bindings = {}
        for name, value in by_name(members).items():
            place = (*call.inputs_place, name)
            bindings[name] = self._compiled(compile_mapping, value, place, roots)
            self.supply(call, name, bindings[name], place, None)
        return bindings

    def supply(self, call: NodeCall, name: str, binding: Binding, place: Place, reader: int | None) -> None:
        call.inputs[name] = Argument(place, binding)
        self.uses += (Use(path, place, reader, call, name) for path in paths_of(binding))

    def _compiled(
        self, compiler: Callable[..., Binding], written: Any, place: Place, roots: frozenset[Root]
    ) -> Binding:
        if self.report.full or self.report.is_unreadable(place):
            return UNKNOWN
        try:
            return compiler(written, roots=roots)
        except ExpressionError as error:
            self.report.add("invalid_expression", place, error.message, error.hint)
            return UNKNOWN
