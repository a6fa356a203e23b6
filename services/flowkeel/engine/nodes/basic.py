"""The small kinds, which finish in the step that starts them."""

from flowkeel.engine.compensation import hooks
from flowkeel.engine.executions import outcomes
from flowkeel.engine.nodes.behaviour import Behaviour, runs
from flowkeel.engine.refusals import variable_fault
from flowkeel.engine.secrets import secret_parts
from flowkeel.engine.secrets.masking import masked_variables
from flowkeel.engine.state import Execution, RunState
from flowkeel.engine.step import Step
from flowkeel.model import core_types
from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.records import Record
from flowkeel.model.values import JsonObject


@runs(core_types.NOOP, core_types.PARALLEL)
class NoopNode(Behaviour):
    """Its edges are all that it has."""


@runs(core_types.END)
class EndNode(Behaviour):
    def apply_end(self, state: RunState, execution: Execution, record: Record, completed: bool) -> None:
        if completed:
            state.ended_by = execution.node.id


@runs(core_types.COMMIT)
class CommitNode(Behaviour):
    def run(self, step: Step, execution: Execution, parameters: JsonObject) -> None:
        hooks.commit(step, execution.node)
        outcomes.complete(step, execution, {})


@runs(core_types.IDENTITY)
class IdentityNode(Behaviour):
    def run(self, step: Step, execution: Execution, parameters: JsonObject) -> None:
        outcomes.complete_within_limits(step, execution, parameters)


@runs(core_types.INPUT)
class InputNode(Behaviour):
    def run(self, step: Step, execution: Execution, parameters: JsonObject) -> None:
        """A sensitive input is shown as a mask, and is not among what later nodes read."""
        state = step.state
        withheld = [name for name in state.program.secret_variables if name in state.inputs]
        outcomes.complete_within_limits(
            step,
            execution,
            masked_variables(state, state.inputs),
            {"withheld": withheld} if withheld else None,
        )


@runs(core_types.FAIL)
class FailNode(Behaviour):
    def run(self, step: Step, execution: Execution, parameters: JsonObject) -> None:
        message = parameters.get("message", f"the workflow failed itself at {execution.node.id}")
        outcomes.fail(
            step, execution, Failure(parameters.get("code", "flowkeel.node_failed"), message, None, False)
        )


@runs(core_types.SET_VARIABLE)
class SetVariableNode(Behaviour):
    def run(self, step: Step, execution: Execution, parameters: JsonObject) -> None:
        program = step.state.program
        step.measure(parameters, "the node's inputs")
        for name, value in parameters.items():
            if name in program.variables and (fault := variable_fault(program.variables[name], value)):
                raise FlowkeelError("flowkeel.invalid_parameter", f"variable {name}: {fault}")
        parts = secret_parts.of_inputs(step.state, execution.node, program.secret_variables) or {}
        for name, value in parameters.items():
            outcomes.assign(step, execution, name, value, parts.get(name, ()))
        outcomes.complete(step, execution, {})
