"""The secret gate: a sensitive value may go only where it stays sensitive.

Every place that may take a secret is itself declared sensitive, so checking each single step is enough.
"""

from collections.abc import Iterator, Mapping

from flowkeel.model import core_types
from flowkeel.model.bindings import Binding, ListOf, ObjectOf, Path, paths_of
from flowkeel.model.node_types import NodeType
from flowkeel.model.parameters import BUNDLE_PORT
from flowkeel.model.values import ABSENT
from flowkeel.planner.drafting.bindings import Use
from flowkeel.planner.drafting.draft import Draft
from flowkeel.planner.drafting.nodes import DraftNode
from flowkeel.planner.report import quoted

_RULE = "only a sensitive parameter or a sensitive variable may take it"


def check_secrets(draft: Draft, drafts: Mapping[str, Draft], node_types: Mapping[str, NodeType]) -> None:
    _check_returned(draft, drafts)
    variables = [name for name, variable in draft.variables.items() if variable.sensitive]
    ports = {node.id: node.sensitive_outputs for node in draft.plan.nodes if node.sensitive_outputs}
    for step in (draft.steps[node_id] for node_id in ports):
        if not step.runs_on_worker:
            # A gate's answer, a child's outputs and an expression's operands are in other events already.
            message = f"expected a sensitive output only from a worker, found one on {step.node.type_id}"
            hint = "take the secret from a sensitive variable or a worker's node"
            draft.report.add("secret_leak", (*step.place, "outputSensitivity"), message, hint, at_key=True)
    _check_sources(draft, drafts, node_types, variables, ports)
    _check_bundles(draft, node_types)
    _check_whole_reads(draft, drafts)
    if not variables and not ports:
        return
    for use in draft.uses:
        if name := _masked_input(use.path, draft):
            message = f"expected no read of the sensitive input {name} here, where it is masked"
            draft.report.add("secret_leak", use.place, message, f"read inputs.{name}; {_RULE}")
        elif (secret := _secret_in(use.path, draft, variables, ports)) and not _is_safe(
            use, draft, drafts, node_types
        ):
            draft.report.add("secret_leak", use.place, f"expected no secret here, found {secret}", _RULE)


def _check_sources(
    draft: Draft,
    drafts: Mapping[str, Draft],
    node_types: Mapping[str, NodeType],
    variables: list[str],
    ports: dict[str, tuple[str, ...]],
) -> None:
    """What goes to a sensitive place must be sensitive where it comes from, or it is published there."""
    whole_values = [
        Use(
            Path("outputs", (edge.source,)),
            (*place, "targetInput"),
            None,
            draft.steps[edge.target].call,
            edge.target_input,
        )
        for edge, place in zip(draft.plan.edges, draft.edge_places, strict=True)
        if edge.target_input and edge.source_output is None
    ]
    for use in draft.uses + whole_values:
        if (
            use.call is None
            or not _takes_secrets(use, draft, drafts, node_types)
            or _masked_input(use.path, draft)
        ):
            continue
        argument = use.call.inputs.get(use.name)
        is_wire = argument is None or argument.place[0] == "edges"
        for value in [use.path] if is_wire or argument is None else _single_values(argument.binding):
            paths = [path for path in paths_of(value) if path.root not in ("run_id", "index")]
            if paths[:1] == [use.path] and not any(
                _secret_in(path, draft, variables, ports) for path in paths
            ):
                message = (
                    f"{quoted(use.name)} is sensitive, but what it is given here is published as plain data"
                )
                draft.report.refuse_new("secret_leak", use.place, message, _how_to_mark(use.path, draft))


def _check_bundles(draft: Draft, node_types: Mapping[str, NodeType]) -> None:
    """An object on the input `input` is plain data, so it must not fill a sensitive parameter."""
    for call in draft.calls:
        node_type, bundle = node_types.get(call.type_id or ""), call.inputs.get(BUNDLE_PORT)
        if node_type is None or bundle is None or bundle.constant is not ABSENT:
            continue
        members = bundle.binding.members if isinstance(bundle.binding, ObjectOf) else node_type.parameters
        for name, parameter in node_type.parameters.items():
            if parameter.sensitive and name in members and name not in call.inputs:
                message = f"{quoted(name)} is sensitive, but this object, which may fill it, is published"
                hint = f"give {quoted(name)} an input of its own"
                draft.report.refuse_new("secret_leak", bundle.place, message, hint)


def _single_values(binding: Binding) -> Iterator[Binding]:
    """Text that is built around a secret may hold plain values too, so it counts as one value."""
    if isinstance(binding, ListOf | ObjectOf):
        for member in binding.items if isinstance(binding, ListOf) else binding.members.values():
            yield from _single_values(member)
    else:
        yield binding


def _how_to_mark(path: Path, draft: Draft) -> str:
    first = str(path.steps[0]) if path.steps else ""
    if path.root in ("inputs", "vars"):
        return f"declare {quoted(first) if first else 'it'} under variables, with sensitive: true"
    if path.root == "item":
        return "a map's items are published: keep the secrets in a sensitive list, and read it at [index]"
    if first in draft.steps and draft.steps[first].runs_on_worker:
        port = str(path.steps[1]) if len(path.steps) > 1 else "output"
        return f"give {first} outputSensitivity: {{{quoted(port)}: true}}, and read that port"
    return "take it from a sensitive variable, or from a worker's node that has outputSensitivity"


