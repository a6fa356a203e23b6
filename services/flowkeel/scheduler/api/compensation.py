"""CompensationService: operators' actions go to the run, which has the compensation service decide them."""

from typing import Any, Final

import msgspec

from flowkeel.engine.commands import Operate
from flowkeel.engine.compensation import views
from flowkeel.model.attention import OWES_UNDO
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.node_types import NodeType
from flowkeel.model.operator import OperatorAction
from flowkeel.model.values import exact_number
from flowkeel.model.wording import clipped
from flowkeel.scheduler.api.controls import Controls, short_text
from flowkeel.scheduler.api.links import PlannerLink
from flowkeel.scheduler.api.queries import Queries
from flowkeel.serving.auth import Caller
from flowkeel.store.rows import RunFilter
from flowkeel.v1 import compensation_pb2 as pb

_decode_node_type: Final = msgspec.json.Decoder(NodeType, float_hook=exact_number).decode


class CompensationService:
    def __init__(self, controls: Controls, queries: Queries, planner: PlannerLink) -> None:
        self._controls = controls
        self._queries = queries
        self._planner = planner
        self.audit_refusal = controls.audit_refusal

    async def list_owed(self, request: pb.ListOwedRequest, caller: Caller) -> pb.ListOwedResponse:
        wanted = RunFilter(caller.tenant, workflow_id=request.workflow_id or None, attention=OWES_UNDO)
        runs, next_token = await self._queries.page(wanted, request.page_size, request.page_token)
        return pb.ListOwedResponse(runs=runs, next_page_token=next_token)

    async def get_compensation(
        self, request: pb.GetCompensationRequest, caller: Caller
    ) -> pb.GetCompensationResponse:
        return pb.GetCompensationResponse(compensation=await self._plan(request.run_id, caller))

    async def list_audit(self, request: pb.ListAuditRequest, caller: Caller) -> pb.ListAuditResponse:
        entries = await self._queries.shown(
            request.run_id, caller, lambda run: views.audit_entries(run.state)
        )
        return pb.ListAuditResponse(entries=entries)

    async def request_compensation(
        self, request: pb.RequestCompensationRequest, caller: Caller
    ) -> pb.RequestCompensationResponse:
        await self._controls.check_undoable(request.context.run_id, "compensation.request", caller)
        return pb.RequestCompensationResponse(compensation=await self._act("request", request, caller))

    async def retry_compensation(
        self, request: pb.RetryCompensationRequest, caller: Caller
    ) -> pb.RetryCompensationResponse:
        return pb.RetryCompensationResponse(compensation=await self._act("retry", request, caller))

    async def skip_compensation(
        self, request: pb.SkipCompensationRequest, caller: Caller
    ) -> pb.SkipCompensationResponse:
        return pb.SkipCompensationResponse(compensation=await self._act("skip", request, caller))

    async def terminate_compensation(
        self, request: pb.TerminateCompensationRequest, caller: Caller
    ) -> pb.TerminateCompensationResponse:
        return pb.TerminateCompensationResponse(compensation=await self._act("terminate", request, caller))

    async def substitute_compensation(
        self, request: pb.SubstituteCompensationRequest, caller: Caller
    ) -> pb.SubstituteCompensationResponse:
        caller.check_run_id(request.context.run_id)
        node_types = map(_decode_node_type, await self._planner.node_types_json(caller.tenant))
        node_type = next((each for each in node_types if each.type_id == request.type_id), None)
        if node_type is None:
            message = (
                f"{clipped(request.type_id)!r} is not a registered node type; start a worker that serves it"
            )
            refusal = FlowkeelError("validation_error", message)
            await self.audit_refusal("compensation.substitute", request, caller, refusal)
            raise refusal
        plan = await self._act(
            "substitute", request, caller, substitute=node_type, inputs_json=request.inputs_json
        )
        return pb.SubstituteCompensationResponse(compensation=plan)

    async def confirm_effect(
        self, request: pb.ConfirmEffectRequest, caller: Caller
    ) -> pb.ConfirmEffectResponse:
        plan = await self._settle_outcome("confirm", request, caller, request.outputs_json)
        return pb.ConfirmEffectResponse(compensation=plan)

    async def dismiss_effect(
        self, request: pb.DismissEffectRequest, caller: Caller
    ) -> pb.DismissEffectResponse:
        return pb.DismissEffectResponse(compensation=await self._settle_outcome("dismiss", request, caller))

    async def _settle_outcome(
        self, kind: str, request: Any, caller: Caller, outputs_json: str = ""
    ) -> pb.Compensation:
        which = {
            "node_id": short_text(request.node_id, "node id"),
            "effect_id": short_text(request.effect_id, "effect id"),
        }
        return await self._act(kind, request, caller, outputs_json=outputs_json, hold=request.hold, **which)

    async def _act(self, kind: Any, request: Any, caller: Caller, **particulars: Any) -> pb.Compensation:
        context = request.context
        action = OperatorAction(
            kind,
            caller.principal,
            ordinal=request.ordinal if hasattr(request, "ordinal") and request.HasField("ordinal") else None,
            plan_version=context.plan_version or None,
            justification=short_text(context.justification, "justification"),
            request_id=short_text(context.request_id, "request id") or self._controls.unique_id(),
            **particulars,
        )
        await self._controls.tell(context.run_id, Operate(action), caller)
        return await self._plan(context.run_id, caller)

    async def _plan(self, run_id: str, caller: Caller) -> pb.Compensation:
        return await self._queries.shown(run_id, caller, lambda run: views.compensation_message(run.state))
