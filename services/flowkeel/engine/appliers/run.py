"""Appliers of what concerns a whole run: its start, its control and its end."""

from flowkeel.engine.appliers import budgets
from flowkeel.engine.graph import readiness
from flowkeel.engine.state import PARENT, RunState, StopCause
from flowkeel.model.errors import Failure
from flowkeel.model.limits import DEFAULT_LIMITS, pinned
from flowkeel.model.masking import Secrets
from flowkeel.model.records import Record
from flowkeel.model.values import JsonObject


def started(state: RunState, record: Record) -> None:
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


def admitted(state: RunState, record: Record) -> None:
    state.admitted = True


def paused(state: RunState, record: Record) -> None:
    state.paused = True


def resumed(state: RunState, record: Record) -> None:
    state.paused = False


def stopping(state: RunState, record: Record) -> None:
    error = record.private.get("error")
    state.stop = StopCause(**{**record.private, "error": error and Failure(**error)})
    state.paused = state.swept = False


def parent_ended(state: RunState, record: Record) -> None:
    state.ended_by, state.paused = PARENT, False


def swept(state: RunState, record: Record) -> None:
    state.swept = True


def yielded(state: RunState, record: Record) -> None:
    state.unfinished = record.private


def continued(state: RunState, record: Record) -> None:
    state.unfinished = None


def ending(state: RunState, record: Record) -> None:
    state.ending = True


def ended(state: RunState, record: Record) -> None:
    state.ending = True
    state.ended_at_ms = record.at_ms
    state.terminal_status = record.type.removeprefix("run.")
    state.terminal = record.payload


def dead_lettered(state: RunState, record: Record) -> None:
    state.dead_letter = True


def resume_reserved(state: RunState, record: Record) -> None:
    state.resumed_by = record.private["fork"]


def resume_confirmed(state: RunState, record: Record) -> None:
    state.dead_letter = False
