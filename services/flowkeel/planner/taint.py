"""The secret gate: a sensitive value may go only where it stays sensitive.

Every place that may take a secret is itself declared sensitive, so checking each single step is enough.
"""

from collections.abc import Mapping

from flowkeel.model import core_types
from flowkeel.model.bindings import Path
from flowkeel.model.node_types import NodeType
from flowkeel.planner.draft import Draft
from flowkeel.planner.report import quoted
from flowkeel.planner.uses import Use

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
    if call.workflow_id:
        return call.workflow_id not in drafts or _is_sensitive(drafts[call.workflow_id], use.name)
    if call.type_id == core_types.SET_VARIABLE:
        return _is_sensitive(draft, use.name)
    node_type = node_types.get(call.type_id or "")
    return node_type is None or (
        use.name in node_type.parameters and node_type.parameters[use.name].sensitive
    )


def _check_returned(draft: Draft, drafts: Mapping[str, Draft]) -> None:
    for call in draft.calls:
        if call.output_mapping and (child := drafts.get(call.workflow_id or "")):
            for name, child_name in call.output_mapping.items():
                if _is_sensitive(child, child_name) and not _is_sensitive(draft, name):
                    secret = f"the sensitive variable {child_name} of {call.workflow_id}"
                    message = f"expected no secret here, found {secret}"
                    draft.report.add("secret_leak", (*call.place[:-1], "outputMapping", name), message, _RULE)


def _is_sensitive(draft: Draft, name: str) -> bool:
    return name in draft.variables and draft.variables[name].sensitive
