"""`@node`: a Python function as a node type."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, ParamSpec, TypeVar

import msgspec

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.node_types import CircuitBreaker, NodeType, RateLimit, Throttle
from flowkeel.sdk._json import json_text
from flowkeel.sdk._signature import ExplicitParameters, Signature, SignatureError, body_of, outputs_of

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_BUILT_IN_PREFIX = "core."


class Node(Generic[Arguments, Result]):
    """A function with its declaration. Calling it calls the function, as a unit test would."""

    def __init__(
        self,
        function: Callable[Arguments, Result],
        signature: Signature,
        declare: Callable[[], NodeType],
        processes: int | None = None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.signature = signature
        self._declare = declare
        declaration = declare()  # so that a fault is raised where the function is defined
        self.type_id = declaration.type_id
        self.processes = processes
        self.is_async = inspect.iscoroutinefunction(body_of(function))
        self.is_sensitive = any(parameter.sensitive for parameter in declaration.parameters.values())

    @functools.cached_property
    def declaration(self) -> NodeType:
        """Read again at first use, since the return hint may name a class that is defined further down."""
        return self._declare()

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<node {self.type_id}>"


AnyNode = Node[..., Any]


def node(
    type_id: str,
    *,
    description: str | None = None,
    parameters: ExplicitParameters | None = None,
    outputs: dict[str, Any] | bool | None = None,
    circuit_breaker: CircuitBreaker | None = None,
    max_concurrency: int | None = None,
    rate_limit: RateLimit | None = None,
    processes: int | None = None,
) -> Callable[[Callable[Arguments, Result]], Node[Arguments, Result]]:
    """Declare a `def` or `async def` function as the node type `type_id`.

    Its parameters and outputs come from its signature unless they are stated, and its description from
    its docstring. The breaker and the two limits hold across all of a tenant's runs and workers.
    With `processes`, a worker runs it in a pool of that many processes.
    """
    if not isinstance(type_id, str) or not type_id:
        raise _refusal('@node: expected a type id, as in @node("shop.charge")')
    if type_id.startswith(_BUILT_IN_PREFIX):
        raise _refusal(f"node {type_id}: ids that start with {_BUILT_IN_PREFIX!r} are the engine's own")
    if not isinstance(outputs, dict | bool | None):
        raise _refusal(f"node {type_id}: expected a JSON Schema as outputs=; give a type as the return hint")
    if processes is not None and (type(processes) is not int or processes < 1):
        raise _refusal(f"node {type_id}: processes: expected at least 1, found {processes!r}")
    throttle = _throttle(type_id, Throttle(circuit_breaker, max_concurrency, rate_limit))

    def declare(function: Callable[Arguments, Result]) -> Node[Arguments, Result]:
        if isinstance(function, Node):  # one function under two ids
            function = function.function
        if inspect.isgeneratorfunction(body := body_of(function)) or inspect.isasyncgenfunction(body):
            raise _refusal(
                f"node {type_id}: expected a function that returns; use task.stream in place of yield"
            )
        with _refusing(type_id):
            signature = Signature(function, parameters)
        summary = (inspect.getdoc(function) or "").partition("\n\n")[0]

        def declaration() -> NodeType:
            with _refusing(type_id):
                result, sensitive = outputs_of(function) if outputs is None else (outputs, ())
            return NodeType(
                type_id,
                summary if description is None else description,
                signature.parameters,
                accepts_any=signature.takes_any and parameters is None,
                throttle=throttle,
                outputs=result,
                sensitive_outputs=sensitive,
            )

        return Node(function, signature, declaration, processes)

    return declare


def by_type_id(nodes: Iterable[AnyNode]) -> dict[str, AnyNode]:
    found: dict[str, AnyNode] = {}
    for each in nodes:
        if not isinstance(each, Node):
            raise _refusal(f"expected a function decorated with @node, found a plain {type(each).__name__}")
        if found.setdefault(each.type_id, each) is not each:
            raise _refusal(f"expected one function for the node type {each.type_id}, found two")
    return found


def declarations_json(nodes: Iterable[AnyNode | NodeType]) -> list[str]:
    """Leaves out built-in types, which the engine declares itself."""
    return [
        json_text(each if isinstance(each, NodeType) else each.declaration, f"node {each.type_id}")
        for each in nodes
        if isinstance(each, NodeType) or not each.type_id.startswith(_BUILT_IN_PREFIX)
    ]


def _throttle(type_id: str, throttle: Throttle) -> Throttle | None:
    if throttle == Throttle():
        return None
    try:
        return msgspec.convert(msgspec.to_builtins(throttle), Throttle)
    except (TypeError, msgspec.ValidationError) as error:
        raise _refusal(f"node {type_id}: {error}") from None


@contextmanager
def _refusing(type_id: str) -> Iterator[None]:
    try:
        yield
    except SignatureError as error:
        raise _refusal(f"node {type_id}: {error}") from None


def _refusal(message: str) -> FlowkeelError:
    return FlowkeelError("validation_error", message)
