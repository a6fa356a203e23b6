"""A map that is interrupted half way, and what must hold of it afterwards."""

from pathlib import Path

NODES = Path(__file__).with_name("nodes.py")
MAX_PARALLEL = 100

MAP = {
    "id": "big-map",
    "nodes": [
        {
            "id": "each",
            "typeId": "core.map",
            "config": {"items": "inputs.numbers", "typeId": "map.double", "maxParallel": MAX_PARALLEL},
            "inputs": {"number": "{{ item }}", "middle": "{{ inputs.middle }}"},
        }
    ],
}
WATCH = {
    "id": "watch",
    "nodes": [
        {
            "id": "watch",
            "typeId": "map.watch",
            "inputs": {"run": "{{ inputs.run }}", "release": "{{ inputs.release }}"},
        }
    ],
}


def map_through(client, items, interrupt):
    """Calls `interrupt` in the middle of the map. Returns how many items were delivered twice."""
    client.register(MAP, WATCH)
    numbers = list(range(items, 0, -1))
    run_id = client.start("big-map", {"numbers": numbers, "middle": items // 2}).run_id

    def watch(release):
        return client.run("watch", {"run": run_id, "release": release}).outputs["watch"]

    watch(release=False)
    interrupt()
    watch(release=True)
    result = client.result(run_id)
    seen = watch(release=False)
    assert result.status == "completed", result.error
    assert result.outputs["each"] == [2 * number for number in numbers]
    assert 1 < seen["most_at_once"] <= MAX_PARALLEL
    assert seen["effects"] == items
    assert seen["repeats"] <= MAX_PARALLEL  # only those that were out may be delivered again
    return seen["repeats"]
