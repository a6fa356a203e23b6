"""`core.merge` and `core.output`: both take the values of the nodes that lead to them."""

from flowkeel.engine.executions import outcomes
from flowkeel.engine.executions.inputs import evaluated
from flowkeel.engine.graph import edges
from flowkeel.engine.lifecycle.ending import check_total
from flowkeel.engine.nodes.behaviour import Behaviour, runs
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.refusals import json_type
from flowkeel.engine.secrets import masking
from flowkeel.engine.state import Execution, RunState
from flowkeel.engine.step import Step
from flowkeel.model import core_types
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.plan import Merge
from flowkeel.model.values import Json, JsonObject, value_of


@runs(core_types.MERGE)
class MergeNode(Behaviour):
    def run(self, step: Step, execution: Execution, parameters: JsonObject) -> None:
        state, node = step.state, execution.node
        action = node.spec.action
        assert isinstance(action, Merge)
        feeders = _feeders(state, node, with_reads=False)
        branches = {node_id: feeders[node_id] for node_id in action.branches if node_id in feeders}
        result: Json = list(branches.values())
        if action.strategy == "first":
            result = result[0] if result else None
        elif action.strategy == "object_merge":
            result = _merged_objects(branches)
            check_total(result.values(), "the node's outputs", state.program.limits)
        else:
            check_total(result, "the merged branches", state.program.limits)
        if action.strategy == "custom":
            scope = state.scope()
            scope.branches = result
            result = evaluated(node, scope)
        outcomes.complete_within_limits(step, execution, {"output": result})


@runs(core_types.OUTPUT)
class OutputNode(Behaviour):
    def run(self, step: Step, execution: Execution, parameters: JsonObject) -> None:
        feeders = _feeders(step.state, execution.node, with_reads=True)
        check_total(feeders.values(), "the node's outputs", step.state.program.limits)
        captured = dict(sorted(feeders.items())) if len(feeders) > 1 else next(iter(feeders.values()), None)
        outcomes.complete_within_limits(step, execution, {"output": captured})


def _merged_objects(branches: JsonObject) -> JsonObject:
    merged: JsonObject = {}
    for node_id, value in branches.items():
        if not isinstance(value, dict):
            message = f"object_merge: expected an object from {node_id}, found {json_type(value)}"
            raise FlowkeelError("validation_error", message)
        merged |= value
    return merged


def _feeders(state: RunState, node: ProgramNode, with_reads: bool) -> JsonObject:
    """The value of each completed node whose edge into this one is live."""
    values = {}
    for link in node.incoming:
        source = state.nodes[link.source]
        if source.shown_outputs is None or not edges.has_settled(state, link):
            continue
        if with_reads if link.edge is None else edges.fires(link, source):
            feeder = state.program.nodes[link.source]
            values[feeder.id] = value_of(masking.passed_on(state, feeder))
    return values
