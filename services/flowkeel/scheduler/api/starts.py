"""Starting runs and waiting for them, one call at a time or many to a message."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from functools import partial
from hashlib import sha256
from typing import Any, Final

from flowkeel.engine.commands import Start
from flowkeel.model import ids
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import Limits
from flowkeel.model.values import admit, encode_canonical
from flowkeel.scheduler.api.streams import reading
from flowkeel.scheduler.cluster.requests import AwaitEnd, Begin, Progress
from flowkeel.scheduler.cluster.router import LeftOut
from flowkeel.scheduler.replica import Replica
from flowkeel.scheduler.runs.fairness.tenant_quotas import overloaded
from flowkeel.serving.auth import Caller
from flowkeel.v1 import run_pb2
from flowkeel.wire.enums import RUN_STATUS
from flowkeel.wire.errors import error_message
from flowkeel.wire.send_queue import SendQueue
from flowkeel.wire.trace_context import accepted_trace

_KEY_BYTES: Final = 256
_WORKFLOW_ID_LENGTH: Final = 128
_CALLS_PER_STREAM: Final = 100_000
_NEW_ID_TRIES: Final = 64
_NO_LIMITS: Final = Limits(value_bytes=sys.maxsize, value_depth=900)  # Python can decode little deeper

# Gets the run's id and its Progress, or a FlowkeelError.
Done = Callable[[str, Any], None]


class Waiter:
    """A caller who waits for answers. A wait that times out is renewed only until the caller is gone."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.gone = False


def keyed_run_id(tenant: str, key: str) -> str:
    if len(key.encode()) > _KEY_BYTES:
        raise FlowkeelError(
            "idempotency_key_invalid", f"expected an idempotency key of up to {_KEY_BYTES} bytes"
        )
    return ids.keyed_run_id(tenant, key)


def fingerprint(*parts: Any) -> str:
    return sha256(encode_canonical(parts)).hexdigest()[:32]


def _start_fingerprint(start: Start, limits: Limits) -> str:
    texts = {
        "inputs": start.inputs_json,
        "configurable": start.configurable_json,
        "metadata": start.metadata_json,
    }
    values = [admit(text or "{}", f"the run's {name}", limits) for name, text in texts.items()]
    return fingerprint(start.workflow_id, sorted(start.tags), *values)


