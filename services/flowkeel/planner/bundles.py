"""Gathers all that a run pins: its plan, its children's at any depth, and the node types that they use."""

from collections.abc import Mapping

from flowkeel.model import core_types
from flowkeel.model.integrity import children_of, types_of
from flowkeel.model.node_types import NodeType
from flowkeel.model.plan import Bundle, Plan


def bundle_of(workflow_id: str, plans: Mapping[str, Plan], node_types: Mapping[str, NodeType]) -> Bundle:
    """A child or a type that was deferred is left out; `check_bundle` refuses such a bundle."""
    members = {workflow_id}
    pending = [workflow_id]
    while pending:
        children = {child for child in children_of(plans[pending.pop()]) if child in plans} - members
        members |= children
        pending += children
    in_use = {type_id for member in members for type_id in types_of(plans[member])}
    known = {**node_types, **core_types.DECLARATIONS}
    return Bundle(
        {member: plans[member] for member in (workflow_id, *sorted(members - {workflow_id}))},
        {type_id: known[type_id] for type_id in sorted(in_use) if type_id in known},
    )
