"""Node types that watch how a map's items arrive. One worker serves them, so it sees every item."""

import asyncio
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from flowkeel.sdk import TaskContext, node


@dataclass
class Seen:
    running: set = field(default_factory=set)
    most_at_once: int = 0
    effects: Counter = field(default_factory=Counter)
    middle_reached: asyncio.Event = field(default_factory=asyncio.Event)
    released: asyncio.Event = field(default_factory=asyncio.Event)


seen_of = defaultdict(Seen)


@node("map.double")
async def double(task: TaskContext, number: int, middle: int) -> int:
    """The middle item lasts until it is released, so the map cannot end before then."""
    seen = seen_of[task.run_id]
    seen.effects[task.effect_id] += 1
    seen.running.add(task.item)
    seen.most_at_once = max(seen.most_at_once, len(seen.running))
    try:
        if task.item == middle:
            seen.middle_reached.set()
            await seen.released.wait()
        await asyncio.sleep(0.001 * (number % 3))  # so that items end out of order
    finally:
        seen.running.discard(task.item)
    return 2 * number


@node("map.watch")
async def watch(run: str, release: bool) -> dict:
    seen = seen_of[run]
    await seen.middle_reached.wait()
    if release:
        seen.released.set()
    repeats = seen.effects.total() - len(seen.effects)
    return {"most_at_once": seen.most_at_once, "effects": len(seen.effects), "repeats": repeats}
