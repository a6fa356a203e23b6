"""Asks the compensation service for decisions: many runs in a request, and one question for each run."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Final

import structlog

from flowkeel.engine.commands import AnyCommand, CompensationDecided, Tick
from flowkeel.engine.compensation.questions import needs_decision, question
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.operator import OperatorAction
from flowkeel.scheduler.background import RETRY_S
from flowkeel.scheduler.cluster.requests import Reply, ignore
from flowkeel.scheduler.runs.fairness.tenant_quotas import overloaded
from flowkeel.scheduler.runs.live_run import LiveRun
from flowkeel.v1.compensation_decisions_pb2 import Decision, Question
from flowkeel.wire.send_queue import BATCH_BYTES

Decider = Callable[[list[Question]], Awaitable[list[Decision]]]

_ACTIONS_PER_RUN: Final = 100

log = structlog.get_logger()


class CompensationClient:
    """A question changes nothing, so it is sent without waiting for the run's latest commit."""

    def __init__(
        self,
        decider: Decider,
        decide: Callable[[LiveRun, AnyCommand, Reply], None],
        now_ms: Callable[[], int],
        crashed: Callable[[LiveRun, str, Exception], None],
    ) -> None:
        self._decider = decider
        self._decide = decide
        self._now_ms = now_ms
        self._crashed = crashed
        self._due: dict[LiveRun, None] = {}
        self._asked = asyncio.Event()
        self.stalled = False  # compensations wait, because the service is unreachable

    def ask(self, run: LiveRun, action: OperatorAction | None, reply: Reply) -> None:
        if run.consults is None:
            run.consults = []
        if action and len(run.consults) > _ACTIONS_PER_RUN:
            reply(overloaded("too many actions wait for this run"))
        elif action or (None, ignore) not in run.consults:
            run.consults.append((action, reply))
        self._due[run] = None
        self._asked.set()

    async def run(self) -> None:
        while True:
            await self._asked.wait()
            self._asked.clear()
            while self._due:
                await self._ask_batch()
            self.stalled = False

    async def _ask_batch(self) -> None:
        asked, questions = self._questions()
        if not asked:
            return
        try:
            answered = list(zip(asked, await self._decider(questions), strict=True))
        except Exception as error:  # giving up on any error would leave every compensation waiting for good
            self._wait_out(error, [run for run, _ in asked])
            await asyncio.sleep(RETRY_S)
            return
        self.stalled = False
        for (run, record_count), decision in answered:
            if run.discarded or not run.consults:
                continue
            action, reply = run.consults[0]
            if run.state.record_count == record_count:
                del run.consults[0]
                self._decide(run, CompensationDecided(decision, action), reply)
            elif action:  # the run moved on meanwhile: it is told to wait, and the action stays first in line
                self._decide(run, CompensationDecided(decision, action), ignore)
            if run.consults:
                self._due[run] = None

    def _questions(self) -> tuple[list[tuple[LiveRun, int]], list[Question]]:
        asked: list[tuple[LiveRun, int]] = []
        questions: list[Question] = []
        room = BATCH_BYTES
        for run in list(self._due):
            del self._due[run]
            if run.discarded or not run.consults:
                continue
            action, reply = run.consults[0]
            if not needs_decision(run.state, action):
                del run.consults[0]
                self._due[run] = None
                self._decide(run, Tick(), reply)  # the answer waits only for the run's commit
                continue
            try:
                questions.append(question(run.state, action, self._now_ms()))
            except Exception as error:
                self._crashed(run, "asking the compensation service about it", error)
                continue
            asked.append((run, run.state.record_count))
            room -= questions[-1].ByteSize()
            if room < 0:
                break
        return asked, questions

    def _wait_out(self, error: Exception, runs: list[LiveRun]) -> None:
        """Compensations wait. An action is refused, so that it cannot take effect after its caller left."""
        if not self.stalled:
            log.warning("the compensation service is unreachable; undos wait for it", cause=str(error))
        self.stalled = True
        for run in runs:
            if run.discarded or not run.consults:
                continue
            consults, run.consults = run.consults, [each for each in run.consults if each[0] is None]
            for action, reply in consults:
                if action and action.kind == "request":
                    self._decide(run, Tick(), reply)  # it was taken; the answer waits only for its commit
                elif action:
                    message = "the compensation service is unreachable, and the action was not taken"
                    reply(FlowkeelError("service_unavailable", message, retry_after_ms=500))
            if run.consults:
                self._due[run] = None
