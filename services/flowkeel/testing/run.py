"""One run in a sandbox: how it stands now, and what a person can do to it."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, Final, Self

from flowkeel.engine.record_types import CHUNK
from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.values import Json, JsonObject
from flowkeel.sdk._blocking import BlockingClient
from flowkeel.sdk._results import Compensation, Event, Interrupt, NodeState, Run
from flowkeel.testing.driver import Driver

_JUSTIFIED: Final[dict[str, Any]] = {"justification": "a test"}

__tracebackhide__ = True  # pytest then shows the user's line, not these


class SandboxRun:
    """Attributes are read afresh each time. Each action then skips ahead as `wait` does."""

    def __init__(
        self, run_id: str, driver: Driver, client_as: Callable[[str | None], BlockingClient]
    ) -> None:
        self.run_id = run_id
        self._driver = driver
        self._as = client_as
        self._client = client_as(None)

    def __repr__(self) -> str:
        """pytest shows it when an assertion fails, so it says why the run stands as it does."""
        run = self.snapshot
        facts = [f"{run.summary.workflow_id} {run.status}"]
        if run.result and (error := run.result.error):
            place = f" at {run.result.failed_node_id}" if run.result.failed_node_id else ""
            facts[0] += f"{place}: {error.code}: {error.message}"
        facts += (f"{each.node_id} asks for {each.kind}" for each in run.interrupts)
        facts += (each.reason for each in run.waits if "set-aside" in run.summary.attention)
        if run.compensation_status != "none":
            facts.append(f"undo {run.compensation_status}")
        return f"<{'; '.join(facts)}>"

    @property
    def snapshot(self) -> Run:
        return self._client.get_run(self.run_id)

    @property
    def status(self) -> str:
        return self.snapshot.status

    @property
    def outputs(self) -> JsonObject:
        return result.outputs if (result := self.snapshot.result) else {}

    @property
    def error(self) -> Failure | None:
        return result.error if (result := self.snapshot.result) else None

    @property
    def failed_node_id(self) -> str | None:
        return result.failed_node_id if (result := self.snapshot.result) else None

    @property
    def nodes(self) -> dict[str, NodeState]:
        return {each.node_id: each for each in self.snapshot.nodes}

    @property
    def completed(self) -> list[str]:
        """Node ids in the order in which they completed, once for each visit of a loop."""
        return [each.node_id or "" for each in self.events if each.type == "node.completed"]

    @property
    def skipped(self) -> list[str]:
        return [each.node_id for each in self.snapshot.nodes if each.status == "skipped"]

    @property
    def compensation_status(self) -> str:
        return self.snapshot.compensation_status

    @property
    def compensation(self) -> Compensation:
        return self._client.get_compensation(self.run_id)

    @property
    def undone(self) -> list[str]:
        """Node ids in the order in which they were undone, once for each item of a map."""
        return [each.node_id for each in self.compensation.attempts if each.outcome == "succeeded"]

    @property
    def kept(self) -> dict[str, int]:
        """By node id, how many effects a commit or a loop kept for good."""
        return {each.node_id: each.count for each in self.compensation.kept}

    @property
    def elapsed(self) -> timedelta:
        summary = self.snapshot.summary
        return (summary.ended_at or self._driver.now()) - summary.created_at

    @property
    def events(self) -> list[Event]:
        events: list[Event] = []
        more = True
        while more:
            page = self._client.list_events(self.run_id, from_sequence=len(events))
            events += page.events
            more = page.more
        return events

    @property
    def chunks(self) -> list[Json]:
        return [each.payload["chunk"] for each in self.events if each.type == CHUNK]

    @property
    def children(self) -> list["SandboxRun"]:
        """In the order of the nodes, and of a map's items."""
        return [self._other(child) for each in self.snapshot.nodes for child in each.child_run_ids]

    @property
    def questions(self) -> list[Interrupt]:
        """Those that are open, in this run or a descendant."""
        return [question for _, question in self._open_questions()]

    def wait(self) -> Self:
        """Skip ahead until the run ends or waits for someone."""
        self._driver.wait_for(self.run_id)
        return self

    def answer(self, value: object, node_id: str | None = None, *, by: str | None = None) -> Self:
        """Answer an open question, a descendant's included. Name its node if several are open."""
        found = [each for each in self._open_questions() if node_id in (None, each[1].node_id)]
        if len(found) != 1:
            at = f" at {node_id}" if node_id else ""
            message = f"expected one open question{at}, found {len(found)} in {self!r}"
            raise FlowkeelError("validation_error" if found else "interrupt_not_found", message)
        self._as(by).resolve(found[0][0], value, interrupt_id=found[0][1].interrupt_id)
        return self.wait()

    def approve(self, node_id: str | None = None, *, by: str | None = None) -> Self:
        return self.answer({"action": "accept"}, node_id, by=by)

    def reject(self, node_id: str | None = None, *, by: str | None = None) -> Self:
        return self.answer({"action": "reject"}, node_id, by=by)

    def signal(self, name: str, payload: object = None, *, signal_id: str | None = None) -> Self:
        self._client.signal(self.run_id, name, {} if payload is None else payload, signal_id=signal_id)
        return self.wait()

    def cancel(self, *, keep_effects: bool = False) -> Self:
        self._client.cancel(self.run_id, keep_effects=keep_effects)
        return self.wait()

    def retry(self) -> Self:
        self._client.retry(self.run_id)
        return self.wait()

    def pause(self) -> Self:
        self._client.pause(self.run_id)
        return self.wait()

    def resume(self) -> Self:
        self._client.resume(self.run_id)
        return self.wait()

    def fork(self, mode: str, **options: Any) -> "SandboxRun":
        return self._other(self._client.fork(self.run_id, mode, **options).run_id).wait()

    def request_compensation(self, **options: Any) -> Self:
        return self._operate("request_compensation", **options)

    def retry_compensation(self, ordinal: int | None = None, **options: Any) -> Self:
        return self._operate("retry_compensation", ordinal, **options)

    def skip_compensation(self, ordinal: int | None = None, **options: Any) -> Self:
        return self._operate("skip_compensation", ordinal, **_JUSTIFIED | options)

    def substitute_compensation(self, ordinal: int | None = None, **options: Any) -> Self:
        return self._operate("substitute_compensation", ordinal, **options)

    def terminate_compensation(self, **options: Any) -> Self:
        return self._operate("terminate_compensation", **_JUSTIFIED | options)

    def confirm_effect(self, ordinal: int | None = None, **options: Any) -> Self:
        return self._operate("confirm_effect", ordinal, **options)

    def dismiss_effect(self, ordinal: int | None = None, **options: Any) -> Self:
        return self._operate("dismiss_effect", ordinal, **_JUSTIFIED | options)

    def _operate(self, action: str, *arguments: Any, by: str | None = None, **options: Any) -> Self:
        """Call the client's method of that name as the operator `by`."""
        getattr(self._as(by), action)(self.run_id, *arguments, **options)
        return self.wait()

    def _other(self, run_id: str) -> "SandboxRun":
        return SandboxRun(run_id, self._driver, self._as)

    def _open_questions(self) -> list[tuple[str, Interrupt]]:
        own = [(self.run_id, each) for each in self.snapshot.interrupts]
        return own + [each for child in self.children for each in child._open_questions()]
