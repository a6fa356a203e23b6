"""Finds the fork that resumes a failed run, so that it is resumed only once, even after a purge."""

from flowkeel.engine.compensation import hooks
from flowkeel.engine.record_types import RESUME_CONFIRMED, RESUME_RESERVED
from flowkeel.model.errors import conflict
from flowkeel.model.ids import resumed_run_id
from flowkeel.scheduler.cluster.requests import Progress
from flowkeel.scheduler.runs.loading.run_loader import RunLoader, no_such_run


async def find_resume(
    reader: RunLoader, source_id: str, now_ms: int, retention_ms: int | None
) -> tuple[str, Progress | None]:
    """The fork's id, and where it stands unless it is yet to be made. Raises if it ran and is purged."""
    stored = await reader.stored(source_id)  # before the fork, so that a confirmed one is never missed
    if stored is None:
        raise no_such_run(source_id)
    source = (await reader.rebuild(stored)).state
    fork_id = source.resumed_by or resumed_run_id(source_id, len(hooks.refused_resumes(source)))
    if fork := await reader.stored(fork_id):
        summary = fork.row.summary
        return fork_id, Progress(summary.status, summary.compensation_status, existed=True)
    for record in await reader.records_of(stored) if source.resumed_by else ():
        # Format 1 did not always record that the fork was made, so an old reservation counts as one.
        is_old = retention_ms and now_ms - record.at_ms >= retention_ms
        if record.type == RESUME_CONFIRMED or (record.type == RESUME_RESERVED and is_old):
            raise conflict(f"cannot resume this run: it was already resumed as {fork_id}, which is purged")
    return fork_id, None
