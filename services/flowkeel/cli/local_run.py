"""One run on an embedded engine, from its start until it ends, is left waiting, or is interrupted."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from flowkeel.cli import gates, terminal
from flowkeel.cli.definitions import refuse
from flowkeel.cli.displays import CloudEventDisplay, Display, for_a_person
from flowkeel.cli.following import Follower, compensation_of, explanation
from flowkeel.cli.options import invalid
from flowkeel.cli.terminal import Line
from flowkeel.cli.views.progress import Progress
from flowkeel.hosting.process import tune_collector
from flowkeel.hosting.single_process import embedded
from flowkeel.model import ids
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import JsonObject, to_text
from flowkeel.planner.compiler import Document as Definition
from flowkeel.sdk import Client, Document, Interrupt, Node, PinnedPlan, Worker
from flowkeel.store.rows import UNFINISHED_STATUSES
from flowkeel.wire.errors import RETRYABLE_CODES

_IDLE_MS: Final = 200
_DRAIN_S: Final = 10


@dataclass
class LocalRun:
    """The database's name is the run's idempotency key, so the file is all that it takes to carry on."""

    database: Path
    nodes: Sequence[Node[..., object]]
    as_json: bool
    status: str = ""  # empty until the run exists
    settled: bool = False  # it has ended, and nothing in the database is unfinished or owed
    questions: list[tuple[str, Interrupt]] = field(default_factory=list)
    outputs_json: str = ""
    summary: list[Line] = field(default_factory=list)

    @property
    def run_id(self) -> str:
        return ids.keyed_run_id(ids.DEFAULT_TENANT, self.database.stem)

    @property
    def database_url(self) -> str:
        return f"sqlite://{self.database.resolve()}"

    async def execute(self, documents: list[Definition], inputs: JsonObject | None) -> None:
        """With no documents, carry on the run that the database holds."""
        with _stop_requests() as stop, suppress(asyncio.CancelledError):
            async with AsyncExitStack() as stack:
                engine = await stack.enter_async_context(embedded(self.database_url))
                client = await stack.enter_async_context(Client(engine.address, api_key="", decimals=True))
                workflow_id, pinned = await (
                    self._register(client, documents) if documents else self._find(client)
                )
                self._check_served(pinned)
                tune_collector()
                progress = Progress(workflow_id, pinned.bundle["plans"][workflow_id]["order"])
                display = CloudEventDisplay(progress) if self.as_json else for_a_person(progress)
                if self.as_json:  # what nodes print must not get among the events
                    stack.enter_context(redirect_stdout(sys.stderr))
                async with AsyncExitStack() as working:
                    if self.nodes:
                        worker = Worker(self.nodes, engine.address, api_key="", drain_timeout_s=_DRAIN_S)
                        await working.enter_async_context(worker)
                    if stop.is_set():
                        return
                    async with display.showing():
                        self.status = "running"  # from here on the database may hold the run
                        if documents:
                            await self._start(client, workflow_id, inputs)
                        await _first_of(self._watch(client, display), stop.wait())
                    if stop.is_set() and self.nodes:
                        terminal.tell(
                            "", f"Stopping. Nodes have {_DRAIN_S} s to finish; Ctrl-C again leaves now."
                        )
                await self._conclude(client)

    async def _register(self, client: Client, documents: list[Definition]) -> tuple[str, PinnedPlan]:
        try:
            texts = (Document(each.name, each.text) for each in documents)
            workflow_id = (await client.register(*texts, nodes=self.nodes))[0].workflow_id
        except FlowkeelError as refusal:
            if refusal.issues:
                refuse(refusal.issues, documents)
            raise
        for schedule in await client.list_schedules():  # they must not start further runs
            await client.pause_schedule(schedule.workflow_id, schedule.trigger_id)
        return workflow_id, await client.get_plan(workflow_id)

    async def _start(self, client: Client, workflow_id: str, inputs: JsonObject | None) -> None:
        try:
            await client.start(workflow_id, inputs, idempotency_key=self.database.stem)
        except FlowkeelError as refusal:
            if refusal.code not in RETRYABLE_CODES:  # otherwise the run may exist after all
                self.status = ""
            raise

    async def _find(self, client: Client) -> tuple[str, PinnedPlan]:
        try:
            run = (await client.get_run(self.run_id, omit_node_values=True)).summary
        except FlowkeelError as refusal:
            if refusal.code != "not_found":
                raise
            expected = "a database that `flowkeel run` kept, under the name that it gave it"
            raise invalid(f"{self.database}: expected {expected}, found no such run in it") from None
        return run.workflow_id, await client.get_plan(plan_digest=run.plan_digest)

    def _check_served(self, pinned: PinnedPlan) -> None:
        """No other worker will ever come, so a task of any other type would wait for good."""
        served = {node.type_id for node in self.nodes}
        for type_id in pinned.bundle["nodeTypes"].keys() - served:
            if type_id == "core.http":
                raise invalid(
                    "the workflow uses core.http: name each host that it may call with --http-allow"
                )
            if not type_id.startswith("core."):
                raise invalid(f"the workflow uses {type_id}: name the file that defines it with --nodes")

    async def _watch(self, client: Client, display: Display) -> None:
        """Return when the run has ended, or can go no further without an answer that nobody can give."""
        follower = Follower(client, self.run_id, display)
        stalled = False
        while not follower.ended:
            try:
                page = await follower.advance(_IDLE_MS)
            except BrokenPipeError:  # as in `| head`: the run must still be finished
                terminal.discard_output(sys.__stdout__)
                continue
            if page.events and (page.more or not page.status.startswith("waiting")):
                stalled = False
                continue
            if (await client.list_runs(attention="set-aside", page_size=1)).items:
                return  # the engine has logged why, and no operator will come
            found = (
                await gates.survey(client, self.run_id) if await _anything_asks(client) else gates.Survey()
            )
            if found.questions and gates.can_ask():
                try:
                    with display.aside():
                        await self._ask(client, *found.questions[0])
                    continue
                except EOFError:
                    self.questions = found.questions
                    return
            # A survey takes several calls, during which runs may move, so two in a row must agree.
            if found.questions and not found.moving and stalled and not page.events:
                self.questions = found.questions
                return
            stalled = bool(found.questions) and not found.moving

    async def _ask(self, client: Client, run_id: str, interrupt: Interrupt) -> None:
        def client_as(principal: str) -> Client:
            return Client(client.address, api_key="", principal=principal, decimals=True)

        await _first_of(gates.ask(client_as, run_id, interrupt), client.result(self.run_id))

    async def _conclude(self, client: Client) -> None:
        run = await client.get_run(self.run_id, omit_node_values=True)
        self.status = run.status
        self.outputs_json = to_text(run.result.outputs) if run.result else ""
        if not self.as_json:
            self.summary = explanation(run, await compensation_of(client, run), with_facts=False)
        pages = await asyncio.gather(
            client.list_owed(page_size=1),
            *(client.list_runs(status=each, page_size=1) for each in UNFINISHED_STATUSES),
        )
        self.settled = run.result is not None and not any(page.items for page in pages)


async def _anything_asks(client: Client) -> bool:
    """Far cheaper than a survey, and the database holds only this run and its children."""
    return bool(
        (await client.list_runs(attention="waits-for-input", page_size=1)).items
        or (await client.list_runs(status="waiting-external", page_size=1)).items
    )


async def _first_of(*awaitables: Awaitable[object]) -> None:
    tasks = [asyncio.ensure_future(each) for each in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()


@contextmanager
def _stop_requests() -> Iterator[asyncio.Event]:
    """The first Ctrl-C or SIGTERM sets the event. The second cancels the task."""
    stop, task, loop = asyncio.Event(), asyncio.current_task(), asyncio.get_running_loop()

    def on_signal() -> None:
        if stop.is_set() and task:
            task.cancel()
        stop.set()

    earlier = {
        number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(on_signal))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
