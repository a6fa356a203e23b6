"""Starting runs and looking at them."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import aclosing
from datetime import datetime
from time import time_ns
from typing import Any, TypedDict, Unpack

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import new_request_id
from flowkeel.sdk._batch import Call
from flowkeel.sdk._client.base import ClientBase
from flowkeel.sdk._json import json_text
from flowkeel.sdk._messages import enum_number, timestamp_of
from flowkeel.sdk._results import (
    Ancestry,
    Effect,
    Event,
    EventPage,
    Page,
    Run,
    RunHandle,
    RunResult,
    RunSummary,
)
from flowkeel.sdk._tracing import current_trace
from flowkeel.v1 import run_pb2
from flowkeel.wire.enums import ATTENTION, COMPENSATION_STATUS, RUN_STATUS


class StartOptions(TypedDict, total=False):
    idempotency_key: str | None  # a repeat gets the same run; another request with the key is refused
    tags: Iterable[str]
    metadata: Mapping[str, Any] | None  # kept with the run, and never affects it
    configurable: Mapping[str, Any] | None  # OpenWOP's run options


def fresh_id() -> str:
    return new_request_id(time_ns() // 1_000_000)


def checked_key(key: str | None, name: str) -> str | None:
    """An empty key would protect nothing, while its caller believes that a repeat is safe."""
    if key == "":
        raise FlowkeelError("idempotency_key_invalid", f"{name}: expected a key, or None, found empty text")
    return key


def each_of(words: str | Iterable[str]) -> list[str]:
    """A lone string is one word, not a word for each letter."""
    return [words] if isinstance(words, str) else list(words)


def _start_call(
    workflow_id: str,
    inputs: object,
    wait: bool,
    *,
    idempotency_key: str | None = None,
    tags: Iterable[str] = (),
    metadata: Mapping[str, Any] | None = None,
    configurable: Mapping[str, Any] | None = None,
) -> Call:
    call = Call()
    request = call.create_run
    request.workflow_id = workflow_id
    request.wait = wait
    if inputs is not None:
        request.inputs_json = json_text(inputs, "inputs")
    if key := checked_key(idempotency_key, "idempotency_key"):
        request.idempotency_key = key
    else:
        request.request_id = fresh_id()
    if tags:
        request.tags.extend(each_of(tags))
    if metadata is not None:
        request.metadata_json = json_text(metadata, "metadata")
    if configurable is not None:
        request.configurable_json = json_text(configurable, "configurable")
    if trace := current_trace():
        request.traceparent, request.tracestate = trace["traceparent"], trace.get("tracestate", "")
    return call


class RunCalls(ClientBase):
    async def start(
        self, workflow_id: str, inputs: object = None, **options: Unpack[StartOptions]
    ) -> RunHandle:
        """Return once the run is durable. `inputs` is a dict or a dataclass."""
        call = _start_call(workflow_id, inputs, False, **options)
        created = (await self._batch.call(call, waits=False)).create_run
        # Without a key, the only earlier request can have been this call's own first attempt.
        existed = created.already_existed and bool(options.get("idempotency_key"))
        return RunHandle(created.run_id, RUN_STATUS.word[created.status], existed)

    async def run(
        self, workflow_id: str, inputs: object = None, **options: Unpack[StartOptions]
    ) -> RunResult:
        """Start a run and wait for it to end, however it ends."""
        reply = await self._batch.call(_start_call(workflow_id, inputs, True, **options), waits=True)
        return self._read.result(reply.create_run.result)

    async def result(self, run_id: str) -> RunResult:
        """Wait for a run to end, however it ends."""
        call = Call()
        call.wait_run.run_id = run_id
        return self._read.result((await self._batch.call(call, waits=True)).wait_run.result)

    async def get_run(
        self, run_id: str, *, node_id: str | None = None, omit_node_values: bool = False
    ) -> Run:
        request = run_pb2.GetRunRequest(
            run_id=run_id, node_id=node_id or "", omit_node_values=omit_node_values
        )
        return self._read.one(Run, (await self._call(self._stubs.runs.GetRun, request)).run)

    async def list_runs(
        self,
        *,
        workflow_id: str | None = None,
        status: str | None = None,
        compensation_status: str | None = None,
        tag: str | None = None,
        tags: Iterable[str] = (),
        created_from: datetime | None = None,
        created_before: datetime | None = None,
        attention: Iterable[str] = (),
        page_size: int = 100,
        page_token: str | None = None,
    ) -> Page[RunSummary]:
        """Runs that pass every filter, newest first. A run must have `tag` and each of `tags`."""
        all_tags = each_of(tag or ()) + each_of(tags)
        request = run_pb2.ListRunsRequest(
            workflow_id=workflow_id or "",
            status=enum_number(RUN_STATUS, status, "status"),
            compensation_status=enum_number(COMPENSATION_STATUS, compensation_status, "compensation_status"),
            tag=all_tags[0] if all_tags else "",  # the only one that an engine awaiting its upgrade reads
            tags=all_tags,
            created_from=timestamp_of(created_from),
            created_before=timestamp_of(created_before),
            attention=[enum_number(ATTENTION, word, "attention") for word in each_of(attention)],
            page_size=page_size,
            page_token=page_token or "",
        )
        response = await self._call(self._stubs.runs.ListRuns, request)
        return self._read.page(RunSummary, response.runs, response.next_page_token)

    async def events(self, run_id: str, *, from_sequence: int = 0) -> AsyncIterator[Event]:
        """Past and then live events up to the terminal one, with no gap or repeat across restarts."""
        request = run_pb2.StreamRunEventsRequest(run_id=run_id, from_sequence=from_sequence)
        async with aclosing(self._connection.stream(self._stubs.runs.StreamRunEvents, request)) as responses:
            async for response in responses:
                for event in response.events:
                    request.from_sequence = event.sequence + 1
                    yield self._read.one(Event, event)

    async def list_events(self, run_id: str, *, from_sequence: int = 0, wait_ms: int = 0) -> EventPage:
        """A page of stored events, those after the terminal one included."""
        request = run_pb2.ListRunEventsRequest(run_id=run_id, from_sequence=from_sequence, wait_ms=wait_ms)
        return self._read.one(EventPage, await self._call(self._stubs.runs.ListRunEvents, request))

    async def get_effects(self, run_id: str) -> list[Effect]:
        """Every attempt at an effect or at its undo."""
        request = run_pb2.GetRunEffectsRequest(run_id=run_id)
        return self._read.all(Effect, (await self._call(self._stubs.runs.GetRunEffects, request)).effects)

    async def get_ancestry(self, run_id: str) -> Ancestry:
        request = run_pb2.GetRunAncestryRequest(run_id=run_id)
        return self._read.one(Ancestry, await self._call(self._stubs.runs.GetRunAncestry, request))
