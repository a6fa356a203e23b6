"""The reasons for which a run does not move that only its owner knows, for `flowkeel runs show`."""

from collections.abc import Iterator
from time import perf_counter
from typing import Final

from flowkeel.model.ids import tenant_of
from flowkeel.scheduler.cluster.requests import Explain
from flowkeel.scheduler.runs.children.child_runs import Children
from flowkeel.scheduler.runs.fairness.tenant_quotas import Quotas
from flowkeel.scheduler.runs.run_loop import RunLoop

_SLOW_COMMIT_S: Final = 1.0
_NO_ROOM: Final = "waits for room in its tenant's share of --max-live-runs and --max-live-bytes"


def wait_reasons(
    run_id: str, asked: Explain, run_loop: RunLoop, quotas: Quotas, children: Children
) -> list[tuple[str, str]]:
    refusals = {wait.refusal for each in asked.child_ids if (wait := children.awaited.get(each))}
    refused = [("operator", f"a child cannot start: {refusal}") for refusal in sorted(refusals - {""})]
    return [*_own(run_id, asked, run_loop, quotas), *refused]


def _own(run_id: str, asked: Explain, run_loop: RunLoop, quotas: Quotas) -> Iterator[tuple[str, str]]:
    run, is_loading = run_loop.run_cache.live.get(run_id), run_id in run_loop.run_cache.loading
    if (is_loading or (run and run.aside)) and (retries := run_loop.set_aside_runs.retries.get(run_id)):
        yield "operator", set_aside(retries.cause)
    elif is_loading:
        yield "database", "waits to be read from the database"
    elif run_id in run_loop.child_queue.waiting:
        yield "limit", _NO_ROOM
    elif run is None and asked.is_overdue and not quotas.has_room_to_wake(tenant_of(run_id)):
        yield "limit", f"its timer is due, and it {_NO_ROOM}"
    since = run_loop.group_commit.writing_since
    if run and run.changes and since is not None and (took_s := perf_counter() - since) > _SLOW_COMMIT_S:
        yield "database", f"waits for the database, which has not confirmed a commit for {took_s:.0f} s"
    if run and run.consults and run_loop.compensation_client.stalled:
        yield "compensation-service", "waits for the compensation service, which does not answer"


def set_aside(cause: str) -> str:
    return f"it is set aside: {cause}"
