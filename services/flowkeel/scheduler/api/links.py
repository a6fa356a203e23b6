"""Calls to the planner and the compensation service."""

import asyncio
from typing import Final

import grpc

from flowkeel.model.errors import FlowkeelError
from flowkeel.scheduler.api.streams import BROKEN
from flowkeel.serving.auth import Caller
from flowkeel.serving.relay import Relay
from flowkeel.store.migrations import FORMAT_VERSION
from flowkeel.v1 import internal_pb2, internal_pb2_grpc, workflow_pb2
from flowkeel.v1.compensation_decisions_pb2 import Decision, Question
from flowkeel.wire.channels import Endpoint
from flowkeel.wire.moving import connect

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
    """One stream, opened again after any fault. One request is in flight at a time."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._channel = connect(endpoint)
        self._stream: (
            grpc.aio.StreamStreamCall[internal_pb2.DecideRequest, internal_pb2.DecideResponse] | None
        )
        self._stream = None

    async def decide(self, questions: list[Question]) -> list[Decision]:
        # A stream that was idle may have broken unnoticed, which says nothing of the service.
        if self._stream is not None and (decisions := await self._ask(questions)):
            return decisions
        stub = internal_pb2_grpc.UnwindServiceStub(self._channel)
        self._stream = stub.Decide(metadata=self._endpoint.metadata)
        if decisions := await self._ask(questions):
            return decisions
        address = self._endpoint.address
        raise FlowkeelError(
            "upstream_unavailable",
            f"{address} is not answering, refuses the service token, or is of another release",
        )

    async def close(self) -> None:
        await self._channel.close()

    async def _ask(self, questions: list[Question]) -> list[Decision] | None:
        stream = self._stream
        assert stream is not None
        try:
            async with asyncio.timeout(_DECISION_TIMEOUT_S):
                await stream.write(internal_pb2.DecideRequest(questions=questions, format=FORMAT_VERSION))
                response = await stream.read()
            if isinstance(response, internal_pb2.DecideResponse) and response.format == FORMAT_VERSION:
                return list(response.decisions)
        except (*BROKEN, TimeoutError):
            pass
        stream.cancel()
        self._stream = None
        return None
