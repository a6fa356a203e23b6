"""A node that a worker runs: handing out its task, what each report on it means, retries and timeouts."""

from collections.abc import Sequence
from typing import Final

from flowkeel.engine import record_types
from flowkeel.engine.appliers.executions import execution_of
from flowkeel.engine.commands import TaskFailed, TaskInterrupted, TaskStreamed, TaskSucceeded
from flowkeel.engine.compensation import hooks
from flowkeel.engine.effects import RunTask, StopTask
from flowkeel.engine.executions import inputs, outcomes
from flowkeel.engine.executions.timers import set_timer, stop_waiting
from flowkeel.engine.nodes.behaviour import TASK, Behaviour, runs
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.required_outputs import check_outputs
from flowkeel.engine.secrets import masking, secret_parts
from flowkeel.engine.state import (
    COMPLETED,
    OUTCOME_UNKNOWN,
    PARAMETER_MISSING,
    RELEASED,
    Delivery,
    Execution,
    RunState,
)
from flowkeel.engine.step import Step, applies, handles
from flowkeel.model import ids
from flowkeel.model.errors import Failure, FlowkeelError, error_payload
from flowkeel.model.masking import CUT_MARK, MASK, Secret, Secrets
from flowkeel.model.parameters import SKIP
from flowkeel.model.plan import DEFAULT_RETRY
from flowkeel.model.records import Record
from flowkeel.model.values import Json, JsonObject, admit, decode

MAX_REDELIVERIES: Final = 3
STOP_GRACE_MS: Final = 30_000
_CODE_CHARACTERS: Final = 256
_MESSAGE_CHARACTERS: Final = 4096


@runs(TASK)
class WorkerNode(Behaviour):
    acts_outside = True

    def start(self, step: Step, node: ProgramNode, item: int | None) -> None:
        if (parameters := inputs.resolved(step.state, node, item)) is SKIP:
            outcomes.skip(step, node, PARAMETER_MISSING, item=item)
            return
        text = step.measure(parameters, "the node's inputs")
        execution = outcomes.begin(step, node, item, None if node.stable_inputs else text)
        if execution.uncertain and (found := hooks.found_outputs(step.state, execution)):
            succeeded(step, TaskSucceeded(execution.token, found))
        else:
            step.effects.append(run_task(step.state, execution, text))

    def on_timer(self, step: Step, execution: Execution) -> None:
        if execution.halted:  # it did not report in time
            step.effects.append(StopTask(execution.token, abandon=True))
            outcomes.cancel(step, execution, {"effect": OUTCOME_UNKNOWN})
        else:
            attempt_again(step, execution)

    def stop(self, step: Step, execution: Execution, spare_tasks: bool) -> None:
        """A task that is out gets a while to report, so that the run learns whether it had its effect."""
        if not execution.token:
            outcomes.cancel(step, execution)
        elif not spare_tasks:
            outcomes.note(step, record_types.HALTED, execution, due=step.now_ms + STOP_GRACE_MS)
            step.effects.append(StopTask(execution.token))

    def waits_for(self, state: RunState, execution: Execution) -> tuple[str, str]:
        if execution.token:
            return "worker", "it was asked to stop" if execution.halted else ""
        if execution.due_at_ms is None:
            return "operator", "its next attempt starts when the run is resumed"
        return "timer", f"waits out a backoff before attempt {execution.attempts + 1}"

    def apply_start(self, state: RunState, execution: Execution, record: Record) -> None:
        _open_delivery(state, execution, record.at_ms)

    def apply_end(self, state: RunState, execution: Execution, record: Record, completed: bool) -> None:
        effect = COMPLETED if completed else (record.private or {}).get("effect", RELEASED)
        _close_delivery(state, execution, effect, record.at_ms)
        execution.cut = None


def run_task(state: RunState, execution: Execution, inputs_json: str | None = None) -> RunTask:
    node = execution.node
    return RunTask(
        execution.token,
        node.worker_type or "",
        state.program.workflow_id,
        node.id,
        execution.visit,
        execution.item,
        execution.attempts,
        execution.effect_id,
        inputs_json or inputs.inputs_json(state, execution),
        node.spec.timeout_ms,
        node.throttle,
        "",
        state.traceparent,
        state.tracestate,
        state.tasks[execution.token].at_ms,
        execution.losses,
    )


def attempt_again(step: Step, execution: Execution) -> None:
    if step.state.paused:
        outcomes.note(step, record_types.PARKED, execution)
    else:
        outcomes.begin(step, execution.node, execution.item, attempt=execution.attempts)
        step.effects.append(run_task(step.state, execution))


def _reporting(
    step: Step, report: TaskSucceeded | TaskFailed | TaskStreamed | TaskInterrupted
) -> Execution | None:
    """The execution that awaits this report. Any other report is about an undo, or is stale."""
    if delivery := step.state.tasks.get(report.token):
        return delivery.execution
    if step.state.compensation is not None:
        hooks.task_reported(step, report)
    return None


