"""Keeps echoed secrets out of all that a run shows, while its nodes get the real values.

The planner lets a sensitive value go only to sensitive places, so it gets into plain data in one way: a task
that was given it repeats it. The run then records it among its `echoes`, and masks it wherever it goes next.
"""

from typing import Final

from flowkeel.engine.program import ProgramNode
from flowkeel.engine.state import RunState
from flowkeel.model.masking import MASK, Secrets
from flowkeel.model.records import Record
from flowkeel.model.values import Json, JsonObject

# The members of events' payloads that hold users' data. The keys of an error or a question are ours.
_VALUES: Final = ("inputs", "outputs", "next", "resumeValue", "editedArtifactData", "refineFeedback")
_OBJECTS: Final = ("error", "lastError", "data")


def mask_record(echoes: Secrets, record: Record) -> None:
    masked = masked_payload(echoes, record.payload)
    if record.type == "run.dead-lettered":
        masked["reason"] = echoes.scrub_text(masked["reason"])
    unmasked = {name: value for name, value in record.payload.items() if masked[name] != value}
    if unmasked:
        record.payload, record.unmasked = masked, unmasked


def masked_payload(echoes: Secrets, payload: JsonObject) -> JsonObject:
    masked = dict(payload)
    for name, value in payload.items():
        if name in _VALUES:
            masked[name] = echoes.scrub(value)
        elif name in _OBJECTS:
            masked[name] = {key: echoes.scrub(member) for key, member in value.items()}
    return masked


def shown(state: RunState, value: Json) -> Json:
    """For whatever is shown from a run's state, which holds real values."""
    return value if state.echoes is None else state.echoes.scrub(value)


def passed_on(state: RunState, node: ProgramNode) -> JsonObject:
    """A settled node's outputs as a whole. A sensitive port goes only to whoever names it."""
    outputs, ports = state.outputs[node.id], node.spec.sensitive_outputs
    if not ports:
        return outputs
    hidden = ("output",) if node.is_map else ports
    return {port: value for port, value in outputs.items() if port not in hidden}


def masked_variables(state: RunState, values: JsonObject) -> JsonObject:
    return values | {name: MASK for name in state.program.secret_variables if name in values}
