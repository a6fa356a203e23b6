"""Delivers an attempt's chunks and outcome to its run, in order, until they are committed."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from flowkeel.engine.commands import AnyCommand, TaskFailed
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import run_of_token
from flowkeel.scheduler.background import RETRY_S
from flowkeel.scheduler.cluster.requests import Tell
from flowkeel.scheduler.cluster.router import Router
from flowkeel.scheduler.tasks.queues_and_sessions import TrackedAttempt
from flowkeel.wire.errors import RETRYABLE_CODES


class ResultDelivery:
    """One message about an attempt is in flight at a time, so that a failover cannot reorder its chunks."""

    def __init__(
        self,
        router: Router,
        all_recorded: Callable[[TrackedAttempt], None],
        dropped: Callable[[TrackedAttempt], None],
    ) -> None:
        self._router = router
        self._all_recorded = all_recorded
        self._dropped = dropped

    def add(self, attempt: TrackedAttempt, *reports: AnyCommand) -> None:
        if attempt.backlog is not None:
            attempt.backlog += reports
        else:
            self._send(attempt, list(reports), [])

    def _send(self, attempt: TrackedAttempt, reports: list[AnyCommand], later: list[AnyCommand]) -> None:
        attempt.backlog = later
        self._router.call(
            run_of_token(attempt.token), Tell(reports), partial(self._answered, attempt, reports)
        )

    def _answered(self, attempt: TrackedAttempt, reports: list[AnyCommand], outcome: Any) -> None:
        if isinstance(outcome, FlowkeelError) and self._send_otherwise(attempt, reports, outcome):
            return
        if attempt.backlog:
            self._send(attempt, attempt.backlog, [])
        else:
            attempt.backlog = None
            self._all_recorded(attempt)

    def _send_otherwise(
        self, attempt: TrackedAttempt, reports: list[AnyCommand], refusal: FlowkeelError
    ) -> bool:
        """Retry or split reports that never reached their run, which would otherwise wait for ever."""
        later = attempt.backlog
        assert later is not None
        if refusal.code in RETRYABLE_CODES:
            asyncio.get_running_loop().call_later(RETRY_S, self._send, attempt, reports, later)
        elif refusal.code != "payload_too_large":
            self._dropped(attempt)
            return False
        elif half := len(reports) // 2:
            self._send(attempt, reports[:half], reports[half:] + later)
        else:
            self._send(
                attempt, [TaskFailed(attempt.token, refusal.code, refusal.message, retryable=False)], []
            )
        return True
