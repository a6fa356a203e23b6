"""What goes wrong, and how each victim comes back."""

import time
from contextlib import suppress
from dataclasses import dataclass

ACTIONS = ("kill", "freeze", "restart")
_OUTAGE_S = (0.1, 5.0)  # on both sides of a lease's length
_LONG_OUTAGE_S = (20.0, 35.0)  # past the time limits of connections, commits and workers
_LONG_EVERY = 10
_COMING_BACK_S = 120


@dataclass(frozen=True)
class Fault:
    name: str
    victim: object
    action: str
    outage_s: float

    def __str__(self):
        lasting = "" if self.action == "restart" else f" for {self.outage_s:.1f} s"
        return f"{self.action} {self.name}{lasting}"

    def strike(self):
        """Blocks until the victim is back."""
        if self.action == "restart":
            self.victim.stop()
        else:
            getattr(self.victim, self.action)()
            time.sleep(self.outage_s)
        if self.action == "freeze":
            self.victim.thaw()
        else:
            self._start()

    def _start(self):
        """As a supervisor would: a service does not start while the database is away."""
        deadline = time.monotonic() + _COMING_BACK_S
        while time.monotonic() < deadline:
            with suppress(RuntimeError):
                return self.victim.start()
        return self.victim.start()


def draw_faults(count, groups, chance):
    """`groups` holds lists of (name, victim). Each group is struck once before any is again."""
    faults = []
    while len(faults) < count:
        actions = {index: chance.sample(ACTIONS, len(ACTIONS)) for index in range(len(groups))}
        for turn in range(len(ACTIONS)):
            for index in chance.sample(range(len(groups)), len(groups)):
                is_long = (len(faults) + 1) % _LONG_EVERY == 0
                outage_s = chance.uniform(*_LONG_OUTAGE_S if is_long else _OUTAGE_S)
                faults.append(Fault(*chance.choice(groups[index]), actions[index][turn], outage_s))
    return faults[:count]
