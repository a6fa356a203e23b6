"""WorkerService: serves a worker's stream, or relays it to the replica that has its tenant's task queues."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, nullcontext, suppress
from typing import Any, Final

import grpc
import structlog

from flowkeel.engine.commands import TaskFailed, TaskStreamed, TaskSucceeded
from flowkeel.engine.effects import RunTask
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import partition_of, run_of_token
from flowkeel.scheduler.api.streams import BROKEN, reading
from flowkeel.scheduler.cluster.peer_links import PeerLinks
from flowkeel.scheduler.replica import Replica
from flowkeel.scheduler.tasks.broker import Broker
from flowkeel.scheduler.tasks.queues_and_sessions import Session, ToWorker
from flowkeel.serving.auth import Caller
from flowkeel.store.rows import Owner
from flowkeel.v1 import worker_pb2, worker_pb2_grpc
from flowkeel.v1.worker_pb2 import WorkRequest, WorkResponse
from flowkeel.wire.errors import STATUS_KEY, error_from_rpc

_RECONNECT_S: Final = 0.25  # for a worker whose connection ended to come back for its tasks
_HOME_CHECK_S: Final = 0.1
_SIGN_OF_LIFE_S: Final = 1.0  # lets a proxy tell an idle scheduler from a frozen one
_MAX_CAPACITY: Final = 100_000

log = structlog.get_logger()


class WorkerService:
    def __init__(self, replica: Replica, peers: PeerLinks) -> None:
        self._replica = replica
        self._peers = peers
        # What ends each open stream, by its tenant and its worker's instance id.
        self._streams: dict[tuple[str, str], Callable[[], None]] = {}

    async def work(self, requests: AsyncIterator[WorkRequest], caller: Caller) -> AsyncIterator[WorkResponse]:
        first = await anext(requests, None)
        if first is None or not first.hello.type_ids or not 1 <= first.hello.capacity <= _MAX_CAPACITY:
            expected = f"a hello with type_ids and a capacity of 1 to {_MAX_CAPACITY}"
            raise FlowkeelError("validation_error", f"expected the first message to hold {expected}")
        if not all(first.hello.type_capacities.values()):
            raise FlowkeelError("validation_error", "hello.type_capacities: expected at least 1, found 0")
        with nullcontext() if caller.relayed else self._replica.router.reach.serving_worker():
            home = self._replica.router.owner_elsewhere(partition_of(caller.tenant))
            responses: Any
            if broker := self._replica.task_router.broker(caller.tenant):
                responses = self._serve(broker, first, requests, caller)
            elif home and not caller.relayed:
                responses = self._relay(home, first, requests, caller)
            else:
                raise _moving()
            async with aclosing(responses):
                async for response in responses:
                    yield response

    async def _serve(
        self, broker: Broker, first: WorkRequest, requests: AsyncIterator[WorkRequest], caller: Caller
    ) -> AsyncIterator[WorkResponse]:
        settings, hello = self._replica.settings, first.hello
        held = {_own(task.token, caller): task.elapsed_ms / 1000 for task in hello.held}
        session = broker.connect(hello.type_ids, hello.capacity, held, dict(hello.type_capacities))
        # If a relayed stream breaks, the relay may have died, so the worker gets longer to come back.
        grace_s = settings.worker_grace_ms / 1000 if caller.relayed else _RECONNECT_S
        silence_s = 3 * settings.worker_heartbeat_ms / 1000
        loop = asyncio.get_running_loop()
        heard_at = loop.time()

        async def read() -> None:
            nonlocal grace_s, heard_at
            request: WorkRequest | None = first
            while request is not None:
                if request is not first and request.HasField("hello"):
                    raise FlowkeelError("validation_error", "expected one hello on a stream, found a second")
                heard_at = loop.time()
                take_request(broker, session, request, caller)
                if request.disconnected:
                    grace_s = _RECONNECT_S
                    return
                if request.chunks:
                    await broker.catch_up(request.chunks[-1].token)
                request = await anext(requests, None)

        async def watch() -> None:
            while (left_s := heard_at + silence_s - loop.time()) > 0:
                await asyncio.sleep(min(left_s, _SIGN_OF_LIFE_S))
                if not session.outbox:
                    session.outbox.put(("alive", ""))
            log.warning("a worker fell silent", tenant=caller.tenant, worker=hello.name)
            raise FlowkeelError("service_unavailable", f"the worker sent nothing for {silence_s:g} s")

        def ended() -> None:
            broker.disconnect(session, grace_s)
            session.outbox.close()
            if self._streams.get(instance) is ended:
                del self._streams[instance]

        # The worker may give up on a silent stream long before this end does, and tasks would go nowhere.
        instance = (caller.tenant, hello.instance_id)
        if hello.instance_id:
            if end_earlier := self._streams.get(instance):
                end_earlier()
            self._streams[instance] = ended

        async with reading(read(), ended), reading(watch(), ended):
            yield WorkResponse(heartbeat_ms=settings.worker_heartbeat_ms)
            while items := await session.outbox.take():
                yield response_of(items)
        if broker.closed:
            raise _moving()

    async def _relay(
        self, home: Owner, first: WorkRequest, requests: AsyncIterator[WorkRequest], caller: Caller
    ) -> AsyncIterator[WorkResponse]:
        stub = worker_pb2_grpc.WorkerServiceStub(self._peers.channel(home.address))
        upstream = stub.Work(metadata=caller.onward(self._replica.settings.peer))
        router, partition = self._replica.router, partition_of(caller.tenant)

        async def forward() -> None:
            with suppress(*BROKEN):
                await upstream.write(first)
                with suppress(FlowkeelError):
                    async for request in requests:
                        await upstream.write(request)
                if not router.closed:
                    await upstream.write(WorkRequest(disconnected=True))

        async def watch_home() -> None:
            while router.owner_elsewhere(partition) == home:
                await asyncio.sleep(_HOME_CHECK_S)
            upstream.cancel()

        # Neither is cancelled with this call: `forward` has yet to tell the home that the worker is gone.
        forwarding = self._replica.background.spawn(forward())
        watching = self._replica.background.spawn(watch_home())
        try:
            # Shielded, since cancelling a read would cancel the whole stream.
            while isinstance(response := await asyncio.shield(_read(upstream)), WorkResponse):
                yield response
            # With no status of Flowkeel's own, it is the connection to the home that failed.
            if response is not None and STATUS_KEY in (response.trailing_metadata() or ()):
                raise error_from_rpc(response)
            raise _moving()
        finally:
            watching.cancel()
            asyncio.get_running_loop().call_later(
                _RECONNECT_S, lambda: (forwarding.cancel(), upstream.cancel())
            )


async def _read(upstream: Any) -> WorkResponse | grpc.aio.AioRpcError | None:
    try:
        response = await upstream.read()
    except grpc.aio.AioRpcError as failed:
        return failed
    except asyncio.CancelledError:  # how gRPC reports a stream that this end cancelled
        return None
    return response if isinstance(response, WorkResponse) else None


def _moving() -> FlowkeelError:
    return FlowkeelError(
        "service_unavailable", "the task queues are moving; connect again", retry_after_ms=50
    )


def _own(token: str, caller: Caller) -> str:
    if not token.startswith(f"{caller.tenant}/") or not token.isascii() or not token.isprintable():
        raise FlowkeelError("id_tenant_mismatch", f"expected a task token of the tenant {caller.tenant}")
    return token


def take_request(broker: Broker, session: Session, request: WorkRequest, caller: Caller) -> None:
    if broker.closed:
        return
    for chunk in request.chunks:
        broker.streamed(session, TaskStreamed(_own(chunk.token, caller), chunk.index, chunk.chunk_json))
    for result in request.results:
        token = result.token
        if token not in session.held:
            _own(token, caller)
        broker.finished(session, _outcome_of(token, result))
    if request.draining:
        broker.drain(session)
        session.outbox.put(("draining", ""))
    broker.fill(session)


def _outcome_of(token: str, result: worker_pb2.TaskResult) -> TaskSucceeded | TaskFailed:
    if outputs_json := result.outputs_json:
        return TaskSucceeded(token, outputs_json)
    if not result.HasField("failure"):
        expected = "the worker's result to hold a failure or outputs_json, which is {} for no outputs"
        message = f"expected {expected}, found neither"
        return TaskFailed(token, "flowkeel.invalid_output", message, retryable=False)
    failure = result.failure
    return TaskFailed(
        token, failure.code, failure.message, failure.details_json, failure.retryable, failure.declared
    )


def response_of(items: list[ToWorker]) -> WorkResponse:
    response = WorkResponse()
    for item in items:
        if isinstance(item, RunTask):
            _add_task(response, item)
        elif item[0] == "acknowledged":
            response.acknowledged.append(item[1])
        elif item[0] == "draining":
            response.draining = True
        elif item[0] != "alive":
            response.stop.append(item[1])
            if item[0] == "abandoned":
                response.abandoned.append(item[1])
    return response


def _add_task(response: WorkResponse, task: RunTask) -> None:
    message: worker_pb2.Task = response.tasks.add(
        token=task.token,
        type_id=task.type_id,
        inputs_json=task.inputs_json,
        effect_id=task.effect_id,
        run_id=run_of_token(task.token),
        workflow_id=task.workflow_id,
        node_id=task.node_id,
        attempt=task.attempt,
    )
    if task.visit:
        message.visit = task.visit
    if task.item is not None:
        message.item = task.item
    if task.timeout_ms:
        message.timeout_ms = task.timeout_ms
    if task.forward_effect_id:
        message.forward_effect_id = task.forward_effect_id
    if task.traceparent:
        message.traceparent = task.traceparent
        message.tracestate = task.tracestate
