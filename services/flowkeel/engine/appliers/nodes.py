"""Appliers of a node's events, and of a map's items'."""

from flowkeel.engine.appliers.executions import close_execution, next_attempt, open_execution
from flowkeel.engine.graph import readiness
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.record_types import NOT_LAUNCHED
from flowkeel.engine.state import CANCELLED, COMPLETED, FAILED, RUNNING, MapRun, NodeRun, RunState
from flowkeel.model import core_types
from flowkeel.model.errors import Failure
from flowkeel.model.limits import exceeded
from flowkeel.model.plan import Map
from flowkeel.model.records import Record
from flowkeel.model.values import ABSENT, Json, JsonObject, encode, value_of


def _node(state: RunState, record: Record) -> tuple[ProgramNode, NodeRun]:
    node = state.program.by_id[record.node_id or ""]
    return node, state.nodes[node.index]


def started(state: RunState, record: Record) -> None:
    node, run = _node(state, record)
    if run.status == RUNNING:
        assert run.execution is not None
        next_attempt(state, run.execution, record.at_ms)
        return
    readiness.start(state, run)
    run.execution = open_execution(state, node, run.visit, None, record)
    if node.is_map and record.private is not NOT_LAUNCHED:
        # A fork's map already has its items, and some results.
        run.map = run.map or MapRun(record.private, list(reversed(range(len(record.private)))))
        state.charged += len(run.map.unstarted)


def completed(state: RunState, record: Record) -> None:
    node, run = _node(state, record)
    run.shown_outputs = record.payload["outputs"]
    outputs = state.outputs[node.id] = real_outputs(record)
    _close(state, run, COMPLETED, outputs, record)
    if node.type_id == core_types.END:
        state.ended_by = node.id
    readiness.settle(state, node, run)


def failed(state: RunState, record: Record) -> None:
    node, run = _node(state, record)
    run.error = Failure(**record.payload["error"])
    run.streamed = "streamed" in (record.private or ())
    state.outputs[node.id] = {"error": record.real_payload()["error"]}
    state.failed = state.failed or {}
    state.failed[node.index] = None
    _close(state, run, FAILED, None, record)
    readiness.find_routes(state, node, run)
    readiness.settle(state, node, run)


def cancelled(state: RunState, record: Record) -> None:
    _, run = _node(state, record)
    run.cause = record.payload["reason"]
    _close(state, run, CANCELLED, None, record)
    state.unsettled -= 1


def skipped(state: RunState, record: Record) -> None:
    node, run = _node(state, record)
    run.cause, run.cause_detail = record.payload["x-cause"], record.payload.get("x-causeNodeId", "")
    run.ended_at_ms = record.at_ms
    readiness.skip(state, node, run)


def real_outputs(record: Record) -> JsonObject:
    outputs: JsonObject = record.real_payload()["outputs"]
    if record.private is None:
        return outputs
    if withheld := record.private.get("withheld"):
        return {port: value for port, value in outputs.items() if port not in withheld}
    secrets: JsonObject = record.private.get("secrets", {})
    return outputs | secrets


def _close(state: RunState, run: NodeRun, status: str, outputs: JsonObject | None, record: Record) -> None:
    assert run.execution is not None
    close_execution(state, run.execution, outputs, record)
    run.status, run.ended_at_ms = status, record.at_ms
    state.running -= 1
    if record.private and "dead" in record.private:
        run.dead_links = frozenset(record.private["dead"])


def variable_changed(state: RunState, record: Record) -> None:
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


def _item(state: RunState, record: Record) -> tuple[ProgramNode, MapRun, int]:
    node, run = _node(state, record)
    assert run.map is not None
    return node, run.map, record.payload["item"]


def item_started(state: RunState, record: Record) -> None:
    node, items, item = _item(state, record)
    if item in items.open:
        next_attempt(state, items.open[item], record.at_ms)
        return
    items.unstarted.pop()
    execution = items.open[item] = open_execution(state, node, state.nodes[node.index].visit, item, record)
    if execution.child_id:
        items.child_ids.append(execution.child_id)


def item_skipped(state: RunState, record: Record) -> None:
    node, items, item = _item(state, record)
    items.unstarted.pop()
    state.charged -= 1
    _add_result(state, node, items, item, None)


def item_completed(state: RunState, record: Record) -> None:
    node, items, item = _item(state, record)
    outputs = real_outputs(record)
    close_execution(state, items.open[item], outputs, record)
    del items.open[item]
    _add_result(state, node, items, item, value_of(outputs))


def item_failed(state: RunState, record: Record) -> None:
    node, items, item = _item(state, record)
    close_execution(state, items.open[item], None, record)
    del items.open[item]
    error = record.real_payload()["error"]
    failure = items.failures[item] = Failure(**error)
    items.streamed |= "streamed" in (record.private or ())
    assert isinstance(node.spec.action, Map)
    if items.verdict is None and (items.streamed or len(items.failures) > node.spec.action.max_failures):
        items.verdict = Failure(failure.code, f"item {item}: {failure.message}", failure.details, False)
    _add_result(state, node, items, item, {"error": error})


def item_cancelled(state: RunState, record: Record) -> None:
    _, items, item = _item(state, record)
    close_execution(state, items.open[item], None, record)
    del items.open[item]


def _add_result(state: RunState, node: ProgramNode, items: MapRun, item: int, value: Json) -> None:
    """The total is known as it grows, so a map whose result cannot be carried stops early."""
    items.results[item] = value
    items.result_bytes += len(encode(value))
    limit = state.program.limits.value_bytes
    if items.verdict is None and items.result_bytes > limit:
        what = f"the result of map {node.id}"
        items.verdict = exceeded(what, "value_bytes", limit, items.result_bytes).as_failure()
