"""A client of the last release. It keeps runs going until SIGTERM, and prints how each ended."""

import asyncio
import itertools
import json
import signal
import sys

from flowkeel.sdk import Client

AT_ONCE = 24


def act(action, **fields):
    undo = {"nodeTypeId": "bank.act", "inputMapping": {"action": f"undo-{action}"}}
    return {"id": action, "typeId": "bank.act", "inputs": {"action": action}, "compensation": undo, **fields}


def core(name, config=None, **fields):
    return {"id": name, "typeId": f"core.{name}", "config": config or {}, **fields}


# Each workflow, with how it must end and the effects of its own that it must have, in order.
KINDS = {
    "chain": ([act("reserve", next="charge"), act("charge")], "completed", ["reserve", "charge"]),
    "saga": (
        [act("reserve", next="charge"), act("charge", next="fail"), core("fail", {"code": "declined"})],
        "declined",
        ["reserve", "charge", "undo-charge", "undo-reserve"],
    ),
    "parent": (
        [core("subWorkflow", {"workflowId": "chain"}, next="ship"), act("ship")],
        "completed",
        ["ship"],
    ),
    "timer": ([core("delay", {"delayMs": 500}, next="ship"), act("ship")], "completed", ["ship"]),
}


async def main(address):
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    kinds = itertools.cycle(KINDS)

    async def keep_running():
        while not stopping.is_set():
            kind = next(kinds)
            result = await client.run(kind)
            print(json.dumps([kind, result.run_id, result.error.code if result.error else result.status]))

    async with Client(address) as client:
        await client.register(*({"id": kind, "nodes": nodes} for kind, (nodes, _, _) in KINDS.items()))
        await asyncio.gather(*(keep_running() for _ in range(AT_ONCE)))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
