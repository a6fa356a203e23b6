"""What an operator finds downstream about an unknown outcome: it happened, or it did not."""

from typing import Final, NamedTuple

from msgspec.structs import replace

from flowkeel.engine.compensation import facts, inputs
from flowkeel.engine.compensation import state as compensation_state
from flowkeel.engine.compensation.audit import audit_action
from flowkeel.engine.compensation.records import SUBSTITUTED
from flowkeel.engine.compensation.state import NO_COMPENSATION, compensation_of
from flowkeel.engine.state import COMPLETED, OUTCOME_UNKNOWN, RELEASED, Delivery, Execution, RunState
from flowkeel.engine.step import Step
from flowkeel.model.compensation import DISCHARGED
from flowkeel.model.errors import FlowkeelError, conflict
from flowkeel.model.operator import OperatorAction
from flowkeel.model.records import Record
from flowkeel.model.schemas import compile_schema
from flowkeel.model.values import JsonObject, admit, to_text, value_of

FOUND: Final = "outcome-found"  # not named like the other records, since a resume must copy it
KINDS: Final = ("confirm", "dismiss")

_MOST_NAMED: Final = 5


class Doubt(NamedTuple):
    effect_id: str
    node_id: str
    visit: int
    item: int | None
    ordinal: int | None = None
    fact: int | None = None
    of_undo: bool = False


def doubts(state: RunState) -> list[Doubt]:
    """The outcomes that an operator may confirm or dismiss. A confirmed one stays until it is acted on."""
    compensation = state.compensation or NO_COMPENSATION
    if compensation.replayed_id or compensation.successor_id or compensation.disowned:
        return []
    if compensation.terminated:
        held = ((ordinal, compensation.undos[ordinal]) for ordinal in compensation.held)
        return [
            Doubt(compensation.effect_ids[at], it.node_id, it.visit, it.item, at, None, True)
            for at, it in held
        ]
    found = []
    for effect_id, place in facts.places(state).items():
        fact, ordinal = state.effect_facts[place], compensation.ordinals.get(effect_id)
        kind, unknown = facts.classify(state, fact)
        is_own = effect_id not in compensation.holders and effect_id not in compensation.ceded
        is_owed = ordinal is None or compensation.entries[ordinal].state not in DISCHARGED
        if unknown and kind not in ("", "child") and fact.part != facts.COMMITTED and is_own and is_owed:
            found.append(Doubt(effect_id, fact.node_id, fact.visit, fact.item, ordinal, place))
    reused = set((state.reused_effects or {}).values())
    if not state.ending:  # a resume may be running it again
        return [doubt for doubt in found if doubt.effect_id not in reused]
    # A node that declares no effect has no fact, but a resume would still run it again.
    for effect_id, last in {each.execution.effect_id: each for each in state.ledger}.items():
        execution = last.execution
        if effect_id in compensation.findings:
            is_open = compensation.findings[effect_id] is not None and effect_id not in reused
        else:
            is_open = execution.uncertain and last.state != COMPLETED
        if is_open and not execution.node.has_effect:
            found.append(Doubt(effect_id, execution.node.id, execution.visit, execution.item))
    return found


def meant(state: RunState, action: OperatorAction) -> Doubt:
    every = doubts(state)
    named = [
        doubt
        for doubt in every
        if action.ordinal in (None, doubt.ordinal)
        and action.node_id in ("", doubt.node_id)
        and action.effect_id in ("", doubt.effect_id)
    ]
    if len(named) > 1:
        named = [
            each for each in named if each.effect_id not in (state.compensation or NO_COMPENSATION).findings
        ] or named
    if len(named) == 1:
        return named[0]
    choices = ", ".join(f"{doubt.node_id} ({doubt.effect_id})" for doubt in (named or every)[:_MOST_NAMED])
    if named:
        message = f"found {len(named)} unknown outcomes; name one by its node, entry or effect id"
        raise FlowkeelError("validation_error", f"{message}: {choices}")
    raise conflict(f"name one of the run's unknown outcomes: {choices}" if every else "no outcome is unknown")


