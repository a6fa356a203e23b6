"""A scheduler's calls to a planner in its own process, with no gRPC between."""

from flowkeel.planner.service import Planner
from flowkeel.serving.auth import Caller
from flowkeel.store.store import Store
from flowkeel.v1.workflow_pb2 import GetPlanRequest, GetPlanResponse, ListNodeTypesRequest


class LocalPlanner:
    def __init__(self, store: Store) -> None:
        self.service = Planner(store)

    async def get_plan(self, tenant: str, request: GetPlanRequest) -> GetPlanResponse:
        return await self.service.get_plan(request, Caller(tenant))

    async def node_types_json(self, tenant: str) -> list[str]:
        response = await self.service.list_node_types(ListNodeTypesRequest(), Caller(tenant))
        return list(response.node_types_json)
