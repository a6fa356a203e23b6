"""`core.transform` computes one value, and `core.conditional` also chooses a branch by it."""

from flowkeel.engine.executions import outcomes
from flowkeel.engine.executions.inputs import evaluated
from flowkeel.engine.nodes.behaviour import Behaviour, runs
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.state import Execution
from flowkeel.engine.step import Step
from flowkeel.model import core_types, plan
from flowkeel.model.plan import Edge
from flowkeel.model.values import JsonObject, json_equal


@runs(core_types.TRANSFORM, core_types.CONDITIONAL)
class Evaluation(Behaviour):
    def run(self, step: Step, execution: Execution, parameters: JsonObject) -> None:
        outcomes.complete_within_limits(
            step, execution, {"output": evaluated(execution.node, step.state.scope())}
        )

    def takes_edge(self, node: ProgramNode, edge: Edge, outputs: JsonObject) -> bool:
        if edge.branches is None:
            return True
        assert isinstance(node.spec.action, plan.Conditional)
        matching = (n for n, when in enumerate(node.spec.action.whens) if json_equal(when, outputs["output"]))
        return next(matching, -1) in edge.branches
