"""What a node's function sees of its task, and how it says that it failed."""

import threading
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass, field
from typing import Any

from flowkeel.model.errors import Failure


class NodeError(Exception):
    """A failure that the node declares: it knows that this attempt had no effect.

    Any other exception leaves the outcome unknown, so the attempt's effect counts as possibly made.
    """

    # For a subclass that does not call this constructor.
    code: str = "flowkeel.node_error"
    message: str = ""
    retryable: bool = False
    details: Any = None

    def __init__(self, code: str, message: str = "", *, retryable: bool = False, details: Any = None) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message or code
        self.retryable = retryable
        self.details = details

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class UndeclaredFailure(Exception):
    """A failure with a code of its own, after which the attempt's effect may stand."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class _Turn:
    """Awaiting it gives the event loop a turn. Unlike a coroutine, it need not be awaited."""

    def __await__(self) -> Generator[None, None, None]:
        yield


_TURN = _Turn()


@dataclass(slots=True)
class TaskContext:
    """Given to a parameter with this annotation. A unit test can make its own."""

    effect_id: str = ""  # the same for every attempt: pass it downstream as the idempotency key
    run_id: str = ""
    workflow_id: str = ""
    node_id: str = ""
    attempt: int = 1
    visit: int = 0  # from 0; a loop makes more
    item: int | None = None  # the index, in a map
    forward_effect_id: str | None = None  # for an undo, the effect that it undoes
    timeout_ms: int | None = None
    on_chunk: Callable[[Any], object] = field(default=lambda chunk: None, repr=False)
    stop_requested: bool = False  # the run was cancelled, or this attempt timed out or was replaced
    _stopped: threading.Event | None = field(default=None, init=False, repr=False)

    def stream(self, chunk: Any) -> Awaitable[None]:
        """Publish a JSON value as an event. After its first chunk a node is not retried.

        In an `async def` node, await the result so that the chunk leaves at once.
        """
        self.on_chunk(chunk)
        return _TURN

    def wait_for_stop(self, timeout_s: float | None = None) -> bool:
        """For a `def` node, in place of `time.sleep`: returns True as soon as it is asked to stop."""
        stopped = self._stopped = self._stopped or threading.Event()  # too costly to make for every task
        return self.stop_requested or stopped.wait(timeout_s)

    def request_stop(self) -> None:
        self.stop_requested = True
        if self._stopped is not None:
            self._stopped.set()