def _check_whole_reads(draft: Draft, drafts: Mapping[str, Draft]) -> None:
    """The outputs of a `core.input`, or of a child, leave their secrets out. Nothing may count on them."""
    withheld = {step.node.id: list(_withheld_by(step, draft, drafts)) for step in draft.steps.values()}
    for use in draft.uses if any(withheld.values()) else ():
        node_id, *steps = use.path.steps if use.path.root == "outputs" and use.path.steps else ("",)
        for place, hint in withheld.get(str(node_id), ()):
            if all(name in (None, step) for name, step in zip(place, steps, strict=False)):
                if not _masked_input(use.path, draft):
                    message = f"expected no secret here, found {quoted(str(place[-1]))} of {node_id}"
                    draft.report.refuse_new("secret_leak", use.place, message, hint)
                break


def _withheld_by(
    step: DraftNode, draft: Draft, drafts: Mapping[str, Draft]
) -> Iterator[tuple[tuple[str | None, ...], str]]:
    """Where each would stand in the node's outputs; None is any position in a list."""
    if step.node.type_id == core_types.INPUT:
        for name in draft.variables:
            if _is_sensitive(draft, name):
                yield (name,), "read each input as inputs.<name>"
    elif step.call and (child := drafts.get(step.call.workflow_id or "")):
        under = ("output", None) if step.node.type_id == core_types.MAP else ("childOutputs",)
        for node in child.secret_results:
            for port in node.sensitive_outputs:
                place = (
                    (*under, node.id)
                    if port == "output" or node.type_id == core_types.MAP
                    else (*under, node.id, port)
                )
                yield place, "return it in a sensitive variable, through outputMapping"


def _masked_input(path: Path, draft: Draft) -> str | None:
    if path.root != "outputs" or len(path.steps) < 2:
        return None
    step, name = draft.steps.get(str(path.steps[0])), str(path.steps[1])
    return name if step and step.node.type_id == core_types.INPUT and _is_sensitive(draft, name) else None


def _secret_in(
    path: Path, draft: Draft, variables: list[str], ports: dict[str, tuple[str, ...]]
) -> str | None:
    """Names a secret that the lookup reaches, by itself or as part of something larger."""
    first = str(path.steps[0]) if path.steps else None
    if path.root in ("inputs", "vars") and variables:
        name = variables[0] if first is None else first
        return f"the sensitive variable {name}" if _is_sensitive(draft, name) else None
    if path.root == "outputs" and first in ports:
        whole = len(path.steps) == 1 or draft.steps[first].node.type_id == core_types.MAP
        port = ports[first][0] if whole else str(path.steps[1])
        return f"the sensitive output {quoted(port)} of {first}" if port in ports[first] else None
    return None


def _is_safe(use: Use, draft: Draft, drafts: Mapping[str, Draft], node_types: Mapping[str, NodeType]) -> bool:
    """A callee that is not known passes here: it is either deferred or reported as missing."""
    call = use.call
    if call is None:
        return False
    is_known = call.workflow_id in drafts if call.workflow_id else call.type_id in node_types
    return not is_known or _takes_secrets(use, draft, drafts, node_types)


def _takes_secrets(
    use: Use, draft: Draft, drafts: Mapping[str, Draft], node_types: Mapping[str, NodeType]
) -> bool:
    assert use.call is not None
    if use.call.workflow_id:
        return use.call.workflow_id in drafts and _is_sensitive(drafts[use.call.workflow_id], use.name)
    if use.call.type_id == core_types.SET_VARIABLE:
        return _is_sensitive(draft, use.name)
    node_type = node_types.get(use.call.type_id or "")
    return (
        node_type is not None
        and use.name in node_type.parameters
        and node_type.parameters[use.name].sensitive
    )


def _check_returned(draft: Draft, drafts: Mapping[str, Draft]) -> None:
    for call in draft.calls:
        if call.output_mapping and (child := drafts.get(call.workflow_id or "")):
            for name, child_name in call.output_mapping.items():
                if _is_sensitive(child, child_name) and not _is_sensitive(draft, name):
                    secret = f"the sensitive variable {child_name} of {call.workflow_id}"
                    message = f"expected no secret here, found {secret}"
                    draft.report.add("secret_leak", (*call.place[:-1], "outputMapping", name), message, _RULE)
                elif _is_sensitive(draft, name) and not _is_sensitive(child, child_name):
                    message = (
                        f"{quoted(name)} is sensitive, but {call.workflow_id} publishes {quoted(child_name)}"
                    )
                    hint = f"declare it sensitive in {call.workflow_id} too"
                    place = (*call.place[:-1], "outputMapping", name)
                    draft.report.refuse_new("secret_leak", place, message, hint)


def _is_sensitive(draft: Draft, name: str) -> bool:
    return name in draft.variables and draft.variables[name].sensitive
