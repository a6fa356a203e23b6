"""Seeds pass, repeat exactly, and fail when the engine is broken on purpose."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace

from flowkeel.engine import machine
from flowkeel.engine.commands import Cancel
from flowkeel.engine.lifecycle import controls
from flowkeel.engine.nodes import task
from flowkeel.scheduler.jobs.publisher import Publisher
from flowkeel.scheduler.replica import Replica
from flowkeel.scheduler.runs.group_commit import GroupCommit
from flowkeel.store.sqlite import Sqlite
from tests.simulation.scenario import simulate
from tests.simulation.stage import Violation

FAULTS = [
    *("crash", "freeze", "leave", "isolate", "worker dies", "cut", "late message", "new version"),
    *("database away", "bus away", "planner away", "compensation away", "commit in doubt", "commit refused"),
]
FEATURES = [
    *("node.retried", "flowkeel.task-redelivered", "flowkeel.chunk", "flowkeel.item-failed", "cap.breached"),
    *("flowkeel.loop-repeated", "flowkeel.signal-received", "interrupt.resolved", "admitted", "shelved"),
    *("run.paused", "run.cancelled", "forked to branch", "forked to replay", "forked to resume"),
    *("compensation.completed", "compensation.manual-intervention-required", "unwind.substituted"),
    *(f"failed with flowkeel.{code}" for code in ("attempt_timeout", "circuit_open", "interrupt_timeout")),
    *("flowkeel.effects-kept", "confirmed an effect", "dismissed an effect", "unwind.resume-answered"),
    *("child", "scheduled", "values compared", "states compared"),
]


@pytest.mark.timeout(300)
def test_seeds_pass_and_between_them_meet_every_fault_and_feature():
    seen = Counter()
    for seed in range(300):
        try:
            seen += simulate(seed).seen
        except Violation as violation:
            violation.add_note(f"repeat it with: python -m tests.simulation --first {seed} --trace")
            raise

    assert [each for each in FAULTS + FEATURES if not seen[each]] == []


def test_a_seed_repeats_exactly_in_any_process():
    program = "from tests.simulation.scenario import *; print(*(simulate(seed).digest for seed in range(15)))"
    root = Path(__file__).parents[2]
    elsewhere = [
        subprocess.check_output(
            [sys.executable, "-c", program], cwd=root, env=os.environ | {"PYTHONHASHSEED": salt}, text=True
        ).split()
        for salt in ("1", "2")
    ]
    here = [simulate(seed).digest for seed in reversed(range(15))][::-1]

    assert elsewhere == [here, here]
    assert len(set(here)) == 15


def altered(owner, name, alter):
    """The replacement for `owner.name` that gets the original and then the arguments."""
    original = getattr(owner, name)
    return owner, name, lambda *arguments: alter(original, *arguments)


def before_the_commit(act):
    def write(original, group_commit, changes, rows):
        replica = group_commit._listener._surroundings
        for change in changes:
            act(replica, change, rows.get(change))
        return original(group_commit, changes, rows)

    return altered(GroupCommit, "_write", write)


def dispatch(replica, change, _):
    replica.perform(change)
    change.effects = []


def answer(replica, change, _):
    for reply, request, existed in change.begins or ():
        replica.run_loop.waiters.answer_or_add(change, request, reply, existed)


def acknowledge(replica, change, _):
    for reply, outcome in change.answers:
        reply(outcome)


def publish(replica, _, row):
    replica.publisher.offer([row] if row else [])


def with_an_id_for_each_delivery(original, *arguments):
    task = original(*arguments)
    return replace(task, effect_id=task.effect_id + task.token[-1])


def forgetting_unknown_outcomes(state, execution, effect, at_ms, close=task._close_delivery):
    close(state, execution, task.RELEASED if effect == task.OUTCOME_UNKNOWN else effect, at_ms)


def changing_state_without_a_record(step, command):
    step.state.charged += 1
    controls.cancel(step, command)


async def nothing(*_):
    pass


BREAKAGES = {
    "a deposed owner writes nothing": altered(
        Sqlite,
        "_is_current",
        lambda original, database, commit: original(database, replace(commit, epochs={})),
    ),
    "commit before dispatching": before_the_commit(dispatch),
    "commit before answering": before_the_commit(answer),
    "commit before acknowledging": before_the_commit(acknowledge),
    "commit before publishing": before_the_commit(publish),
    "an execution has one effect id": altered(task, "run_task", with_an_id_for_each_delivery),
    "an effect is kept, undone or owed": (task, "_close_delivery", forgetting_unknown_outcomes),
    "the log rebuilds the live state": (
        machine,
        "_HANDLERS",
        machine._HANDLERS | {Cancel: changing_state_without_a_record},
    ),
    "events reach the bus in order": altered(
        Publisher, "adopt", lambda original, it, lease: original(it, replace(lease, cursor=lease.head))
    ),
    "all is finished once faults stop": (Replica, "_recover", nothing),
}


@pytest.mark.parametrize("rule", BREAKAGES)
def test_breaking_the_engine_breaks_the_rule_and_the_seed_does_it_again(rule, monkeypatch):
    def failure_of(seed):
        try:
            simulate(seed)
        except Violation as violation:
            return str(violation)
        return ""

    monkeypatch.setattr(*BREAKAGES[rule])
    seed, failure = next(
        (seed, failure) for seed in range(500) if (failure := failure_of(seed)).startswith(rule)
    )

    assert failure_of(seed) == failure
