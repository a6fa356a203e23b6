"""A child run, started by `core.subWorkflow` or by one item of a map."""

from flowkeel.engine import record_types
from flowkeel.engine.commands import (
    Cancel,
    ChildEnded,
    ChildOutcome,
    ChildRefused,
    ParentEnded,
    Start,
    Tick,
)
from flowkeel.engine.compensation import hooks
from flowkeel.engine.effects import ForgetChild, Send, StartChild
from flowkeel.engine.executions import inputs, outcomes
from flowkeel.engine.lifecycle import budgets
from flowkeel.engine.nodes.behaviour import Behaviour, runs
from flowkeel.engine.program import ProgramNode
from flowkeel.engine.secrets import secret_parts
from flowkeel.engine.state import OUTCOME_UNKNOWN, SKIPPED, Execution, RunState
from flowkeel.engine.step import Step, handles
from flowkeel.model import core_types, ids
from flowkeel.model.errors import Failure, error_payload
from flowkeel.model.limits import exceeded
from flowkeel.model.plan import SubWorkflow
from flowkeel.model.records import Record
from flowkeel.model.values import ABSENT, JsonObject, decode


@runs(core_types.SUB_WORKFLOW)
class ChildWorkflow(Behaviour):
    acts_outside = True

    def start(self, step: Step, node: ProgramNode, item: int | None) -> None:
        state = step.state
        limits = state.program.limits
        # Only the child would find that an input is missing, and by then it is too late to skip.
        after_a_skip = any(state.nodes[link.source].status == SKIPPED for link in node.incoming)
        if after_a_skip and (reason := inputs.reason_to_skip(state, node, item)):
            outcomes.skip(step, node, *reason, item)
            return
        if state.depth >= limits.child_depth:
            raise exceeded("the depth of child runs", "child_depth", limits.child_depth, state.depth + 1)
        mapped = {
            name: state.variables[variable]
            for name, variable in _settings(node).input_mapping.items()
            if variable in state.variables
        }
        text = step.measure(mapped | inputs.bound(state, node, item), "the child's inputs")
        execution = outcomes.begin(step, node, item, text)
        budgets.lend(step, execution)
        step.effects.append(start_child(state, execution))

    def stop(self, step: Step, execution: Execution, spare_tasks: bool) -> None:
        """A stopped child is awaited, so that its effects are known."""
        outcomes.note(step, record_types.HALTED, execution)
        step.effects.append(stop_child(step.state, execution))

    def waits_for(self, state: RunState, execution: Execution) -> tuple[str, str]:
        return "child", f"waits for its child run {execution.child_id}"

    def apply_start(self, state: RunState, execution: Execution, record: Record) -> None:
        execution.child_id = ids.child_run_id(
            state.author_id, execution.node.id, execution.visit, execution.item
        )
        state.children = state.children or {}
        state.children[execution.child_id] = execution

    def apply_end(self, state: RunState, execution: Execution, record: Record, completed: bool) -> None:
        private = record.private or {}
        execution.uncertain |= private.get("effect") == OUTCOME_UNKNOWN
        if execution.child_id and state.children is not None:
            del state.children[execution.child_id]
            if not state.program.is_format_1:
                budgets.close_loan(state, execution.child_id, private.get("spent"))


def _settings(node: ProgramNode) -> SubWorkflow:
    action = node.spec.action
    return action if isinstance(action, SubWorkflow) else SubWorkflow(node.child_workflow or "")


def start_child(state: RunState, execution: Execution) -> StartChild:
    settings, text = _settings(execution.node), execution.inputs_json or ""
    given = decode(text) if settings.input_mapping or execution.secret_parts or state.echoes else {}
    start = Start(
        settings.workflow_id,
        text,
        state.principal,
        state.program.digest,
        parent_id=state.run_id,
        depth=state.depth + 1,
        unset=tuple(name for name in settings.input_mapping if name not in given),
        traceparent=state.traceparent,
        tracestate=state.tracestate,
        echoes=state.echoes.echoed_in(given) if state.echoes else (),
        held_slots=(*state.held_slots, state.slot[0]) if state.slot else state.held_slots,
        limits=state.program.pinned,
        allowance=budgets.first_allowance(state, execution.child_id),
        secret_parts=execution.secret_parts
        and {
            name: secret_parts.held_by(given.get(name), each) for name, each in execution.secret_parts.items()
        },
    )
    return StartChild(execution.child_id, start)


