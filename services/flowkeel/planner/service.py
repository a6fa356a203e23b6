"""The planner's gRPC face: WorkflowService."""

import re
from typing import Final

import msgspec

from flowkeel.model import shapes
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import DEFAULT_LIMITS, Limits
from flowkeel.model.values import to_text
from flowkeel.planner.reading.documents import Document
from flowkeel.planner.registry import CurrentPlan, Registry, unknown_workflow
from flowkeel.serving.auth import Caller
from flowkeel.store.rows import Version
from flowkeel.store.store import Store
from flowkeel.v1 import workflow_pb2 as pb
from flowkeel.wire.errors import issue_message
from flowkeel.wire.timestamps import timestamp

_DEFAULT_PAGE: Final = 100
_LARGEST_PAGE: Final = 1000
_DIGEST: Final = re.compile(r"[0-9a-f]{64}")


class Planner:
    def __init__(self, store: Store, limits: Limits = DEFAULT_LIMITS) -> None:
        self._catalog = store.catalog
        self._registry = Registry(store.catalog, limits)

    async def register_workflows(
        self, request: pb.RegisterWorkflowsRequest, caller: Caller
    ) -> pb.RegisterWorkflowsResponse:
        versions = await self._registry.register(
            caller.tenant, _documents(request), list(request.node_types_json)
        )
        return pb.RegisterWorkflowsResponse(versions=map(_version_message, versions))

    async def validate_workflows(
        self, request: pb.ValidateWorkflowsRequest, caller: Caller
    ) -> pb.ValidateWorkflowsResponse:
        issues = await self._registry.validate(
            caller.tenant, _documents(request), list(request.node_types_json)
        )
        return pb.ValidateWorkflowsResponse(issues=map(issue_message, issues))

    async def get_workflow(self, request: pb.GetWorkflowRequest, caller: Caller) -> pb.GetWorkflowResponse:
        workflow_id = _workflow_id(request.workflow_id)
        found = await self._catalog.version(
            caller.tenant, workflow_id, request.digest and _digest(request.digest)
        )
        if found is None and request.digest:
            raise FlowkeelError("not_found", f"no version {request.digest} of {workflow_id} is registered")
        if found is None:
            raise unknown_workflow(workflow_id)
        return pb.GetWorkflowResponse(version=_version_message(found[0]), definition_json=found[1].decode())

    async def list_workflows(
        self, request: pb.ListWorkflowsRequest, caller: Caller
    ) -> pb.ListWorkflowsResponse:
        versions, token = await self._catalog.latest(
            caller.tenant, request.page_token, _page(request.page_size)
        )
        return pb.ListWorkflowsResponse(workflows=map(_version_message, versions), next_page_token=token)

    async def list_workflow_versions(
        self, request: pb.ListWorkflowVersionsRequest, caller: Caller
    ) -> pb.ListWorkflowVersionsResponse:
        workflow_id = _workflow_id(request.workflow_id)
        versions, token = await self._catalog.history(
            caller.tenant, workflow_id, request.page_token, _page(request.page_size)
        )
        if not versions and not request.page_token:
            raise unknown_workflow(workflow_id)
        return pb.ListWorkflowVersionsResponse(
            versions=map(_version_message, versions), next_page_token=token
        )

    async def get_plan(self, request: pb.GetPlanRequest, caller: Caller) -> pb.GetPlanResponse:
        if not request.plan_digest:
            digest, data, revision = await self._compiled(request, caller)
            return pb.GetPlanResponse(plan_digest=digest, bundle_json=data.decode(), revision=revision)
        if request.definition_digest:
            raise FlowkeelError(
                "validation_error", "expected one of plan_digest and definition_digest, found both"
            )
        stored = await self._catalog.bundle(caller.tenant, _digest(request.plan_digest))
        if stored is None:
            raise FlowkeelError("not_found", f"no plan has the digest {request.plan_digest}")
        # Damaged bytes are shown too, for whoever looks into a run that is set aside.
        return pb.GetPlanResponse(
            plan_digest=request.plan_digest, bundle_json=stored.decode(errors="replace")
        )

    async def _compiled(self, request: pb.GetPlanRequest, caller: Caller) -> CurrentPlan:
        workflow_id = _workflow_id(request.workflow_id)
        if not request.definition_digest:
            return await self._registry.plan(caller.tenant, workflow_id)
        wanted = pb.GetWorkflowRequest(workflow_id=workflow_id, digest=request.definition_digest)
        version = await self.get_workflow(wanted, caller)
        return await self._registry.preview(caller.tenant, workflow_id, version.definition_json.encode())

    async def declare_node_types(
        self, request: pb.DeclareNodeTypesRequest, caller: Caller
    ) -> pb.DeclareNodeTypesResponse:
        await self._registry.declare(caller.tenant, list(request.node_types_json))
        return pb.DeclareNodeTypesResponse()

    async def list_node_types(
        self, request: pb.ListNodeTypesRequest, caller: Caller
    ) -> pb.ListNodeTypesResponse:
        node_types = await self._registry.node_types(caller.tenant)
        return pb.ListNodeTypesResponse(
            node_types_json=[to_text(node_types[key]) for key in sorted(node_types)]
        )


def _documents(request: pb.RegisterWorkflowsRequest | pb.ValidateWorkflowsRequest) -> list[Document]:
    if not request.documents:
        raise FlowkeelError("validation_error", "documents: expected at least one, found none")
    return [Document(document.name, document.text) for document in request.documents]


def _workflow_id(text: str) -> str:
    """An id that no definition could have is refused here, since it may not even fit a query."""
    if not text:
        raise FlowkeelError("validation_error", "workflow_id: expected a workflow's id, found nothing")
    try:
        msgspec.convert(text, shapes.WorkflowId)
    except msgspec.ValidationError:
        raise unknown_workflow(text) from None
    return text


def _digest(text: str) -> str:
    if not _DIGEST.fullmatch(text):
        raise FlowkeelError("validation_error", "expected a digest of 64 lower-case hexadecimal digits")
    return text


def _page(size: int) -> int:
    return min(size or _DEFAULT_PAGE, _LARGEST_PAGE)


def _version_message(version: Version) -> pb.WorkflowVersion:
    return pb.WorkflowVersion(
        workflow_id=version.workflow_id,
        digest=version.digest,
        name=version.name,
        version=version.label,
        registered_at=timestamp(version.registered_at_ms),
    )
