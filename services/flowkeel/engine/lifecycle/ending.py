"""How a run ends: the cause that stops it, its verdict once nothing can run, and its one terminal event."""

from collections.abc import Iterable
from typing import Final

from flowkeel.engine import record_types
from flowkeel.engine.state import COMPLETED, PARENT, RUN_ENDED, RunState, StopCause
from flowkeel.engine.step import Step, applies
from flowkeel.model.errors import Failure, FlowkeelError, error_payload
from flowkeel.model.limits import Limits, exceeded
from flowkeel.model.plan import CompensationTrigger
from flowkeel.model.records import TERMINAL_TYPES, Record
from flowkeel.model.values import Json, JsonObject, encode, value_of

TRIGGERS: Final[dict[str, CompensationTrigger]] = {
    "failure": "node-failure",
    "abort": "node-failure",
    "cap": "cap-breach",
    "cancel": "run-cancel",
    "operator": "operator-request",
}


def compensation_trigger(state: RunState) -> CompensationTrigger | None:
    trigger = TRIGGERS.get(state.stop.cause) if state.stop else None
    # The failure came first if a route with `then: fail` was still open when something else stopped the run.
    if state.failing is not None and trigger not in state.program.plan.compensation.triggers:
        return "node-failure"
    return trigger


def stop(step: Step, why: StopCause) -> None:
    """The first cause stands."""
    if step.state.stop is None and not step.state.ending:
        fields = {name: getattr(why, name) for name in why.__struct_fields__}
        step.note(record_types.STOPPING, fields | {"error": why.error and error_payload(why.error)})


def stop_for_operator(step: Step, principal: str) -> None:
    stop(step, StopCause("operator", reason="operator-request", principal=principal))


def stop_with_parent(step: Step) -> None:
    """It is cancelled, by a cause that undoes nothing."""
    stop(step, StopCause("end", reason="parent-ended", parent_id=step.state.parent_id))


def stop_for_node(step: Step, index: int) -> None:
    state = step.state
    node_id = state.program.nodes[index].id
    stop(
        step,
        StopCause(
            "failure", Failure(**state.outputs[node_id]["error"]), node_id, resumable=not state.ended_by
        ),
    )


def breach(
    step: Step, kind: str, limit: int, observed: int, error: Failure, node_id: str | None = None
) -> None:
    payload: JsonObject = {"kind": kind, "limit": limit, "observed": observed}
    details = dict(payload)
    if node_id is not None:
        payload["nodeId"] = node_id
    step.emit("cap.breached", payload, node_id)
    failure = Failure(error.code, error.message, details, retryable=False)
    stop(step, StopCause("cap", failure, node_id, resumable=node_id is None))


def judge(step: Step) -> None:
    """For a run that ran out of work by itself: stop it, unless it may complete."""
    state = step.state
    if state.unsettled:
        message = f"{state.unsettled} nodes wait on loops that wait on one another"
        stop(
            step,
            StopCause("failure", Failure("flowkeel.deadlock", message, retryable=False), resumable=False),
        )
    elif state.failed and (unhandled := [i for i in state.failed if not state.nodes[i].handled]):
        stop_for_node(step, unhandled[0])
    elif state.ended_by == PARENT and any(run.cause == RUN_ENDED for run in state.nodes):
        stop_with_parent(step)
    elif state.failed and state.program.terminals and not _a_terminal_completed(state):
        stop_for_node(step, next(iter(state.failed)))
    else:
        try:
            check_total(_outputs(state).values(), "the run's outputs", state.program.limits)
        except FlowkeelError as error:
            stop(step, StopCause("failure", error.as_failure(), resumable=False))


def check_total(values: Iterable[Json], what: str, limits: Limits) -> None:
    """Refuse values that are too large together, without ever holding more than the limit as text."""
    size = 0
    for value in values:
        size += len(encode(value))
        if size > limits.value_bytes:
            raise exceeded(what, "value_bytes", limits.value_bytes, size)


def finish(step: Step) -> None:
    state = step.state
    if state.ended_at_ms is not None:
        return
    why, duration = state.stop, max(0, step.now_ms - state.created_at_ms)
    if why is None:
        payload = {"outputs": _outputs(state), "durationMs": duration}
        if state.failed:
            payload["x-handledFailures"] = _handled_failures(state)
        elif state.program.terminals and not _a_terminal_completed(state):
            payload["skippedTerminals"] = list(state.program.plan.terminals)
        step.emit("run.completed", payload)
    elif why.error is None:
        named = {"reason": why.reason, "cancelledBy": why.principal, "parentRunId": why.parent_id}
        step.emit(
            "run.cancelled", {key: text for key, text in named.items() if text} | {"durationMs": duration}
        )
    else:
        payload = {"error": error_payload(why.error), "durationMs": duration, **_partial_outputs(state)}
        if why.node_id is not None:
            payload["failedNodeId"] = why.node_id
        step.emit("run.failed", payload)
        # A child's failure is its parent's to answer for.
        if state.publishes and not state.parent_id:
            _dead_letter(step, why.error, why.node_id)


def _dead_letter(step: Step, error: Failure, node_id: str | None) -> None:
    state = step.state
    payload: JsonObject = {"runId": state.run_id, "reason": error.code, "attempts": 1}
    if node_id in state.program.by_id:
        execution = state.nodes[state.program.by_id[node_id].index].execution
        payload |= {"nodeId": node_id, "attempts": execution.attempts if execution else 1}
    step.emit("run.dead-lettered", payload)


def _a_terminal_completed(state: RunState) -> bool:
    for node in state.program.terminals:  # noqa: SIM110 (a generator costs every run a microsecond)
        if state.nodes[node.index].status == COMPLETED:
            return True
    return False


def _outputs(state: RunState) -> JsonObject:
    outputs = {}
    for node in state.program.results:
        shown = state.nodes[node.index].shown_outputs
        if shown is not None:
            outputs[node.id] = value_of(shown)
    return outputs


def _handled_failures(state: RunState) -> list[JsonObject]:
    """Only the codes, so that the terminal event stays small: each `node.failed` has the rest."""
    failures = ((state.program.nodes[index].id, state.nodes[index].error) for index in state.failed or ())
    return [{"nodeId": node_id, "code": error.code} for node_id, error in failures if error]


def _partial_outputs(state: RunState) -> JsonObject:
    partial = {
        node.id: value_of(run.shown_outputs)
        for node, run in zip(state.program.nodes, state.nodes, strict=True)
        if run.shown_outputs is not None
    }
    try:
        check_total(partial.values(), "the partial outputs", state.program.limits)
    except FlowkeelError:
        return {"x-partialOutputs": {}, "x-partialOutputsOmitted": True}
    return {"x-partialOutputs": partial}


@applies(record_types.STOPPING, needs_plan=False)
def apply_stopping(state: RunState, record: Record) -> None:
    error = record.private.get("error")
    state.stop = StopCause(**{**record.private, "error": error and Failure(**error)})
    state.paused = state.swept = False


@applies(*TERMINAL_TYPES, needs_plan=False)
def apply_ended(state: RunState, record: Record) -> None:
    state.ending = True
    state.ended_at_ms = record.at_ms
    state.terminal_status = record.type.removeprefix("run.")
    state.terminal = record.payload


@applies("run.dead-lettered", needs_plan=False)
def apply_dead_lettered(state: RunState, record: Record) -> None:
    state.dead_letter = True
