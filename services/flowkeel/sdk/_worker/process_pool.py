"""A pool of processes for one node type. A thread of the worker supervises each process."""

import asyncio
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from queue import SimpleQueue
from typing import Final

from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk._nodes import AnyNode
from flowkeel.sdk._worker import process_main
from flowkeel.sdk._worker.attempts import Attempt, Outcome
from flowkeel.sdk._worker.log import log
from flowkeel.sdk._worker.outcomes import STOPPED
from flowkeel.sdk._worker.process_main import NodeSource
from flowkeel.v1.worker_pb2 import TaskFailure

_CHECK_S: Final = 0.1
_EXIT_S: Final = 1.0


class ProcessPool:
    """Processes start ahead of their tasks, so that importing the node is no part of a task's timeout."""

    def __init__(self, node: AnyNode, size: int) -> None:
        self._source = _source_of(node)
        self._size = size
        self._jobs: SimpleQueue[tuple[Attempt, Callable[[Outcome], None]] | None] = SimpleQueue()
        self._processes: set[_Process] = set()
        self._closed = False

    async def start(self) -> None:
        """Returns once every process has loaded the node."""
        loaded: list[Future[str | None]] = [Future() for _ in range(self._size)]
        for each in loaded:
            each.set_running_or_notify_cancel()
            threading.Thread(target=self._tend, args=(each,), name="flowkeel-pool", daemon=True).start()
        for each in loaded:
            if fault := await asyncio.wrap_future(each):
                raise FlowkeelError("validation_error", f"node {self._source.type_id}: {fault}")

    def submit(self, attempt: Attempt, finish: Callable[[Outcome], None]) -> None:
        self._jobs.put((attempt, finish))

    def close(self) -> None:
        self._closed = True
        for process in list(self._processes):
            process.kill()
        for _ in range(self._size):
            self._jobs.put(None)

    def _tend(self, loaded: Future[str | None]) -> None:
        process = self._replace(None)
        loaded.set_result(process.fault)
        while (job := self._jobs.get()) and not self._closed:
            attempt, finish = job
            if not process.is_alive():
                process = self._replace(process)
            outcome = attempt.traced(partial(process.perform, attempt))
            if not process.fault and not process.is_alive():
                process = self._replace(process)  # before the report, which brings the next task
            finish(outcome)
        process.end()

    def _replace(self, former: "_Process | None") -> "_Process":
        if former:
            former.end()
            self._processes.discard(former)
        process = _Process(self._source)
        self._processes.add(process)
        if not self._closed:
            process.start()
        return process


class _Process:
    def __init__(self, source: NodeSource) -> None:
        context = multiprocessing.get_context("spawn")  # gRPC's threads do not survive a fork
        self._pipe, self._its_pipe = context.Pipe()
        self._process = context.Process(
            target=process_main.serve, args=(self._its_pipe, source, sys.stdout is sys.stderr)
        )
        self.fault: str | None = None  # why it did not start

    def start(self) -> None:
        try:
            with self._its_pipe:
                self._process.start()
            self.fault = self._pipe.recv()
        except EOFError:
            guard = 'if __name__ == "__main__":'
            self.fault = f"its process ended as it started; a script must run its worker under `{guard}`"
        except OSError as error:
            self.fault = f"its process did not start: {error}"
        if self.fault:
            self.end()

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def perform(self, attempt: Attempt) -> Outcome:
        if attempt.stopping:
            return STOPPED
        if self.fault:
            return _failure(attempt, self.fault, declared=True)
        with suppress(EOFError, OSError):
            self._pipe.send(attempt.task.SerializeToString())
            if (outcome := self._outcome(attempt)) is not None:
                return outcome
        if not attempt.given_up:
            self._process.join(_EXIT_S)  # for its exit status
        self.end()
        if attempt.given_up:
            return STOPPED
        status = self._process.exitcode or 0
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return _failure(attempt, f"the node's process {how}", declared=False)

    def kill(self) -> None:
        """With all that it started."""
        if self._process.pid is not None and self.is_alive():
            if sys.platform != "win32":
                with suppress(OSError):  # it has yet to make its group
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()

    def end(self) -> None:
        self.kill()
        if self._process.pid is not None:
            self._process.join()
        self._pipe.close()

    def _outcome(self, attempt: Attempt) -> Outcome | None:
        """None if the attempt is given up or the process is gone, though a child of it may hold the pipe."""
        told_to_stop = False
        while not attempt.given_up:
            if attempt.stopping and not told_to_stop:
                told_to_stop = True
                self._pipe.send(None)
            if not wait([self._pipe], _CHECK_S):
                if not self._process.is_alive() and not self._pipe.poll():
                    break
                continue
            kind, value = self._pipe.recv()
            if kind == "chunk":
                attempt.on_chunk(attempt, value)
            else:
                return value if isinstance(value, str) else TaskFailure.FromString(value)
        return None


def _failure(attempt: Attempt, message: str, *, declared: bool) -> TaskFailure:
    task = attempt.task
    log().error(message, run_id=task.run_id, node_id=task.node_id, type_id=task.type_id)
    return TaskFailure(code="flowkeel.process_ended", message=message, retryable=True, declared=declared)


def _source_of(node: AnyNode) -> NodeSource:
    """The module that has the node at its top level: that of its function, if several do."""
    own = getattr(node.function, "__module__", None)
    for name, module in sorted(sys.modules.copy().items(), key=lambda each: each[0] != own):
        members = getattr(module, "__dict__", {})
        if members.get("__file__") and any(member is node for member in list(members.values())):
            return NodeSource(name, members["__file__"], node.type_id)
    expected = "a node at the top level of a file, which its processes can import"
    raise FlowkeelError("validation_error", f"node {node.type_id}: with `processes`, expected {expected}")
