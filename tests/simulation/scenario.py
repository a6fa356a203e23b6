"""One seed: work and faults for a while, then calm, in which all must come to a right end."""

import asyncio
from dataclasses import replace
from unittest.mock import patch

from flowkeel.model import attention
from flowkeel.model.ids import scheduled_run_id
from flowkeel.model.values import decode, to_text
from flowkeel.scheduler.runs import group_commit
from flowkeel.scheduler.runs.fairness import time_slicer
from flowkeel.v1 import schedule_pb2
from tests.simulation.faults import Faults
from tests.simulation.people import People
from tests.simulation.rig import play
from tests.simulation.stage import EPOCH_MS
from tests.simulation.surroundings import at_once
from tests.simulation.workers import Worker
from tests.simulation.workflows import NODE_TYPES, SLOT_MS, TRIGGER, random_workflows

_LOOK_S = 0.25
_PATIENCE_S = 9  # with no commit: too short for a stopped task's grace or a waiter's expiry to hide a stall
_LONGEST_S = 300
_PAYLOADS = [
    "null",
    "123456789012345678901234567890",
    "0.10000000000000000000001",
    '"{{ inputs.key }} ${item} \\u0000 \\ud83d\\ude80"',
    '{"type":"static","":[false,{}]}',
]
_INTACT = "an accepted value comes back unchanged"


class RandomWorker(Worker):
    """An effect happens at some moment of its task, unless the task declares that it failed."""

    def __init__(self, rig, tenant, failure_rate):
        type_ids = [each.type_id for each in NODE_TYPES]
        super().__init__(rig, tenant, type_ids, rig.stage.random.choice([1, 3, 20]))
        self._failure_rate = failure_rate

    def successor(self):
        return RandomWorker(self._rig, self.tenant, self._failure_rate)

    def begin(self, held):
        stage, task = self.stage, held.task
        run = self._rig.history.runs.get(task.run_id)
        is_intact = run and decode(task.inputs_json)["payload"] == run.state.inputs["payload"]
        stage.expect(is_intact, _INTACT, task.token, task.inputs_json)
        fails = stage.chance(self._failure_rate)
        outcome = stage.random.choice(["refuse", "refuse", "raise", "garble"]) if fails else "succeed"
        if outcome != "refuse" and stage.chance(0.5):
            self._rig.ledger.apply(task)
        if stage.chance(0.05):
            self.stream(held, "1")
            self.stream(held, "2")
        self.later(
            stage.random.choice([0.002, 0.02, 0.1, 0.2, 0.7]) * stage.random.random(),
            self._end,
            held,
            outcome,
        )

    def stop(self, held):
        if not held.result and self.stage.chance(0.5):
            self.fail(held, declared=False)

    def _end(self, held, outcome):
        if held.result or not self.alive:
            return
        task, ledger = held.task, self._rig.ledger
        if outcome != "refuse":
            ledger.apply(task)
        if outcome == "succeed":
            outputs = {"ok": self.stage.chance(0.6), "by": task.token, **decode(task.inputs_json)}
            ledger.returned[task.token] = outputs
            self.succeed(held, to_text(outputs))
        elif outcome == "garble":
            self.succeed(held, '{"ok":')
        else:
            self.fail(held, declared=outcome == "refuse", retryable=self.stage.chance(0.8))


