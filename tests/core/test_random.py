"""Seeded random graphs: against the reference interpreter, and under every kind of mishap."""

from collections import Counter
from contextlib import suppress
from random import Random

import pytest

from flowkeel.model.errors import FlowkeelError
from flowkeel.scheduler.core.commands import Cancel, Pause, Resume, Start
from tests.core.reference import Reference
from tests.support.core import UNDO, Run, compiled, core, edge, flow, retry, work

RULES = ["all_success"] * 3 + ["any_success", "none_failed", "all_complete"]


def random_graph(random):
    names = [f"n{number}" for number in range(random.randint(2, 9))]
    nodes, edges, sources = [], [], []
    for name in names:
        kind = random.choices(["work", "noop", "fail", "end"], [14, 4, 1, 0.5])[0]
        node = work(name) if kind == "work" else core(name, kind)
        rule = random.choice(RULES)
        for source in random.sample(sources, min(len(sources), random.choice([0, 1, 1, 2, 3]))):
            if random.random() < 0.2:
                edges.append(edge(source, name, "any_failed"))
            else:
                condition = {"condition": {"type": random.choice(["truthy", "falsy"]), "left": "ok"}}
                edges.append(edge(source, name, rule, **(condition if random.random() < 0.3 else {})))
        if kind == "work" and sources and random.random() < 0.3:
            read = {"nodeId": random.choice(sources), "outputKey": "ok", "optional": random.random() < 0.5}
            node["inputs"] = {"x": {"type": "connection", **read}}
        nodes.append(node | {"disabled": random.random() < 0.07})
        sources += [name] * (kind != "end")
    random.shuffle(nodes)
    return flow(
        *nodes, edges=edges, settings={"maxParallel": random.randint(1, 3)} if random.random() < 0.3 else {}
    )


def test_every_outcome_and_ending_agrees_with_the_reference():
    endings = Counter()
    for seed in range(300):
        random = Random(seed)
        definition = random_graph(random)
        program = compiled(definition)
        for _ in range(8):
            run, reference = Run(program, Start("main", "{}")), Reference(definition)
            while run.tasks:
                assert set(run.running) == reference.running, seed
                name, ok = random.choice(run.running), random.choice([True, True, False, None])
                run.fail(name) if ok is None else run.succeed(name, {"ok": ok})
                reference.report(name, ok)
            assert run.statuses() == reference.status, seed
            assert (run.status, run.terminal.get("skippedTerminals")) == reference.ending(), seed
            endings[run.status, "skippedTerminals" in run.terminal, "x-handledFailures" in run.terminal] += 1

    assert len(endings) == 4
    assert min(endings.values()) > 50


def eventful_graph(random):
    """A random graph with retries, undos, maps, delays, gates and loops."""
    definition = random_graph(random)
    for node in definition["nodes"]:
        kind = (
            random.choice(["task", "task", "map", "delay", "gate"]) if node["typeId"] == "test.work" else ""
        )
        if kind in ("task", "map"):
            node |= {"settings": retry(2, random.choice([0, 500]))} | (
                {"compensation": UNDO} if random.random() < 0.3 else {}
            )
        if kind == "map":
            config = {
                "items": "inputs.items",
                "typeId": "test.work",
                "maxParallel": 2,
                "maxFailures": random.randint(0, 1),
            }
            node |= {"typeId": "core.map", "config": config}
        elif kind == "delay":
            node |= {"typeId": "core.delay", "config": {"delayMs": 700}, "inputs": {}}
        elif kind == "gate":
            node |= {"typeId": "core.approvalGate", "config": {"timeoutMs": 2000}, "inputs": {}}
    ends = {node["id"] for node in definition["nodes"] if node["typeId"] == "core.end"}
    closable = [each for each in definition["edges"] if each["targetNodeId"] not in ends]
    if closable and random.random() < 0.6:
        closed = random.choice(closable)
        for target in (closed["sourceNodeId"], closed["targetNodeId"])[: random.randint(1, 2)]:
            loopback = {"maxIterations": 2, "onExhausted": "withdraw"}
            again = {"type": "truthy", "left": "ok"}
            definition["edges"].append(
                edge(closed["targetNodeId"], target, condition=again, loopback=loopback)
            )
    return definition


def play(run, random, steered):
    """The harness checks each step. This only has to bring the run to its end."""
    for _ in range(500):
        if run.standing.ended_at_ms is not None:
            return
        task = random.choice(list(run.tasks.values())) if run.tasks else None
        roll = random.random()
        with suppress(FlowkeelError):
            if steered and roll < 0.12:
                run.send(
                    random.choice([Cancel(), Pause(), Pause(immediate=True), Resume(), Resume(), Resume()])
                )
            elif task is None or roll < 0.2:
                waiting = [node for node, status in run.statuses().items() if status == "waiting"]
                run.answer(
                    random.choice(waiting), {"action": "accept"}, request_id=str(len(run.log))
                ) if waiting and random.random() < 0.7 else run.wait(1000)
            elif roll < 0.3:
                run.interrupt(task.node_id, random.choice(["lost", "timeout", "orphaned"]), task.item)
            elif roll < 0.45:
                run.fail(task.node_id, task.item, declared=random.random() < 0.7)
            else:
                run.succeed(task.node_id, {"ok": random.random() < 0.6}, task.item)
    raise AssertionError("the run did not end")


@pytest.mark.parametrize("steered", [False, True])
def test_every_run_ends_once_and_can_be_forked_anywhere(steered):
    resumes = 0
    for seed in range(300):
        random = Random(seed)
        run = Run(compiled(eventful_graph(random)), Start("main", '{"items":[1,2,3]}'))
        play(run, random, steered)
        assert set(run.statuses().values()) <= {"completed", "failed", "skipped", "cancelled"}, seed
        point = random.randrange(
            next(event.sequence for event in run.events() if event.payload is run.terminal) + 1
        )

        for replay in (run.fork("replay"), run.fork("replay", point)):
            assert replay.effects == [], seed
            if not steered:
                assert (replay.events("replay.diverged"), replay.statuses()) == ([], run.statuses()), seed
        for arguments in [("branch", point), ("resume",)]:
            try:
                fork = run.fork(*arguments)
            except FlowkeelError as refusal:
                assert refusal.code == "run_state_conflict", seed
                continue
            play(fork, random, steered)
            assert fork.fork("replay").effects == [], seed
            assert fork.status != "failed" or fork.error["code"] != "flowkeel.deadlock", seed
            resumes += arguments == ("resume",)

    assert resumes > 5
