"""What definitions are checked against: the declared node types, and the workflows already registered."""

import re
from collections.abc import Iterable, Mapping
from typing import Final

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from flowkeel.model import core_types, shapes
from flowkeel.model.errors import FlowkeelError, Issue
from flowkeel.model.limits import Limits
from flowkeel.model.node_types import NodeType
from flowkeel.model.parameters import check_node_type
from flowkeel.model.values import JsonObject, admit, exact_number
from flowkeel.planner.checks.parameters import check_schema
from flowkeel.planner.reading.fields import conform
from flowkeel.planner.report import Report, path_text

decode_node_type: Final = msgspec.json.Decoder(NodeType, float_hook=exact_number).decode

_RESERVED: Final = re.compile(r"core\.[^.]+")


class Catalogue(Struct, frozen=True):
    """With `workflows` None, a child that is not among the documents is taken on trust."""

    node_types: Mapping[str, NodeType] = field(default_factory=dict)
    workflows: Mapping[str, JsonObject] | None = None


class _Named(Struct, rename="camel"):
    type_id: shapes.TypeId


def is_reserved(type_id: str) -> bool:
    return _RESERVED.fullmatch(type_id) is not None


def read_node_types(texts: Iterable[str], limits: Limits) -> tuple[dict[str, NodeType], list[Issue]]:
    """Declarations from outside, by type id. The built-in declaration of `core.http` is passed over."""
    node_types: dict[str, NodeType] = {}
    issues: list[Issue] = []
    for number, text in enumerate(texts):
        report = Report()
        place = ("nodeTypes", number)
        try:
            node_type = conform(admit(text, "a node type", limits), NodeType, place, report)
        except FlowkeelError as error:
            kind = error.code if error.code == "payload_too_large" else "invalid_field"
            issues.append(Issue(kind, path_text(place), error.message))
            continue
        type_id = node_type.type_id
        if not report.findings and node_type == core_types.DECLARATIONS.get(type_id):
            continue
        conform({"typeId": type_id}, _Named, place, report)
        if is_reserved(type_id):
            report.add(
                "invalid_field", (*place, "typeId"), f"expected an id of your own; {type_id} is reserved"
            )
        if node_types.get(type_id, node_type) != node_type:
            report.add(
                "duplicate_id", (*place, "typeId"), f"expected one declaration of {type_id}, found two"
            )
        check_schema(node_type.outputs, (*place, "outputs"), report)
        issues += (
            Issue(each.kind, path_text(each.place), each.message, hint=each.hint) for each in report.findings
        )
        if not report.findings:
            faults = check_node_type(node_type)
            issues += (
                replace(fault, path=f"{path_text(place)}.{fault.path}", document=type_id) for fault in faults
            )
            if not faults:
                node_types[type_id] = node_type
    return node_types, issues
