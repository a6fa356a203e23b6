"""Explains why a run is not moving, from its log and from what its owner and the task queues know."""

import asyncio
from itertools import islice
from typing import Final, NamedTuple

from flowkeel.engine.explain import Wait, node_waits, run_waits
from flowkeel.engine.step import Sliced
from flowkeel.model.attention import SET_ASIDE
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import partition_of, tenant_of
from flowkeel.scheduler.cluster.requests import Explain, Reissue, ignore
from flowkeel.scheduler.replica import Replica
from flowkeel.scheduler.runs.loading.run_loader import Rebuilt
from flowkeel.scheduler.runs.stuck.wait_reasons import set_aside
from flowkeel.store.rows import BUSY, RunRow
from flowkeel.v1 import run_pb2
from flowkeel.wire.enums import WAITS_FOR
from flowkeel.wire.timestamps import timestamp

_MOST: Final = 20
_PATIENCE_S: Final = 1.0


class Awaited(NamedTuple):
    """What the log says. The run's whole state may be large, so it is not kept while replicas are asked."""

    row: RunRow
    fault: str
    logged: list[Wait]


def awaited_by(run: Rebuilt) -> Sliced[Awaited]:
    logged: list[Wait] = []
    if not run.termination and not run.fault:
        logged += run_waits(run.state)
        for node in run.state.program.nodes if run.state.running else ():
            if len(logged) < _MOST:
                yield 1
                logged += node_waits(run.state, node)
    return Awaited(run.row, "" if run.termination else run.fault, logged)


class Waits:
    def __init__(self, replica: Replica) -> None:
        self._router = replica.router
        self._task_router = replica.task_router
        self._now_ms = replica.world.now_ms

    async def of(self, run: Awaited) -> list[run_pb2.Wait]:
        """This takes a second at most, even if another replica does not answer."""
        summary = run.row.summary
        waits = [Wait("operator", run.fault)] if run.fault else run.logged
        if summary.ended_at_ms is None or summary.wake_at_ms is not None:
            waits = await self._ask_replicas(run)
        return [
            run_pb2.Wait(
                waits_for=WAITS_FOR.number[wait.kind],
                reason=wait.reason,
                node_id=wait.node_id,
                until=timestamp(wait.until_ms),
            )
            for wait in islice({wait[:3]: wait for wait in waits}.values(), _MOST)
        ]

    async def _ask_replicas(self, run: Awaited) -> list[Wait]:
        row, logged = run.row, run.logged
        wake_at_ms = row.summary.wake_at_ms
        is_overdue = wake_at_ms is not None and BUSY < wake_at_ms < self._now_ms()
        children = {wait.child_id: wait for wait in logged if wait.child_id}
        queued, at_owner, at_children = await asyncio.gather(
            self._task_router.why_queued(row.tenant, [wait.token for wait in logged if wait.token]),
            self._ask_owner(row.run_id, Explain(is_overdue, tuple(children))),
            asyncio.gather(*(self._ask_owner(child_id, Explain()) for child_id in children)),
        )
        waits = list(at_owner)
        is_set_aside = row.summary.attention & SET_ASIDE
        if run.fault and not is_set_aside:
            self._router.call(row.run_id, Reissue(), ignore)  # its owner has had no reason to read it yet
        if (run.fault or is_set_aside) and not any(wait.kind == "operator" for wait in at_owner):
            fault = run.fault or "the scheduler that runs it knows why"
            waits.insert(0, Wait("operator", set_aside(fault) if is_set_aside else fault))
        for (child_id, wait), held_up in zip(children.items(), at_children, strict=True):
            waits += (Wait(each.kind, f"{child_id}: {each.reason}", wait.node_id) for each in held_up)
        for wait in () if is_set_aside else logged:
            kind, reason = queued.get(wait.token, wait[:2])
            waits.append(wait._replace(kind=kind, reason=reason))
        return waits

    async def _ask_owner(self, run_id: str, question: Explain) -> list[Wait]:
        router = self._router
        if cut_off := router.waits_for_peer(run_id, tenant_of(run_id)):
            return [Wait("peer", cut_off)]
        try:
            async with asyncio.timeout(_PATIENCE_S):
                return [Wait(kind, reason) for kind, reason in await router.ask(run_id, question)]
        except (FlowkeelError, TimeoutError):
            if owner := router.owner_elsewhere(partition_of(run_id)):
                return [Wait("peer", f"waits for its scheduler at {owner.address}, which does not answer")]
            return [Wait("peer", "waits for a scheduler to take over its partition")]
