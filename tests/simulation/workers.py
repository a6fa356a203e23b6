"""Workers that follow worker.proto, against the real WorkerService."""

import asyncio
from contextlib import aclosing, suppress

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import partition_of
from flowkeel.serving.auth import Caller
from flowkeel.v1.worker_pb2 import HeldTask, Hello, TaskChunk, TaskFailure, TaskResult, WorkRequest
from tests.simulation.stage import Link, Process

_RECONNECT_S = 0.1


class Held:
    def __init__(self, task, started_at):
        self.task, self.started_at = task, started_at
        self.chunks = []
        self.result = None
        self.told_to_stop = False


class Worker(Process):
    """It holds its tasks until it is told to report on them. `taken` keeps every one that it got."""

    def __init__(self, rig, tenant, type_ids, capacity):
        super().__init__(rig.stage, f"w{rig.number()}")
        self.tenant = tenant
        self.held = {}
        self.taken = []
        self.link = None
        self.reconnects = True
        self._rig, self._type_ids, self._capacity = rig, type_ids, capacity
        self._requests = None
        self._heartbeat = None
        self.later(0, self.connect)

    def begin(self, held):
        """Called with each new task."""

    def stop(self, held):
        held.told_to_stop = True

    def succeed(self, held, outputs_json="{}"):
        self._report(held, outputs_json=outputs_json)

    def fail(self, held, *, declared=True, retryable=True):
        failure = TaskFailure(code="boom", message="it broke", retryable=retryable, declared=declared)
        self._report(held, failure=failure)

    def stream(self, held, chunk_json):
        held.chunks.append(TaskChunk(token=held.task.token, index=len(held.chunks), chunk_json=chunk_json))
        self.send(WorkRequest(chunks=held.chunks[-1:]))

    def send(self, request):
        if self.link:
            self.link.to_server(self._requests.put_nowait, request)

    def connect(self):
        """To a replica that takes itself for the tenant's home, as a relay would."""
        if not self.alive or not self.reconnects:
            return
        partition = partition_of(self.tenant)
        homes = [each for each in self._rig.listening.values() if partition in each.replica.router.open]
        if not homes:
            self._reconnect()
            return
        home = self.stage.random.choice(homes)
        requests = self._requests = asyncio.Queue()
        link = self.link = Link(self, home, self._reconnect, lambda: requests.put_nowait(None))
        hello = self._hello()
        link.to_server(lambda: home.spawn(self._serve(home, link, hello, requests)))

    def _reconnect(self):
        self.link = None
        if self._heartbeat:
            self._heartbeat.cancel()
        self.later(_RECONNECT_S * (0.2 + self.stage.random.random()), self.connect)

    def _hello(self):
        now, held = self.stage.loop.time(), self.held.values()
        running = [
            HeldTask(token=each.task.token, elapsed_ms=int((now - each.started_at) * 1000))
            for each in held
            if not each.result
        ]
        return WorkRequest(
            hello=Hello(name=self.name, type_ids=self._type_ids, capacity=self._capacity, held=running),
            results=[each.result for each in held if each.result],
            chunks=[chunk for each in held for chunk in each.chunks],
        )

    async def _serve(self, home, link, hello, requests):
        """The scheduler's end of the stream."""

        async def arriving():
            yield hello
            while (request := await requests.get()) is not None:
                yield request

        # A relayed stream is never relayed on, which would take gRPC.
        relayed = bool(self.stage.mishaps) and self.stage.chance(0.5)
        caller = Caller(self.tenant, relayed=relayed or not home.replica.task_router.broker(self.tenant))
        with suppress(FlowkeelError):
            async with aclosing(home.workers.work(arriving(), caller)) as responses:
                async for response in responses:
                    if link.is_open:
                        self._observe(response)
                        link.to_client(self._receive, response)
        link.to_client(link.cut)

    def _observe(self, response):
        for task in response.tasks:
            self.stage.note("task", self.name, task.token, task.node_id, task.effect_id)
            self._rig.ledger.handed_out(task)
        for token in response.acknowledged:
            self._rig.history.acknowledged(token)

    def _receive(self, response):
        if response.heartbeat_ms:
            self._beat_in(response.heartbeat_ms / 1000)
        for token in response.acknowledged:
            if token in self.held and self.held[token].result:
                del self.held[token]
        for task in response.tasks:
            held = self.held[task.token] = Held(task, self.stage.loop.time())
            self.taken.append(held)
            self.begin(held)
        for token in response.stop:
            if token in self.held:
                self.stop(self.held[token])

    def _beat_in(self, interval_s):
        def beat():
            self.send(WorkRequest())
            self._beat_in(interval_s)

        self._heartbeat = self.later(interval_s, beat)

    def _report(self, held, **outcome):
        held.result = TaskResult(token=held.task.token, **outcome)
        self.stage.note("result", self.name, held.task.token, *outcome)
        self.send(WorkRequest(results=[held.result]))
