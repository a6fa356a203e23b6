"""The shape of a definition as it is written: the one source for the validator and for the JSON Schema."""

from typing import Annotated, Any, Final, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from flowkeel.model.limits import MAX_DURATION_MS
from flowkeel.model.plan import CompensationTrigger, TriggerRule

_MAX_COUNT: Final = 2**31 - 1

# A pattern's `description` finishes the sentence "expected ...". `\Z`, because `$` lets a newline by.
WorkflowId = Annotated[
    str,
    Meta(
        pattern=r"^[a-z][a-z0-9_-]{0,127}\Z",
        description="up to 128 lower-case letters, digits, _ and -, starting with a letter",
    ),
]
Name = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,127}\Z",
        description="a name of up to 128 letters, digits and _ . : -, starting with a letter, a digit or _",
    ),
]
TypeId = Annotated[
    str,
    Meta(
        pattern=r"^[a-z][a-z0-9_-]*(\.[a-z][a-zA-Z0-9_-]*)+\Z",
        max_length=256,
        description="a dotted type id of up to 256 characters, such as shop.charge",
    ),
]
Filled = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0, le=_MAX_COUNT)]
Positive = Annotated[int, Meta(ge=1, le=_MAX_COUNT)]
Milliseconds = Annotated[int, Meta(ge=0, le=MAX_DURATION_MS)]
Timeout = Annotated[int, Meta(ge=1, le=MAX_DURATION_MS)]
Object = dict[str, Any]


