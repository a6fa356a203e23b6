"""What goes wrong, and how each thing comes right again."""

import asyncio
from contextlib import suppress

_KEEPALIVE_S = (0.3, 3.0)  # until a connection to a frozen process is given up


class Faults:
    def __init__(self, rig, workers, register_again):
        self._rig, self._stage, self._random = rig, rig.stage, rig.stage.random
        self._workers, self._register_again = workers, register_again
        self._lease_s = rig.settings.lease_ms / 1000
        self._repairs = {}

    async def strike_for(self, duration_s):
        """Each seed has a few kinds only, so that some meet one kind again and again."""
        outages = [self._outage(service) for service in ("database", "bus", "planner", "compensation")]
        kinds = [self.crash, self.freeze, self.leave, self.isolate, self.join] * 2
        kinds += [*outages, self.kill_worker, self.kill_worker, self.cut_links, self._register_again]
        kinds = self._random.sample(kinds, self._random.randint(2, 6))
        gap_s = self._random.choice([0.3, 0.7, 1.5])
        with suppress(TimeoutError):
            async with asyncio.timeout(duration_s):
                while True:
                    await asyncio.sleep(self._random.expovariate(1 / gap_s))
                    if self._stage.chance(0.7):  # the moments just after a commit are the tender ones
                        await self._rig.history.next_commit()
                        await asyncio.sleep(self._random.choice([0, 1, 3]) * self._stage.delay_s())
                    self._random.choice(kinds)()

    def cease(self):
        self._stage.mishaps = 0
        self._stage.note("calm")
        for repair in list(self._repairs):
            self._repair(repair)

    def crash(self):
        if scheduler := self._victim("crash"):
            scheduler.kill()
            self._replace(scheduler.address if self._stage.chance(0.5) else None)

    def leave(self):
        if scheduler := self._victim("leave"):
            scheduler.leave()
            self._replace(None)

    def join(self):
        if len(self._rig.schedulers) < 3:
            self._rig.add_scheduler(skew_ms=self._random.randint(-200, 200))

    def freeze(self):
        if scheduler := self._victim("freeze"):
            scheduler.freeze()
            self._for_a_while(scheduler.thaw)
            self._rig.outside.later(self._random.uniform(*_KEEPALIVE_S), self._give_up_on, scheduler)

    def isolate(self):
        """It still reaches its workers and the other replicas, but not the database."""
        if scheduler := self._victim("isolate"):
            self._rig.away[scheduler] += 1
            self._for_a_while(lambda: self._rig.away.subtract([scheduler]))

    def kill_worker(self):
        worker = self._random.choice(self._workers)
        if worker.alive:
            self._stage.note("worker dies", worker.name)
            worker.kill()
            self._for_a_while(
                lambda: self._workers.__setitem__(self._workers.index(worker), worker.successor())
            )

    def cut_links(self):
        for link in list(self._stage.links):
            if self._stage.chance(0.5):
                self._stage.note("cut", link.client.name, link.server.name)
                link.cut()

    def _outage(self, service):
        def begin():
            self._stage.note(f"{service} away")
            self._rig.away[service] += 1
            self._for_a_while(end)

        def end():
            self._rig.away[service] -= 1
            if service == "bus" and not self._rig.away[service]:
                for scheduler in self._rig.schedulers:
                    scheduler.bus.reconnect()

        return begin

    def _victim(self, fault):
        if not (staying := [each for each in self._rig.listening.values() if not each.leaving]):
            return None
        victim = self._random.choice(staying)
        self._stage.note(fault, victim.name)
        return victim

    def _replace(self, address):
        def start():
            if sum(not each.leaving for each in self._rig.schedulers) < 3:
                self._rig.add_scheduler(address)

        self._for_a_while(start)

    def _give_up_on(self, scheduler):
        for link in list(self._stage.links) if scheduler.overdue is not None else ():
            if link.server is scheduler and link.client in self._workers:
                link.cut()

    def _for_a_while(self, work):
        def repair():
            self._stage.note("repair", work.__qualname__)
            work()

        delay_s = self._lease_s * self._random.choice([0.05, 0.5, 1.5, 2]) * (0.5 + self._random.random())
        self._repairs[repair] = self._rig.outside.later(delay_s, self._repair, repair)

    def _repair(self, repair):
        self._repairs.pop(repair).cancel()
        repair()
