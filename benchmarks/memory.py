"""A scheduler's memory with many waiting runs, and under lasting load. Exits with 1 if a target is missed.

python -m benchmarks.memory [waiting] [flat] [--runs N] [--seconds N]
"""

import asyncio
from statistics import median
from time import perf_counter

import psutil

from benchmarks import rig, workflows
from benchmarks.measure import per_second
from benchmarks.targets import Figure, measure_chosen
from flowkeel.model.limits import MIB
from tests.processes.sagas import calling, in_order
from tests.support import records

IN_FLIGHT = 256
SAMPLE_S = 0.5
WAITING = [
    in_order("gated", {"id": "gate", "typeId": "core.approvalGate"}),
    in_order("sleeping", {"id": "sleep", "typeId": "core.delay", "config": {"delayMs": 86_400_000}}),
    in_order("calling", calling("gated")),
]
RUNS_PER_ROUND = 4  # one of each, and the child


def resident_mib(process):
    return psutil.Process(process.pid).memory_info().rss / MIB


def private_mib(process):
    """Without the pages of files, which the kernel takes back as it likes and which could hide a leak."""
    memory = psutil.Process(process.pid).memory_info()
    return (memory.rss - memory.shared) / MIB


async def sampled(processes, work, size_of=resident_mib):
    """The result of `work`, and each process's memory while it lasted."""
    samples = {process: [] for process in processes}
    task = asyncio.ensure_future(work)
    while not task.done():
        await asyncio.wait([task], timeout=SAMPLE_S)
        for process in processes:
            samples[process].append(size_of(process))
    return task.result(), samples


async def waiting(runs):
    """A quarter wait for a timer, a quarter for a child, and half for an approval."""
    async with rig.deployed(workers=0) as deployment:
        client, scheduler = deployment.client, deployment.cluster.scheduler
        await client.register(*WAITING)
        gated_id = (await client.start("gated")).run_id
        rounds = iter(range(runs // RUNS_PER_ROUND))

        async def keep_starting():
            for _ in rounds:
                for definition in WAITING:
                    await client.start(definition["id"])

        _, samples = await sampled([scheduler], asyncio.gather(*(keep_starting() for _ in range(IN_FLIGHT))))
        scheduler.kill()
        killed_at = perf_counter()
        await asyncio.to_thread(scheduler.start)
        await client.resolve(gated_id, {"action": "accept"})
        assert (await client.result(gated_id)).status == "completed"
        ready_s = perf_counter() - killed_at
        _, later = await sampled([scheduler], asyncio.sleep(12))  # past its first sweep
        unended = "SELECT count(*) FROM flowkeel.runs WHERE ended_at_ms IS NULL"
        [(count,)] = await records.query(deployment.database_url, unended)
        yield Figure(
            f"{count} waiting runs: the peak while they were started", max(samples[scheduler]), "MiB", 300
        )
        yield Figure("from kill -9 until one of them has been approved and has ended", ready_s, "s", 5)
        yield Figure("the peak after that restart", max(later[scheduler]), "MiB", 300)


async def flat(seconds):
    """Compares the last fifth of the time with the second, since the first is for warming up."""
    async with rig.deployed() as deployment:
        workloads = (workflows.chain(3), workflows.saga(2), workflows.parent_and_child())
        calls = [await deployment.prepare(workload) for workload in workloads]
        load = asyncio.gather(*(per_second(call, IN_FLIGHT // len(calls), seconds, 0) for call in calls))
        rates, samples = await sampled(deployment.cluster.processes, load, private_mib)
        yield Figure(f"full load for {seconds} s", round(sum(rates)), "runs/s")
        for process, sizes in samples.items():
            fifth = len(sizes) // 5
            early, late = median(sizes[fifth : 2 * fifth]), median(sizes[-fifth:])
            yield Figure(
                f"{process.name} went from {early:.0f} MiB to {late:.0f}", 100 * (late / early - 1), "%", 10
            )


if __name__ == "__main__":
    measure_chosen(__doc__, [waiting, flat], runs=200_000, seconds=600)
