"""Measure one of the headline workloads on a fresh deployment, and print one line of JSON."""

import argparse
import json

from benchmarks import measure, rig, workflows
from flowkeel.v1 import run_pb2, run_pb2_grpc
from flowkeel.wire.enums import COMPENSATION_STATUS, RUN_STATUS


async def throughput(deployment, run, in_flight, seconds, steps_per_run):
    finished = 0

    async def counted():
        nonlocal finished
        await run()
        finished += 1

    before = deployment.cpu_seconds()
    rate = await measure.per_second(counted, in_flight, seconds)
    used = deployment.cpu_seconds() - before
    cost = {name: round(cpu_s / finished * 1e6) for name, cpu_s in used.items()}
    return {"runs_per_s": rate, "steps_per_s": rate * steps_per_run, "cpu_us_per_run": cost}


async def chain(deployment, seconds):
    return await throughput(deployment, await deployment.prepare(workflows.chain(3)), 256, seconds, 3)


async def long_chain(deployment, seconds):
    return await throughput(deployment, await deployment.prepare(workflows.chain(10)), 64, seconds, 10)


async def lone(deployment, _):
    return await measure.latency(await deployment.prepare(workflows.chain(3)))


async def fan_out(deployment, _):
    return {"median_ms": await measure.median_ms(await deployment.prepare(workflows.fan_out(1000)))}


async def saga(deployment, seconds):
    return await throughput(deployment, await deployment.prepare(workflows.saga(3)), 64, seconds, 7)


async def parent(deployment, _):
    return await measure.latency(await deployment.prepare(workflows.parent_and_child()))


async def unary(deployment, seconds):
    workload = workflows.chain(3)
    await deployment.prepare(workload)
    inputs_json = json.dumps(workload.inputs)
    async with deployment.cluster.endpoint().open() as channel:
        stub = run_pb2_grpc.RunServiceStub(channel)

        async def run():
            request = run_pb2.CreateRunRequest(
                workflow_id=workload.workflow_id, inputs_json=inputs_json, wait=True
            )
            result = (await stub.CreateRun(request)).result
            rollup = COMPENSATION_STATUS.word[result.compensation_status]
            workload.check(RUN_STATUS.word[result.status], rollup, json.loads(result.outputs_json))

        return await throughput(deployment, run, 256, seconds, 3)


MEASUREMENTS = {each.__name__: each for each in (chain, long_chain, lone, fan_out, saga, parent, unary)}


async def measure_once(name, seconds):
    async with rig.deployed() as deployment:
        figures = await MEASUREMENTS[name](deployment, seconds)
        await deployment.check_published()
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=MEASUREMENTS)
    parser.add_argument("--seconds", type=int, default=10)
    arguments = parser.parse_args()
    print(json.dumps(rig.run(measure_once(arguments.workload, arguments.seconds))))
