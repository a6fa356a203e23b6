"""Retries, timeouts and compensation, with the workflow's defaults folded into each node."""

from typing import Final

from msgspec.structs import asdict, replace

from flowkeel.model import core_types, plan, shapes
from flowkeel.planner.drafting.bindings import MAPPING_ROOTS, PER_ITEM, Binder, NodeCall
from flowkeel.planner.drafting.nodes import DraftNode
from flowkeel.planner.report import Report

_COMPENSATION_TIMEOUT_MS: Final = 60_000
_DEFAULT_POLICY: Final = shapes.CompensationPolicy(list(plan.ALL_COMPENSATION_TRIGGERS))


def attempts_of(
    node: DraftNode, settings: shapes.Settings, report: Report
) -> tuple[plan.Retry | None, int | None]:
    """A node's retry and its timeout for each attempt."""
    own = node.written.settings
    retries = settings.max_retries if node.runs_on_worker else None
    retry = None if retries is None else plan.Retry(retries + 1)
    if own is None:
        return retry, None
    place = (*node.place, "settings")
    if not node.runs_on_worker:
        for name, value in (("retry", own.retry), ("timeoutMs", own.timeout_ms)):
            if value is not None:
                message = f"expected {name} only where a worker runs the node, found it on {node.type_id}"
                report.add("invalid_field", (*place, name), message, _instead(node), at_key=True)
        return None, None
    if own.retry and not retries and own.retry.max_attempts is None:
        message = "expected maxAttempts, since the workflow sets no maxRetries"
        report.add("invalid_field", (*place, "retry", "maxAttempts"), message)
    return _overlaid(retry or plan.Retry(), own.retry) if own.retry else retry, own.timeout_ms


def _instead(node: DraftNode) -> str | None:
    """A hint about what to set instead, for a node that takes no retry or timeout."""
    if node.kind.is_gate:
        return "a gate's time limit is config.timeoutMs"
    if node.call and node.call.workflow_id:
        return "set settings.timeout or settings.maxRetries in the child workflow"
    return None


def _overlaid(base: plan.Retry, written: shapes.Retry | None) -> plan.Retry:
    if written is None:
        return base
    retry = replace(base, **{name: value for name, value in asdict(written).items() if value is not None})
    if written.max_backoff_ms is None:  # the default ceiling must not shorten a wait that was asked for
        return replace(retry, max_backoff_ms=max(retry.max_backoff_ms, retry.backoff_ms))
    return retry


def compensates_unknown(node: DraftNode, report: Report) -> bool:
    """Whether the node asks for its undo to run even when its outcome is unknown."""
    written = node.written
    wanted = written.settings is not None and written.settings.on_unknown_outcome == "compensate"
    if wanted and not written.compensation and not report.is_unreadable((*node.place, "compensation")):
        message = "expected the node to declare the compensation that this would run"
        report.add("invalid_compensation", (*node.place, "settings", "onUnknownOutcome"), message)
    return wanted


def compensation_of(node: DraftNode, settings: shapes.Settings, binder: Binder) -> plan.Compensation | None:
    written, report = node.written.compensation, binder.report
    if written is None:
        return None
    place = (*node.place, "compensation")
    if node.written.irreversible_effect:
        message = "expected either compensation or irreversibleEffect, found both"
        report.add("invalid_compensation", place, message, at_key=True)
    type_id = written.node_type_id
    call = NodeCall((*place, "nodeTypeId"), inputs_place=(*place, "inputMapping"), undoes=True)
    if type_id in (core_types.SUB_WORKFLOW, core_types.MAP):
        message = f"expected no compensation cycle, but {type_id} starts work that may need undoing in turn"
        report.add("cycle", call.place, message, "undo it with a worker's type")
    elif type_id in core_types.CORE_TYPES:
        report.add("invalid_compensation", call.place, f"expected a worker's type, found {type_id}")
    else:
        call.type_id = type_id
    binder.calls.append(call)
    policy = settings.compensation or _DEFAULT_POLICY
    roots = MAPPING_ROOTS | PER_ITEM if isinstance(node.action, plan.Map) else MAPPING_ROOTS
    always = policy.approval_scope == "all"
    waiver = written.waive_requires_approval
    return plan.Compensation(
        type_id,
        binder.mapping(written.input_mapping or {}, call, roots),
        _overlaid(_overlaid(plan.DEFAULT_RETRY, policy.retry), written.retry),
        policy.timeout_ms or _COMPENSATION_TIMEOUT_MS,
        always or written.requires_approval,
        always or (written.requires_approval if waiver is None else waiver),
    )


def compensation_policy(settings: shapes.Settings, report: Report) -> plan.CompensationPolicy:
    policy = settings.compensation or _DEFAULT_POLICY
    triggers = [trigger for trigger in policy.triggers if trigger]
    if len(set(triggers)) < len(triggers):
        report.add(
            "invalid_compensation", ("settings", "compensation", "triggers"), "expected each trigger once"
        )
    return plan.CompensationPolicy(
        tuple(trigger for trigger in plan.ALL_COMPENSATION_TRIGGERS if trigger in triggers),
        policy.ordering_model,
        policy.exhausted_disposition,
        policy.approval_scope,
        policy.on_parent_cancel,
    )
