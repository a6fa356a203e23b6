"""What each RPC asks of its caller. A server refuses to take an RPC that is missing here."""

from typing import Final

SCOPES: Final = frozenset({"read", "run", "author", "worker", "approve", "operate"})
SERVICE: Final = "service"  # held only by the service token: no key can be given it

NO_KEY: Final = None
ANY_KEY: Final = SCOPES | {SERVICE}

_READ: Final = frozenset({"read"})
_RUN: Final = frozenset({"run"})
_AUTHOR: Final = frozenset({"author"})
_WORKER: Final = frozenset({"worker"})
_APPROVE: Final = frozenset({"approve"})
_OPERATE: Final = frozenset({"operate"})
_SERVICE: Final = frozenset({SERVICE})

# Any one of an RPC's scopes admits the caller.
REQUIRED: Final[dict[str, dict[str, frozenset[str] | None]]] = {
    "WorkflowService": {
        "RegisterWorkflows": _AUTHOR,
        "ValidateWorkflows": _AUTHOR,
        "GetWorkflow": _READ,
        "ListWorkflows": _READ,
        "ListWorkflowVersions": _READ,
        "GetPlan": _READ,
        "DeclareNodeTypes": _WORKER | _AUTHOR,
        "ListNodeTypes": _READ,
    },
    "RunService": {
        "CreateRun": _RUN,
        "WaitRun": _READ,
        "Batch": ANY_KEY,  # the service checks each call in it
        "GetRun": _READ,
        "ListRuns": _READ,
        "StreamRunEvents": _READ,
        "ListRunEvents": _READ,
        "CancelRun": _RUN,
        "BulkCancelRuns": _RUN,
        "PauseRun": _RUN,
        "ResumeRun": _RUN,
        "RetryRun": _OPERATE,
        "ForkRun": _RUN | _OPERATE,  # the service checks which, by the mode
        "ResolveInterrupt": _APPROVE,
        "SignalRun": _RUN,
        "GetRunEffects": _READ,
        "GetRunAncestry": _READ,
        "RepublishEvents": _OPERATE,
        "GetCapabilities": NO_KEY,
    },
    "WorkerService": {"Work": _WORKER},
    "CompensationService": {
        "ListOwed": _READ,
        "GetCompensation": _READ,
        "RequestCompensation": _OPERATE,
        "RetryCompensation": _OPERATE,
        "SkipCompensation": _OPERATE,
        "SubstituteCompensation": _OPERATE,
        "TerminateCompensation": _OPERATE,
        "ConfirmEffect": _OPERATE,
        "DismissEffect": _OPERATE,
        "ListAudit": _OPERATE,
    },
    "ScheduleService": {"ListSchedules": _READ, "PauseSchedule": _OPERATE, "ResumeSchedule": _OPERATE},
    "KeyService": {
        "CreateKey": _SERVICE,
        "ListKeys": _SERVICE,
        "RevokeKey": _SERVICE,
        "WhoAmI": ANY_KEY,
        "OpenSession": ANY_KEY,
    },
    "UnwindService": {"Decide": _SERVICE},
    "PeerService": {"Exchange": _SERVICE},
}
