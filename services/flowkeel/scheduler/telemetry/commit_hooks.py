"""Lets metrics and traces follow a replica's commits."""

from collections.abc import Callable

import structlog

from flowkeel.scheduler.replica import Replica
from flowkeel.scheduler.runs.live_run import RunChange

log = structlog.get_logger()


def watch_commits(replica: Replica, watcher: Callable[[list[RunChange], float], None]) -> None:
    """A fault in a watcher, or in an exporter behind it, must not stop the group commit."""

    def guarded(changes: list[RunChange], seconds: float) -> None:
        try:
            watcher(changes, seconds)
        except Exception:
            log.exception("a commit could not be observed")

    replica.run_loop.group_commit.watchers.append(guarded)


def ends_run(change: RunChange) -> bool:
    """Holds only for a watcher, which sees `stored` as it was before the commit."""
    before = change.run.stored
    return change.summary.ended_at_ms is not None and (before is None or before.ended_at_ms is None)
