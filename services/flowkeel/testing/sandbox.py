"""The engine as a test sees it."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from os import PathLike
from types import ModuleType
from typing import Any, Final, Self, Unpack, cast

from flowkeel.model.core_types import HTTP
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.node_types import NodeType
from flowkeel.sdk._blocking import BlockingClient
from flowkeel.sdk._client import Client
from flowkeel.sdk._client.runs import StartOptions
from flowkeel.sdk._client.workflows import Definition
from flowkeel.sdk._nodes import AnyNode, Node, by_type_id
from flowkeel.sdk._task import NodeError
from flowkeel.sdk.loading import load_nodes
from flowkeel.testing.clients import AsyncSandboxClient, SandboxClient
from flowkeel.testing.driver import MILLISECOND, Driver
from flowkeel.testing.fake_worker import Call, targets_of
from flowkeel.testing.run import SandboxRun

_START: Final = datetime(2030, 1, 1, tzinfo=UTC)

Target = str | AnyNode

__tracebackhide__ = True  # pytest then shows the user's line, not these


class Sandbox:
    """An empty engine in this process. A `target` is a node's id, a node type's, or a `@node` function."""

    def __init__(self, start: datetime = _START) -> None:
        self._driver = Driver(_zoned(start))
        self._worker = self._driver.worker
        self.client = self.client_as(None)
        self.async_client = cast(Client, AsyncSandboxClient(self.client_as(None)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._driver.close()

    def client_as(self, principal: str | None) -> BlockingClient:
        """The whole API. A call skips ahead only if it waits, as `run` and `result` do."""
        return SandboxClient(self._driver, principal)

    def register(
        self, *definitions: Definition, nodes: Iterable[AnyNode] | ModuleType | str | PathLike[str] = ()
    ) -> None:
        """Store definitions, and serve `nodes`: a list, a module or the path of a file.

        A type that has no node must be mocked first.
        """
        real = _gather(nodes)
        declared = {each.type_id for each in self.client.list_node_types()} | real.keys()
        mocked = [
            NodeType(target, accepts_any=True)
            for target in sorted(self._worker.targets - declared)
            if "." in target and not target.startswith("core.")
        ]
        try:
            versions = self.client.register(*definitions, nodes=[*real.values(), *mocked])
        except FlowkeelError as refusal:
            if any(each.kind == "dangling_ref" and each.path.endswith("ypeId") for each in refusal.issues):
                refusal.add_note(
                    "In a sandbox, give a type's node as `nodes=`, or mock it before `register`."
                )
            elif mocked and any("`/`" in each.message for each in refusal.issues):
                refusal.add_note(
                    "A mock declares no outputs. Give the type's node as `nodes=`, and mock it too."
                )
            raise
        self._worker.nodes |= real
        self._worker.known |= real.keys()
        for version in versions:
            bundle = self.client.get_plan(version.workflow_id).bundle
            self._worker.known |= {each for each in bundle["nodeTypes"] if _needs_worker(each)}
            nodes_of_plan = bundle["plans"][version.workflow_id]["nodes"]
            self._worker.known |= {each["id"] for each in nodes_of_plan if _needs_worker(_served_type(each))}
        self._driver.serve([*real, *(each.type_id for each in mocked), HTTP])

    def mock(self, target: Target, result: object = None) -> None:
        """Answer with `result`. A function is called as a node is, with those inputs that it names."""
        self._worker.mock(_name(target), result)

    def fail(
        self,
        target: Target,
        error: str | Exception | type[Exception] = "injected_failure",
        *,
        times: int | None = None,
        item: int | None = None,
    ) -> None:
        """Raise `error` in place of the node: always, or the next `times`, or for one `item` of a map.

        Text is the code of a final `NodeError`. As in a node, any other exception leaves the outcome unknown.
        """
        if isinstance(error, type):
            error = error()
        elif isinstance(error, str):
            error = NodeError(error, "the test made it fail")
        self._worker.fail(_name(target), error, times, item)

    def delay(self, target: Target, span: timedelta | None = None, **units: float) -> None:
        """Make each attempt take this long on the sandbox's clock, as in `delay("charge", minutes=5)`."""
        self._worker.delays_s[_name(target)] = _span(span, units).total_seconds()

    def restore(self, target: Target) -> None:
        """Drop the target's mock, failures and delay."""
        self._worker.restore(_name(target))

    def calls(self, target: Target | None = None) -> list[Call]:
        """Attempts in the order in which they began, failed ones included."""
        if target is None:
            return list(self._worker.calls)
        self._worker.check([_name(target)])
        return [call for call in self._worker.calls if _name(target) in targets_of(call)]

    def start(self, workflow_id: str, inputs: object = None, **options: Unpack[StartOptions]) -> SandboxRun:
        """Start a run and take it as far as it goes with the clock standing still."""
        self._worker.check(self._worker.targets)
        return self.get_run(self.client.start(workflow_id, inputs, **options).run_id)

    def run(self, workflow_id: str, inputs: object = None, **options: Unpack[StartOptions]) -> SandboxRun:
        """Start a run and skip ahead until it ends or waits for someone."""
        return self.start(workflow_id, inputs, **options).wait()

    def get_run(self, run_id: str) -> SandboxRun:
        return SandboxRun(run_id, self._driver, self.client_as)

    def runs(self, workflow_id: str | None = None) -> list[SandboxRun]:
        """Oldest first, children and scheduled runs included."""
        rows = list(self._driver.services.created.values())
        return [self.get_run(row.run_id) for row in rows if workflow_id in (None, row.workflow_id)]

    @property
    def now(self) -> datetime:
        return self._driver.now()

    def advance(self, span: timedelta | datetime | None = None, **units: float) -> None:
        """Let time pass, as in `advance(days=7)`, or up to a moment. Timeouts and schedules fire."""
        if isinstance(span, datetime):
            span = _zoned(span) - self.now
        self._driver.advance(_span(span, units) // MILLISECOND)


def _name(target: Target) -> str:
    return target if isinstance(target, str) else target.type_id


def _gather(nodes: Iterable[AnyNode] | ModuleType | str | PathLike[str]) -> dict[str, AnyNode]:
    if isinstance(nodes, str | PathLike):
        return by_type_id(load_nodes(nodes))
    if isinstance(nodes, ModuleType):
        return by_type_id(each for each in vars(nodes).values() if isinstance(each, Node))
    return by_type_id(nodes)


def _needs_worker(type_id: str) -> bool:
    return type_id == HTTP or not type_id.startswith("core.")


def _served_type(planned: dict[str, Any]) -> str:
    """A map's tasks are those of its items."""
    return str(planned["action"].get("typeId") or planned["typeId"])


def _span(span: timedelta | None, units: dict[str, float]) -> timedelta:
    total = (span or timedelta()) + timedelta(**units)
    if total < timedelta():
        raise ValueError(f"time only goes forward: expected a span of zero or more, found {total}")
    return total


def _zoned(moment: datetime) -> datetime:
    if moment.utcoffset() is None:
        raise ValueError(f"expected a time with a zone, such as tzinfo=UTC, found {moment}")
    return moment
