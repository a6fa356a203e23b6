"""What runs in a pool's process: one attempt at a time, on the main thread.

The worker sends an encoded task, or None to stop the one that runs. The process first sends why it
cannot load the node, or None, and then each task's chunks and its outcome.
"""

import asyncio
import contextvars
import os
import signal
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, NamedTuple, NoReturn

from flowkeel.sdk._nodes import AnyNode, Node
from flowkeel.sdk._worker.attempts import Attempt, Outcome
from flowkeel.sdk._worker.isolation import contain_exits, forks_reset_signals
from flowkeel.sdk.loading import load_nodes
from flowkeel.v1.worker_pb2 import Task


class NodeSource(NamedTuple):
    module: str
    file: str
    type_id: str


@forks_reset_signals()
def serve(pipe: Connection, source: NodeSource, prints_to_stderr: bool) -> None:
    _detach(pipe)
    if prints_to_stderr:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        node = _load(source)
    except Exception as error:
        pipe.send(f"its process could not load it from {source.file}: {error}")
        return
    attempts: SimpleQueue[Attempt] = SimpleQueue()
    sending = threading.Lock()  # a node may stream from several threads
    runner = asyncio.Runner()
    contain_exits(runner.get_loop())

    def send(kind: str, value: str | bytes) -> None:
        with sending:
            pipe.send((kind, value))

    def on_chunk(attempt: Attempt, text: str) -> None:
        if attempt.outcome is None:
            send("chunk", text)

    def on_loop(work: Coroutine[Any, Any, Outcome]) -> Outcome:
        return runner.run(work, context=contextvars.copy_context())

    def listen() -> None:
        attempt = None
        with suppress(EOFError, OSError):
            while True:
                if (data := pipe.recv()) is not None:
                    task = Task.FromString(data)
                    attempts.put(attempt := Attempt(task.token, task, node, on_chunk))
                elif attempt:
                    attempt.stop()
        _end()

    threading.Thread(target=listen, daemon=True).start()
    pipe.send(None)
    while attempt := attempts.get():
        outcome = attempt.outcome = attempt.run_blocking(on_loop)
        with suppress(OSError, ValueError):  # the process ends by being killed, which flushes nothing
            sys.stdout.flush()
        send("outcome", outcome if isinstance(outcome, str) else outcome.SerializeToString())


def _detach(pipe: Connection) -> None:
    """A signal to all of the worker's processes asks for a drain, which must let this one's task finish."""
    if sys.platform != "win32":
        os.setsid()
        os.set_inheritable(pipe.fileno(), False)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)  # programs that it starts would inherit SIG_IGN


def _load(source: NodeSource) -> AnyNode:
    importable = source.module in sys.modules or find_spec(source.module)
    members = vars(import_module(source.module)).values() if importable else load_nodes(source.file)
    for member in members:
        if isinstance(member, Node) and member.type_id == source.type_id:
            return member
    raise LookupError("importing the file does not define it")


def _end() -> NoReturn:
    """The worker is gone, so its task goes to another."""
    if sys.platform != "win32":
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)
