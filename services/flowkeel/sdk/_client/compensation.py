"""What operators use to inspect and recover a run's compensation."""

from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

from flowkeel.sdk._client.base import ClientBase
from flowkeel.sdk._client.runs import fresh_id
from flowkeel.sdk._json import json_text
from flowkeel.sdk._results import AuditEntry, Compensation, Page, RunSummary
from flowkeel.v1 import compensation_pb2 as messages


class ActionOptions(TypedDict, total=False):
    justification: str  # kept in the audit trail; required to skip or dismiss
    plan_version: int | None  # refuse the action unless the plan is still this version
    request_id: str | None  # a repeat changes nothing; by default each call has its own


def _context(
    run_id: str, *, justification: str = "", plan_version: int | None = None, request_id: str | None = None
) -> messages.ActionContext:
    return messages.ActionContext(
        run_id=run_id,
        justification=justification,
        plan_version=plan_version or 0,
        request_id=request_id or fresh_id(),
    )


class CompensationCalls(ClientBase):
    """Each action returns the compensation as it then stands. `ordinal` chooses among several entries."""

    async def list_owed(
        self, *, workflow_id: str | None = None, page_size: int = 100, page_token: str | None = None
    ) -> Page[RunSummary]:
        """Runs whose compensation is unfinished, held or partial."""
        request = messages.ListOwedRequest(
            workflow_id=workflow_id or "", page_size=page_size, page_token=page_token or ""
        )
        response = await self._call(self._stubs.compensation.ListOwed, request)
        return self._read.page(RunSummary, response.runs, response.next_page_token)

    async def get_compensation(self, run_id: str) -> Compensation:
        request = messages.GetCompensationRequest(run_id=run_id)
        return await self._compensation(self._stubs.compensation.GetCompensation, request)

    async def request_compensation(self, run_id: str, **options: Unpack[ActionOptions]) -> Compensation:
        """Undo a run's effects, stopping it first if it is live."""
        request = messages.RequestCompensationRequest(context=_context(run_id, **options))
        return await self._compensation(self._stubs.compensation.RequestCompensation, request)

    async def retry_compensation(
        self, run_id: str, ordinal: int | None = None, **options: Unpack[ActionOptions]
    ) -> Compensation:
        """Try a held or failed entry again, under the same effect id."""
        request = messages.RetryCompensationRequest(context=_context(run_id, **options), ordinal=ordinal)
        return await self._compensation(self._stubs.compensation.RetryCompensation, request)

    async def skip_compensation(
        self, run_id: str, ordinal: int | None = None, **options: Unpack[ActionOptions]
    ) -> Compensation:
        """Waive one entry. Needs a `justification`."""
        request = messages.SkipCompensationRequest(context=_context(run_id, **options), ordinal=ordinal)
        return await self._compensation(self._stubs.compensation.SkipCompensation, request)

    async def substitute_compensation(
        self,
        run_id: str,
        ordinal: int | None = None,
        *,
        type_id: str,
        inputs: Mapping[str, Any] | None = None,
        **options: Unpack[ActionOptions],
    ) -> Compensation:
        """Retry an entry with another node type, in a new plan version that voids earlier approvals."""
        request = messages.SubstituteCompensationRequest(
            context=_context(run_id, **options),
            ordinal=ordinal,
            type_id=type_id,
            inputs_json="" if inputs is None else json_text(inputs, "inputs"),
        )
        return await self._compensation(self._stubs.compensation.SubstituteCompensation, request)

    async def terminate_compensation(self, run_id: str, **options: Unpack[ActionOptions]) -> Compensation:
        """Waive all that is left and close the plan for good."""
        request = messages.TerminateCompensationRequest(context=_context(run_id, **options))
        return await self._compensation(self._stubs.compensation.TerminateCompensation, request)

    async def confirm_effect(
        self,
        run_id: str,
        ordinal: int | None = None,
        *,
        outputs: Mapping[str, Any] | None = None,
        node_id: str = "",
        effect_id: str = "",
        hold: bool = False,
        **options: Unpack[ActionOptions],
    ) -> Compensation:
        """Say that an effect of unknown outcome happened, with these outputs.

        Its undo goes on from them. With `hold` nothing is undone yet, and a resume builds on them.
        """
        request = messages.ConfirmEffectRequest(
            context=_context(run_id, **options),
            ordinal=ordinal,
            node_id=node_id,
            effect_id=effect_id,
            hold=hold,
            outputs_json="" if outputs is None else json_text(outputs, "outputs"),
        )
        return await self._compensation(self._stubs.compensation.ConfirmEffect, request)

    async def dismiss_effect(
        self,
        run_id: str,
        ordinal: int | None = None,
        *,
        node_id: str = "",
        effect_id: str = "",
        hold: bool = False,
        **options: Unpack[ActionOptions],
    ) -> Compensation:
        """Say that an effect of unknown outcome did not happen. Needs a `justification`.

        The rest of the undo goes on. With `hold` it waits, and a resume runs the node again.
        """
        request = messages.DismissEffectRequest(
            context=_context(run_id, **options),
            ordinal=ordinal,
            node_id=node_id,
            effect_id=effect_id,
            hold=hold,
        )
        return await self._compensation(self._stubs.compensation.DismissEffect, request)

    async def list_audit(self, run_id: str) -> list[AuditEntry]:
        request = messages.ListAuditRequest(run_id=run_id)
        return self._read.all(
            AuditEntry, (await self._call(self._stubs.compensation.ListAudit, request)).entries
        )

    async def _compensation(self, method: Any, request: Any) -> Compensation:
        return self._read.one(Compensation, (await self._call(method, request)).compensation)
