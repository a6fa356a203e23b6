"""Creating a run: its inputs, its options and its concurrency slot."""

from hashlib import sha256
from typing import Annotated, Any, Final, Literal

import msgspec
from msgspec import Meta, Struct

from flowkeel.engine.commands import Start
from flowkeel.engine.graph import readiness
from flowkeel.engine.lifecycle import budgets
from flowkeel.engine.program import Program
from flowkeel.engine.refusals import check_schema, json_type, refusal, variable_fault
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Step, applies, handles
from flowkeel.expressions.scope import Scope
from flowkeel.model import ids
from flowkeel.model.errors import FlowkeelError, Issue
from flowkeel.model.limits import DEFAULT_LIMITS, MAX_DURATION_MS, Limits, pinned
from flowkeel.model.masking import MASK, Secrets
from flowkeel.model.owner import owner_of
from flowkeel.model.records import Record
from flowkeel.model.values import ABSENT, JsonObject, admit, by_value, encode_canonical

MAX_TAGS: Final = 100
MAX_TAG_CHARACTERS: Final = 256


class _Caps(Struct, rename="camel", forbid_unknown_fields=True):
    recursion_limit: Annotated[int, Meta(ge=1)] | None = None
    run_timeout_ms: Annotated[int, Meta(ge=1, le=MAX_DURATION_MS)] | None = None
    max_loop_iterations: Annotated[int, Meta(ge=1)] | None = None
    escalation_threshold: Any = None


class _Options(Struct, forbid_unknown_fields=True):
    version: Literal[1]
    run: _Caps | None = None
    extensions: dict[str, Any] | None = None
    ai: Any = None
    distillation: Any = None
    budget: Any = None


@handles(Start)
def start(step: Step, command: Start) -> None:
    state = step.state
    if state.record_count:
        return
    program = state.program if command.limits is None else state.program.under(command.limits)
    inputs = admit_object(command.inputs_json, "inputs", program.limits)
    if program.variables:
        _check_inputs(program, inputs)
    owner = owner_of(ids.tenant_of(state.run_id), command.principal)
    payload = {"workflowId": program.workflow_id, "owner": owner, "inputs": inputs}
    if command.tags:
        payload["tags"] = _checked_tags(command.tags)
    if command.metadata_json:
        payload["metadata"] = admit_object(command.metadata_json, "metadata", program.limits)

    private: JsonObject = {}
    # With no plan to say which inputs are sensitive, all may be.
    if hidden := program.secret_variables if program.trusted else inputs:
        private["secrets"] = {name: inputs[name] for name in hidden if name in inputs}
        payload["inputs"] = inputs | dict.fromkeys(private["secrets"], MASK)
    if command.configurable_json:
        private["options"] = checked_options(program, command.configurable_json)
    if program.slot_key:
        key, limit = _plan_slot(state.run_id, program, program.defaults | inputs)
        # A schedule that queues counts against the key too, and waits until it is free.
        # A child runs in the place that its ancestor holds, or each would wait for the other.
        if key not in command.held_slots:
            private["slot"] = [key, 1 if command.slot_key else limit]
    elif command.slot_key:
        private["slot"] = _slot(state.run_id, program, ["schedule", command.slot_key], 1)
    if command.fingerprint:
        private["fingerprint"] = command.fingerprint
    if command.traceparent:
        private["traceparent"] = command.traceparent
    if command.tracestate:
        private["tracestate"] = command.tracestate
    if command.parent_id:
        private |= {"parent": command.parent_id, "depth": command.depth}
    if command.secret_parts:
        private["parts"] = command.secret_parts
    if command.unset:
        private["unset"] = list(command.unset)
    if command.held_slots:
        private["held"] = list(command.held_slots)
    if command.allowance:
        private["allowance"] = list(command.allowance)
    if program.pinned:
        private["limits"] = program.pinned
    if command.echoes:
        private["echoes"] = [list(secret) for secret in command.echoes]
        state.echoes = Secrets()  # this event must be masked before it is applied
        state.echoes.add(command.echoes)
    step.emit("run.started", payload, None, private or None)


def admit_object(text: str, what: str, limits: Limits) -> JsonObject:
    value = admit(text, what, limits) if text else {}
    if not isinstance(value, dict):
        raise FlowkeelError("validation_error", f"{what}: expected a JSON object, found {json_type(value)}")
    return value


def _check_inputs(program: Program, inputs: JsonObject) -> None:
    issues = []
    for name, value in inputs.items():
        variable = program.variables.get(name)
        if variable is None:
            message = f"expected one of the workflow's variables ({', '.join(program.variables)})"
            issues.append(Issue("unknown_field", f"inputs.{name}", f"{message}, found another name"))
        elif fault := variable_fault(variable, value):
            issues.append(Issue("invalid_field", f"inputs.{name}", fault))
        if len(issues) >= 100:
            break
    for name, variable in program.variables.items():
        if variable.required and name not in inputs and name not in program.defaults:
            issues.append(Issue("invalid_field", f"inputs.{name}", "expected a value, found none"))
    if issues:
        raise refusal(issues)


