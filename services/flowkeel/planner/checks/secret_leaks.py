"""Refuses a definition in which a sensitive value would go to a place that is published.

Every place that may take a secret is itself declared sensitive, so checking each single step is enough.
"""

from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from flowkeel.model import core_types
from flowkeel.model.bindings import Path
from flowkeel.model.node_types import NodeType
from flowkeel.planner.drafting.bindings import NodeCall, Use
from flowkeel.planner.drafting.draft import Draft
from flowkeel.planner.drafting.nodes import DraftNode
from flowkeel.planner.report import Place, quoted

_RULE: Final = "only a sensitive parameter or a sensitive variable may take it"


class Sensitivity:
    """Which of a workflow's values are secrets, and which of its calls' inputs may take one."""

    def __init__(self, draft: Draft, drafts: Mapping[str, Draft], node_types: Mapping[str, NodeType]) -> None:
        self.draft, self.drafts, self.node_types = draft, drafts, node_types
        self.variables = [name for name in draft.variables if draft.is_sensitive(name)]
        self.ports = {node.id: node.sensitive_outputs for node in draft.plan.nodes if node.sensitive_outputs}

    def secret_in(self, path: Path) -> str | None:
        """Names a secret that the lookup reaches, by itself or as part of something larger."""
        first = str(path.steps[0]) if path.steps else None
        if path.root in ("inputs", "vars") and self.variables:
            name = self.variables[0] if first is None else first
            return f"the sensitive variable {name}" if self.draft.is_sensitive(name) else None
        if path.root == "outputs" and first in self.ports:
            is_whole = len(path.steps) == 1 or self.draft.nodes[first].type_id == core_types.MAP
            port = self.ports[first][0] if is_whole else str(path.steps[1])
            return f"the sensitive output {quoted(port)} of {first}" if port in self.ports[first] else None
        return None

    def masked_input(self, path: Path) -> str | None:
        """The sensitive input that the lookup reads from a `core.input`, which has only its mask."""
        if path.root != "outputs" or len(path.steps) < 2:
            return None
        node, name = self.draft.nodes.get(str(path.steps[0])), str(path.steps[1])
        return name if node and node.type_id == core_types.INPUT and self.draft.is_sensitive(name) else None

    def takes_secrets(self, call: NodeCall, name: str) -> bool:
        if call.workflow_id:
            return call.workflow_id in self.drafts and self.drafts[call.workflow_id].is_sensitive(name)
        if call.type_id == core_types.SET_VARIABLE:
            return self.draft.is_sensitive(name)
        node_type = self.node_types.get(call.type_id or "")
        return node_type is not None and name in node_type.parameters and node_type.parameters[name].sensitive

    def returned_variables(self) -> Iterator[tuple[str, Draft, str, Place]]:
        """Each entry of an `outputMapping`: our variable, the child, its variable, and the entry's place."""
        for call in self.draft.calls:
            if call.output_mapping and (child := self.drafts.get(call.workflow_id or "")):
                for ours, theirs in call.output_mapping.items():
                    yield ours, child, theirs, (*call.place[:-1], "outputMapping", ours)


class _Withheld(NamedTuple):
    """A secret that is left out of a node's outputs."""

    steps: tuple[str | None, ...]  # where it would stand; None is any position in a list
    hint: str


def check_leaks(secrets: Sensitivity) -> None:
    draft, report = secrets.draft, secrets.draft.report
    for ours, child, theirs, place in secrets.returned_variables():
        if child.is_sensitive(theirs) and not draft.is_sensitive(ours):
            message = (
                f"expected no secret here, found the sensitive variable {theirs} of {child.definition.id}"
            )
            report.add("secret_leak", place, message, _RULE)
    for node in (draft.nodes[node_id] for node_id in secrets.ports):
        if not node.runs_on_worker:
            # A gate's answer, a child's outputs and an expression's operands are in other events already.
            message = f"expected a sensitive output only from a worker, found one on {node.type_id}"
            hint = "take the secret from a sensitive variable or a worker's node"
            report.add("secret_leak", (*node.place, "outputSensitivity"), message, hint, at_key=True)
    _check_withheld(secrets)
    for use in draft.uses if secrets.variables or secrets.ports else ():
        if name := secrets.masked_input(use.path):
            message = f"expected no read of the sensitive input {name} here, where it is masked"
            report.add("secret_leak", use.place, message, f"read inputs.{name}; {_RULE}")
        elif (secret := secrets.secret_in(use.path)) and not _may_take_secret(use, secrets):
            report.add("secret_leak", use.place, f"expected no secret here, found {secret}", _RULE)


def _may_take_secret(use: Use, secrets: Sensitivity) -> bool:
    """A type or child that is not known passes here: it is either deferred or reported as missing."""
    if (call := use.call) is None:
        return False
    is_known = call.workflow_id in secrets.drafts if call.workflow_id else call.type_id in secrets.node_types
    return not is_known or secrets.takes_secrets(call, use.name)


def _check_withheld(secrets: Sensitivity) -> None:
    """The outputs of a `core.input`, or of a child, leave their secrets out, so no read may cover one."""
    draft = secrets.draft
    callers = (node for node in draft.nodes.values() if node.call and node.call.workflow_id)
    withheld = {node.id: list(_withheld_by_child(node, secrets)) for node in callers}
    if inputs := [_Withheld((name,), "read each input as inputs.<name>") for name in secrets.variables]:
        withheld |= {node.id: inputs for node in draft.nodes.values() if node.type_id == core_types.INPUT}
    for use in draft.uses if any(withheld.values()) else ():
        if use.path.root != "outputs" or not use.path.steps or secrets.masked_input(use.path):
            continue
        node_id, *steps = use.path.steps
        for secret in withheld.get(str(node_id), ()):
            if all(name in (None, step) for name, step in zip(secret.steps, steps, strict=False)):
                message = f"expected no secret here, found {quoted(str(secret.steps[-1]))} of {node_id}"
                draft.report.refuse_new("secret_leak", use.place, message, secret.hint)
                break


def _withheld_by_child(caller: DraftNode, secrets: Sensitivity) -> Iterator[_Withheld]:
    child = secrets.drafts.get((caller.call and caller.call.workflow_id) or "")
    under = ("output", None) if caller.type_id == core_types.MAP else ("childOutputs",)
    for node in child.secret_results if child else ():
        for port in node.sensitive_outputs:
            is_whole = port == "output" or node.type_id == core_types.MAP
            steps = (*under, node.id) if is_whole else (*under, node.id, port)
            yield _Withheld(steps, "return it in a sensitive variable, through outputMapping")