class Shape(Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    pass


class StaticBinding(Shape):
    """A value that is never read as a template."""

    type: Literal["static"]
    value: Any


class VariableBinding(Shape):
    """The current value of a variable."""

    type: Literal["variable"]
    variable_name: Name
    optional: bool = False


class ConnectionBinding(Shape):
    """One output of another node."""

    type: Literal["connection"]
    node_id: Name
    output_key: Filled
    optional: bool = False


class ExpressionBinding(Shape):
    """The result of a CEL expression."""

    type: Literal["expression"]
    expression: Filled


AnyBinding = StaticBinding | VariableBinding | ConnectionBinding | ExpressionBinding
BINDINGS: Final[dict[str, type[AnyBinding]]] = {
    "static": StaticBinding,
    "variable": VariableBinding,
    "connection": ConnectionBinding,
    "expression": ExpressionBinding,
}


class Retry(Shape):
    """How often to try, counting the first attempt, and how long to wait in between."""

    max_attempts: Positive | None = None
    backoff_ms: Milliseconds | None = None
    multiplier: Annotated[float, Meta(ge=1, le=1000)] | None = None
    max_backoff_ms: Milliseconds | None = None


class NodeSettings(Shape):
    """How a worker's task is attempted."""

    timeout_ms: Timeout | None = None
    retry: Retry | None = None
    on_unknown_outcome: Literal["hold", "compensate"] = "hold"


class Compensation(Shape):
    """The node type that undoes this node, and what it is given."""

    node_type_id: TypeId
    input_mapping: Object | None = None
    retry: Retry | None = None
    requires_approval: bool = False
    waive_requires_approval: bool | None = None


class ErrorRoute(Shape):
    """The node to run after a failure, and whether the run then fails and undoes, or goes on."""

    run: Name
    then: Literal["fail", "continue"]


class Node(Shape):
    """One step of the workflow."""

    id: Name
    type_id: TypeId
    config: Object | None = None
    inputs: Object | None = None
    next: Name | list[Name] | None = None
    on_error: Name | ErrorRoute | None = None
    after: Name | None = None
    settings: NodeSettings | None = None
    disabled: bool = False
    compensation: Compensation | None = None
    irreversible_effect: bool = False
    output_sensitivity: dict[str, bool] | None = None
    name: str | None = None
    description: str | None = None
    notes: str | None = None
    position: Object | None = None
    output_role: Literal["primary", "secondary"] | None = None
    group_id: str | None = None
    artifact_type: str | None = None
    card_type: str | None = None
    credentials_ref: Any = None
    agent: Any = None


class Condition(Shape):
    """A test of the source's outputs. `left` is a dot path into them."""

    type: Literal["truthy", "falsy", "equals", "notEquals", "contains", "regex", "expression"]
    left: Filled | None = None
    right: Any | UnsetType = UNSET
    expression: Filled | None = None


class Loopback(Shape):
    """Lets an edge close a cycle, a bounded number of times."""

    max_iterations: Positive
    on_exhausted: Literal["fail", "withdraw"] | None = None
    on: Literal["refine"] | None = None
    history_input: Filled | None = None
    effects: Literal["keep", "undo"] | None = None


class Edge(Shape):
    """Lets the target run after the source."""

    source_node_id: Name
    target_node_id: Name
    id: Annotated[str, Meta(min_length=1, max_length=512)] | None = None
    trigger_rule: TriggerRule | None = None
    then: Literal["fail", "continue"] | None = None
    condition: Condition | None = None
    source_output: str | None = None
    target_input: Filled | None = None
    loopback: Loopback | None = None
    label: str | None = None


class Variable(Shape):
    """A run's input, and the state that starts from it."""

    name: Name
    type: Literal["string", "number", "boolean", "object", "array"] | None = None
    required: bool = False
    default_value: Any | UnsetType = UNSET
    sensitive: bool = False
    description: str | None = None
    format: str | None = None


class Trigger(Shape):
    """What starts a run. Only `manual` and `schedule` may be enabled."""

    id: Name
    type: Literal[
        "manual",
        "schedule",
        "webhook",
        "event",
        "artifact",
        "canvas",
        "envelope",
        "command",
        "chat-message",
        "channel-write",
    ]
    enabled: bool = True
    config: Object | None = None
    name: str | None = None
    description: str | None = None
    node_id: str | None = None
    event_type: str | None = None


class ScheduleConfig(Shape):
    """When a `schedule` trigger starts a run, and with which inputs."""

    cron: Annotated[str, Meta(min_length=1, max_length=1024)]
    timezone: Filled = "UTC"
    overlap: Literal["skip", "allow", "queue"] = "skip"
    catch_up: Literal["none", "latest", "all"] = "latest"
    inputs: Object | None = None


class CompensationPolicy(Shape):
    """When and how a run's effects are undone."""

    triggers: Annotated[list[CompensationTrigger], Meta(min_length=1)]
    ordering_model: Literal["reverse-completion", "dependency-graph"] = "reverse-completion"
    profile_version: Literal["1"] = "1"
    retry: Retry | None = None
    timeout_ms: Timeout | None = None
    exhausted_disposition: Literal["record-outcome", "manual-intervention"] = "record-outcome"
    approval_scope: Literal["declared", "all"] = "declared"
    on_parent_cancel: Literal["continue", "pause", "manual"] = "continue"


class Concurrency(Shape):
    """At most `limit` runs at once for each value of the expression `key`, or in all without one."""

    limit: Positive
    key: Filled | None = None


class Settings(Shape):
    """What applies to a whole run."""

    timeout: Milliseconds = 0
    max_retries: Count | None = None
    max_parallel: Positive | None = None
    concurrency: Concurrency | None = None
    compensation: CompensationPolicy | None = None
    log_level: str | None = None
    max_loopback_iterations: Count | None = None


class Definition(Shape):
    """A Flowkeel workflow."""

    id: WorkflowId
    nodes: Annotated[list[Node], Meta(min_length=1)]
    edges: list[Edge] | None = None
    entrypoint: str | UnsetType = UNSET
    variables: list[Variable] | None = None
    triggers: list[Trigger] | None = None
    settings: Settings | None = None
    configurable_schema: Object | None = None
    name: Annotated[str, Meta(max_length=256)] | None = None
    version: Annotated[str, Meta(max_length=256)] | None = None
    description: str | None = None
    metadata: Object | None = None
    type: str | None = None
    is_active: bool | None = None
    status: Literal["active", "inactive", "draft", "archived"] | None = None
    tenant_id: str | None = None
    scope_id: str | None = None
    slug: str | None = None
    groups: Any = None
    defaults: Any = None
    accepts_inherited_artifacts: Any = None
    created_at: str | None = None
    updated_at: str | None = None
    channels: Any = None
    schema: str | None = field(default=None, name="$schema")
