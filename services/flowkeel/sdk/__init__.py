"""Flowkeel for Python: write nodes, serve them, and start and follow runs."""

from importlib import import_module
from typing import TYPE_CHECKING

from flowkeel.model.errors import Failure, FlowkeelError, Issue
from flowkeel.model.node_types import CircuitBreaker, NodeType, Parameter, RateLimit
from flowkeel.sdk._hints import Sensitive, SkipIfMissing
from flowkeel.sdk._nodes import Node, node
from flowkeel.sdk._results import (
    Ancestry,
    AuditEntry,
    CancelOutcome,
    Capabilities,
    Compensation,
    CompensationAttempt,
    CompensationEntry,
    Document,
    Effect,
    Event,
    EventPage,
    Identity,
    Interrupt,
    KeptEffects,
    Key,
    NewKey,
    NodeState,
    Page,
    PinnedPlan,
    Run,
    RunHandle,
    RunResult,
    RunSummary,
    Schedule,
    UnknownOutcome,
    Wait,
    Workflow,
    WorkflowVersion,
)
from flowkeel.sdk._task import NodeError, TaskContext
from flowkeel.sdk.loading import load_nodes

if TYPE_CHECKING:
    from flowkeel.sdk._blocking import BlockingClient
    from flowkeel.sdk._client import Client
    from flowkeel.sdk._worker.worker import Worker
    from flowkeel.wire.channels import Tls

__all__ = [
    "Ancestry",
    "AuditEntry",
    "BlockingClient",
    "CancelOutcome",
    "Capabilities",
    "CircuitBreaker",
    "Client",
    "Compensation",
    "CompensationAttempt",
    "CompensationEntry",
    "Document",
    "Effect",
    "Event",
    "EventPage",
    "Failure",
    "FlowkeelError",
    "Identity",
    "Interrupt",
    "Issue",
    "KeptEffects",
    "Key",
    "NewKey",
    "Node",
    "NodeError",
    "NodeState",
    "NodeType",
    "Page",
    "Parameter",
    "PinnedPlan",
    "RateLimit",
    "Run",
    "RunHandle",
    "RunResult",
    "RunSummary",
    "Schedule",
    "Sensitive",
    "SkipIfMissing",
    "TaskContext",
    "Tls",
    "UnknownOutcome",
    "Wait",
    "Worker",
    "Workflow",
    "WorkflowVersion",
    "load_nodes",
    "node",
]

# These load gRPC, which a file of nodes and offline validation do not need.
_ON_FIRST_USE = {
    "BlockingClient": "flowkeel.sdk._blocking",
    "Client": "flowkeel.sdk._client",
    "Worker": "flowkeel.sdk._worker.worker",
    "Tls": "flowkeel.wire.channels",
}

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name):
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_ON_FIRST_USE[name]), name)
