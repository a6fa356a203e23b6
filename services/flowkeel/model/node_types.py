"""What a worker declares about a node type. The JSON form of these is the public one."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field


class Parameter(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    schema: dict[str, Any] | bool = True
    default: Any | UnsetType = UNSET
    connectable: bool = False
    exposed: bool = False
    configurable: bool = False
    required: bool = False
    when_missing: Literal["fail", "skip"] = "fail"
    sensitive: bool = False


class CircuitBreaker(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    failures: int
    open_ms: int


class RateLimit(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """At most `count` tasks start in any `per_ms`."""

    count: int
    per_ms: int


class Throttle(Struct, frozen=True, omit_defaults=True, rename="camel", forbid_unknown_fields=True):
    """Limits on a node type's tasks, across all of a tenant's runs and workers."""

    circuit_breaker: CircuitBreaker | None = None
    max_concurrency: int | None = None
    rate_limit: RateLimit | None = None


class NodeType(Struct, frozen=True, omit_defaults=True, rename="camel", forbid_unknown_fields=True):
    type_id: str
    description: str = ""
    parameters: dict[str, Parameter] = field(default_factory=dict)
    accepts_any: bool = False  # undeclared inputs and config reach the node unchecked
    throttle: Throttle | None = None
    outputs: dict[str, Any] | bool = True  # the JSON Schema of a task's result
    sensitive_outputs: tuple[str, ...] = ()  # the ports that a node must mark in `outputSensitivity`
