"""The calls that change a run's course: cancel, pause, resume, retry, fork, answer and signal."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, Final, TypeVar

from flowkeel.engine import commands
from flowkeel.model import ids
from flowkeel.model.errors import FlowkeelError, conflict
from flowkeel.scheduler.api.starts import Starts, fingerprint, keyed_run_id
from flowkeel.scheduler.cluster.requests import Begin, Progress, Retry, Tell, Terminate
from flowkeel.scheduler.replica import Replica
from flowkeel.scheduler.runs.fork_checks import check_not_covered, check_related_runs
from flowkeel.scheduler.runs.loading.run_loader import no_such_run
from flowkeel.scheduler.runs.resume_lookup import find_resume
from flowkeel.serving.auth import Caller
from flowkeel.v1 import run_pb2
from flowkeel.wire.enums import FORK_MODE, RUN_STATUS
from flowkeel.wire.errors import error_message

_BULK_RUNS: Final = 100
_TEXT_LENGTH: Final = 4096

_Result = TypeVar("_Result")


def short_text(text: str, name: str) -> str:
    if len(text) > _TEXT_LENGTH:
        raise FlowkeelError(
            "payload_too_large", f"expected a {name} of up to {_TEXT_LENGTH} characters, found {len(text)}"
        )
    return text


class Controls:
    def __init__(self, replica: Replica, starts: Starts) -> None:
        self._router = replica.router
        self._reader = replica.run_loader
        self._runs = replica.world.store.runs
        self._now_ms = replica.world.now_ms
        self._retention_ms = replica.settings.retention_ms
        self._starts = starts

    def unique_id(self) -> str:
        """A request id for a call that brought none, so that relaying it again cannot act twice."""
        return ids.new_request_id(self._now_ms())

    async def tell(self, run_id: str, command: commands.AnyCommand, caller: Caller) -> Any:
        caller.check_run_id(run_id)
        return await self._router.ask(run_id, Tell([command], from_caller=True))

    async def note_refusal(self, run_id: str, action: str, caller: Caller, refusal: FlowkeelError) -> None:
        with suppress(FlowkeelError):
            await self.tell(run_id, commands.NoteRefusal(caller.principal, action, refusal.code), caller)

    async def check_undoable(self, run_id: str, action: str, caller: Caller) -> None:
        caller.check_run_id(run_id)
        run = await self._reader.existing(run_id)
        await self._audited(check_not_covered(self._reader, run.state), run_id, action, caller)

    async def _audited(self, check: Awaitable[_Result], run_id: str, action: str, caller: Caller) -> _Result:
        """A refusal that the run did not make itself still goes into its audit trail."""
        try:
            return await check
        except FlowkeelError as refusal:
            await self.note_refusal(run_id, action, caller, refusal)
            raise

    async def audit_refusal(self, action: str, request: Any, caller: Caller, refusal: FlowkeelError) -> None:
        """The server calls this when a caller lacks the scope of an RPC that has `audited_as`."""
        await self.note_refusal(getattr(request, "context", request).run_id, action, caller, refusal)

    async def cancel_run(
        self, request: run_pb2.CancelRunRequest, caller: Caller
    ) -> run_pb2.CancelRunResponse:
        cancel = commands.Cancel(short_text(request.reason, "reason"), caller.principal)
        if not request.keep_effects:
            return run_pb2.CancelRunResponse(status=await self._control(request.run_id, cancel, caller))
        caller.check_run_id(request.run_id)
        caller.require("operate")
        status = await self._router.ask(request.run_id, Terminate(cancel.reason, cancel.principal))
        return run_pb2.CancelRunResponse(status=RUN_STATUS.number[status])

    async def bulk_cancel_runs(
        self, request: run_pb2.BulkCancelRunsRequest, caller: Caller
    ) -> run_pb2.BulkCancelRunsResponse:
        if not 1 <= len(request.run_ids) <= _BULK_RUNS:
            found = len(request.run_ids)
            raise FlowkeelError("validation_error", f"expected 1 to {_BULK_RUNS} run ids, found {found}")
        cancel = commands.Cancel(short_text(request.reason, "reason"), caller.principal)
        outcome = run_pb2.BulkCancelRunsResponse.Outcome

        async def cancel_one(run_id: str) -> run_pb2.BulkCancelRunsResponse.Outcome:
            try:
                return outcome(run_id=run_id, status=await self._control(run_id, cancel, caller))
            except FlowkeelError as refusal:
                return outcome(run_id=run_id, error=error_message(refusal))

        return run_pb2.BulkCancelRunsResponse(
            outcomes=await asyncio.gather(*map(cancel_one, request.run_ids))
        )

    async def pause_run(self, request: run_pb2.PauseRunRequest, caller: Caller) -> run_pb2.PauseRunResponse:
        pause = commands.Pause(short_text(request.reason, "reason"), request.immediate)
        return run_pb2.PauseRunResponse(status=await self._control(request.run_id, pause, caller))

    async def resume_run(
        self, request: run_pb2.ResumeRunRequest, caller: Caller
    ) -> run_pb2.ResumeRunResponse:
        resume = commands.Resume(short_text(request.reason, "reason"))
        return run_pb2.ResumeRunResponse(status=await self._control(request.run_id, resume, caller))

    async def retry_run(self, request: run_pb2.RetryRunRequest, caller: Caller) -> run_pb2.RetryRunResponse:
        run_id = request.run_id
        caller.check_run_id(run_id)
        if was_set_aside := await self._router.ask(run_id, Retry()):
            await self.tell(run_id, commands.Tick(), caller)  # refused if the run is set aside again
        if (row := (await self._runs.rows([run_id])).get(run_id)) is None:
            raise no_such_run(run_id)
        status = row.summary.status
        if not was_set_aside and status in ("failed", "cancelled"):
            message = f"only a run that is set aside can be retried, and this one is {status}"
            raise conflict(
                message + "; to go on from a failure, fork it with the mode resume", {"runStatus": status}
            )
        return run_pb2.RetryRunResponse(status=RUN_STATUS.number[status])

    async def resolve_interrupt(
        self, request: run_pb2.ResolveInterruptRequest, caller: Caller
    ) -> run_pb2.ResolveInterruptResponse:
        node_id, interrupt_id = (
            short_text(request.node_id, "node id"),
            short_text(request.interrupt_id, "interrupt id"),
        )
        request_id = short_text(request.request_id, "request id") or self.unique_id()
        resolve = commands.ResolveInterrupt(
            node_id, interrupt_id, request.resume_json, caller.principal, request_id
        )
        return run_pb2.ResolveInterruptResponse(status=await self._control(request.run_id, resolve, caller))

    async def signal_run(
        self, request: run_pb2.SignalRunRequest, caller: Caller
    ) -> run_pb2.SignalRunResponse:
        signal_id = short_text(request.signal_id, "signal id") or self.unique_id()
        name = short_text(request.name, "signal name")
        signal = commands.Signal(name, request.payload_json or "{}", signal_id, caller.principal)
        is_new = await self.tell(request.run_id, signal, caller)
        return run_pb2.SignalRunResponse(duplicate=bool(request.signal_id) and not is_new)

    async def fork_run(self, request: run_pb2.ForkRunRequest, caller: Caller) -> run_pb2.ForkRunResponse:
        source_id = request.run_id
        caller.check_run_id(source_id)
        mode: Any = FORK_MODE.word.get(request.mode)
        if mode is None:
            raise FlowkeelError("validation_error", "expected a fork mode of replay, branch or resume")
        from_sequence = request.from_sequence if request.HasField("from_sequence") else None
        fork = commands.Fork(source_id, [], mode, from_sequence, request.overlay_json, caller.principal)
        if mode == "resume":
            if from_sequence is not None:
                message = "a resume goes on from the failure; leave from_sequence out, or use the mode branch"
                raise FlowkeelError("validation_error", message)
            fork_id, progress = await self._resume(fork, caller)
        else:
            caller.require("run")
            if key := request.idempotency_key:
                fork_id = keyed_run_id(caller.tenant, key)
                fork.fingerprint = fingerprint(source_id, mode, from_sequence, request.overlay_json)
            else:
                fork_id = self._starts.new_run_id(caller.tenant)
            await check_related_runs(self._reader, fork_id, fork)
            progress = await self._begin_fork(fork_id, fork)
        return run_pb2.ForkRunResponse(
            run_id=fork_id, status=RUN_STATUS.number[progress.status], already_existed=progress.existed
        )

    async def _resume(self, fork: commands.Fork, caller: Caller) -> tuple[str, Progress]:
        """The source is marked as resumed only once the fork exists. If we crash first, the fork marks it."""
        source_id = fork.source_id
        if refusal := caller.refusal(frozenset({"operate"})):
            await self.note_refusal(source_id, "run.resume-dead-letter", caller, refusal)
            raise refusal
        fork_id, progress = await find_resume(self._reader, source_id, self._now_ms(), self._retention_ms)
        if progress is None:
            await self._audited(
                check_related_runs(self._reader, fork_id, fork), source_id, "run.resume", caller
            )
            progress = await self._audited(self._begin_fork(fork_id, fork), source_id, "run.resume", caller)
        await self.tell(source_id, commands.ReserveResume(fork_id, caller.principal), caller)
        return fork_id, progress

    async def _begin_fork(self, fork_id: str, fork: commands.Fork) -> Progress:
        source = await self._reader.stored(fork.source_id)
        if source is None:
            raise no_such_run(fork.source_id)
        fork.source_records = await self._reader.records_of(source)
        progress: Progress = await self._router.ask(
            fork_id, Begin(fork, source.row.workflow_id, source.row.plan_digest)
        )
        return progress

    async def _control(self, run_id: str, command: commands.AnyCommand, caller: Caller) -> Any:
        return RUN_STATUS.number[await self.tell(run_id, command, caller)]