def take(step: Step, action: OperatorAction) -> None:
    """Check a finding, audit it and record it. A refusal is raised before anything is written."""
    state = step.state
    compensation, doubt = state.compensation or NO_COMPENSATION, meant(state, action)
    if action.kind == "dismiss":
        if not action.justification.strip():
            raise FlowkeelError("validation_error", "a justification is required")
        if doubt.ordinal is None and doubt.fact is not None and _guards_waiver(state, doubt.node_id):
            raise conflict(
                f"for {doubt.node_id} that needs an approval, and so a plan; request the undo first"
            )
        audit_action(step, action)
        if doubt.ordinal is None or doubt.of_undo:  # otherwise its entry's dismissal records it
            step.note(FOUND, [doubt.effect_id, None])
        return

    outputs = _outputs(state, doubt, action)
    undo = None if doubt.ordinal is None or doubt.of_undo else compensation.undos[doubt.ordinal]
    has_compensation = state.program.by_id[doubt.node_id].spec.compensation is not None
    if doubt.fact is not None and has_compensation and not (undo and undo.substitute):
        values, references, problem = inputs.resolve(state, state.effect_facts[doubt.fact], outputs)
        if problem is not None:
            message = f"the undo of {doubt.node_id} cannot run on these outputs: {problem.message}"
            raise FlowkeelError("validation_error", message)
        undo = undo and replace(undo, inputs=values, references=references, problem=None)
    audit_action(step, action)
    step.note(FOUND, [doubt.effect_id, to_text(outputs)])
    if undo is not None:
        step.note(SUBSTITUTED, (doubt.ordinal, replace(undo, outcome_unknown=False)))


def _outputs(state: RunState, doubt: Doubt, action: OperatorAction) -> JsonObject:
    """An undo needs only what it maps. A resume may read any, so then all are held to the node's type."""
    outputs = admit(action.outputs_json or "{}", "the outputs", state.program.limits)
    worker_type, fault = state.program.by_id[doubt.node_id].worker_type, ""
    if not isinstance(outputs, dict):
        fault = ": expected a JSON object, with a key for each port"
    elif doubt.of_undo:
        fault = (
            ": expected none, since in a terminated plan it is the undo that is confirmed" if outputs else ""
        )
    elif worker_type and (action.hold or doubt.ordinal is None):
        schema = compile_schema(state.program.bundle.node_types[worker_type].outputs)
        # A result that is no object stands at the port `output`, and null may be left out.
        if not schema.is_valid(outputs) and (
            violations := schema.violations(value_of(outputs) if outputs else None)
        ):
            first = (violations if outputs.keys() == {"output"} else schema.violations(outputs))[0]
            fault = f"{first.place} of {worker_type}: {first.message}"
    if fault:
        raise FlowkeelError("validation_error", f"the outputs{fault}")
    return dict(outputs)


def _guards_waiver(state: RunState, node_id: str) -> bool:
    declared = state.program.by_id[node_id].spec.compensation
    return state.program.plan.compensation.approval_scope == "all" or bool(
        declared and declared.waive_requires_approval
    )


def found_outputs(state: RunState, execution: Execution) -> str | None:
    """What a resume takes as the result of an execution, in place of running it again."""
    return (state.compensation or NO_COMPENSATION).findings.get(execution.effect_id)


def apply_found(state: RunState, record: Record) -> None:
    effect_id, outputs_json = record.private
    compensation = compensation_of(state)
    compensation.findings[effect_id] = outputs_json
    attempts: list[Delivery | compensation_state.CompensationDelivery] = [
        *(each for each in state.ledger if each.execution.effect_id == effect_id),
        *(each for each in compensation.deliveries if compensation.effect_ids[each.ordinal] == effect_id),
    ]
    unknown = [each for each in attempts if each.state in (OUTCOME_UNKNOWN, COMPLETED)]
    for each in unknown if outputs_json is None else unknown[-1:]:
        each.state = RELEASED if outputs_json is None else COMPLETED
