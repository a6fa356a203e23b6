"""Runs and commits, counted once each commit is durable."""

from collections.abc import Iterator
from typing import Final

from prometheus_client.core import Metric

from flowkeel.model.records import TERMINAL_STATUSES
from flowkeel.scheduler.runs.live_run import RunChange
from flowkeel.scheduler.telemetry.commit_hooks import ends_run
from flowkeel.serving.samples import QUICK_S, SLOW_S, ByUsersIds, Distribution, counter, histogram

WORKFLOW: Final = ("tenant", "workflow")


class WorkflowTally:
    __slots__ = ("ended", "seconds", "started", "without_terminal")

    def __init__(self) -> None:
        self.started = 0
        self.ended = dict.fromkeys(sorted(TERMINAL_STATUSES), 0)
        self.without_terminal = 0
        self.seconds = Distribution(SLOW_S)


class RunMetrics:
    def __init__(self, max_ids: int) -> None:
        self.workflows = ByUsersIds(max_ids, WorkflowTally)
        self._commit_seconds = Distribution(QUICK_S)
        self._changes = 0

    def committed(self, changes: list[RunChange], seconds: float) -> None:
        self._commit_seconds.observe(seconds)
        self._changes += len(changes)
        for change in changes:
            run, ended_at_ms = change.run, change.summary.ended_at_ms
            state = run.state
            # Only a run's first commit and its end are counted. A replay is not counted at all.
            if (run.stored is not None and ended_at_ms is None) or not state.publishes:
                continue
            tally = self.workflows.of(run.tenant, state.program.workflow_id)
            if run.stored is None:
                tally.started += 1
            if ended_at_ms is not None and ends_run(change):
                tally.ended[change.summary.status] += 1
                tally.seconds.observe(max(ended_at_ms - state.created_at_ms, 0) / 1000)
                if state.terminal and "skippedTerminals" in state.terminal:
                    tally.without_terminal += 1

    def collect(self) -> Iterator[Metric]:
        each = self.workflows.each
        yield counter("runs_started", "Runs created.", WORKFLOW, each(lambda tally: tally.started))
        yield counter(
            "runs_ended",
            "Runs that ended, by how.",
            (*WORKFLOW, "status"),
            self.workflows.each_by_word(lambda tally: tally.ended),
        )
        yield counter(
            "runs_without_terminal",
            "Runs that completed with every terminal node skipped.",
            WORKFLOW,
            each(lambda tally: tally.without_terminal),
        )
        yield histogram(
            "run_seconds", "From a run's start to its end.", WORKFLOW, each(lambda tally: tally.seconds)
        )
        yield histogram("commit_seconds", "The time that commits took.", (), {(): self._commit_seconds})
        yield counter("commit_changes", "Runs in commits, summed over commits.", (), {(): self._changes})
