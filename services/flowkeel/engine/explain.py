"""One sentence on why a node waits, was skipped or failed, and on what a whole run waits for."""

from collections.abc import Iterator
from itertools import islice
from typing import Final, NamedTuple

from flowkeel.engine.graph.edges import has_settled
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.secrets.masking import shown
from flowkeel.engine.state import (
    BRANCH_NOT_TAKEN,
    CANCELLED,
    COMPLETED,
    CONDITION_FALSE,
    DISABLED,
    FAILED,
    NO_FAILURE,
    PARAMETER_MISSING,
    PENDING,
    READ_UNAVAILABLE,
    RUN_ENDED,
    RUN_STOPPING,
    RUNNING,
    UPSTREAM_FAILED,
    UPSTREAM_SKIPPED,
    NodeRun,
    RunState,
)

_NAMES_SHOWN: Final = 5
_CAUSES: Final = {
    DISABLED: "it is disabled",
    PARAMETER_MISSING: "nothing supplied a parameter that skips it when missing",
    READ_UNAVAILABLE: "it reads {}, which did not complete",
    UPSTREAM_FAILED: "{} failed",
    UPSTREAM_SKIPPED: "{} was skipped",
    BRANCH_NOT_TAKEN: "{} did not choose this branch",
    CONDITION_FALSE: "the condition on its edge from {} did not hold",
    NO_FAILURE: "it is the error route of {}, which left no failure to route",
}


class Wait(NamedTuple):
    kind: str  # a word of the API's WaitsFor
    reason: str
    node_id: str = ""
    until_ms: int | None = None
    token: str = ""  # of a task, about which its queue knows more
    child_id: str = ""


def explain(state: RunState, node: ProgramNode) -> tuple[str, str]:
    """A node's status as users see it, and the reason for it."""
    run = state.nodes[node.index]
    if run.status == COMPLETED:
        return COMPLETED, ""
    if run.status == FAILED:
        return FAILED, _why_failed(run)
    if state.ended_at_ms is not None and not run.cause:
        return CANCELLED, "the run was ended while set aside" + (
            "; it may have taken effect" if run.execution else ""
        )
    if run.status == RUNNING and run.execution is not None:
        awaited, reason = run.execution.behaviour.waits_for(state, run.execution)
        return RUNNING if awaited == "worker" else "waiting", reason
    if run.cause:
        return run.status, _why_dropped(state, run)
    return PENDING, _why_pending(state, node, run)


def run_waits(state: RunState) -> Iterator[Wait]:
    """What the log says of the run as a whole, and of its compensation."""
    if state.ended_at_ms is None and state.stop is None:
        if state.paused:
            yield Wait("operator", "it is paused until someone resumes it")
        elif not state.admitted:
            yield Wait("limit", "waits for a slot under its workflow's concurrency limit")
        elif state.is_over_budget():
            lender = "its parent to lend it more of" if state.borrows else "its children to hand back"
            yield Wait("limit", f"waits for {lender} the run's budget")
    if state.awaits_source:
        reason = f"waits for {state.source_id}, which it resumes, to hand over its effects"
        yield Wait("child", reason, child_id=state.source_id)
    compensation = state.compensation
    if compensation is None or compensation.replayed_id:
        return
    if compensation.undecided:
        yield Wait("compensation-service", "waits for the compensation service to decide what to undo next")
    stuck = compensation.held if compensation.terminated else compensation.held | compensation.failed
    for ordinal in islice(stuck, _NAMES_SHOWN):
        why = (
            "its undo may or may not have happened"
            if compensation.terminated
            else "its undo is held or has failed"
        )
        yield Wait("operator", why, compensation.undos[ordinal].node_id)
    if compensation.tally.owed and not compensation.terminated:
        if compensation.hold:
            yield Wait("operator", "a cancel or an operator has put its compensation on hold")
        elif compensation.resting and not stuck and not compensation.open_approvals:
            yield Wait("operator", "effects that cannot be undone wait to be waived")
    if compensation.open_approvals:
        yield Wait("answer", "its compensation waits for approval")
    if compensation.due_at_ms is not None:
        yield Wait("timer", "its compensation waits for a timer", until_ms=compensation.due_at_ms)
    for token, ordinal in islice(compensation.tokens.items(), _NAMES_SHOWN):
        yield Wait("worker", "a worker is undoing it", compensation.undos[ordinal].node_id, token=token)
    for child_id, ordinal in islice(compensation.children.items(), _NAMES_SHOWN):
        reason = f"waits for its child run {child_id} to be undone"
        yield Wait("child", reason, compensation.undos[ordinal].node_id, child_id=child_id)


def node_waits(state: RunState, node: ProgramNode) -> Iterator[Wait]:
    """Of a map, only the oldest and the newest open item: the one most held up, and the last in line."""
    run = state.nodes[node.index]
    if run.status != RUNNING or run.execution is None:
        return
    executions = [run.execution]
    if run.map:
        items = run.map.open
        executions = [*islice(items.values(), 1), *islice(reversed(items.values()), len(items) > 1)]
    for execution in executions:
        awaited, reason = execution.behaviour.waits_for(state, execution)
        reason = shown(state, reason) or "a worker is running it"
        due_at_ms, token, child_id = execution.due_at_ms, execution.token, execution.child_id
        yield Wait(awaited, reason, node.id, due_at_ms, token, child_id)


def _why_failed(run: NodeRun) -> str:
    assert run.error is not None and run.execution is not None
    reason = run.error.message or run.error.code
    if run.execution.attempts > 1:
        reason += f" (after {run.execution.attempts} attempts)"
    if run.execution.uncertain and run.execution.node.has_effect:
        reason += "; it may have taken effect"
    if run.streamed:
        return f"{reason}; it had streamed, so it was neither retried nor routed"
    return f"{reason}; a route handled it" if run.handled else reason


def _why_dropped(state: RunState, run: NodeRun) -> str:
    if run.cause == RUN_ENDED:
        return f"{state.ended_by} ended the run"
    if run.cause != RUN_STOPPING or state.stop is None:
        return _CAUSES.get(run.cause, run.cause).format(run.cause_detail)
    if state.stop.cause == "end":
        return "its parent ended the run"
    if state.stop.error is None:
        return "the run was cancelled"
    if state.stop.cause == "failure" and state.stop.node_id:
        return f"the run stopped at the failure of {state.stop.node_id}"
    return f"the run stopped with {state.stop.error.code}"


def _why_pending(state: RunState, node: ProgramNode, run: NodeRun) -> str:
    if not state.admitted:
        return "the run waits for a concurrency slot"
    if run.status != PENDING:
        full = f"the run is at its maxParallel of {state.program.plan.max_parallel}"
        return "the run is paused" if state.paused else "it is about to start" if state.can_start() else full
    sources = dict.fromkeys(
        state.program.nodes[link.source].id + ("" if link.held_by is None else " (in a loop)")
        for link in node.incoming
        if not has_settled(state, link)
    )
    more = f" and {len(sources) - _NAMES_SHOWN} more" if len(sources) > _NAMES_SHOWN else ""
    return f"waits for {', '.join(islice(sources, _NAMES_SHOWN))}{more}"
