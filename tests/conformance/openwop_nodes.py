"""What a host needs to serve OpenWOP's public cases: their node types, and their registration."""

import os
from pathlib import Path

from msgspec.structs import replace

from flowkeel.sdk import Node, TaskContext, node

FIXTURES = Path(os.environ.get("FIXTURES", ""), "openwop")
PREFIX = "conformance-"
# Its back edge is not declared a loop, so registering it is refused with `cycle`.
REFUSED = "approval-reject-loopback"

# Every execution in this process, as (run id, node id, "forward" or "inverse", effect id).
performed = []


def in_core(declared):
    """`@node` keeps users out of `core.`, where the cases expect these types."""
    declaration = replace(declared.declaration, type_id=f"core.{declared.type_id}")
    return Node(declared.function, declared.signature, lambda: declaration)


@in_core
@node("conformance.compensable-effect")
async def compensable_effect(task: TaskContext, inverse: bool = False) -> dict:
    performed.append((task.run_id, task.node_id, "inverse" if inverse else "forward", task.effect_id))
    return {}


@in_core
@node("conformance.side-effect")
async def side_effect(task: TaskContext) -> dict:
    performed.append((task.run_id, task.node_id, "forward", task.effect_id))
    return {}


NODES = [compensable_effect, side_effect]


def fixture_names():
    """Without the prefix, and children first, since a parent's registration needs them."""
    names = [path.stem.removeprefix(PREFIX) for path in FIXTURES.glob("*.json")]
    return sorted(names, key=lambda name: (not name.endswith("-child"), name))


def fixture_path(name):
    return FIXTURES / f"{PREFIX}{name}.json"


async def register_fixtures(client):
    """Each file as it stands. A `Worker(NODES)` then serves them."""
    await client.declare_node_types([each.declaration for each in NODES])
    for name in fixture_names():
        if name != REFUSED:
            await client.register(fixture_path(name))
