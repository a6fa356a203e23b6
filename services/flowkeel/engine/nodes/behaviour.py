"""What the engine asks of a kind of node. Each kind overrides only what differs from these defaults."""

from collections.abc import Callable
from typing import ClassVar, Final

from flowkeel.engine import record_types
from flowkeel.engine.executions import inputs, outcomes
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.state import PARAMETER_MISSING, Execution, RunState
from flowkeel.engine.step import Step
from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.parameters import SKIP
from flowkeel.model.plan import Edge
from flowkeel.model.records import Record
from flowkeel.model.values import JsonObject


class Behaviour:
    """One instance serves every run, so whatever a kind must remember goes into a record."""

    acts_outside: ClassVar = False  # its executions get an effect id, and their inputs are kept

    def launch(self, step: Step, node: ProgramNode, item: int | None) -> None:
        """Start a node or a map's item. If that raises, it is skipped or fails."""
        try:
            self.start(step, node, item)
        except FlowkeelError as error:
            begun = step.state.execution_at(node.index, item)
            takes_inputs = begun is None and (item is not None or not node.is_map)
            if takes_inputs and (reason := inputs.reason_to_skip(step.state, node, item)):
                outcomes.skip(step, node, *reason, item)
            else:
                execution = begun or outcomes.begin(step, node, item, record_types.NOT_LAUNCHED)
                outcomes.fail(step, execution, error.as_failure())

    def start(self, step: Step, node: ProgramNode, item: int | None) -> None:
        if (parameters := inputs.resolved(step.state, node, item)) is SKIP:
            outcomes.skip(step, node, PARAMETER_MISSING, item=item)
        else:
            self.run(step, outcomes.begin(step, node, item), parameters)

    def run(self, step: Step, execution: Execution, parameters: JsonObject) -> None:
        """Complete the execution, or leave it waiting for something. A FlowkeelError fails it."""
        outcomes.complete(step, execution, {})

    def on_timer(self, step: Step, execution: Execution) -> None:
        """Its timer is due. This must end the execution, or clear or move the timer."""
        raise NotImplementedError

    def stop(self, step: Step, execution: Execution, spare_tasks: bool) -> None:
        """The run or its map is stopping. After a `core.end`, tasks are spared and may finish."""
        outcomes.cancel(step, execution)

    def replay_unrecorded(self, step: Step, execution: Execution) -> None:
        """In a replay, end an execution that is waiting, and of which the source's log has no outcome."""
        message = f"{execution.node.id} has no outcome in the run that is being replayed"
        outcomes.fail(step, execution, Failure("replay_source_missing", message, retryable=False))

    def waits_for(self, state: RunState, execution: Execution) -> tuple[str, str]:
        """What an open execution waits for: a word of the API's `WaitsFor`, and a sentence for people."""
        return "timer", "waits for its timer"

    def takes_edge(self, node: ProgramNode, edge: Edge, outputs: JsonObject) -> bool:
        """Whether the node chose this edge. The edge's own condition is tested afterwards."""
        return True

    def apply_start(self, state: RunState, execution: Execution, record: Record) -> None:
        """What its start changes in the run's state."""

    def apply_end(self, state: RunState, execution: Execution, record: Record, completed: bool) -> None:
        """What its end changes in the run's state."""


TASK: Final = ""  # stands for the type id of every worker's type
BEHAVIOURS: Final[dict[str, Behaviour]] = {}


def runs(*type_ids: str) -> Callable[[type[Behaviour]], type[Behaviour]]:
    def register(behaviour: type[Behaviour]) -> type[Behaviour]:
        BEHAVIOURS.update(dict.fromkeys(type_ids, behaviour()))
        return behaviour

    return register


def behaviour_of(node: ProgramNode) -> Behaviour:
    return BEHAVIOURS.get(node.type_id) or BEHAVIOURS[TASK]
