"""Opening and closing an execution, whether it is a node's or a map item's."""

from flowkeel.engine import record_types
from flowkeel.engine.compensation import facts
from flowkeel.engine.executions.timers import set_timer, stop_waiting
from flowkeel.engine.nodes.behaviour import Behaviour
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.secrets import secret_parts
from flowkeel.engine.state import (
    Execution,
    RunState,
    execution_key,
)
from flowkeel.engine.step import applies
from flowkeel.model import ids
from flowkeel.model.masking import Secrets
from flowkeel.model.records import PRIVATE, Record
from flowkeel.model.values import JsonObject


def execution_of(state: RunState, record: Record) -> Execution:
    """The open execution that a record is about."""
    item = (record.private if record.sequence == PRIVATE else record.payload).get("item")
    execution = state.execution_at(state.program.by_id[record.node_id or ""].index, item)
    assert execution is not None
    return execution


def open_execution(
    state: RunState, node: ProgramNode, behaviour: Behaviour, item: int | None, record: Record
) -> Execution:
    visit = state.nodes[node.index].visit
    execution = Execution(node, behaviour, visit, item, record.at_ms)
    is_launched = record.private is not record_types.NOT_LAUNCHED
    if behaviour.acts_outside:
        reused = state.reused_effects and state.reused_effects.get(execution_key(node.id, visit, item))
        if reused:
            execution.effect_id, execution.uncertain = reused, True
        else:
            execution.effect_id = ids.effect_id(state.author_id, node.id, visit, item)
        if is_launched:
            execution.inputs_json = record.private
            if node.secret_inputs:
                execution.secret_parts = secret_parts.of_inputs(state, node, node.secret_inputs)
    if is_launched:
        behaviour.apply_start(state, execution, record)
    return execution


def close_execution(
    state: RunState, execution: Execution, outputs: JsonObject | None, record: Record
) -> None:
    """`outputs` is None unless it completed."""
    private = record.private or {}
    execution.behaviour.apply_end(state, execution, record, outputs is not None)
    if execution.due_at_ms is not None or state.parked:
        stop_waiting(state, execution)
    if execution.effect_id and (execution.node.has_effect or "child" in private or state.parent_id):
        facts.add(state, execution, outputs, private.get("child"))


@applies(record_types.ECHOED)
def apply_echoed(state: RunState, record: Record) -> None:
    state.echoes = state.echoes or Secrets()
    state.echoes.add(record.private["secrets"])


@applies(record_types.DELAYED)
def apply_delayed(state: RunState, record: Record) -> None:
    set_timer(state, execution_of(state, record), record.private["due"])


@applies(record_types.HALTED)
def apply_halted(state: RunState, record: Record) -> None:
    execution = execution_of(state, record)
    execution.halted = True
    set_timer(state, execution, record.private.get("due"))


def real_outputs(record: Record) -> JsonObject:
    """The outputs of a completion, with its masks taken off."""
    outputs: JsonObject = record.real_payload()["outputs"]
    if record.private is None:
        return outputs
    if withheld := record.private.get("withheld"):
        return {port: value for port, value in outputs.items() if port not in withheld}
    secrets: JsonObject = record.private.get("secrets", {})
    return outputs | secrets