def stop_child(state: RunState, execution: Execution) -> Send:
    if not _settings(execution.node).propagate_cancellation:
        # A tick changes nothing, and is answered once the child exists. Only this run can start it.
        return Send(execution.child_id, Tick(), key=execution.child_id)
    items = state.nodes[execution.node.index].map
    if state.stop is None and state.ended_by and not (items and items.verdict):
        return Send(execution.child_id, ParentEnded())
    return Send(execution.child_id, Cancel("parent-cancelled", parent_id=state.run_id))


def let_go(step: Step, execution: Execution) -> None:
    """The child runs on by itself, so it may yet have effects."""
    step.effects.append(ForgetChild(execution.child_id))
    may_have = hooks.declares_effects(step.state.program.bundle, execution.node.child_workflow or "")
    child = {"status": "running", "rollup": "none", "hasEffects": may_have}
    outcomes.cancel(step, execution, {"effect": OUTCOME_UNKNOWN, "child": child})


def _release(step: Step, child_id: str) -> Execution | None:
    execution = (step.state.children or {}).get(child_id)
    if execution is not None:
        step.effects.append(ForgetChild(child_id))
    return execution


@handles(ChildRefused)
def refused(step: Step, command: ChildRefused) -> None:
    if (execution := _release(step, command.child_id)) is not None:
        failure = command.failure
        message = f"{execution.node.child_workflow} could not start: {failure.message}"
        outcomes.fail(
            step,
            execution,
            Failure(failure.code, message, failure.details, retryable=False),
            {"spent": [0, 0]},
        )


@handles(ChildEnded)
def ended(step: Step, command: ChildEnded) -> None:
    execution, outcome = _release(step, command.child_id), command.outcome
    if execution is None:
        return
    child = {
        "status": outcome.status,
        "rollup": outcome.compensation_status,
        "hasEffects": outcome.has_effects,
        "traits": list(outcome.traits),
    }
    private = {"child": child, "spent": list(outcome.spent)}
    outcomes.note_echoes(step, execution, outcome.echoes)
    outputs: JsonObject = {"childRunId": command.child_id, "childStatus": outcome.status}
    if outcome.status == "completed" and execution.item is not None:
        outcomes.complete(step, execution, {"output": outcome.outputs}, private)
    elif outcome.status == "completed":
        for name, variable in _settings(execution.node).output_mapping.items():
            parts = (outcome.secret_parts or {}).get(variable, ())
            outcomes.assign(step, execution, name, outcome.variables.get(variable, ABSENT), parts)
        outputs["childOutputs"] = outcome.outputs
        if outcome.skipped_terminals:
            outputs["childSkippedTerminals"] = list(outcome.skipped_terminals)
        outcomes.complete(step, execution, outputs, private)
    elif execution.halted and not _failed_while_ending(step.state, outcome):
        outcomes.cancel(step, execution, private)
    elif _settings(execution.node).absorb_failure:
        if outcome.error is not None:
            outputs["childError"] = error_payload(outcome.error)
        outcomes.complete(step, execution, outputs, private)
    else:
        outcomes.fail(step, execution, _failure(execution, outcome), private)


def _failed_while_ending(state: RunState, outcome: ChildOutcome) -> bool:
    """After a `core.end`, a child's failure counts as a task's would."""
    return outcome.error is not None and state.stop is None and state.ended_by != ""


def _failure(execution: Execution, outcome: ChildOutcome) -> Failure:
    details = {"childRunId": execution.child_id, "childStatus": outcome.status}
    child = f"the child run of {execution.node.child_workflow}"
    if outcome.error is None:
        return Failure("flowkeel.child_cancelled", f"{child} was cancelled", details, retryable=False)
    details["childErrorCode"] = outcome.error.code
    return Failure("flowkeel.child_failed", f"{child} failed: {outcome.error.message}", details, False)
