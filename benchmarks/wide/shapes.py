"""Workflows of other shapes and sizes, on the default deployment."""

from itertools import count
from uuid import uuid4

from benchmarks import measure, workflows
from benchmarks.wide.table import alone, case, each, once_ms, rate, rate_and_alone


@case
async def baseline(rig):
    yield "3-step chain", await rate_and_alone(await rig.prepare(workflows.chain(3)))


@case
async def idempotency_keys(rig):
    run = await rig.prepare(workflows.chain(3))
    figures = await rate_and_alone(lambda: run(idempotency_key=str(uuid4())))
    yield "3 steps, started with an idempotency key", figures


@case
async def payloads(rig):
    for title, size_bytes, in_flight in (("100 B", 100, 256), ("10 KB", 10_000, 256)):
        run = await rig.prepare(workflows.payload(size_bytes))
        yield f"3 steps, each passing on {title}", await rate_and_alone(run, in_flight)
    run = await rig.prepare(workflows.payload(1_000_000))
    yield (
        "3 steps, each passing on 1 MB",
        f"{await rate(run, 4)}; {await measure.median_ms(run):.0f} ms alone",
    )


@case
async def expressions(rig):
    yield "3 steps, inputs by expression", await rate_and_alone(await rig.prepare(workflows.computed(3)))
    yield "3 steps, conditions on edges", await rate_and_alone(await rig.prepare(workflows.conditional(3)))
    for length in (100, 1000):
        run = await rig.prepare(workflows.conditional(length))
        yield f"{length:,} steps, conditions on edges", await each(run, length, "a step")


@case
async def blocking_nodes(rig):
    yield "3 `def` steps", await rate_and_alone(await rig.prepare(workflows.chain(3, "bench.blocking")))


@case
async def maps(rig):
    for items in (500, 5000, 50_000):
        yield f"Map of {items:,}", await each(await rig.prepare(workflows.mapped(items)), items, "an item")


@case
async def unwinds(rig):
    for model in ("reverse-completion", "dependency-graph"):
        for items in (500, 5000):
            run = await rig.prepare(workflows.undone_map(items, model))
            ms = await once_ms(run())
            yield f"Map of {items:,}, undone by {model}", f"{ms:,.0f} ms; {ms * 1000 / items:,.0f} µs an item"


@case
async def loops(rig):
    for visits in (100, 1000):
        run = await rig.prepare(workflows.loop(visits))
        yield f"Loop of {visits:,} visits", await each(run, visits, "a visit")


@case
async def chunks(rig):
    for streamed in (1000, 10_000):
        run = await rig.prepare(workflows.streamed(streamed))
        yield f"{streamed:,} streamed chunks", await each(run, streamed, "a chunk")


@case
async def keyed_limits(rig):
    for title, limit, accounts in (("1 for each of 10,000 keys", 1, 10_000), ("64 on one key", 64, 1)):
        run = _taking_turns(await rig.prepare(workflows.keyed(limit)), accounts)
        yield f"3 steps, limit of {title}", f"{await rate(run)}; {await alone(run)}"


def _taking_turns(run, accounts):
    numbers = count()
    return lambda: run({"x": 0, "account": f"a{next(numbers) % accounts}"})
