"""The checks made once the chaos is over. Each yields a line for everything that is wrong."""

import json
from collections import Counter, defaultdict

from flowkeel.model.records import TERMINAL_TYPES
from tests.chaos.workflows import UNDO, kind_of

_LEFT_OUT = "this scheduler is left out"  # as one should be in a partition


def read_ledger(path):
    """Each order's requests, as (action, effect id, the effect id that it undoes), oldest first."""
    orders = defaultdict(list)
    for line in path.read_bytes().splitlines():
        order, *request = json.loads(line)
        orders[order].append(tuple(request))
    return orders


def outcomes(run_ids, results, rows):
    """No run was lost, left stuck or made twice, and its caller heard what the database holds."""
    stored = {row["run_id"]: row for row in rows}
    children = Counter(row["parent_id"] for row in rows)
    for order, run_id in run_ids.items():
        kind, row, result = kind_of(order), stored.get(run_id), results.get(order)
        if row is None:
            yield f"order {order}: {run_id} was acknowledged, and is not stored"
            continue
        undone = ("none", "completed") if kind.status == "cancelled" else (kind.compensation_status,)
        if row["status"] != kind.status or row["compensation_status"] not in undone:
            yield f"order {order}: {run_id} is {row['status']}, {row['compensation_status']}"
        elif result != row["status"]:
            yield f"order {order}: {run_id} is {row['status']}, and its caller heard {result}"
        elif children[run_id] != kind.children:
            yield f"order {order}: {run_id} has {children[run_id]} children"
    if children[None] != len(run_ids):
        yield f"{len(run_ids)} starts were acknowledged, and made {children[None]} runs"
    for row in rows:
        if row["ended_at_ms"] is None or row["wake_at_ms"] is not None:
            yield f"{row['run_id']} of {row['workflow_id']} has not come to rest: {row['status']}"


def effects(orders, ledger):
    """Each effect came under one id of its own, and each undo named the effect that it undid."""
    owners = {}
    for order in orders:
        ids = {}
        for action, effect_id, _ in ledger[order]:
            if ids.setdefault(action, effect_id) != effect_id:
                yield f"order {order}: {action} took effect under two ids"
            if owners.setdefault(effect_id, (order, action)) != (order, action):
                yield f"order {order}: {action} shares its effect id with {owners[effect_id]}"
        for action, _, undoes in ledger[order]:
            if action.startswith(UNDO) and ids.get(action.removeprefix(UNDO), undoes) != undoes:
                yield f"order {order}: {action} named another effect"
        kind = kind_of(order)
        if not _as_declared(kind, list(ids)):
            yield f"order {order}: {kind.workflow_id} had the effects {list(ids)}"


def _as_declared(kind, actions):
    if kind.status == "cancelled":
        return all(action.startswith(UNDO) or UNDO + action in actions for action in actions)
    for stage in map(str.split, kind.stages):
        if sorted(actions[: len(stage)]) != stage:
            return False
        actions = actions[len(stage) :]
    return not actions


def events(logged, published):
    """Each log is whole and has one terminal event, and the stream holds all of it, in order."""
    for run_id, log in logged.items():
        if [sequence for sequence, _ in log] != list(range(len(log))):
            yield f"{run_id}: its log has a gap or a repeat"
        if (ends := sum(kind in TERMINAL_TYPES for _, kind in log)) != 1:
            yield f"{run_id} has {ends} terminal events"
        if (heard := published.get(run_id, [])) != log:
            sequences = [sequence for sequence, _ in heard]
            yield f"{run_id} logged {len(log)} events, and the stream holds {sequences}"
    for run_id in published.keys() - logged.keys():
        yield f"{run_id} is on the stream, and has no log"


def processes(cluster):
    """Nothing died unasked or met an error that it did not expect."""
    for process in cluster.processes:
        if not process.running:
            yield f"{process.name} has exited"
        for line in process.log.splitlines():
            is_unexpected = '"level": "error"' in line and _LEFT_OUT not in line
            if is_unexpected or line.startswith("Traceback"):
                yield f"{process.name} logged {line[-1500:]}"