class Scenario:
    def __init__(self, rig):
        self._rig, self._stage, self._random = rig, rig.stage, rig.stage.random
        self._runs = rig.history.runs
        self._people = People(rig)
        self._definitions = {}  # by tenant
        self._workers = []
        self._storm_s = 12 if self._stage.chance(0.05) else 3.5

    async def play(self):
        self._set_up()
        faults = Faults(self._rig, self._workers, self._register_again)
        await asyncio.gather(self._work(), self._meddle(), faults.strike_for(self._storm_s))
        faults.cease()
        await self._end_schedules()
        await self._settle()
        self._rig.ledger.check_accounts()
        self._check_values()
        return self._stage

    def _set_up(self):
        rig, random = self._rig, self._random
        lease_ms = random.choice([1000, 1500])
        rig.settings = replace(
            rig.settings,
            lease_ms=lease_ms,
            worker_grace_ms=lease_ms * 2 // 5,
            sweep_ms=2000,
            max_live_runs=random.choice([8, 50_000, 50_000, 50_000]),
        )
        self._stage.latency_s = random.choice([0.001, 0.005, 0.02])
        failure_rate = random.choice([0.05, 0.2, 0.4])
        for _ in range(1 + self._stage.chance(0.15)):
            tenant = f"t{random.randrange(1000)}-{len(self._definitions)}"
            self._definitions[tenant] = random_workflows(random, decode(random.choice(_PAYLOADS)))
            rig.register(tenant, self._definitions[tenant], NODE_TYPES)
            self._workers += [RandomWorker(rig, tenant, failure_rate) for _ in range(random.randint(1, 2))]
        for _ in range(random.randint(1, 3)):
            rig.add_scheduler(skew_ms=random.randint(-200, 200))
        self._stage.mishaps = random.choice([0.001, 0.01, 0.03, 0.08])

    def _register_again(self):
        tenant = self._random.choice(list(self._definitions))
        self._stage.note("new version", tenant)
        self._rig.register(tenant, [self._definitions[tenant][0] | {"version": str(self._rig.number())}], [])

    async def _work(self):
        random, people = self._random, self._people
        bursts = random.randint(1, int(self._storm_s))
        for _ in range(bursts):
            await asyncio.sleep(random.random() * self._storm_s / bursts)
            tenant = random.choice(list(self._definitions))
            for _ in range(random.randint(1, 3)):
                workflow_id = random.choice([self._definitions[tenant][-1], *self._definitions[tenant]])["id"]
                people.do(people.start(tenant, workflow_id, random.choice(_PAYLOADS)))
            if self._stage.chance(0.15):
                people.do(people.start_badly(tenant, workflow_id))

    async def _meddle(self):
        gap_s = self._random.choice([0.15, 0.4, 1.5])
        while (pause_s := self._random.expovariate(1 / gap_s)) < self._storm_s - self._stage.loop.time():
            await asyncio.sleep(pause_s)
            if self._runs:
                self._people.meddle(self._random.choice(list(self._runs.values())))

    async def _end_schedules(self):
        """A schedule that skips nothing must first start every slot of the storm."""
        for tenant, (definition, *_) in self._definitions.items():
            for trigger in definition.get("triggers", ()):
                config = trigger["config"]
                if config["catchUp"] == "all" and config["overlap"] != "skip":
                    slots = range(EPOCH_MS + SLOT_MS, self._stage.now_ms(), SLOT_MS)
                    due = {scheduled_run_id(tenant, definition["id"], TRIGGER, slot) for slot in slots}
                    await self._await(lambda due=due: sorted(due - self._runs.keys()))
                request = schedule_pb2.PauseScheduleRequest(workflow_id=definition["id"], trigger_id=TRIGGER)
                await self._people.ask(tenant, "pause_schedule", request)

    async def _settle(self):
        """People give only what a run says that it waits for, so they cannot hide one that is stuck."""
        attending = {}

        def left():
            for run in self._runs.values():
                if self._people.needs_someone(run) and attending.get(run) not in self._people.busy:
                    attending[run] = self._people.do(self._people.attend(run))
            return self._unfinished() or list(self._people.busy.values()) or self._left_behind()

        await self._await(left)

    async def _await(self, left):
        loop, seen = self._stage.loop, self._stage.seen
        began_at = moved_at = loop.time()
        commits = seen["commit"]
        while remaining := left():
            if seen["commit"] != commits:
                moved_at, commits = loop.time(), seen["commit"]
            in_time = loop.time() < min(moved_at + _PATIENCE_S, began_at + _LONGEST_S)
            self._stage.expect(in_time, "all is finished once faults stop", *remaining)
            await asyncio.sleep(_LOOK_S)

    def _unfinished(self):
        return [
            (run.run_id, run.summary, f"{run.on_bus} of {len(run.events)} events on the bus")
            for run in self._runs.values()
            if not run.ended
            or run.summary.wake_at_ms is not None
            or run.summary.attention & attention.OWES_UNDO
            or (run.state.publishes and run.on_bus < len(run.events))
        ]

    def _left_behind(self):
        """Nothing may be kept for a run that is over."""
        fetch = self._rig.store.database.fetch
        kept = {table: at_once(fetch(f"SELECT * FROM {table}")) for table in ("waits", "slots")}
        for worker in self._workers:
            kept[f"tasks of {worker.name}"] = list(worker.held)
        for scheduler in self._rig.schedulers:
            replica = scheduler.replica
            kept[f"runs of {scheduler.name}"] = (
                list(replica.run_loop.run_cache.live) or replica.quotas.total_runs
            )
            kept[f"children of {scheduler.name}"] = list(replica._children.awaited)
            for tenant, broker in replica.task_router.brokers.items():
                running = sum(queue.throttle.running for queue in broker.queues.values() if queue.throttle)
                kept[f"attempts of {tenant} at {scheduler.name}"] = list(broker._attempts) or running
        return [each for each in kept.items() if each[1]]

    def _check_values(self):
        returned = self._rig.ledger.returned
        for run in self._runs.values():
            state = run.state
            for payload in run.payloads("node.completed"):
                if "by" in (outputs := payload.get("outputs", {})):
                    self._stage.seen["values compared"] += 1
                    self._stage.expect(returned.get(outputs["by"]) == outputs, _INTACT, run.run_id, outputs)
            if state.parent_id:
                given = self._runs[state.parent_id].state.inputs["payload"]
                self._stage.expect(state.inputs["payload"] == given, _INTACT, run.run_id)


def simulate(seed, trace=None):
    """Returns the stage, with what was seen on it and its digest. Raises a Violation."""
    # So few and small runs would otherwise never make a backlog of several commits, or be read in slices.
    with (
        patch.object(group_commit, "_RUNS_PER_COMMIT", group_commit._RUNS_PER_COMMIT if seed % 4 else 2),
        patch.object(time_slicer, "RECORDS_PER_SLICE", time_slicer.RECORDS_PER_SLICE if seed % 3 else 4),
        patch.object(time_slicer, "_LARGE_JOB", time_slicer._LARGE_JOB if seed % 3 else 16),
    ):
        return play(lambda rig: Scenario(rig).play(), seed, trace)
