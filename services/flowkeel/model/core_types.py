"""Each kind of node that is built in, described once for the planner, the editors' schema and the engine.

What a kind does in a run is in its file under `engine/nodes`.
"""

from typing import Annotated, Any, Final, Literal

from msgspec import UNSET, Meta, Struct, field

from flowkeel.model import plan
from flowkeel.model.limits import MAX_DURATION_MS
from flowkeel.model.node_types import NodeType, Parameter
from flowkeel.model.shapes import Count, Filled, Loopback, Name, Positive, Shape, TypeId, WorkflowId
from flowkeel.model.values import JsonObject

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

APPROVAL_ACTIONS: Final = ("accept", "reject", "refine", "edit-accept", "ask")


class Kind(Struct, frozen=True):
    """A kind takes either `parameters`, which may come from config or inputs, or a `config` of its own."""

    parameters: NodeType | None = None  # plans hold a copy, so a change here is a change of the stored format
    config: type[Shape] | None = None  # structure, which the planner compiles into `action` and edges
    action: type[plan.Action] = plan.Builtin
    outputs: JsonObject | None = None  # their JSON Schema, if that is the same for every node of the kind
    shorthands: tuple[str, ...] = (
        "next",
        "onError",
    )  # without `onError` it cannot fail; with none it is last
    routing: str | None = None  # a hint for an author who wrote a shorthand that it does not have
    aliases: dict[str, str] = field(default_factory=dict)  # other names that a parameter has in config
    is_gate: bool = False  # it asks a question and waits for the answer
    collects: bool = False  # it takes the values of the nodes that lead to it

    @property
    def has_effects(self) -> bool:
        return self.action in (plan.WorkerTask, plan.SubWorkflow, plan.Map)


class NoConfig(Shape):
    """This node type takes no config."""


class TransformConfig(Shape):
    """Computes one value."""

    expression: Filled


class Branch(Shape):
    """Where to go when the expression's result equals `when`."""

    when: Any
    target: Name
    loopback: Loopback | None = None


class ConditionalConfig(Shape):
    """Takes the first branch that matches, else `default`, else none."""

    expression: Filled
    branches: Annotated[list[Branch], Meta(min_length=1)]
    default: Name | None = None


class ParallelConfig(Shape):
    """Starts every branch."""

    branches: Annotated[list[Name], Meta(min_length=1)]


class MergeConfig(Shape):
    """Combines the values of the branches that completed."""

    strategy: Literal["concat", "object_merge", "first", "custom"]
    expression: Filled | None = None


class MapConfig(Shape):
    """Runs a worker's type, or a workflow, once for each item."""

    items: Filled
    type_id: TypeId | None = None
    workflow_id: WorkflowId | None = None
    max_parallel: Positive | None = None
    max_failures: Count = 0


class SubWorkflowConfig(Shape):
    """Runs another workflow and waits for it."""

    workflow_id: WorkflowId
    wait_for_completion: bool = True
    on_child_failure: Literal["fail-parent", "absorb"] = "fail-parent"
    propagate_cancellation: bool = True
    input_mapping: dict[str, Name] | None = None
    output_mapping: dict[str, Name] | None = None


def _object(members: JsonObject, *optional: str, is_open: bool = False) -> JsonObject:
    required = [name for name in members if name not in optional]
    return {"type": "object", "properties": members, "required": required, "additionalProperties": is_open}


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
_NO_OUTPUTS: Final = _object({})
_INTEGER: Final = {"type": "integer"}
_VERDICT: Final = {"action": {"enum": list(APPROVAL_ACTIONS)}, "decidedBy": _TEXT, "decidedAt": _TEXT}
_HEADERS: Final = {"type": "object", "additionalProperties": _TEXT}
ERROR: Final = _object(
    {"code": _TEXT, "message": _TEXT, "details": True, "retryable": {"type": "boolean"}},
    "details",
    "retryable",
)

KINDS: Final[dict[str, Kind]] = {
    NOOP: Kind(NodeType(NOOP, "Does nothing.", accepts_any=True), outputs=_NO_OUTPUTS),
    IDENTITY: Kind(NodeType(IDENTITY, "Puts each input on the output of the same name.", accepts_any=True)),
    SET_VARIABLE: Kind(
        NodeType(SET_VARIABLE, "Assigns each input to the variable of the same name.", accepts_any=True),
        outputs=_NO_OUTPUTS,
    ),
    FAIL: Kind(
        NodeType(FAIL, "Fails.", {"code": _parameter(_NAME), "message": _parameter(_TEXT)}),
        outputs=_object({"error": ERROR}),
    ),
    DELAY: Kind(
        NodeType(DELAY, "Waits.", {"delayMs": _parameter(_DURATION | {"type": "number"}, required=True)}),
        outputs=_object({"waitedMs": _INTEGER}),
        aliases={"durationMs": "delayMs", "ms": "delayMs"},
    ),
    APPROVAL_GATE: Kind(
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
        outputs=_object({"output": _object(_VERDICT, *_VERDICT, is_open=True)}),
        is_gate=True,
    ),
    CLARIFICATION_GATE: Kind(
        NodeType(
            CLARIFICATION_GATE,
            "Waits for answers.",
            {
                "questions": _parameter({"type": "array", "items": _QUESTION, "minItems": 1}, required=True),
                "timeoutMs": _parameter(_DURATION),
                "profile": _PROFILE,
            },
        ),
        is_gate=True,
    ),
    INTERRUPT: Kind(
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
        is_gate=True,
    ),
    HTTP: Kind(
        NodeType(
            HTTP,
            "Makes an HTTP request.",
            {
                "url": _parameter(_NAME, required=True),
                "method": _parameter({"enum": ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]}, "GET"),
                "query": _parameter(
                    {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}}
                ),
                "headers": _parameter(_HEADERS),
                "body": _parameter(True),
                "credential": Parameter(_NAME, configurable=True),  # a name that the worker looks up
            },
        ),
        action=plan.WorkerTask,
        outputs=_object(
            {"status": _INTEGER, "headers": _HEADERS, "body": True, "bodyBase64": _TEXT}, "bodyBase64"
        ),
    ),
    TRANSFORM: Kind(config=TransformConfig, action=plan.Transform),
    CONDITIONAL: Kind(
        config=ConditionalConfig,
        action=plan.Conditional,
        shorthands=("onError",),
        routing="it goes where config.branches and config.default say",
    ),
    PARALLEL: Kind(
        config=ParallelConfig,
        outputs=_NO_OUTPUTS,
        shorthands=("after",),
        routing="it starts config.branches, and after names what follows them",
    ),
    MERGE: Kind(config=MergeConfig, action=plan.Merge, collects=True),
    MAP: Kind(config=MapConfig, action=plan.Map),
    SUB_WORKFLOW: Kind(config=SubWorkflowConfig, action=plan.SubWorkflow),
    INPUT: Kind(config=NoConfig, shorthands=("next",)),
    OUTPUT: Kind(config=NoConfig, shorthands=(), collects=True),
    END: Kind(config=NoConfig, outputs=_NO_OUTPUTS, shorthands=()),
    COMMIT: Kind(config=NoConfig, outputs=_NO_OUTPUTS, shorthands=("next",)),
}
_WORKERS_KIND: Final = Kind(action=plan.WorkerTask)

CORE_TYPES: Final = frozenset(name for name, kind in KINDS.items() if kind.action is not plan.WorkerTask)
DECLARATIONS: Final = {name: kind.parameters for name, kind in KINDS.items() if kind.parameters}


def kind_of(type_id: str) -> Kind:
    return KINDS.get(type_id, _WORKERS_KIND)
