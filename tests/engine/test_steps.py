"""A step yields when it is late, and a run keeps the limits that it started under."""

from random import Random

import pytest

from flowkeel.engine import machine
from flowkeel.engine.commands import Cancel, Start, Tick
from flowkeel.model.limits import Limits
from flowkeel.model.values import to_text
from tests.engine.test_random import eventful_graph, play, random_choices
from tests.support import core as support
from tests.support.core import RUN_ID, Run, compiled, core, flow, start, whole, work


@pytest.fixture
def always_late(monkeypatch):
    """Every step is cut as short as it can be. Returns the size of each."""
    sizes = []

    def decided(state, command, now_ms):
        step = machine.decide(state, command, now_ms, lambda: True)
        sizes.append(len(step.records))
        return step

    monkeypatch.setattr(support, "decided", decided)
    return sizes


def test_a_map_starts_and_stops_a_little_at_a_time(always_late):
    each = core("m", "map", {"items": "inputs.items", "typeId": "test.work"})
    run = start(
        flow(each, *(work(f"after{n}", inputs={"x": "{{ run.outputs.m }}"}) for n in range(20))),
        inputs={"items": [0] * 40},
    )
    run.wait(0)
    assert len(run.tasks) == 40
    run.send(Cancel())
    run.wait(60_000)
    assert (run.status, max(always_late)) == ("cancelled", 4)


@pytest.mark.parametrize("steered", [False, True])
def test_every_run_ends_however_short_its_steps(always_late, steered):
    for seed in range(60):
        random = Random(seed)
        definition = eventful_graph(random)
        run = Run(
            compiled(definition),
            Start("main", to_text({"items": [1, 2, 3], **random_choices(random, definition)})),
        )
        play(run, random, steered)
        assert set(run.statuses().values()) <= {"completed", "failed", "skipped", "cancelled"}, seed


@pytest.mark.parametrize("started_under", [Limits(), Limits(value_bytes=5000, node_executions=50)])
def test_lower_limits_leave_a_stored_run_alone(started_under):
    inputs = {f"x{n}": "{{ inputs.text }}" for n in range(20)}
    definition = flow(
        work("a", inputs=inputs, next="b"),
        work("b", inputs={"x": "-{{ inputs.text }}"}, next="c"),
        core("c", "subWorkflow", {"workflowId": "child"}, inputs=inputs),
    )
    child = flow(work("d"), id="child")
    run = start(definition, child, inputs={"text": "x" * 200}, limits=started_under)

    lowered = compiled(definition, child, limits=Limits(value_bytes=100, node_executions=1))
    run.state = whole(machine.rebuild(RUN_ID, lowered, run.log))
    assert list(machine.outstanding(run.state)) == list(run.tasks.values())
    run.send(Tick())
    (effect,) = run.finish().children.values()
    run.collect(
        Run(compiled(child, limits=lowered.limits), effect.start, effect.child_id, family=run.family).finish()
    )
    assert run.status == "completed"
