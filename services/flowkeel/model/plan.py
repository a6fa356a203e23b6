"""The compiled form of a workflow: what to run, in what order, and what to resolve.

A plan is stored, so its shape is part of the stored format. Nodes are named by id throughout.
"""

from hashlib import sha256
from typing import Any, Final, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from flowkeel.model.bindings import Binding, Condition
from flowkeel.model.node_types import NodeType
from flowkeel.model.values import encode, exact_number

TriggerRule = Literal["all_success", "any_success", "none_failed", "all_complete", "any_failed"]
CompensationTrigger = Literal["node-failure", "run-cancel", "cap-breach", "operator-request"]
ALL_COMPENSATION_TRIGGERS: Final[tuple[CompensationTrigger, ...]] = (
    "node-failure",
    "run-cancel",
    "cap-breach",
    "operator-request",
)

PLAN_FORMAT: Final = 2


class Part(Struct, frozen=True, omit_defaults=True, rename="camel", forbid_unknown_fields=True):
    """The encoding that all parts of a plan share."""


class Retry(Part, frozen=True):
    max_attempts: int = 1
    backoff_ms: int = 1000
    multiplier: float = 2.0
    max_backoff_ms: int = 3_600_000

    def delay_ms(self, failed_attempts: int) -> int:
        doublings = min(failed_attempts - 1, 64)
        return int(min(self.backoff_ms * self.multiplier**doublings, self.max_backoff_ms))


DEFAULT_RETRY: Final = Retry(max_attempts=5)  # for an undo, and for a failure that calls itself retryable


class Loopback(Part, frozen=True):
    max_iterations: int
    on_exhausted: Literal["fail", "withdraw"]
    body: tuple[str, ...]  # in plan order, target and source included
    on: str | None = None
    history_input: str | None = None
    effects: Literal["keep", "undo"] | None = None  # of the rounds that are over; unsaid, they are undone


class Edge(Part, frozen=True):
    """A declared or routing edge. Shorthands, branches and `after` are already spelled out as these."""

    source: str
    target: str
    rule: TriggerRule = "all_success"
    id: str | None = None
    condition: Condition | None = None
    branches: tuple[int, ...] | None = None  # a conditional's choices that make it live; -1 is `default`
    source_output: str | None = None
    target_input: str | None = None
    loopback: Loopback | None = None
    then: Literal["fail", "continue"] | None = None  # what the run does after this error route
    guard: tuple[int, ...] | None = None  # the target runs only if this edge, or one of those, is live
    rejoins: bool = False  # an error route straight to a node on the source's own main path


class Read(Part, frozen=True):
    node: str
    required: bool


class Compensation(Part, frozen=True):
    """A node's declared undo, with the workflow's policy already folded in."""

    type_id: str
    inputs: dict[str, Binding]
    retry: Retry
    timeout_ms: int
    requires_approval: bool = False
    waive_requires_approval: bool = False


class CompensationPolicy(Part, frozen=True):
    triggers: tuple[CompensationTrigger, ...] = ALL_COMPENSATION_TRIGGERS
    ordering_model: Literal["reverse-completion", "dependency-graph"] = "reverse-completion"
    exhausted_disposition: Literal["record-outcome", "manual-intervention"] = "record-outcome"
    approval_scope: Literal["declared", "all"] = "declared"
    on_parent_cancel: Literal["continue", "pause", "manual"] = "continue"


class WorkerTask(Part, frozen=True, tag="task"):
    """A node of a worker's type."""


class Builtin(Part, frozen=True, tag="builtin"):
    """A core type that needs only its `type_id` and its resolved parameters."""


class Transform(Part, frozen=True, tag="transform"):
    expression: Binding


class Conditional(Part, frozen=True, tag="conditional"):
    expression: Binding
    whens: tuple[Any, ...]  # `Edge.branches` index into these


class Merge(Part, frozen=True, tag="merge"):
    strategy: Literal["concat", "object_merge", "first", "custom"]
    branches: tuple[str, ...]  # in merge order
    expression: Binding | None = None


class SubWorkflow(Part, frozen=True, tag="subWorkflow"):
    """The child's inputs are the node's own `inputs`, plus `input_mapping` {child: parent variable}."""

    workflow_id: str
    input_mapping: dict[str, str] = field(default_factory=dict)
    output_mapping: dict[str, str] = field(default_factory=dict)
    absorb_failure: bool = False
    propagate_cancellation: bool = True


class Map(Part, frozen=True, tag="map"):
    """Runs a worker type or a workflow per item. The node's inputs, retry and undo apply to each item."""

    items: Binding
    type_id: str | None = None
    workflow_id: str | None = None
    max_parallel: int | None = None
    max_failures: int = 0


Action = WorkerTask | Builtin | Transform | Conditional | Merge | SubWorkflow | Map


class Node(Part, frozen=True):
    id: str
    type_id: str
    action: Action
    name: str | None = None
    config: dict[str, Any] = field(default_factory=dict)  # parameter values; structure is in `action`
    inputs: dict[str, Binding] = field(default_factory=dict)
    reads: tuple[Read, ...] = ()
    disabled: bool = False
    retry: Retry | None = None
    timeout_ms: int | None = None
    compensation: Compensation | None = None
    irreversible: bool = False
    compensate_unknown: bool = False
    sensitive_outputs: tuple[str, ...] = ()


class Variable(Part, frozen=True):
    name: str
    type: Literal["string", "number", "boolean", "object", "array"] | None = None
    required: bool = False
    default: Any | UnsetType = UNSET
    sensitive: bool = False
    format: str | None = None


class Concurrency(Part, frozen=True):
    """At most `limit` runs of the workflow at once for each value of `key`."""

    key: Binding
    limit: int


class Schedule(Part, frozen=True):
    trigger_id: str
    cron: str
    timezone: str = "UTC"
    overlap: Literal["skip", "allow", "queue"] = "skip"
    catch_up: Literal["none", "latest", "all"] = "latest"
    inputs: dict[str, Any] = field(default_factory=dict)


class Plan(Part, frozen=True):
    workflow_id: str
    definition_digest: str
    nodes: tuple[Node, ...]  # in authored order
    edges: tuple[Edge, ...]
    order: tuple[str, ...]  # Kahn's order, ties broken by authored order
    terminals: tuple[str, ...]  # in authored order
    variables: tuple[Variable, ...] = ()
    max_parallel: int | None = None
    timeout_ms: int | None = None
    compensation: CompensationPolicy = field(default=CompensationPolicy(), name="unwind")
    concurrency: Concurrency | None = None
    schedules: tuple[Schedule, ...] = ()
    configurable_schema: dict[str, Any] | None = None
    format: int = 1  # of the release that compiled it. A run keeps the rules that it started under.


class Bundle(Part, frozen=True):
    """All that a run pins at its start: its plan, its children's at any depth, and their node types."""

    plans: dict[str, Plan]
    node_types: dict[str, NodeType]  # those in use, core types that take parameters included


encode_bundle: Final = encode
decode_bundle: Final = msgspec.json.Decoder(Bundle, float_hook=exact_number).decode


def digest_of(data: bytes) -> str:
    return sha256(data).hexdigest()
