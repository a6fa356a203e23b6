"""How the events that every kind of node writes change a run."""

from flowkeel.engine.appliers.executions import close_execution, open_execution, real_outputs
from flowkeel.engine.graph import readiness
from flowkeel.engine.nodes import task
from flowkeel.engine.nodes.behaviour import behaviour_of
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.state import CANCELLED, COMPLETED, FAILED, RUNNING, NodeRun, RunState
from flowkeel.engine.step import applies
from flowkeel.model.errors import Failure
from flowkeel.model.records import Record
from flowkeel.model.values import ABSENT, JsonObject


def _node(state: RunState, record: Record) -> tuple[ProgramNode, NodeRun]:
    node = state.program.by_id[record.node_id or ""]
    return node, state.nodes[node.index]


@applies("node.started")
def apply_started(state: RunState, record: Record) -> None:
    node, run = _node(state, record)
    if run.status == RUNNING:
        assert run.execution is not None
        task.apply_next_attempt(state, run.execution, record.at_ms)
        return
    readiness.start(state, run)
    run.execution = open_execution(state, node, behaviour_of(node), None, record)


@applies("node.completed")
def apply_completed(state: RunState, record: Record) -> None:
    node, run = _node(state, record)
    run.shown_outputs = record.payload["outputs"]
    outputs = state.outputs[node.id] = real_outputs(record)
    _close(state, run, COMPLETED, outputs, record)
    readiness.settle(state, node, run)


@applies("node.failed")
def apply_failed(state: RunState, record: Record) -> None:
    node, run = _node(state, record)
    run.error = Failure(**record.payload["error"])
    run.streamed = "streamed" in (record.private or ())
    state.outputs[node.id] = {"error": record.real_payload()["error"]}
    state.failed = state.failed or {}
    state.failed[node.index] = None
    _close(state, run, FAILED, None, record)
    readiness.find_routes(state, node, run)
    readiness.settle(state, node, run)


@applies("node.cancelled")
def apply_cancelled(state: RunState, record: Record) -> None:
    _, run = _node(state, record)
    run.cause = record.payload["reason"]
    _close(state, run, CANCELLED, None, record)
    state.unsettled -= 1


@applies("node.skipped")
def apply_skipped(state: RunState, record: Record) -> None:
    node, run = _node(state, record)
    run.cause, run.cause_detail = record.payload["x-cause"], record.payload.get("x-causeNodeId", "")
    run.ended_at_ms = record.at_ms
    readiness.skip(state, node, run)


def _close(state: RunState, run: NodeRun, status: str, outputs: JsonObject | None, record: Record) -> None:
    assert run.execution is not None
    close_execution(state, run.execution, outputs, record)
    run.status, run.ended_at_ms = status, record.at_ms
    state.running -= 1
    if record.private and "dead" in record.private:
        run.dead_links = frozenset(record.private["dead"])


@applies("variable.changed")
def apply_variable_changed(state: RunState, record: Record) -> None:
    name, value = record.payload["name"], record.real_payload().get("next", ABSENT)
    if record.private is not None:
        value = record.private["secret"]
        state.variable_parts = {**(state.variable_parts or {}), name: record.private.get("parts", [])}
    if state.variables is state.inputs:
        state.variables = dict(state.inputs)
    if value is ABSENT:
        del state.variables[name]
    else:
        state.variables[name] = value
