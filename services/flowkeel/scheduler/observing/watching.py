"""Hearing of a replica's commits."""

from collections.abc import Callable

import structlog

from flowkeel.scheduler.live_run import Change
from flowkeel.scheduler.replica import Replica

log = structlog.get_logger()


def watch_commits(replica: Replica, watcher: Callable[[list[Change], float], None]) -> None:
    """A fault in a watcher, or in an exporter behind it, must not stop the journal."""

    def guarded(changes: list[Change], seconds: float) -> None:
        try:
            watcher(changes, seconds)
        except Exception:
            log.exception("a commit could not be observed")

    replica.engine.journal.watchers.append(guarded)


def ends_run(change: Change) -> bool:
    """Holds only for a watcher, which sees `stored` as it was before the commit."""
    before = change.run.stored
    return change.standing.ended_at_ms is not None and (before is None or before.ended_at_ms is None)
