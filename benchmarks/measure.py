"""Ways to time a coroutine function that runs one workflow and checks its answer."""

import asyncio
import statistics
from time import perf_counter

WARM_UP_S = 3


async def per_second(run, in_flight, seconds, warm_up_s=WARM_UP_S):
    """A closed loop. A run that crosses an edge of the window counts by its share inside it."""
    opens = perf_counter() + warm_up_s
    closes = opens + seconds
    counted = 0.0

    async def keep_one_in_flight():
        nonlocal counted
        while (began := perf_counter()) < closes:
            await run()
            ended = perf_counter()
            counted += max(0, min(ended, closes) - max(began, opens)) / (ended - began)

    await asyncio.gather(*(keep_one_in_flight() for _ in range(in_flight)))
    return counted / seconds


async def one_at_a_time(run, count, warm_up):
    """Milliseconds for each, sorted."""
    for _ in range(warm_up):
        await run()
    samples = []
    for _ in range(count):
        began = perf_counter()
        await run()
        samples.append((perf_counter() - began) * 1000)
    return sorted(samples)


async def latency(run):
    samples = await one_at_a_time(run, 1000, warm_up=50)
    return {"p50_ms": statistics.median(samples), "p99_ms": samples[990]}


async def median_ms(run, count=5):
    return statistics.median(await one_at_a_time(run, count, warm_up=1))
