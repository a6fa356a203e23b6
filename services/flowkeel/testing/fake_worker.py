"""The sandbox's worker. It answers each task with a real node, a mock or an injected failure."""

import asyncio
import contextvars
import copy
import inspect
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec import Struct

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import JsonObject, decode, decode_native, to_text
from flowkeel.planner.report import Report
from flowkeel.sdk._nodes import AnyNode, node
from flowkeel.sdk._worker.attempts import Attempt, Outcome
from flowkeel.sdk._worker.isolation import contain_exits
from flowkeel.v1.worker_pb2 import Task

__tracebackhide__ = True  # pytest then shows the user's line, not these


class Call(Struct, frozen=True):
    """One attempt, as a worker got it. An undo has the `node_id` of the node that it undoes."""

    type_id: str
    node_id: str
    inputs: JsonObject
    attempt: int
    visit: int
    item: int | None
    effect_id: str
    forward_effect_id: str | None
    run_id: str
    at: datetime


@dataclass
class _Fault:
    target: str
    error: Exception
    times: int | None
    item: int | None


def targets_of(task: Task | Call) -> tuple[str, ...]:
    """The names that pick a task, the more exact first. A node's id does not pick its undo."""
    return (task.type_id,) if task.forward_effect_id else (task.node_id, task.type_id)


class FakeWorker:
    def __init__(self, now: Callable[[], datetime]) -> None:
        self.nodes: dict[str, AnyNode] = {}
        self.calls: list[Call] = []
        self.mocks: dict[str, AnyNode] = {}
        self.delays_s: dict[str, float] = {}
        self.known: set[str] = set()  # the targets that the registered workflows and nodes have
        self._faults: list[_Fault] = []
        self._now = now
        # Real, so that a node's own sockets and timeouts work as they do in a worker.
        self._real_loop = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    @property
    def targets(self) -> set[str]:
        return {*self.mocks, *self.delays_s, *(fault.target for fault in self._faults)}

    def check(self, targets: Iterable[str]) -> None:
        """A misspelt mock would let the real node run, and a misspelt call would seem never to happen."""
        for target in sorted(set(targets) - self.known):
            hint = Report().suggest(target, self.known)
            message = f"expected the id or type of a node that a worker runs, found {target!r}"
            raise FlowkeelError("validation_error", f"{message}; {hint}" if hint else message)

    def mock(self, target: str, result: object) -> None:
        if isinstance(result, Exception):
            raise TypeError("expected a result or a function, found an exception: give that to `fail`")
        self.mocks[target] = node("mock")(_as_function(result))

    def fail(self, target: str, error: Exception, times: int | None, item: int | None) -> None:
        if times is not None and times < 1:
            raise ValueError(f"times: expected at least 1, or None for always, found {times}")
        if item is not None and item < 0:
            raise ValueError(f"item: expected a place in the map, counted from 0, found {item}")
        self._faults.append(_Fault(target, error, times, item))

    def restore(self, target: str) -> None:
        self.mocks.pop(target, None)
        self.delays_s.pop(target, None)
        self._faults = [fault for fault in self._faults if fault.target != target]

    def close(self) -> None:
        self._real_loop.close()

    def receive(self, task: Task) -> float:
        """Notes the call, and returns how many seconds it is to take."""
        self.calls.append(
            Call(
                task.type_id,
                task.node_id,
                decode_native(task.inputs_json or "{}"),
                task.attempt,
                task.visit,
                task.item if task.HasField("item") else None,
                task.effect_id,
                task.forward_effect_id or None,
                task.run_id,
                self._now(),
            )
        )
        return next((self.delays_s[name] for name in targets_of(task) if name in self.delays_s), 0)

    def perform(self, task: Task, on_chunk: Callable[[Attempt, str], None]) -> Outcome:
        """Calls the function as a worker would, except that a failed assertion fails the test."""
        self.check(self.targets)
        chosen = self._stand_in(task)
        if chosen and not chosen.signature.takes_any:  # a mock names only the inputs that it needs
            inputs, wanted = decode(task.inputs_json or "{}"), chosen.signature.parameters
            task.inputs_json = to_text({name: value for name, value in inputs.items() if name in wanted})
        chosen = chosen or self.nodes.get(task.type_id)
        if chosen is None:
            raise LookupError(
                f"nothing serves {task.type_id}, which {task.node_id} needs: mock it, or give it to register"
            )
        test_failures: list[BaseException] = []
        watched = copy.copy(chosen)
        watched.function = self._watched(chosen.function, test_failures)
        outcome = Attempt(task.token, task, watched, on_chunk).run_blocking()
        if test_failures:
            raise test_failures[0]
        return outcome

    def _stand_in(self, task: Task) -> AnyNode | None:
        targets, item = targets_of(task), task.item if task.HasField("item") else None
        for fault in self._faults:
            if fault.target in targets and fault.times != 0 and fault.item in (None, item):
                if fault.times:
                    fault.times -= 1
                return _raising(fault.error)
        return next((self.mocks[name] for name in targets if name in self.mocks), None)

    def _watched(
        self, function: Callable[..., Any], test_failures: list[BaseException]
    ) -> Callable[..., Any]:
        def call(**arguments: Any) -> Any:
            try:
                result = function(**arguments)
                if inspect.iscoroutine(result):
                    return self._await(result)
                return result
            except BaseException as error:
                if _ends_the_test(error):
                    test_failures.append(error)
                    return None
                raise

        return call

    def _await(self, work: Coroutine[Any, Any, Any]) -> Any:
        if self._real_loop.get_loop().is_running():  # by a node that is calling the sandbox
            return asyncio.run(work)
        contain_exits(self._real_loop.get_loop())
        return self._real_loop.run(work, context=contextvars.copy_context())


def _as_function(result: Any) -> Callable[..., Any]:
    if not callable(result):
        return lambda: result
    kinds = [each.kind for each in inspect.signature(result).parameters.values()]
    if kinds == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]:  # such as a `Mock`
        return lambda **inputs: result(**inputs)
    function: Callable[..., Any] = result
    return function


def _ends_the_test(error: BaseException) -> bool:
    """pytest's own outcomes and Ctrl-C are not Exceptions."""
    is_the_nodes_own = isinstance(error, Exception | SystemExit | asyncio.CancelledError)
    return isinstance(error, AssertionError) or not is_the_nodes_own


def _raising(error: Exception) -> AnyNode:
    def injected_failure() -> None:
        raise error.with_traceback(None)

    return node("mock")(injected_failure)
