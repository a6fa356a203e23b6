"""The wide table's cases, and the figures that they report."""

from time import perf_counter

from benchmarks import measure

CASES = {}
SECONDS = 3
WARM_UP_S = 1


def case(function=None, **deployment):
    """Register an async generator of (title, figure) rows. It gets a deployment with these options."""

    def register(function):
        CASES[function.__name__] = function, deployment
        return function

    return register(function) if function else register


async def rate(run, in_flight=256):
    return f"{await measure.per_second(run, in_flight, SECONDS, WARM_UP_S):,.0f} runs/s"


async def alone(run):
    return f"{await measure.median_ms(run, count=100):.1f} ms alone"


async def rate_and_alone(run, in_flight=256):
    return f"{await rate(run, in_flight)}; {await alone(run)}"


async def each(run, count, unit):
    """The time of one run, and its share for each of `count` units."""
    ms = await measure.median_ms(run, count=3)
    return f"{ms:,.0f} ms; {ms * 1000 / count:,.0f} µs {unit}"


async def once_ms(work):
    began = perf_counter()
    await work
    return (perf_counter() - began) * 1000
