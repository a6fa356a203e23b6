"""Refuses a fork that would build on an effect which an earlier run, or a child, has undone.

The core sees one log, so it can answer only for the fork's direct source.
"""

import asyncio
from typing import Final

from msgspec.structs import replace

from flowkeel.scheduler.core import forks
from flowkeel.scheduler.core.commands import Fork
from flowkeel.scheduler.core.unwind import hooks
from flowkeel.scheduler.reader import Reader, records_of

_RUNS_AT_ONCE: Final = 256


async def check_lineage(reader: Reader, fork_id: str, fork: Fork) -> None:
    """A repeated request passes, since its fork was accepted when it was first asked for."""
    if fork.mode == "replay":
        return
    stored, existing = await asyncio.gather(reader.stored(fork.source_id), reader.stored(fork_id))
    if stored is None or existing is not None:
        return
    source = (await reader.existing(fork.source_id)).state
    if source.resumed_by == fork_id:
        return
    facts = forks.built_on(source, replace(fork, source_records=records_of(stored)))
    unchecked = list(hooks.held_elsewhere(source, facts).items())
    while batch := unchecked[-_RUNS_AT_ONCE:]:
        del unchecked[-_RUNS_AT_ONCE:]
        relatives = await asyncio.gather(*(reader.rebuilt(run_id) for run_id, _ in batch))
        for relative, (_, effect_ids) in zip(relatives, batch, strict=True):
            if relative is None:  # purged, so nothing is known against its effects
                continue
            hooks.check_reusable(relative.state, effect_ids, fork_id)
            if effect_ids is None:
                unchecked += hooks.held_elsewhere(relative.state, relative.state.effect_facts).items()
