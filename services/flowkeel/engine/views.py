"""A run's state as the API shows it. Only a child's outcome, which goes to its parent, is unmasked."""

from contextlib import suppress

from flowkeel.engine.commands import ChildOutcome
from flowkeel.engine.compensation import hooks
from flowkeel.engine.compensation import views as compensation_views
from flowkeel.engine.executions import inputs
from flowkeel.engine.explain import explain
from flowkeel.engine.lifecycle.status import summary
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.secrets.masking import masked_payload, masked_variables, passed_on, shown
from flowkeel.engine.state import Execution, RunState
from flowkeel.engine.step import Sliced
from flowkeel.model.errors import Failure, FlowkeelError, error_payload
from flowkeel.model.masking import MASK, Secrets
from flowkeel.model.values import decode, to_text, value_of
from flowkeel.v1 import run_pb2
from flowkeel.wire.enums import COMPENSATION_STATUS, EFFECT_STATE, NODE_STATUS, RUN_STATUS
from flowkeel.wire.errors import failure_message
from flowkeel.wire.timestamps import timestamp


def run_message(state: RunState, omit_values: bool = False, node_id: str = "") -> Sliced[run_pb2.Run]:
    program = state.program
    if node_id and node_id not in program.by_id:
        raise FlowkeelError("not_found", f"expected a node of {program.workflow_id}, found no {node_id}")
    message = run_pb2.Run(
        inputs_json=to_text(state.shown_inputs),
        variables_json=to_text(
            shown(state, masked_variables(state, state.variables)) if program.trusted else {}
        ),
        result=None if state.terminal is None else result_message(state),
        interrupts=_open_interrupts(state),
        last_sequence=state.next_sequence - 1,
        principal=state.principal,
        metadata_json="" if state.metadata is None else to_text(state.metadata),
        configurable_json="" if state.options is None else to_text(state.options),
    )
    for node in [program.by_id[node_id]] if node_id else program.nodes:
        yield 4
        message.nodes.append(_node_message(state, node, omit_values))
    return message


def _node_message(state: RunState, node: ProgramNode, omit_values: bool) -> run_pb2.NodeState:
    run = state.nodes[node.index]
    status, reason = explain(state, node)
    execution = run.execution
    error = run.error or (execution.last_error if execution and run.shown_outputs is None else None)
    message = run_pb2.NodeState(
        node_id=node.id,
        type_id=node.type_id,
        status=NODE_STATUS.number[status],
        reason=shown(state, reason),
        visit=run.visit,
        error=None if error is None else failure_message(error),
        started_at=timestamp(execution.started_at_ms if execution else None),
        ended_at=timestamp(run.ended_at_ms),
    )
    if execution is not None:
        message.attempts = execution.attempts
        if execution.child_id:
            message.child_run_ids.append(execution.child_id)
        if not omit_values:
            message.inputs_json = _shown_inputs(state, execution)
    if run.map is not None:
        message.items, message.items_settled = len(run.map.items), len(run.map.results)
        message.child_run_ids.extend(run.map.child_ids)
    if run.shown_outputs is not None and not omit_values:
        message.outputs_json = to_text(run.shown_outputs)
    return message


def _shown_inputs(state: RunState, execution: Execution) -> str:
    """Those of a task or a child. The other core types show what they did in their outputs and events."""
    node, text = execution.node, execution.inputs_json or ""
    if not text and node.stable_inputs and not node.is_map:
        with suppress(FlowkeelError):  # the node failed for the same reason, and shows it
            text = inputs.inputs_json(state, execution)
    if not text or not (node.secret_inputs or state.echoes):
        return text
    given = decode(text)
    return to_text(shown(state, given | {name: MASK for name in node.secret_inputs if name in given}))


def _open_interrupts(state: RunState) -> list[run_pb2.Interrupt]:
    forward = [
        run_pb2.Interrupt(
            interrupt_id=interrupt.id,
            node_id=execution.node.id,
            kind=interrupt.payload["kind"],
            payload_json=to_text(masked_payload(state.echoes or Secrets(), interrupt.payload)),
            requested_at=timestamp(interrupt.requested_at_ms),
        )
        for execution in (state.gates.open.values() if state.gates else ())
        if (interrupt := execution.interrupt) is not None
    ]
    return forward if state.compensation is None else forward + compensation_views.open_interrupts(state)


def _rollup(state: RunState) -> str:
    return "none" if state.compensation is None else summary(state).compensation_status


def result_message(state: RunState) -> run_pb2.RunResult:
    terminal = state.terminal or {}
    message = run_pb2.RunResult(
        run_id=state.run_id,
        status=RUN_STATUS.number[state.terminal_status or summary(state).status],
        outputs_json=to_text(terminal["outputs"]) if "outputs" in terminal else "",
        compensation_status=COMPENSATION_STATUS.number[_rollup(state)],
    )
    if "error" in terminal:
        message.error.CopyFrom(failure_message(Failure(**terminal["error"])))
        message.failed_node_id = terminal.get("failedNodeId", "")
    if "skippedTerminals" in terminal:
        message.skipped_terminals.extend(terminal["skippedTerminals"])
    return message


def child_outcome(state: RunState) -> ChildOutcome:
    terminal = state.terminal or {}
    error = state.stop.error if state.stop and "error" in terminal else None
    results = [each for each in state.program.results if each.id in terminal.get("outputs", ())]
    outputs = {node.id: value_of(passed_on(state, node)) for node in results}
    variables = state.variables if state.program.trusted else {}
    returned = [outputs, variables, error and error_payload(error)]
    return ChildOutcome(
        state.terminal_status,
        outputs,
        variables,
        error,
        tuple(terminal.get("skippedTerminals", ())),
        _rollup(state),
        hooks.has_effects(state),
        state.variable_parts,
        hooks.traits_of(state),
        state.echoes.echoed_in(returned) if state.echoes else (),
        (state.charged, state.loop_rounds),
    )


def effects_message(state: RunState) -> Sliced[run_pb2.GetRunEffectsResponse]:
    """A branch or a resume lists what it inherited too. A replay attempted nothing."""
    message = run_pb2.GetRunEffectsResponse()
    if not state.publishes:
        return message
    for delivery in state.ledger:
        yield 1
        message.effects.add(
            effect_id=delivery.execution.effect_id,
            node_id=delivery.execution.node.id,
            attempt=delivery.attempt,
            state=EFFECT_STATE.number[delivery.state],
            at=timestamp(delivery.at_ms),
        )
    for effect in compensation_views.compensation_effects(state):
        yield 1
        message.effects.append(effect)
    return message