class Starts:
    def __init__(self, replica: Replica) -> None:
        self._router = replica.router
        self._group_commit = replica.run_loop.group_commit
        self._now_ms = replica.world.now_ms
        self._limits = replica.settings.limits
        self._runs = replica.world.store.runs
        self._spawn = replica.background.spawn

    def new_run_id(self, tenant: str) -> str:
        """An id in one of this replica's partitions, if it has any, so that the run needs no relay."""
        for _ in range(_NEW_ID_TRIES):
            run_id = ids.requested_run_id(tenant, ids.new_request_id(self._now_ms()))
            if ids.partition_of(run_id) in self._router.open:
                break
        return run_id

    async def create_run(
        self, request: run_pb2.CreateRunRequest, caller: Caller
    ) -> run_pb2.CreateRunResponse:
        self._group_commit.single_calls += 1
        response = run_pb2.CreateRunResponse()
        _fill_created(response, *await _once(self._create, request, caller))
        return response

    async def wait_run(self, request: run_pb2.WaitRunRequest, caller: Caller) -> run_pb2.WaitRunResponse:
        _, progress = await _once(self._wait, request, caller)
        return run_pb2.WaitRunResponse(result=run_pb2.RunResult.FromString(progress.result))

    async def batch(
        self, requests: AsyncIterator[run_pb2.BatchRequest], caller: Caller
    ) -> AsyncIterator[run_pb2.BatchResponse]:
        if caller.is_session:  # the stream would outlive it
            raise FlowkeelError("forbidden", "a session cannot open the Batch stream; use an API key")
        waiter = Waiter(caller)
        outbox: SendQueue[tuple[int, bool, str, Any]] = SendQueue()
        unanswered = 0
        all_read = False

        def done(number: int, is_create: bool, run_id: str, outcome: Any) -> None:
            size_bytes = len(outcome.result or b"") if type(outcome) is Progress else 0
            outbox.put((number, is_create, run_id, outcome), size_bytes)

        async def read() -> None:
            nonlocal unanswered, all_read
            async for request in requests:
                if len(outbox) > _CALLS_PER_STREAM:
                    raise overloaded("this stream's replies are not being read")
                for call in request.calls:
                    unanswered += 1
                    is_create = call.HasField("create_run")
                    reply = partial(done, call.id, is_create)
                    try:
                        if unanswered > _CALLS_PER_STREAM:
                            raise overloaded(f"a stream has at most {_CALLS_PER_STREAM} calls open")
                        if is_create:
                            self._create(call.create_run, waiter, reply)
                        else:
                            self._wait(call.wait_run, waiter, reply)
                    except FlowkeelError as refusal:
                        reply("", refusal)
            all_read = True

        try:
            async with reading(read(), lambda: None if all_read and unanswered else outbox.close()):
                while not (all_read and not unanswered) and (answers := await outbox.take()):
                    unanswered -= len(answers)
                    yield _batch_response(answers)
                    if self._router.reach.left_out:
                        _end_if_left_out(answers)
        finally:
            waiter.gone = True

    def _create(
        self, request: run_pb2.CreateRunRequest, waiter: Waiter, done: Done, limits: Limits | None = None
    ) -> None:
        caller = waiter.caller
        caller.require("run")
        wait = request.wait
        if wait:
            caller.require("read")
        workflow_id = request.workflow_id
        if not 0 < len(workflow_id) <= _WORKFLOW_ID_LENGTH:
            raise FlowkeelError("validation_error", "expected a workflow_id of 1 to 128 characters")
        start = Start(
            workflow_id,
            request.inputs_json or "{}",
            caller.principal,
            configurable_json=request.configurable_json,
            tags=tuple(request.tags),
            metadata_json=request.metadata_json,
        )
        if request.traceparent:
            start.traceparent, start.tracestate = accepted_trace(request.traceparent, request.tracestate)
        if key := request.idempotency_key:
            run_id = keyed_run_id(caller.tenant, key)
            try:
                start.fingerprint = _start_fingerprint(start, limits or self._limits)
            except FlowkeelError as refusal:
                if limits or refusal.code != "payload_too_large":
                    raise
                self._spawn(self._repeat_or_refuse(run_id, request, waiter, done, refusal))
                return
        elif request_id := request.request_id:
            if not ids.REQUEST_ID_PATTERN.fullmatch(request_id):
                raise FlowkeelError("validation_error", "expected a request_id of 16 to 64 of [A-Za-z0-9_-]")
            run_id = ids.requested_run_id(caller.tenant, request_id)
        else:
            run_id = self.new_run_id(caller.tenant)
        begin = Begin(start, workflow_id, "", not key, wait)
        reply = partial(self._waited, run_id, waiter, done, None) if wait else partial(done, run_id)
        self._router.call(run_id, begin, reply, patient=False)

    async def _repeat_or_refuse(
        self,
        run_id: str,
        request: run_pb2.CreateRunRequest,
        waiter: Waiter,
        done: Done,
        refusal: FlowkeelError,
    ) -> None:
        """A start that is too large today may repeat one that was accepted before the limits were lowered."""
        try:
            if not await self._runs.rows([run_id]):
                raise refusal
            self._create(request, waiter, done, _NO_LIMITS)
        except FlowkeelError as error:
            done(run_id, error)

    def _wait(self, request: run_pb2.WaitRunRequest, waiter: Waiter, done: Done) -> None:
        waiter.caller.require("read")
        waiter.caller.check_run_id(request.run_id)
        self._waited(request.run_id, waiter, done, False, None)

    def _waited(self, run_id: str, waiter: Waiter, done: Done, existed: bool | None, outcome: Any) -> None:
        if type(outcome) is Progress:
            existed = outcome.existed = outcome.existed if existed is None else existed
            if outcome.result is not None:
                done(run_id, outcome)
                return
        if isinstance(outcome, FlowkeelError):
            done(run_id, outcome)
        elif not waiter.gone:
            self._router.call(
                run_id, AwaitEnd(), partial(self._waited, run_id, waiter, done, existed), patient=False
            )


async def _once(call: Callable[[Any, Waiter, Done], None], request: Any, caller: Caller) -> tuple[str, Any]:
    waiter = Waiter(caller)
    answered: asyncio.Future[tuple[str, Any]] = asyncio.get_running_loop().create_future()
    call(request, waiter, lambda *answer: None if answered.done() else answered.set_result(answer))
    try:
        run_id, outcome = await answered
    finally:
        waiter.gone = True
    if isinstance(outcome, FlowkeelError):
        raise outcome
    return run_id, outcome


def _fill_created(response: run_pb2.CreateRunResponse, run_id: str, progress: Progress) -> None:
    response.run_id = run_id
    response.status = RUN_STATUS.number[progress.status]
    if progress.existed:
        response.already_existed = True
    if progress.result is not None:
        response.result.MergeFromString(progress.result)


def _end_if_left_out(answers: list[tuple[int, bool, str, Any]]) -> None:
    """The caller would try again on this same stream, while a new one can reach another replica."""
    for *_, outcome in answers:
        if isinstance(outcome, LeftOut):
            raise outcome


def _batch_response(answers: list[tuple[int, bool, str, Any]]) -> run_pb2.BatchResponse:
    response = run_pb2.BatchResponse()
    for number, is_create, run_id, outcome in answers:
        reply = response.replies.add(id=number)
        if type(outcome) is not Progress:
            reply.error.CopyFrom(error_message(outcome))
        elif is_create:
            _fill_created(reply.create_run, run_id, outcome)
        else:
            reply.wait_run.result.MergeFromString(outcome.result or b"")
    return response
