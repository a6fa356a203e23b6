"""Changing a run's course. Each call can be sent again without acting twice or misreporting the first."""

from collections.abc import Container, Iterable, Mapping
from typing import Any, Final

from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk._client.runs import RunCalls, checked_key, each_of, fresh_id
from flowkeel.sdk._connection import Retries
from flowkeel.sdk._json import json_text
from flowkeel.sdk._messages import enum_number
from flowkeel.sdk._results import CancelOutcome, RunHandle
from flowkeel.v1 import run_pb2
from flowkeel.wire.enums import FORK_MODE, RUN_STATUS
from flowkeel.wire.errors import error_message, error_of

_WRONG_STATE: Final = ("run_terminal", "run_state_conflict")
_EMPTY: Final[Mapping[str, Any]] = {}


def _status_behind(refusal: FlowkeelError) -> str | None:
    return refusal.details.get("runStatus") if refusal.code in _WRONG_STATE else None


class RunControlCalls(RunCalls):
    async def cancel(self, run_id: str, *, reason: str = "", keep_effects: bool = False) -> str:
        """Stop new work, and undo effects if the workflow says so. Returns `cancelling` or `cancelled`.

        With `keep_effects`, an operator ends a run that is set aside at once, and nothing is undone.
        """
        request = run_pb2.CancelRunRequest(run_id=run_id, reason=reason, keep_effects=keep_effects)
        return await self._control(self._stubs.runs.CancelRun, request, leaves=("cancelled",))

    async def _control(self, method: Any, request: Any, leaves: Container[str]) -> str:
        """Send a call whose repeat is refused, and return the run's status.

        If a reply was lost, the refusal may be of our own repeat. It counts as success when the run has one
        of the statuses that the call `leaves`.
        """
        retries = Retries(self._connection)
        try:
            return RUN_STATUS.word[(await self._call(method, request, retries=retries)).status]
        except FlowkeelError as refusal:
            if retries.in_doubt and (status := _status_behind(refusal)) and status in leaves:
                return status
            raise

    async def cancel_many(self, run_ids: Iterable[str], *, reason: str = "") -> list[CancelOutcome]:
        """Cancel any number of runs. One's refusal is in its outcome, and does not stop the rest."""
        wanted = each_of(run_ids)
        outcomes: list[CancelOutcome] = []
        for first in range(0, len(wanted), 100):
            retries = Retries(self._connection)
            request = run_pb2.BulkCancelRunsRequest(run_ids=wanted[first : first + 100], reason=reason)
            response = await self._call(self._stubs.runs.BulkCancelRuns, request, retries=retries)
            for outcome in response.outcomes:
                await self._settle_cancel(outcome, reason, retries.in_doubt)
            outcomes += self._read.all(CancelOutcome, response.outcomes)
        return outcomes

    async def _settle_cancel(
        self, outcome: run_pb2.BulkCancelRunsResponse.Outcome, reason: str, in_doubt: bool
    ) -> None:
        if not outcome.HasField("error"):
            return
        refusal, status = error_of(outcome.error), None
        if outcome.error.retryable:  # its scheduler was lost, and may have taken the cancel first
            in_doubt = True
            try:
                status = await self.cancel(outcome.run_id, reason=reason)
            except FlowkeelError as error:
                refusal = error
        if in_doubt and _status_behind(refusal) == "cancelled":
            status = "cancelled"
        if status is None:
            outcome.error.CopyFrom(error_message(refusal))
        else:
            outcome.status = RUN_STATUS.number[status]
            outcome.ClearField("error")

    async def pause(self, run_id: str, *, reason: str = "", immediate: bool = False) -> str:
        """Start no more nodes. With `immediate`, running attempts are cut short and start again on resume."""
        request = run_pb2.PauseRunRequest(run_id=run_id, reason=reason, immediate=immediate)
        return await self._control(self._stubs.runs.PauseRun, request, leaves=("paused",))

    async def resume(self, run_id: str, *, reason: str = "") -> str:
        """Let a paused run go on. To go on from a failure, `fork` with the mode `resume`."""
        request = run_pb2.ResumeRunRequest(run_id=run_id, reason=reason)
        return await self._control(self._stubs.runs.ResumeRun, request, leaves=RUN_STATUS.number)

    async def retry(self, run_id: str) -> str:
        """Try a run that is set aside again now. Returns its status, or raises with why it still is."""
        response = await self._call(self._stubs.runs.RetryRun, run_pb2.RetryRunRequest(run_id=run_id))
        return RUN_STATUS.word[response.status]

    async def signal(
        self, run_id: str, name: str, payload: object = _EMPTY, *, signal_id: str | None = None
    ) -> bool:
        """Send an external event. Returns False if the run had already seen this `signal_id`."""
        request = run_pb2.SignalRunRequest(
            run_id=run_id,
            name=name,
            payload_json=json_text(payload, "payload"),
            signal_id=checked_key(signal_id, "signal_id") or fresh_id(),
        )
        response = await self._call(self._stubs.runs.SignalRun, request)
        return not (signal_id and response.duplicate)

    async def fork(
        self,
        run_id: str,
        mode: str,
        *,
        from_sequence: int | None = None,
        overlay: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> RunHandle:
        """Make a new run from this one's log. `mode` is `replay`, `branch` or `resume`."""
        request = run_pb2.ForkRunRequest(
            run_id=run_id,
            mode=enum_number(FORK_MODE, mode, "mode"),
            from_sequence=from_sequence,
            overlay_json="" if overlay is None else json_text(overlay, "overlay"),
            idempotency_key=checked_key(idempotency_key, "idempotency_key")
            or ("" if mode == "resume" else fresh_id()),
        )
        fork = await self._call(self._stubs.runs.ForkRun, request)
        existed = fork.already_existed and (bool(idempotency_key) or mode == "resume")
        return RunHandle(fork.run_id, RUN_STATUS.word[fork.status], existed)

    async def resolve(
        self, run_id: str, value: object, *, node_id: str | None = None, interrupt_id: str | None = None
    ) -> str:
        """Answer an open interrupt, as with `{"action": "accept"}`, and return the run's status.

        Name it by `interrupt_id` or `node_id`, or by neither when it is the only one open.
        """
        request = run_pb2.ResolveInterruptRequest(
            run_id=run_id,
            node_id=node_id or "",
            interrupt_id=interrupt_id or await self._open_interrupt(run_id, node_id),
            resume_json=json_text(value, "value"),
            request_id=fresh_id(),
        )
        response = await self._call(self._stubs.runs.ResolveInterrupt, request)
        return RUN_STATUS.word[response.status]

    async def _open_interrupt(self, run_id: str, node_id: str | None) -> str:
        try:
            interrupts = (await self.get_run(run_id, node_id=node_id, omit_node_values=True)).interrupts
        except FlowkeelError as error:
            if error.code == "forbidden" and node_id:  # a key may approve without being able to read
                return ""
            raise
        found = [each.interrupt_id for each in interrupts if node_id in (None, each.node_id)]
        if len(found) == 1:
            return found[0]
        if node_id:
            return ""  # the engine says best why that node cannot be answered
        if not found:
            raise FlowkeelError("interrupt_not_found", f"the run {run_id} has no open interrupt to answer")
        message = f"the run has {len(found)} open interrupts; choose one by its node_id or interrupt_id"
        raise FlowkeelError("validation_error", message)
