"""The tasks that a worker holds, and their reports until those are acknowledged, across reconnections."""

import threading
from collections.abc import Callable
from time import monotonic

from flowkeel.sdk._nodes import AnyNode
from flowkeel.sdk._worker.attempts import Attempt, Outcome
from flowkeel.sdk._worker.runners import Runners
from flowkeel.v1.worker_pb2 import Hello, TaskChunk, WorkRequest, WorkResponse
from flowkeel.wire.send_queue import SendQueue

# A finished attempt stands for its result. None asks for a message, even an empty one.
Report = Attempt | TaskChunk | None


class HeldTasks:
    def __init__(self, nodes: dict[str, AnyNode], on_hung: Callable[[], None]) -> None:
        self.attempts: dict[str, Attempt] = {}
        self.draining = False
        self._nodes = nodes
        self._outbox: SendQueue[Report] = SendQueue()
        self._on_hung = on_hung
        self._loop_thread = threading.get_ident()
        self.runners = Runners(nodes.values(), self._finish)

    def receive(self, response: WorkResponse) -> None:
        attempts = self.attempts
        for token in response.acknowledged:
            held = attempts.get(token)
            if held is not None and held.outcome is not None:
                del attempts[token]
        for task in response.tasks:
            token = task.token
            if token in attempts:  # offered again by a new owner of its run
                self._report_again(attempts[token])
                continue
            node = self._nodes[task.type_id]
            attempt = attempts[token] = Attempt(token, task, node, self._on_chunk)
            self.runners.start(attempt, node)
        for token in response.stop:
            if token in attempts:
                attempts[token].stop()
        for token in response.abandoned:
            if token in attempts:
                self.runners.abandon(attempts[token], self._on_hung)

    def ask_for_message(self) -> None:
        self._outbox.put(None)

    async def next_request(self) -> WorkRequest:
        request = WorkRequest()
        add_result = request.results.add
        for report in await self._outbox.take():
            if isinstance(report, Attempt):
                if isinstance(outcome := report.outcome, str):
                    add_result(token=report.token, outputs_json=outcome)
                else:
                    add_result(token=report.token, failure=outcome)
            elif report is not None:
                request.chunks.append(report)
        request.draining = self.draining
        return request

    async def first_request(self, hello: Hello) -> WorkRequest:
        """Presents all that is held. Results that do not fit this message are named as held, and follow."""
        self._outbox = SendQueue()
        for attempt in self.attempts.values():
            self._report_again(attempt)
        self.ask_for_message()
        request = await self.next_request()
        request.hello.CopyFrom(hello)
        reported, now = {result.token for result in request.results}, monotonic()
        for token, attempt in self.attempts.items():
            if token not in reported:
                request.hello.held.add(token=token, elapsed_ms=int((now - attempt.started_at) * 1000))
        return request

    async def abandon(self) -> None:
        """Stop what still runs and report none of it, so that the engine hands it to another worker."""
        for attempt in self.attempts.values():
            attempt.stop()
        await self.runners.close()

    def _finish(self, attempt: Attempt, outcome: Outcome) -> None:
        if attempt.given_up:  # it may be forgotten by now, but an undo's late success still counts
            self.attempts[attempt.token] = attempt
        attempt.outcome = outcome
        attempt.release()
        self._outbox.put(attempt, _size_bytes(outcome))

    def _on_chunk(self, attempt: Attempt, text: str) -> None:
        if threading.get_ident() != self._loop_thread:
            self.runners.from_thread(self._on_chunk, attempt, text)
        elif attempt.outcome is None:
            chunk = TaskChunk(token=attempt.token, index=len(attempt.chunks), chunk_json=text)
            attempt.chunks.append(chunk)
            self._outbox.put(chunk, _size_bytes(text))

    def _report_again(self, attempt: Attempt) -> None:
        for chunk in attempt.chunks:
            self._outbox.put(chunk, chunk.ByteSize())
        if attempt.outcome is not None:
            self._outbox.put(attempt, _size_bytes(attempt.outcome))


def _size_bytes(outcome: Outcome) -> int:
    if isinstance(outcome, str):
        return len(outcome) if outcome.isascii() else len(outcome.encode())
    return outcome.ByteSize()