@handles(TaskSucceeded)
def succeeded(step: Step, command: TaskSucceeded) -> None:
    if (execution := _reporting(step, command)) is None:
        return
    node = execution.node
    try:
        outputs = admit(command.outputs_json or "{}", "the node's outputs", step.state.program.limits)
        if type(outputs) is not dict:
            outputs = {"output": outputs}
        if node.required_outputs:
            check_outputs(outputs, node.required_outputs)
    except FlowkeelError as error:
        # The task did its work, and only its result is lost.
        _give_up(step, execution, error.as_failure(), OUTCOME_UNKNOWN)
        return
    if node.secret_inputs or node.spec.sensitive_outputs:
        outcomes.note_echoes(step, execution, _echoes(step.state, execution, outputs))
    outcomes.complete(step, execution, outputs)


def _echoes(state: RunState, execution: Execution, outputs: JsonObject) -> list[Secret]:
    ports = execution.node.spec.sensitive_outputs
    plain = {port: value for port, value in outputs.items() if port not in ports}
    sensitive = [outputs[port] for port in ports if port in outputs]
    if len(sensitive) < len(ports):
        sensitive.append(plain)  # the port may be misspelt, and any of the others the one that was meant
    return _secrets(state, execution, sensitive).echoed_in(plain)


def _secrets(state: RunState, execution: Execution, more: Sequence[Json] = ()) -> Secrets:
    values = list(more)
    if names := execution.node.secret_inputs:
        given = decode(inputs.inputs_json(state, execution))
        values += [given[name] for name in names if name in given]
        for name, parts in (execution.secret_parts or {}).items():
            values += secret_parts.held_by(given.get(name), parts)
    return Secrets(values)


@handles(TaskFailed)
def failed(step: Step, command: TaskFailed) -> None:
    if (execution := _reporting(step, command)) is None:
        return
    if execution.halted and not command.declared:
        outcomes.cancel(step, execution, {"effect": OUTCOME_UNKNOWN})
        return
    code = _shortened(command.code, _CODE_CHARACTERS) or "flowkeel.node_failed"
    message, details = _shortened(command.message, _MESSAGE_CHARACTERS), None
    echoes = _cut_secrets(step.state, execution, code, message)
    try:
        if command.details_json:
            details = admit(command.details_json, "its details", step.state.program.limits)
    except FlowkeelError as error:
        message += f" (left out: {error.message})"
    echoes += _secrets(step.state, execution).echoed_in([code, message, details])
    outcomes.note_echoes(step, execution, echoes)
    failure = Failure(code, message, details, command.retryable)
    _attempt_failed(step, execution, failure, RELEASED if command.declared else OUTCOME_UNKNOWN)


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + CUT_MARK


def _cut_secrets(state: RunState, execution: Execution, *texts: str) -> list[Secret]:
    """What is left of a secret at the end of a shortened text is a secret too."""
    cut = [text for text in texts if text.endswith(CUT_MARK)]
    known = [_secrets(state, execution), state.echoes or Secrets()] if cut else []
    return [(part, "") for secrets in known for text in cut if (part := secrets.cut_short_in(text))]


@handles(TaskStreamed)
def streamed(step: Step, command: TaskStreamed) -> None:
    if (execution := _reporting(step, command)) is None:
        return
    if command.index < execution.chunks:
        return
    try:
        chunk = admit(command.chunk_json, "a chunk", step.state.program.limits)
    except FlowkeelError as error:
        step.effects.append(StopTask(command.token, abandon=True))
        _give_up(step, execution, error.as_failure(), OUTCOME_UNKNOWN)
        return
    # A chunk has no ports, so any part of it may be a sensitive output.
    is_sensitive = execution.node.spec.sensitive_outputs
    shown = MASK if is_sensitive else masking.shown(step.state, _secrets(step.state, execution).scrub(chunk))
    payload = {"nodeId": execution.node.id, "index": command.index, "chunk": shown}
    step.emit(record_types.CHUNK, outcomes.about(execution, payload), execution.node.id)


@handles(TaskInterrupted)
def interrupted(step: Step, command: TaskInterrupted) -> None:
    if (execution := _reporting(step, command)) is None:
        if command.cause == "withdrawn":
            _note_withdrawal(step, command.token)
        return
    node, cause, delivery = execution.node, command.cause, step.state.tasks[command.token]
    unseen = cause in ("withdrawn", "circuit_open") or (cause == "orphaned" and delivery.never_delivered)
    effect = RELEASED if unseen else OUTCOME_UNKNOWN
    if cause == "shelved":
        if not delivery.never_delivered:
            outcomes.note(step, record_types.NEVER_DELIVERED, execution)
    elif execution.halted:
        outcomes.cancel(step, execution, {"effect": effect})
    elif cause == "circuit_open":
        message = f"the circuit breaker of {node.worker_type} is open, so it was not called"
        _give_up(step, execution, Failure("flowkeel.circuit_open", message, retryable=False), effect)
    elif cause == "timeout":
        limit = node.spec.timeout_ms
        message = f"attempt {execution.attempts} passed the node's timeoutMs of {limit} ms"
        _attempt_failed(step, execution, Failure("flowkeel.attempt_timeout", message, None, True), effect)
    elif execution.chunks or (cause == "lost" and execution.losses >= MAX_REDELIVERIES):
        when = "after its first chunk" if execution.chunks else f"{execution.losses + 1} times"
        failure = Failure("flowkeel.worker_lost", f"the task's worker was lost {when}", None, True)
        _attempt_failed(step, execution, failure, effect)
    else:
        payload = outcomes.about(execution, {"nodeId": node.id, "cause": cause})
        step.emit(record_types.REDELIVERED, payload, node.id, {"effect": effect})
        step.effects.append(run_task(step.state, execution))


