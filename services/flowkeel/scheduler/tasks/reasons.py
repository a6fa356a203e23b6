"""Why a task is not with a worker."""

from math import ceil
from typing import Final, Literal, NamedTuple

from flowkeel.engine.effects import RunTask
from flowkeel.scheduler.tasks.parts import SUSPECT_LOSSES, TypeQueue


class Reason(NamedTuple):
    kind: Literal["worker", "limit", "database", "peer"]
    sentence: str


NO_ANSWER: Final = Reason("peer", "waits for the scheduler that holds the task queues, which does not answer")
UNCLAIMED: Final = Reason("worker", "waits for a worker that may have it to connect again")


def why_queued(queue: TypeQueue, task: RunTask, now: float, *, at_cap: bool, lacks_database: bool) -> Reason:
    type_id, throttle = task.type_id, queue.throttle if task.throttle else None
    if not queue.sessions:
        return Reason("worker", f"waits for a worker: none serves {type_id}")
    if throttle and at_cap:
        cap = throttle.limits.max_concurrency
        return Reason("limit", f"waits for the concurrency cap of {type_id} ({cap} at once)")
    if throttle and (rate := throttle.limits.rate_limit) and (wait_s := throttle.rate_wait_s(now)):
        limit = f"the rate limit of {type_id} ({rate.count} in {rate.per_ms} ms)"
        return Reason("limit", f"waits for {limit}, for at least {ceil(wait_s)} s more")
    if lacks_database:
        return Reason("database", "waits for the database, which must confirm that tasks may be handed out")
    if task.losses >= SUSPECT_LOSSES:
        return Reason("worker", f"waits to run apart from other tasks, since it lost {task.losses} workers")
    workers = len(queue.sessions)
    busy = f"the one that serves {type_id} is" if workers == 1 else f"the {workers} that serve {type_id} are"
    return Reason("worker", f"waits for a worker: {busy} busy")
