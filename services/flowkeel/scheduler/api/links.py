"""Calls to the planner and the compensation service."""

from typing import Final

from flowkeel.model.errors import FlowkeelError
from flowkeel.serving.auth import Caller
from flowkeel.serving.relay import Relay
from flowkeel.store.migrations import FORMAT_VERSION
from flowkeel.v1 import internal_pb2, internal_pb2_grpc, workflow_pb2
from flowkeel.v1.compensation_decisions_pb2 import Decision, Question
from flowkeel.wire.channels import Endpoint
from flowkeel.wire.failover_channel import connect

_WORKFLOW_SERVICE: Final = workflow_pb2.DESCRIPTOR.services_by_name["WorkflowService"]
_DECISION_TIMEOUT_S: Final = 10.0


class PlannerLink:
    def __init__(self, endpoint: Endpoint) -> None:
        self._relay = Relay(endpoint)
        self._get_plan = self._relay.forwarder(_WORKFLOW_SERVICE.methods_by_name["GetPlan"])
        self._list_node_types = self._relay.forwarder(_WORKFLOW_SERVICE.methods_by_name["ListNodeTypes"])

    async def get_plan(
        self, tenant: str, request: workflow_pb2.GetPlanRequest
    ) -> workflow_pb2.GetPlanResponse:
        data = await self._get_plan(request.SerializeToString(), Caller(tenant, "scheduler"))
        return workflow_pb2.GetPlanResponse.FromString(data)

    async def node_types_json(self, tenant: str) -> list[str]:
        data = await self._list_node_types(b"", Caller(tenant, "scheduler"))
        return list(workflow_pb2.ListNodeTypesResponse.FromString(data).node_types_json)

    async def close(self) -> None:
        await self._relay.close()


class CompensationLink:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._channel = connect(endpoint)
        self._decide = internal_pb2_grpc.UnwindServiceStub(self._channel).Decide

    async def decide(self, questions: list[Question]) -> list[Decision]:
        request = internal_pb2.DecideRequest(questions=questions, format=FORMAT_VERSION)
        response = await self._decide(request, metadata=self._endpoint.metadata, timeout=_DECISION_TIMEOUT_S)
        if response.format != FORMAT_VERSION:
            raise FlowkeelError("upstream_unavailable", f"{self._endpoint.address} is of another release")
        return list(response.decisions)

    async def close(self) -> None:
        await self._channel.close()