def _attempt_failed(step: Step, execution: Execution, failure: Failure, effect: str) -> None:
    retry = execution.node.spec.retry
    # Only a node's own word that it had no effect makes a repeat safe unasked.
    if retry is None and effect == RELEASED and not step.state.program.is_format_1:
        retry = DEFAULT_RETRY
    may_retry = failure.retryable and not (execution.chunks or execution.halted or step.state.ended_by)
    if retry is None or not may_retry or execution.failures + 1 >= retry.max_attempts:
        _give_up(step, execution, failure, effect)
        return
    delay_ms = retry.delay_ms(execution.failures + 1)
    payload = {
        "nodeId": execution.node.id,
        "attempt": execution.attempts,
        "delayMs": delay_ms,
        "lastError": error_payload(failure),
    }
    type = "node.retried" if execution.item is None else record_types.ITEM_RETRIED
    step.emit(type, outcomes.about(execution, payload), execution.node.id, {"effect": effect})
    if not delay_ms:
        attempt_again(step, execution)


def _give_up(step: Step, execution: Execution, failure: Failure, effect: str) -> None:
    private = {"effect": effect, "streamed": True} if execution.chunks else {"effect": effect}
    outcomes.fail(step, execution, failure, private)


def cut(step: Step, execution: Execution) -> None:
    """End an attempt for an immediate pause. It is not a failure, and a resume makes the next."""
    step.effects.append(StopTask(execution.token, abandon=True))
    outcomes.note(step, record_types.PARKED, execution, effect=OUTCOME_UNKNOWN)


def _note_withdrawal(step: Step, token: str) -> None:
    """A task that a pause cut short turns out to have been only queued, so its outcome is known after all."""
    number = ids.number_of_token(token)
    if 0 < number <= len(step.state.ledger):
        execution = step.state.ledger[number - 1].execution
        if execution.cut and execution.cut[0] == token:
            outcomes.note(step, record_types.WITHDRAWN, execution)


def apply_next_attempt(state: RunState, execution: Execution, at_ms: int) -> None:
    stop_waiting(state, execution)
    execution.attempts += 1
    execution.losses = 0
    _open_delivery(state, execution, at_ms)


def _open_delivery(state: RunState, execution: Execution, at_ms: int) -> None:
    delivery = Delivery(execution, execution.attempts, at_ms)
    state.ledger.append(delivery)
    execution.token = ids.task_token(state.run_id, len(state.ledger))
    state.tasks[execution.token] = delivery


def _close_delivery(state: RunState, execution: Execution, effect: str, at_ms: int) -> None:
    if effect == OUTCOME_UNKNOWN:
        execution.uncertain, execution.cut = True, None
    if execution.token:
        delivery = state.tasks.pop(execution.token)
        delivery.state, delivery.at_ms = effect, at_ms
        execution.token = ""


@applies("node.retried", record_types.ITEM_RETRIED)
def apply_retried(state: RunState, record: Record) -> None:
    execution = execution_of(state, record)
    _close_delivery(state, execution, record.private["effect"], record.at_ms)
    execution.failures += 1
    execution.last_error = Failure(**record.payload["lastError"])
    set_timer(state, execution, record.at_ms + record.payload["delayMs"])


@applies(record_types.REDELIVERED)
def apply_redelivered(state: RunState, record: Record) -> None:
    execution = execution_of(state, record)
    _close_delivery(state, execution, record.private["effect"], record.at_ms)
    execution.losses += record.payload["cause"] == "lost"
    _open_delivery(state, execution, record.at_ms)


@applies(record_types.NEVER_DELIVERED)
def apply_never_delivered(state: RunState, record: Record) -> None:
    state.tasks[execution_of(state, record).token].never_delivered = True


@applies(record_types.CHUNK)
def apply_chunk(state: RunState, record: Record) -> None:
    execution_of(state, record).chunks = record.payload["index"] + 1


@applies(record_types.PARKED)
def apply_parked(state: RunState, record: Record) -> None:
    execution = execution_of(state, record)
    cut_short = execution.token, execution.uncertain
    _close_delivery(state, execution, record.private.get("effect", RELEASED), record.at_ms)
    if cut_short[0]:
        execution.cut = cut_short
    set_timer(state, execution, None)
    state.parked = state.parked or {}
    state.parked[execution.node.index, execution.item] = execution


@applies(record_types.WITHDRAWN)
def apply_withdrawn(state: RunState, record: Record) -> None:
    execution = execution_of(state, record)
    if execution.cut is not None:
        (token, execution.uncertain), execution.cut = execution.cut, None
        state.ledger[ids.number_of_token(token) - 1].state = RELEASED
