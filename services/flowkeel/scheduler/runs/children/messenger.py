"""Delivers one run's commands to another, such as a parent's cancel, and brings the answers back."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

from flowkeel.engine.commands import Answered, AnyCommand, ChildCompensated, Operate
from flowkeel.engine.effects import CompensateChild, Send
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.operator import OperatorAction
from flowkeel.scheduler.background import RETRY_S, Background, persist
from flowkeel.scheduler.cluster.requests import AwaitCompensated, Request, Tell
from flowkeel.scheduler.cluster.router import Router
from flowkeel.scheduler.runs.children.child_runs import Children


class Messenger:
    def __init__(self, router: Router, children: Children, background: Background) -> None:
        self._router = router
        self._children = children
        self._background = background
        self._under_way: dict[Hashable, object] = {}

    def send(self, sender_id: str, effect: Send, *, again: bool) -> None:
        key = (sender_id, effect.run_id, type(effect.command), effect.key)
        self._run(key, again, lambda: self._send(sender_id, effect))

    def compensate_child(self, parent_id: str, effect: CompensateChild, *, again: bool) -> None:
        self._run((parent_id, effect.child_id), again, lambda: self._compensate(parent_id, effect.child_id))

    def _run(self, key: Hashable, again: bool, work: Callable[[], Awaitable[None]]) -> None:
        if again and key in self._under_way:
            return
        ticket = self._under_way[key] = object()

        async def tracked() -> None:
            try:
                await work()
            finally:
                if self._under_way.get(key) is ticket:
                    del self._under_way[key]

        self._background.spawn(tracked())

    async def _send(self, sender_id: str, effect: Send) -> None:
        refusal = await self._deliver(effect.run_id, effect.command)
        if effect.key:
            await self._deliver(sender_id, Answered(effect.key, refusal.as_failure() if refusal else None))

    async def _compensate(self, parent_id: str, child_id: str) -> None:
        # A refusal means that the child is already compensated, or has nothing to undo.
        await self._deliver(child_id, Operate(OperatorAction("request", principal=f"run:{parent_id}")))
        try:
            while (progress := await self._ask(child_id, AwaitCompensated())) is None:
                pass
            status = progress.compensation_status
        except FlowkeelError:
            status = "failed"
        await self._deliver(parent_id, ChildCompensated(child_id, status))

    async def _deliver(self, run_id: str, command: AnyCommand) -> FlowkeelError | None:
        while True:
            try:
                await self._ask(run_id, Tell([command]))
                return None
            except FlowkeelError as refusal:
                not_started_yet = refusal.code == "not_found" and run_id in self._children.awaited
                if not not_started_yet:
                    return refusal
            await asyncio.sleep(RETRY_S)

    async def _ask(self, run_id: str, request: Request) -> Any:
        return await persist(lambda: self._router.ask(run_id, request, patient=True))
