"""What goes wrong, and how each victim comes back. Every action blocks until it is back."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

_OUTAGE_S = (0.1, 5.0)  # on both sides of a lease's length
_LONG_OUTAGE_S = (20.0, 35.0)  # past the time limits of connections, commits and workers
_LONG_EVERY = 10
_COMING_BACK_S = 120
_TALKING = (
    *[("scheduler", called) for called in ("scheduler", "postgres", "nats", "planner", "compensation")],
    ("worker", "scheduler"),
    ("client", "scheduler"),
    ("planner", "postgres"),
)


@dataclass(frozen=True)
class Group:
    """Victims that are alike, as (name, victim), and what can befall them, by name.

    Faults with the same `lock` take turns. Without one, each victim has its own.
    """

    victims: list
    actions: dict
    lock: str = ""


@dataclass(frozen=True)
class Fault:
    description: str
    lock: str
    strike: Callable


def kill(victim, outage_s):
    victim.kill()
    time.sleep(outage_s)
    _start(victim)


def freeze(victim, outage_s):
    victim.freeze()
    time.sleep(outage_s)
    victim.thaw()


def restart(victim, _):
    victim.stop()
    _start(victim)


def _start(victim):
    """As a supervisor would: a service does not start while the database is away."""
    deadline = time.monotonic() + _COMING_BACK_S
    while time.monotonic() < deadline:
        with suppress(RuntimeError):
            return victim.start()
    return victim.start()


def _spoil(method, links, outage_s, **how):
    for link in links:
        getattr(link, method)(**how)
    time.sleep(outage_s)
    for link in links:
        link.heal()


_ON_PROCESSES = {"kill": kill, "freeze": freeze, "restart": restart}
_ON_LINKS = {
    "cut the link of": partial(_spoil, "cut"),
    "silence the link of": partial(_spoil, "silence"),
    "withhold replies on the link of": partial(_spoil, "silence", replies_only=True),
    "slow the link of": partial(_spoil, "slow", delay_s=0.3, bytes_per_s=200_000),
}
_FAILOVERS = {
    "fail over": lambda database, outage_s: database.fail_over(outage_s),
    "fail over silently": lambda database, outage_s: database.fail_over(outage_s, silently=True),
}


def _when_struck(actions):
    """For victims that are functions, which say who has the role by then."""
    return {
        name: lambda find, outage_s, action=action: action(find(), outage_s)
        for name, action in actions.items()
    }


def groups_of(deployment):
    """Only one server of PostgreSQL, and one of NATS, is ever away: neither promises more."""
    cluster, network = deployment.cluster, deployment.network
    database, nats = deployment.database, deployment.nats
    kinds = [*[cluster.schedulers] * 3, cluster.workers, cluster.planners, cluster.compensations]
    roles = [("the primary", lambda: database.primary), ("the standby", lambda: database.standby)]

    def leader():
        return nats.servers[asyncio.run(nats.leader())]

    return [
        *[Group([(process.name, process) for process in kind], _ON_PROCESSES) for kind in kinds],
        *[Group(network.partitions(*pair), _ON_LINKS) for pair in _TALKING],
        Group(roles, _when_struck(_ON_PROCESSES), "postgres"),
        Group(network.partitions("standby", "primary")[:1], _ON_LINKS, "postgres"),
        Group([("PostgreSQL", database)], _FAILOVERS, "postgres"),
        Group([("the leader of NATS", leader)], _when_struck(_ON_PROCESSES), "nats"),
        Group(list(nats.servers.items()), _ON_PROCESSES, "nats"),
        Group(network.partitions("nats", "nats"), _ON_LINKS, "nats"),
    ]


def draw_faults(count, groups, chance, long_outages=True):
    """Each group is struck once before any is again, and meets each of its actions before any again."""
    unused = [[] for _ in groups]
    faults = []
    while len(faults) < count:
        for index in chance.sample(range(len(groups)), len(groups)):
            group = groups[index]
            unused[index] = unused[index] or chance.sample(list(group.actions), len(group.actions))
            action, (name, victim) = unused[index].pop(), chance.choice(group.victims)
            is_long = long_outages and (len(faults) + 1) % _LONG_EVERY == 0
            outage_s = chance.uniform(*_LONG_OUTAGE_S if is_long else _OUTAGE_S)
            lasting = "" if action == "restart" else f" for {outage_s:.1f} s"
            strike = partial(group.actions[action], victim, outage_s)
            faults.append(Fault(f"{action} {name}{lasting}", group.lock or name, strike))
    return faults[:count]
