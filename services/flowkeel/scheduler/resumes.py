"""A failed run is resumed once, although retention purges its fork before it."""

from flowkeel.model.errors import conflict
from flowkeel.model.ids import resumed_run_id
from flowkeel.scheduler.core.vocabulary import RESUME_CONFIRMED, RESUME_RESERVED
from flowkeel.scheduler.reader import Reader
from flowkeel.scheduler.requests import Progress


async def earlier_resume(
    reader: Reader, source_id: str, now_ms: int, retention_ms: int | None
) -> Progress | None:
    """Where the fork stands, or None if it is yet to be made. Raises if it may have run and been purged."""
    fork_id = resumed_run_id(source_id)
    source = await reader.stored(source_id)  # first, so that a fork which it confirms is found below
    if fork := await reader.stored(fork_id):
        return Progress(fork.row.standing.status, fork.row.standing.compensation_status, existed=True)
    for record in await reader.records_of(source) if source else ():
        is_old = retention_ms and now_ms - record.at_ms >= retention_ms
        if record.type == RESUME_CONFIRMED or (record.type == RESUME_RESERVED and is_old):
            message = f"expected a run that can be resumed, found it resumed as {fork_id}, which is purged"
            raise conflict(message)
    return None
