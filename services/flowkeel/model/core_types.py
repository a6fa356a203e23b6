"""The node types that the engine runs itself: the edges each may declare, and the parameters it takes."""

from typing import Any, Final

from msgspec import UNSET

from flowkeel.model.limits import MAX_DURATION_MS
from flowkeel.model.node_types import NodeType, Parameter

NOOP: Final = "core.noop"
IDENTITY: Final = "core.identity"
FAIL: Final = "core.fail"
DELAY: Final = "core.delay"
APPROVAL_GATE: Final = "core.approvalGate"
CLARIFICATION_GATE: Final = "core.clarificationGate"
INTERRUPT: Final = "core.interrupt"
SUB_WORKFLOW: Final = "core.subWorkflow"
INPUT: Final = "core.input"
TRANSFORM: Final = "core.transform"
SET_VARIABLE: Final = "core.setVariable"
CONDITIONAL: Final = "core.conditional"
PARALLEL: Final = "core.parallel"
MERGE: Final = "core.merge"
MAP: Final = "core.map"
OUTPUT: Final = "core.output"
END: Final = "core.end"
COMMIT: Final = "core.commit"
HTTP: Final = "core.http"  # a worker's type, though its declaration is built in

GATES: Final = frozenset({APPROVAL_GATE, CLARIFICATION_GATE, INTERRUPT})
APPROVAL_ACTIONS: Final = ("accept", "reject", "refine", "edit-accept", "ask")

WORKER_SHORTHANDS: Final = frozenset({"next", "onError"})

# Every type that the engine runs itself, with the edge shorthands that it reads.
SHORTHANDS: Final[dict[str, frozenset[str]]] = {
    **dict.fromkeys(
        (NOOP, IDENTITY, FAIL, DELAY, APPROVAL_GATE, CLARIFICATION_GATE, INTERRUPT, SUB_WORKFLOW),
        WORKER_SHORTHANDS,
    ),
    **dict.fromkeys((TRANSFORM, SET_VARIABLE, MERGE, MAP), WORKER_SHORTHANDS),
    INPUT: frozenset({"next"}),
    COMMIT: frozenset({"next"}),
    CONDITIONAL: frozenset({"onError"}),
    PARALLEL: frozenset({"after"}),
    OUTPUT: frozenset(),
    END: frozenset(),
}
CORE_TYPES: Final = frozenset(SHORTHANDS)


def _parameter(schema: dict[str, Any] | bool, default: Any = UNSET, *, required: bool = False) -> Parameter:
    return Parameter(schema, default, connectable=True, exposed=True, configurable=True, required=required)


_TEXT: Final = {"type": "string"}
_NAME: Final = {"type": "string", "minLength": 1}
_DURATION: Final = {"type": "integer", "minimum": 0, "maximum": MAX_DURATION_MS}
_PROFILE: Final = Parameter(_TEXT, configurable=True)  # descriptive
_QUESTION: Final = {
    "type": "object",
    "required": ["id", "question"],
    "properties": {"id": _NAME, "question": _NAME, "schema": {"type": ["object", "boolean"]}},
    "additionalProperties": False,
}
_ACTIONS: Final = {
    "type": "array",
    "items": {"enum": list(APPROVAL_ACTIONS)},
    "minItems": 1,
    "uniqueItems": True,
}

_DECLARED: Final = (
    NodeType(NOOP, "Does nothing.", accepts_any=True),
    NodeType(IDENTITY, "Puts each input on the output of the same name.", accepts_any=True),
    NodeType(SET_VARIABLE, "Assigns each input to the variable of the same name.", accepts_any=True),
    NodeType(FAIL, "Fails.", {"code": _parameter(_NAME), "message": _parameter(_TEXT)}),
    NodeType(DELAY, "Waits.", {"delayMs": _parameter(_DURATION | {"type": "number"}, required=True)}),
    NodeType(
        APPROVAL_GATE,
        "Waits for approval.",
        {
            "title": _parameter(_TEXT),
            "description": _parameter(_TEXT),
            "actions": _parameter(_ACTIONS, ["accept", "reject"]),
            "requiredApprovals": _parameter({"type": "integer", "minimum": 1}),
            "rejectionPolicy": _parameter({"enum": ["single-veto", "majority"]}),
            "approversList": _parameter({"type": "array", "items": _NAME, "uniqueItems": True}),
            "artifactId": _parameter(_NAME),
            "artifactType": _parameter(_NAME),
            "artifactData": _parameter(True),
            "timeoutMs": _parameter(_DURATION),
            "onTimeout": _parameter({"enum": ["reject", "approve", "escalate"]}),
            "profile": _PROFILE,
        },
    ),
    NodeType(
        CLARIFICATION_GATE,
        "Waits for answers.",
        {
            "questions": _parameter({"type": "array", "items": _QUESTION, "minItems": 1}, required=True),
            "timeoutMs": _parameter(_DURATION),
            "profile": _PROFILE,
        },
    ),
    NodeType(
        INTERRUPT,
        "Waits for a signal, or for any other interrupt to be resolved.",
        {
            "kind": _parameter(
                {"enum": ["approval", "clarification", "external-event", "custom"]}, required=True
            ),
            "data": _parameter({"type": "object"}, required=True),
            "timeoutMs": _parameter(_DURATION),
            "resumeSchema": _parameter({"type": ["object", "boolean"]}),
            "profile": _PROFILE,
        },
    ),
    NodeType(
        HTTP,
        "Makes an HTTP request.",
        {
            "url": _parameter(_NAME, required=True),
            "method": _parameter({"enum": ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]}, "GET"),
            "query": _parameter(
                {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}}
            ),
            "headers": _parameter({"type": "object", "additionalProperties": _TEXT}),
            "body": _parameter(True),
            "credential": Parameter(_NAME, configurable=True),  # a name that the worker looks up
        },
    ),
)

# The other core types take no parameters: all that they need is in their plan node's `action`.
DECLARATIONS: Final[dict[str, NodeType]] = {node_type.type_id: node_type for node_type in _DECLARED}
