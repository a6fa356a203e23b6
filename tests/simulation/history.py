"""All that is durable, kept apart from the replicas, and the rules that hold at every commit."""

import asyncio
from collections import defaultdict

from msgspec.structs import astuple

from flowkeel.engine import machine
from flowkeel.engine.appliers import table
from flowkeel.engine.program import Program
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Step
from flowkeel.model.attention import OWES_UNDO
from flowkeel.model.ids import run_of_token
from flowkeel.model.limits import DEFAULT_LIMITS
from flowkeel.model.plan import decode_bundle
from flowkeel.model.records import PRIVATE, TERMINAL_TYPES, decode_records
from flowkeel.store.rows import BUSY
from tests.simulation.surroundings import at_once
from tests.support.core import whole


class Logged:
    """One run, as a fold of the bytes that reached the store."""

    def __init__(self, row, program):
        self.run_id, self.tenant = row.run_id, row.tenant
        self.summary = row.summary
        self.state = RunState(row.run_id, program)
        self.chunks = {}  # by first record
        self.events = []
        self.tokens = set()
        self.on_bus = 0  # how many of its events

    @property
    def ended(self):
        return self.state.ended_at_ms is not None

    def records(self):
        return [record for data in self.chunks.values() for record in decode_records(data)]

    def payloads(self, type):
        return [event.payload for event in self.events if event.type == type]


class History:
    def __init__(self, stage, store):
        self._stage, self._store = stage, store
        self._expect = stage.expect
        self._programs = {}
        self._slot_holders = defaultdict(set)
        self._grew = asyncio.Event()
        self.runs = {}

    async def next_commit(self):
        self._grew.clear()
        await self._grew.wait()

    def committed(self, commit, writer):
        self._check_fence(commit, writer)
        for row in commit.created:
            self.runs[row.run_id] = Logged(row, self._program(row))
            self._stage.seen["child" if row.parent_id else "scheduled" if row.tags else "started"] += 1
        for run_id, summary in commit.changed:
            self.runs[run_id].summary = summary
        for row in commit.log:
            run = self.runs[row.run_id]
            self._append(run, row, writer)
            self._check_standing(run)
            self._check_against_memory(run, writer)
        for row in commit.log:
            self._check_slot(self.runs[row.run_id])
            self._check_undone_children(self.runs[row.run_id])
        self._grew.set()

    def published(self, row, events):
        run = self.runs.get(row.run_id)
        is_durable = run and run.chunks.get(row.first_record) == row.data
        self._expect(is_durable, "commit before publishing", row.run_id, row.first_record)
        if is_durable and events:
            self._expect(run.state.publishes, "a replay publishes nothing", row.run_id)
            self._expect(events[0].sequence <= run.on_bus, "events reach the bus in order", row.run_id)
            run.on_bus = max(run.on_bus, events[-1].sequence + 1)

    def dispatched(self, token):
        run = self.runs.get(run_of_token(token))
        self._expect(run and token in run.tokens, "commit before dispatching", token)

    def acknowledged(self, token):
        run = self.runs.get(run_of_token(token))
        awaited = not run or token in _awaited_tokens(run.state)
        self._expect(not awaited, "commit before acknowledging", token)

    def answered(self, run_id, is_so, what):
        """`is_so` says of the run's durable state whether it bears the answer out."""
        run = self.runs.get(run_id)
        self._expect(run and is_so(run.state), "commit before answering", what, run_id)

    def _program(self, row):
        key = (row.tenant, row.workflow_id, row.plan_digest)
        if key not in self._programs:
            bundle = decode_bundle(at_once(self._store.catalog.bundle(row.tenant, row.plan_digest)))
            self._programs[key] = Program(bundle, row.workflow_id, row.plan_digest, DEFAULT_LIMITS)
        return self._programs[key]

    def _check_fence(self, commit, writer):
        if touched := [row.partition for row in commit.log]:
            sql = "SELECT partition FROM partitions WHERE partition = ANY($1) AND owner <> $2"
            others = at_once(self._store.database.fetch(sql, touched, writer.name))
            self._expect(not others, "a deposed owner writes nothing", writer.name, others)

    def _append(self, run, row, writer):
        state, expect = run.state, self._expect
        expect(row.first_record == state.record_count, "a log has no gap", run.run_id, row.first_record)
        run.chunks[row.first_record] = row.data
        records = decode_records(row.data)
        step = Step(state, 0, table.APPLIERS)
        self._stage.note(
            "commit", writer.name, run.run_id, *(f"{each.type}:{each.node_id}" for each in records)
        )
        for record in records:
            self._stage.seen[record.type] += 1
            if record.sequence != PRIVATE:
                expect(record.sequence == len(run.events), "events are numbered in order", run.run_id)
                only_before_the_end = record.type in TERMINAL_TYPES or record.type.startswith("node.")
                expect(not (run.ended and only_before_the_end), "a run ends once", run.run_id, record.type)
                run.events.append(record)
            if record.type == "node.failed":
                self._stage.seen[f"failed with {record.payload['error']['code']}"] += 1
            step.append(record)
            run.tokens.update(_awaited_tokens(state))

    def _check_standing(self, run):
        status, rollup, attention, busy, due_at_ms, ended_at_ms = astuple(machine.summary(run.state))
        least = run.summary.least_records if busy else run.state.record_count
        folded = type(run.summary)(status, rollup, attention, BUSY if busy else due_at_ms, ended_at_ms, least)
        self._expect(run.summary == folded, "a run's row agrees with its log", run.summary, folded)
        waits = status not in ("running", "cancelling") or due_at_ms or list(machine.outstanding(run.state))
        self._expect(waits, "an unfinished run waits for something", run.run_id)

    def _check_against_memory(self, run, writer):
        live = writer.replica.run_loop.run_cache.live.get(run.run_id)
        if live and live.state.record_count == run.state.record_count and self._stage.chance(0.25):
            rebuilt = whole(machine.rebuild(run.run_id, live.state.program, run.records()))
            self._stage.seen["states compared"] += 1
            fields = RunState.__struct_fields__
            differing = [name for name in fields if getattr(rebuilt, name) != getattr(live.state, name)]
            self._expect(not differing, "the log rebuilds the live state", run.run_id, differing)

    def _check_undone_children(self, run):
        """A parent must not take a child's unwind for over, well or badly, before it has been planned."""
        unwind = run.state.compensation
        for ordinal, undo in enumerate(unwind.undos if unwind and run.state.publishes else ()):
            if undo.child_id and unwind.entries[ordinal].attempts:
                child, error = self.runs[undo.child_id], unwind.errors.get(ordinal)
                too_soon = error and error.message.endswith("none") and child.state.compensation.has_plan
                too_soon = too_soon and not child.state.compensation.successor_id
                if unwind.entries[ordinal].state == "completed":
                    too_soon = child.summary.attention & OWES_UNDO
                self._expect(not too_soon, "a parent awaits its child's unwind", run.run_id, child.run_id)

    def _check_slot(self, run):
        if run.state.slot and run.state.admitted and not run.ended:
            key = run.state.slot[0]
            holders = self._slot_holders[key] = {
                each for each in (*self._slot_holders[key], run) if not each.ended
            }
            limit = max(each.state.slot[1] for each in holders)  # a schedule's runs have a lower one
            self._expect(len(holders) <= limit, "a keyed limit holds", run.run_id, limit)


def _awaited_tokens(state):
    return (*state.tasks, *(state.compensation.tokens if state.compensation else ()))
