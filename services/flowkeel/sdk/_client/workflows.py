"""Definitions, plans and the catalogue of node types."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from flowkeel.model.errors import FlowkeelError, Issue
from flowkeel.model.node_types import NodeType
from flowkeel.sdk._client.base import ClientBase
from flowkeel.sdk._connection import MAX_VALUE_BYTES, too_large
from flowkeel.sdk._json import json_text
from flowkeel.sdk._nodes import AnyNode, declarations_json
from flowkeel.sdk._results import Document, Page, PinnedPlan, Workflow, WorkflowVersion
from flowkeel.v1 import workflow_pb2
from flowkeel.wire.errors import issue_of

Definition = Mapping[str, Any] | str | PathLike[str] | Document


def _document(definition: Definition) -> workflow_pb2.Document:
    if isinstance(definition, Document):
        return workflow_pb2.Document(name=definition.name, text=definition.text)
    if isinstance(definition, Mapping):
        return workflow_pb2.Document(text=json_text(dict(definition), "the definition"))
    path = Path(definition)
    if "\n" in str(path):
        message = "expected the path of a definition, found its text; pass that as Document(name, text)"
        raise FlowkeelError("validation_error", message)
    try:
        if path.stat().st_size > MAX_VALUE_BYTES:
            raise too_large(str(path), path.stat().st_size)
        return workflow_pb2.Document(name=str(path), text=path.read_text("utf-8-sig"))
    except OSError as error:
        raise FlowkeelError("validation_error", f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise FlowkeelError("validation_error", f"{path}: expected UTF-8 text, found other bytes") from None


def _describe(issue: Issue) -> str:
    place = ":".join(str(part) for part in (issue.document, issue.line) if part)
    return "  " + ": ".join(part for part in (place, issue.path, issue.message) if part)


class WorkflowCalls(ClientBase):
    async def register(
        self, *definitions: Definition, nodes: Iterable[AnyNode | NodeType] = ()
    ) -> list[WorkflowVersion]:
        """Store all the definitions (dicts, paths or Documents) and node types, or none.

        A refusal's `issues` lists every fault.
        """
        request = workflow_pb2.RegisterWorkflowsRequest(
            documents=map(_document, definitions), node_types_json=declarations_json(nodes)
        )
        try:
            response = await self._call(self._stubs.workflows.RegisterWorkflows, request)
        except FlowkeelError as refusal:
            if refusal.details.get("issueCount", 0) > len(refusal.issues):  # a status holds only so many
                refusal.issues = (
                    await self._issues(request.documents, request.node_types_json) or refusal.issues
                )
            if refusal.issues:
                refusal.add_note("\n".join(map(_describe, refusal.issues)))
            raise
        return self._read.all(WorkflowVersion, response.versions)

    async def validate(
        self, *definitions: Definition, nodes: Iterable[AnyNode | NodeType] = ()
    ) -> list[Issue]:
        """What `register` would refuse. Stores nothing."""
        return await self._issues(map(_document, definitions), declarations_json(nodes))

    async def _issues(self, documents: Iterable[workflow_pb2.Document], types: Iterable[str]) -> list[Issue]:
        request = workflow_pb2.ValidateWorkflowsRequest(documents=documents, node_types_json=types)
        response = await self._call(self._stubs.workflows.ValidateWorkflows, request)
        return [issue_of(issue) for issue in response.issues]

    async def get_workflow(self, workflow_id: str, *, digest: str | None = None) -> Workflow:
        """The version with that digest, or the latest."""
        request = workflow_pb2.GetWorkflowRequest(workflow_id=workflow_id, digest=digest or "")
        return self._read.one(Workflow, await self._call(self._stubs.workflows.GetWorkflow, request))

    async def list_workflows(
        self, *, page_size: int = 100, page_token: str | None = None
    ) -> Page[WorkflowVersion]:
        request = workflow_pb2.ListWorkflowsRequest(page_size=page_size, page_token=page_token or "")
        response = await self._call(self._stubs.workflows.ListWorkflows, request)
        return self._read.page(WorkflowVersion, response.workflows, response.next_page_token)

    async def list_workflow_versions(
        self, workflow_id: str, *, page_size: int = 100, page_token: str | None = None
    ) -> Page[WorkflowVersion]:
        request = workflow_pb2.ListWorkflowVersionsRequest(
            workflow_id=workflow_id, page_size=page_size, page_token=page_token or ""
        )
        response = await self._call(self._stubs.workflows.ListWorkflowVersions, request)
        return self._read.page(WorkflowVersion, response.versions, response.next_page_token)

    async def get_plan(self, workflow_id: str | None = None, *, plan_digest: str | None = None) -> PinnedPlan:
        """What a run started now would pin, or with `plan_digest` what an earlier run did."""
        request = workflow_pb2.GetPlanRequest(workflow_id=workflow_id or "", plan_digest=plan_digest or "")
        return self._read.one(PinnedPlan, await self._call(self._stubs.workflows.GetPlan, request))

    async def declare_node_types(self, nodes: Iterable[AnyNode | NodeType]) -> None:
        request = workflow_pb2.DeclareNodeTypesRequest(node_types_json=declarations_json(nodes))
        await self._call(self._stubs.workflows.DeclareNodeTypes, request)

    async def list_node_types(self) -> list[NodeType]:
        response = await self._call(self._stubs.workflows.ListNodeTypes, workflow_pb2.ListNodeTypesRequest())
        return [msgspec.convert(self._read.decode(text), NodeType) for text in response.node_types_json]
