"""Discovery: what this host implements, in OpenWOP's capability records."""

from importlib.metadata import version
from typing import Any

from flowkeel.model.values import to_text
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.serving.auth import Caller
from flowkeel.v1 import run_pb2


class Capabilities:
    def __init__(self, settings: SchedulerSettings) -> None:
        self._settings = settings

    async def get_capabilities(
        self, request: run_pb2.GetCapabilitiesRequest, caller: Caller
    ) -> run_pb2.GetCapabilitiesResponse:
        settings = self._settings
        retention = {"retentionDays": settings.retention_ms // 86_400_000} if settings.retention_ms else {}
        facets: dict[str, dict[str, Any]] = {
            "compensation": {
                "supported": True,
                "profileVersion": "1",
                "orderingModels": ["reverse-completion", "dependency-graph"],
                "manualIntervention": True,
            },
            "replay": {"modes": ["replay", "branch"]},
            "subWorkflow": {"inputMapping": True},
            "loopback": {},
            "authorization": {},
            "idempotency": {},
            "deadLetter": retention,
            "runList": {"maxPageSize": 1000, "filters": ["workflowId", "status"]},
            "limits": {"maxNodeExecutions": settings.limits.node_executions},
        }
        record = {"status": "stable", "since": "2.0", "witness": "witnessable-gated"}
        return run_pb2.GetCapabilitiesResponse(
            version=version("flowkeel"),
            capabilities_json=to_text({name: record | facet for name, facet in facets.items()}),
            recovery_bound_ms=settings.recovery_bound_ms,
            authentication_required=settings.authentication_required,
        )
