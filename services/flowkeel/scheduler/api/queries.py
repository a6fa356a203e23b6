"""The calls that show and list runs. Any replica answers from the store, so they see only what is durable."""

import asyncio
from collections.abc import Callable
from typing import Final

from flowkeel.engine import views
from flowkeel.engine.lifecycle.start import MAX_TAGS
from flowkeel.engine.step import Result, Sliced
from flowkeel.model import attention
from flowkeel.model.errors import FlowkeelError
from flowkeel.scheduler.api.waits import Awaited, Waits, awaited_by
from flowkeel.scheduler.replica import Replica
from flowkeel.scheduler.runs.loading.run_loader import Rebuilt, no_such_run
from flowkeel.serving.auth import Caller
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.rows import RunFilter, RunRow
from flowkeel.store.runs import StoredRun
from flowkeel.v1 import run_pb2
from flowkeel.wire.enums import COMPENSATION_STATUS, RUN_STATUS, Words
from flowkeel.wire.timestamps import milliseconds, timestamp

_PAGE_SIZE: Final = 100
_LARGEST_PAGE: Final = 1000
_DATABASE_PATIENCE_S: Final = 2.0
_ATTENTION_BITS: Final = {
    run_pb2.ATTENTION_WAITS_FOR_INPUT: attention.WAITS_FOR_INPUT,
    run_pb2.ATTENTION_OWES_UNDO: attention.OWES_UNDO,
    run_pb2.ATTENTION_DEAD_LETTER: attention.DEAD_LETTER,
    run_pb2.ATTENTION_SET_ASIDE: attention.SET_ASIDE,
}


class Queries:
    def __init__(self, replica: Replica) -> None:
        self._reader = replica.run_loader
        self._waits = Waits(replica)
        self._runs = replica.world.store.runs

    async def shown(self, run_id: str, caller: Caller, view: Callable[[Rebuilt], Sliced[Result]]) -> Result:
        caller.check_run_id(run_id)
        return await self._reader.shown(run_id, view, or_terminated=True)

    async def page(self, wanted: RunFilter, size: int, token: str) -> tuple[list[run_pb2.RunSummary], str]:
        if "\0" in f"{wanted.workflow_id}{wanted.tag}{''.join(wanted.other_tags)}":
            raise FlowkeelError("validation_error", "expected a workflow id and a tag with no NUL character")
        rows, next_token = await self._runs.list(wanted, token, min(size or _PAGE_SIZE, _LARGEST_PAGE))
        return [_summary(row) for row in rows], next_token

    async def get_run(self, request: run_pb2.GetRunRequest, caller: Caller) -> run_pb2.GetRunResponse:
        def view(rebuilt: Rebuilt) -> Sliced[tuple[run_pb2.Run, Awaited]]:
            node_id = "" if rebuilt.fault else request.node_id
            run = yield from views.run_message(rebuilt.state, request.omit_node_values, node_id)
            run.summary.CopyFrom(_summary(rebuilt.row))
            run.termination = rebuilt.termination
            if rebuilt.termination:
                del run.interrupts[:]
            if run.HasField("result"):
                run.result.compensation_status = run.summary.compensation_status
            return run, (yield from awaited_by(rebuilt))

        caller.check_run_id(request.run_id)
        run, awaited = await self._reader.view(await self._stored(request.run_id), view)
        run.waits.extend(await self._waits.of(awaited))
        return run_pb2.GetRunResponse(run=run)

    async def _stored(self, run_id: str) -> StoredRun:
        """Whoever asks why a run does not move must soon hear that the database is the reason."""
        logs = self._reader.logs
        try:
            async with asyncio.timeout(_DATABASE_PATIENCE_S):
                head = await logs.heads.get(run_id)
        except (StoreUnavailable, TimeoutError) as error:
            cause = str(error) or f"it has not answered in {_DATABASE_PATIENCE_S:g} s"
            raise StoreUnavailable(
                f"the run waits for the database, and so cannot be shown: {cause}"
            ) from None
        if stored := head and await logs.rest_of(head):
            return stored
        raise no_such_run(run_id)

    async def list_runs(self, request: run_pb2.ListRunsRequest, caller: Caller) -> run_pb2.ListRunsResponse:
        if not _ATTENTION_BITS.keys() >= set(request.attention):
            raise FlowkeelError("validation_error", "expected each attention to be one that the API defines")
        if len(request.tags) > MAX_TAGS:
            message = f"tags: expected at most {MAX_TAGS}, found {len(request.tags)}"
            raise FlowkeelError("validation_error", message)
        tags = list(dict.fromkeys([request.tag, *request.tags] if request.tag else request.tags))
        wanted = RunFilter(
            caller.tenant,
            workflow_id=request.workflow_id or None,
            status=_word(RUN_STATUS, request.status),
            compensation_status=_word(COMPENSATION_STATUS, request.compensation_status),
            attention=sum(_ATTENTION_BITS[reason] for reason in set(request.attention)),
            tag=tags[0] if tags else None,
            other_tags=tuple(tags[1:]),
            created_from_ms=milliseconds(request, "created_from"),
            created_before_ms=milliseconds(request, "created_before"),
        )
        runs, next_token = await self.page(wanted, request.page_size, request.page_token)
        return run_pb2.ListRunsResponse(runs=runs, next_page_token=next_token)

    async def get_run_effects(
        self, request: run_pb2.GetRunEffectsRequest, caller: Caller
    ) -> run_pb2.GetRunEffectsResponse:
        caller.check_run_id(request.run_id)
        return await self._reader.shown(request.run_id, lambda run: views.effects_message(run.state))

    async def get_run_ancestry(
        self, request: run_pb2.GetRunAncestryRequest, caller: Caller
    ) -> run_pb2.GetRunAncestryResponse:
        run_id = request.run_id
        caller.check_run_id(run_id)
        row = (await self._runs.rows([run_id])).get(run_id)
        if row is None:
            raise no_such_run(run_id)
        children, _ = await self.page(RunFilter(caller.tenant, parent_id=run_id), _LARGEST_PAGE, "")
        forks, _ = await self.page(RunFilter(caller.tenant, source_id=run_id), _LARGEST_PAGE, "")
        return run_pb2.GetRunAncestryResponse(
            parent_run_id=row.parent_id or "",
            source_run_id=row.source_id or "",
            children=children,
            forks=forks,
        )


def _word(words: Words, number: int) -> str | None:
    if number and number not in words.word:
        raise FlowkeelError("validation_error", f"expected a status that the API defines, found {number}")
    return words.word.get(number)


def _summary(row: RunRow) -> run_pb2.RunSummary:
    summary = row.summary
    return run_pb2.RunSummary(
        run_id=row.run_id,
        workflow_id=row.workflow_id,
        plan_digest=row.plan_digest,
        status=RUN_STATUS.number[summary.status],
        compensation_status=COMPENSATION_STATUS.number[summary.compensation_status],
        created_at=timestamp(row.created_at_ms),
        ended_at=timestamp(summary.ended_at_ms),
        tags=row.tags,
        parent_run_id=row.parent_id or "",
        source_run_id=row.source_id or "",
        attention=[reason for reason, bit in _ATTENTION_BITS.items() if summary.attention & bit],
    )
