"""Refuses what would repeat an effect, undo it twice or build on an undone one, across related runs.

The engine sees one log, so it cannot answer for earlier runs, parents or children.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import Final

from msgspec.structs import replace

from flowkeel.engine.commands import Fork
from flowkeel.engine.compensation import hooks
from flowkeel.engine.forks import forking
from flowkeel.engine.record_types import ITEM_STARTED
from flowkeel.engine.state import RELEASED, RunState
from flowkeel.model import ids
from flowkeel.model.errors import conflict
from flowkeel.scheduler.runs.loading.run_loader import RunLoader

_RUNS_AT_ONCE: Final = 256


async def check_related_runs(reader: RunLoader, fork_id: str, fork: Fork) -> None:
    """A repeated request passes, since its fork was accepted when it was first asked for."""
    if fork.mode == "replay":
        return
    stored, existing = await asyncio.gather(reader.stored(fork.source_id), reader.stored(fork_id))
    if stored is None or existing is not None:
        return
    source = (await reader.rebuild(stored)).state
    if source.resumed_by == fork_id:
        return
    fork = replace(fork, source_records=await reader.records_of(stored))
    facts = await reader.jobs.do(forking.built_on(source, fork))
    if facts:
        await check_not_covered(reader, source)
    unchecked = list(hooks.held_elsewhere(source, facts).items())
    async for run_id, relative, effect_ids in _read_each(reader, unchecked):
        if relative is None:
            raise conflict(
                f"cannot fork: {run_id} may have undone effects that the fork needs, and is purged"
            )
        if effect_ids is None:
            made = [fact for fact in relative.effect_facts if not fact.unknown]
            effect_ids = [fact.effect_id for fact in made]
            unchecked += hooks.held_elsewhere(relative, made).items()
        hooks.check_reusable(relative, effect_ids, fork_id)
    if fork.mode == "resume" and source.terminal_status == "failed":
        await _check_repeats_nothing(reader, forking.replaced_children(source))


async def check_not_covered(reader: RunLoader, run: RunState) -> None:
    """A run is not undone by itself while the undo of a node above it may undo it as well.

    Nor is it undone at all once a run above it has kept its effects for good.
    """
    while run.parent_id:
        parent = await reader.rebuilt(run.parent_id)
        if parent is None:
            if run.terminal_status == "completed":
                raise conflict(f"{run.parent_id} may have undone this run's effects, and is purged")
            return
        await _check_not_kept(reader, parent.state, run.run_id)
        if hooks.undoes_child(parent.state, run.run_id):
            raise conflict(
                f"the node that called {run.run_id} has an undo that covers it; act on {run.parent_id}"
            )
        run = parent.state


async def _check_not_kept(reader: RunLoader, holder: RunState, child_id: str) -> None:
    """A child stays with its parent, but its effects pass to each run that resumes that parent."""
    while not hooks.kept_child(holder, child_id):
        if not holder.resumed_by:
            return
        successor = await reader.rebuilt(holder.resumed_by)
        if successor is None:
            raise conflict(f"{holder.resumed_by} took over the effects of {child_id}, and is purged")
        holder = successor.state
    raise conflict(f"{holder.run_id} has kept the effects of {child_id} for good")


async def _check_repeats_nothing(reader: RunLoader, child_ids: list[str]) -> None:
    """A new child has effect ids of its own, so no downstream could tell that it repeats the old one."""
    unchecked: list[tuple[str, list[str] | None]] = [(child_id, None) for child_id in child_ids]
    async for child_id, child, _ in _read_each(reader, unchecked):
        if child is None:  # it never started
            continue
        if child.ended_at_ms is None or child.resumed_by:
            found = f"was resumed as {child.resumed_by}" if child.resumed_by else "is still under way"
            raise conflict(f"cannot resume: that would start the child run {child_id} anew, but it {found}")
        for execution in (each.execution for each in child.ledger if each.state != RELEASED):
            entry = hooks.entry_of(child, execution.effect_id)
            if entry is None or entry.state != "completed":
                raise conflict(
                    f"a resume would run {execution.node.id} again in a new child, although it may have "
                    f"taken effect in {child_id}: if that is safe, branch from before the failure"
                )
        unchecked += ((each, None) for each in await _children_of(reader, child))


async def _children_of(reader: RunLoader, run: RunState) -> list[str]:
    """From the log, since the state keeps only each node's latest visit."""
    callers = {node.id: node for node in run.program.nodes if node.child_workflow}
    stored = await reader.stored(run.run_id) if callers else None
    records = await reader.records_of(stored) if stored else []
    return [
        ids.child_run_id(run.run_id, node.id, record.payload.get("x-visit", 0), record.payload.get("item"))
        for record in records
        if (node := callers.get(record.node_id or ""))
        and record.type == (ITEM_STARTED if node.is_map else "node.started")
    ]


async def _read_each(
    reader: RunLoader, wanted: list[tuple[str, list[str] | None]]
) -> AsyncIterator[tuple[str, RunState | None, list[str] | None]]:
    """Empties `wanted`, to which the caller may add meanwhile."""
    while batch := wanted[-_RUNS_AT_ONCE:]:
        del wanted[-_RUNS_AT_ONCE:]
        runs = await asyncio.gather(*(reader.rebuilt(run_id) for run_id, _ in batch))
        for run, (run_id, effect_ids) in zip(runs, batch, strict=True):
            yield run_id, run.state if run else None, effect_ids
