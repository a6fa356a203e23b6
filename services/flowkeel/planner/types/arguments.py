"""Checks the types of what a node, an undo or a child is given against those that it takes."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from flowkeel.expressions.schema_types import type_from
from flowkeel.expressions.value_types import ANY, BY_KIND, Type
from flowkeel.model import core_types
from flowkeel.model.bindings import Binding, Constant, ListOf, ObjectOf
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.node_types import NodeType, Parameter
from flowkeel.model.parameters import BUNDLE_PORT, parameters_of, takes_input
from flowkeel.planner.drafting.bindings import NodeCall
from flowkeel.planner.drafting.draft import Draft
from flowkeel.planner.report import Place, quoted
from flowkeel.planner.types.messages import TypeReport


class Given(NamedTuple):
    name: str
    type: Type
    place: Place


def variable_type(draft: Draft, name: str) -> Type:
    declared = draft.variables.get(name)
    return BY_KIND.get(declared.type or "", ANY) if declared else ANY


class ArgumentChecker:
    def __init__(self, drafts: Mapping[str, Draft], node_types: Mapping[str, NodeType]) -> None:
        self._drafts = drafts
        self._node_types = node_types
        self._declared: dict[tuple[str, str], Type] = {}

    def check(self, call: NodeCall, given: Iterable[Given], caller: Draft, report: TypeReport) -> None:
        known = [each for each in given if each.type is not ANY]
        if call.type_id == core_types.SET_VARIABLE:
            _check_variables(caller, known, report)
        elif child := self._drafts.get(call.workflow_id or ""):
            _check_variables(child, known, report)
            returned = (
                Given(name, variable_type(child, child_name), (*call.place[:-1], "outputMapping", name))
                for name, child_name in call.output_mapping.items()
            )
            _check_variables(caller, returned, report)
        elif node_type := self._node_types.get(call.type_id or ""):
            if known:
                self._check_parameters(call, node_type, known, report)
            for name, argument in (call.config | call.inputs).items():
                if name in node_type.parameters and _written_parts(argument.binding):
                    wanted = self._type_of(node_type, name, node_type.parameters[name])
                    _check_written(argument.binding, wanted, name, argument.place, report)

    def _check_parameters(
        self, call: NodeCall, node_type: NodeType, given: list[Given], report: TypeReport
    ) -> None:
        try:
            parameters = parameters_of(node_type, {key: each.constant for key, each in call.config.items()})
        except FlowkeelError:  # reported with the call's other parameters
            return
        spread = [
            Given(name, bundle.type.child(name), bundle.place)
            for bundle in given
            if bundle.name == BUNDLE_PORT
            for name, parameter in parameters.items()
            if name not in call.inputs and takes_input(name, parameter)
        ]
        for name, found, place in given + spread:
            if name in parameters:
                wanted = self._type_of(node_type, name, parameters[name])
                report.fits(wanted, found, f"the parameter {quoted(name)} of {node_type.type_id}", place)

    def _type_of(self, node_type: NodeType, name: str, parameter: Parameter) -> Type:
        if name not in node_type.parameters:  # a dynamic one is its node's own
            return type_from(parameter.schema)
        key = node_type.type_id, name
        if key not in self._declared:
            self._declared[key] = type_from(parameter.schema)
        return self._declared[key]


def _written_parts(binding: Binding) -> Mapping[str, Binding] | Mapping[int, Binding]:
    match binding:
        case ObjectOf(members=members):
            return members
        case ListOf(items=items):
            return dict(enumerate(items))
        case Constant(value=dict(value)):
            return {name: Constant(member) for name, member in value.items()}
        case Constant(value=list(value)):
            return dict(enumerate(map(Constant, value)))
    return {}


def _check_written(binding: Binding, wanted: Type, parameter: str, place: Place, report: TypeReport) -> None:
    """A member that the author wrote out is meant to arrive, so one that the node would drop is a mistake."""
    objects = wanted.only("object").forms
    for step, part in _written_parts(binding).items() if wanted is not ANY else ():
        if (
            isinstance(step, str)
            and objects
            and all(each.drops_rest and step not in each.parts for each in objects)
        ):
            report.missing(step, wanted, f"the parameter {quoted(parameter)}", (*place, step), at_key=True)
        else:
            _check_written(part, wanted.child(step), parameter, (*place, step), report)


def _check_variables(owner: Draft, given: Iterable[Given], report: TypeReport) -> None:
    for name, found, place in given:
        report.fits(
            variable_type(owner, name), found, f"the variable {quoted(name)} of {owner.definition.id}", place
        )
