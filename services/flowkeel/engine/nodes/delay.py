"""`core.delay`: waits on a durable timer."""

from math import ceil

from flowkeel.engine.executions import outcomes
from flowkeel.engine.nodes.behaviour import Behaviour, runs
from flowkeel.engine.state import Execution, RunState
from flowkeel.engine.step import Step
from flowkeel.model import core_types
from flowkeel.model.values import JsonObject


@runs(core_types.DELAY)
class Delay(Behaviour):
    def run(self, step: Step, execution: Execution, parameters: JsonObject) -> None:
        delay_ms = ceil(parameters["delayMs"])
        outcomes.wait_until(step, execution, step.now_ms + delay_ms)
        if not delay_ms:
            self.on_timer(step, execution)

    def on_timer(self, step: Step, execution: Execution) -> None:
        outcomes.complete(step, execution, {"waitedMs": _length_ms(execution)})

    replay_unrecorded = on_timer  # its outcome does not depend on the world

    def waits_for(self, state: RunState, execution: Execution) -> tuple[str, str]:
        return "timer", f"waits out a delay of {_length_ms(execution)} ms"


def _length_ms(execution: Execution) -> int:
    assert execution.due_at_ms is not None
    return execution.due_at_ms - execution.started_at_ms
