"""Refuses a definition that gives a sensitive parameter or variable a value that is not sensitive.

Such a value is already published at its source, so masking it here would hide nothing.
`secret_leaks` checks the other direction.
"""

from typing import NamedTuple

from flowkeel.expressions.cel.syntax import ALL_ROOTS, Term, parse
from flowkeel.model.bindings import Binding, Expression, ListOf, ObjectOf, Path, Text, paths_of
from flowkeel.model.parameters import BUNDLE_PORT
from flowkeel.model.values import ABSENT
from flowkeel.planner.checks.secret_leaks import Sensitivity
from flowkeel.planner.drafting.bindings import NodeCall
from flowkeel.planner.report import Place, quoted


class _Origin(NamedTuple):
    """What a value is made of. A constant has neither a plain lookup nor a secret."""

    # A lookup of published data that may supply the whole value, or the whole of one of its members.
    plain: Path | None = None
    has_secret: bool = False  # the value holds a secret, and no published lookup supplies it as above


def check_sources(secrets: Sensitivity) -> None:
    draft = secrets.draft
    for ours, child, theirs, place in secrets.returned_variables():
        if draft.is_sensitive(ours) and not child.is_sensitive(theirs):
            message = f"{quoted(ours)} is sensitive, but {child.definition.id} publishes {quoted(theirs)}"
            hint = f"declare it sensitive in {child.definition.id} too"
            draft.report.refuse_new("secret_leak", place, message, hint)
    for call in draft.calls:
        for name, argument in call.inputs.items():
            _check_input(secrets, call, name, argument.binding, argument.place)
        if BUNDLE_PORT in call.inputs:
            _check_bundle(secrets, call)
    for edge, place in zip(draft.plan.edges, draft.edge_places, strict=True):
        if edge.target_input and (target := draft.nodes[edge.target].call):
            steps = (edge.source,) if edge.source_output is None else (edge.source, edge.source_output)
            _check_input(secrets, target, edge.target_input, Path("outputs", steps), (*place, "targetInput"))


def _check_input(secrets: Sensitivity, call: NodeCall, name: str, binding: Binding, place: Place) -> None:
    if secrets.takes_secrets(call, name) and (plain := _origin(binding, secrets).plain):
        message = f"{quoted(name)} is sensitive, but what it is given here is published as plain data"
        hint = _how_to_mark(plain, secrets)
        if isinstance(binding, ObjectOf | ListOf) and any(map(secrets.secret_in, paths_of(binding))):
            hint = f"all of {quoted(name)} is sensitive: pass what is no secret under another name, or {hint}"
        secrets.draft.report.refuse_new("secret_leak", place, message, hint)


def _origin(value: Binding | Term, secrets: Sensitivity) -> _Origin:
    match value:
        case Path() if value.root not in ("run_id", "index"):
            is_secret = secrets.secret_in(value) or secrets.masked_input(value)
            return _Origin(has_secret=True) if is_secret else _Origin(value)
        case Expression(source=source):
            return _origin(parse(source, ALL_ROOTS), secrets)
        case Term(kind="lookup", value=path):
            return _origin(path, secrets)
        case Term(kind="index", parts=(target, _)) | Term(kind="macro", value="filter", parts=(target, *_)):
            return _origin(target, secrets)  # an index or a filter only picks from the target
        case Term(kind="operator", value="?", parts=(_, *either)):
            return _separate([_origin(each, secrets) for each in either])
        case ListOf(items=parts) | Term(kind="list", parts=parts):
            return _separate([_origin(each, secrets) for each in parts])
        case ObjectOf(members=members):
            return _separate([_origin(each, secrets) for each in members.values()])
        case Term(kind="map", parts=parts):
            return _separate([_origin(each, secrets) for each in parts[1::2]])
        case Text(parts=parts) | Term(parts=parts) if not (isinstance(value, Term) and value.kind == "has"):
            # Text that is built around a secret may hold plain values too.
            origins = [_origin(each, secrets) for each in parts]
            has_secret = any(each.has_secret for each in origins)
            return _Origin(has_secret=True) if has_secret else _separate(origins)
    return _Origin()


def _separate(origins: list[_Origin]) -> _Origin:
    """Combine the origins of members or alternatives. Each must itself be a secret or a constant."""
    plain = next((each.plain for each in origins if each.plain), None)
    return _Origin(plain, not plain and any(each.has_secret for each in origins))


def _check_bundle(secrets: Sensitivity, call: NodeCall) -> None:
    """An object on the input `input` is plain data, so it must not fill a sensitive parameter."""
    node_type, bundle = secrets.node_types.get(call.type_id or ""), call.inputs[BUNDLE_PORT]
    if node_type is None or bundle.constant is not ABSENT:
        return
    members = bundle.binding.members if isinstance(bundle.binding, ObjectOf) else node_type.parameters
    for name, parameter in node_type.parameters.items():
        if parameter.sensitive and name in members and name not in call.inputs:
            message = f"{quoted(name)} is sensitive, but this object, which may fill it, is published"
            hint = f"give {quoted(name)} an input of its own"
            secrets.draft.report.refuse_new("secret_leak", bundle.place, message, hint)


def _how_to_mark(path: Path, secrets: Sensitivity) -> str:
    first = str(path.steps[0]) if path.steps else ""
    if path.root in ("inputs", "vars"):
        return f"declare {quoted(first) if first else 'it'} under variables, with sensitive: true"
    if path.root == "item":
        return "a map's items are published: keep the secrets in a sensitive list, and read it at [index]"
    if first in secrets.draft.nodes and secrets.draft.nodes[first].runs_on_worker:
        port = str(path.steps[1]) if len(path.steps) > 1 else "output"
        return f"give {first} outputSensitivity: {{{quoted(port)}: true}}, and read that port"
    return "take it from a sensitive variable, or from a worker's node that has outputSensitivity"