def _checked_tags(tags: tuple[str, ...]) -> list[str]:
    longest = max(map(len, tags))
    if len(tags) > MAX_TAGS:
        raise FlowkeelError("validation_error", f"tags: expected at most {MAX_TAGS}, found {len(tags)}")
    if longest > MAX_TAG_CHARACTERS:
        message = f"tags: expected at most {MAX_TAG_CHARACTERS} characters in each, found {longest}"
        raise FlowkeelError("validation_error", message)
    return list(tags)


def checked_options(program: Program, text: str) -> JsonObject | None:
    options = admit_object(text, "configurable", program.limits)
    if not options:
        return None
    try:
        parsed = msgspec.convert(options, _Options)
    except msgspec.ValidationError as error:
        raise FlowkeelError("validation_error", f"configurable: {error}") from None
    unsupported = {"ai": parsed.ai, "distillation": parsed.distillation, "budget": parsed.budget}
    unsupported["run.escalationThreshold"] = parsed.run and parsed.run.escalation_threshold
    for name, value in unsupported.items():
        if value is not None:
            message = f"configurable.{name} would change how the run behaves, and is not implemented"
            raise FlowkeelError("capability_required", message, details={"requiredCapability": name})
    # Clients send null for what they leave out.
    options = _without_nulls(options)
    if "run" in options:
        options["run"] = _without_nulls(options["run"])
    if program.options_schema is not None:
        check_schema(program.options_schema, options, "configurable")
    return options


def _without_nulls(members: JsonObject) -> JsonObject:
    return {name: value for name, value in members.items() if value is not None}


def _plan_slot(run_id: str, program: Program, inputs: JsonObject) -> list[str | int]:
    assert program.slot_key and program.plan.concurrency
    try:
        key = program.slot_key(Scope(run_id, inputs, inputs, {}))
    except FlowkeelError as error:
        raise FlowkeelError("validation_error", f"the concurrency key: {error.message}") from None
    if key is ABSENT:
        raise FlowkeelError("validation_error", "expected inputs that give a concurrency key, found none")
    return _slot(run_id, program, ["key", by_value(key)], program.plan.concurrency.limit)


def _slot(run_id: str, program: Program, key: list[Any], limit: int) -> list[str | int]:
    return [sha256(encode_canonical([ids.tenant_of(run_id), program.workflow_id, key])).hexdigest(), limit]


@applies("run.started", needs_plan=False)
def apply_started(state: RunState, record: Record) -> None:
    program, payload = state.program, record.payload
    if program.pinned or (record.private is not None and "limits" in record.private):
        # Format 1 recorded no limits, so its runs get the defaults, or this scheduler's if they are higher.
        unrecorded = pinned(program.limits, DEFAULT_LIMITS) if program.is_format_1 else {}
        program = state.program = program.under((record.private or {}).get("limits", unrecorded))
    state.created_at_ms = record.at_ms
    state.author_id = state.author_id or state.run_id
    state.principal = payload["owner"]["subject"]["subjectId"]
    state.tags = tuple(payload.get("tags", ()))
    state.metadata = payload.get("metadata")
    state.inputs, state.shown_inputs = record.real_payload()["inputs"], payload["inputs"]
    state.budget, state.timeout_ms = program.limits.node_executions, program.plan.timeout_ms or None
    if program.defaults:
        state.inputs = program.defaults | state.inputs
    if record.private is not None:
        _take_private_start(state, record.private)
    state.variables = state.inputs
    readiness.open_graph(state)


def _take_private_start(state: RunState, private: JsonObject) -> None:
    state.parent_id, state.depth = private.get("parent", ""), private.get("depth", 0)
    state.traceparent, state.tracestate = private.get("traceparent", ""), private.get("tracestate", "")
    if "echoes" in private:
        state.echoes = Secrets()
        state.echoes.add(private["echoes"])
    if "secrets" in private:
        state.inputs = state.inputs | private["secrets"]
    state.input_parts = state.variable_parts = private.get("parts")
    if "unset" in private:
        state.inputs = {name: value for name, value in state.inputs.items() if name not in private["unset"]}
    take_request(state, private)


def take_request(state: RunState, private: JsonObject) -> None:
    """What both a start and a fork fix for the run that they create."""
    if "limits" in private:
        state.program = state.program.under(private["limits"])
    state.held_slots = tuple(private.get("held", ()))
    state.fingerprint = private.get("fingerprint", "")
    slot = private.get("slot")
    state.slot = None if slot is None else (slot[0], slot[1])
    state.admitted = slot is None
    state.options = private.get("options")
    caps = (state.options or {}).get("run", {})
    most = state.program.limits.node_executions
    state.budget, state.round_budget = (
        min(most, caps.get("recursionLimit", most)),
        caps.get("maxLoopIterations"),
    )
    budgets.take_allowance(state, private.get("allowance"))
    state.timeout_ms = min(
        filter(None, (state.program.plan.timeout_ms, caps.get("runTimeoutMs"))), default=None
    )
