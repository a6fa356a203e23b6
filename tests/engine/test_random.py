"""Seeded random graphs: against the reference interpreter, and under every kind of mishap."""

from collections import Counter
from contextlib import suppress
from random import Random

import pytest

from flowkeel.engine.commands import Cancel, Pause, Resume, Start
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import to_text
from tests.engine.reference import Reference
from tests.support.core import UNDO, Run, compiled, core, edge, flow, retry, work

RULES = ["all_success"] * 3 + ["any_success", "none_failed", "all_complete"]


def random_graph(random):
    names = [f"n{number}" for number in range(random.randint(2, 10))]
    nodes, edges, sources = {}, [], []
    for name in names:
        kind = random.choices(["work", "noop", "conditional", "merge", "fail", "end"], [14, 2, 3, 2, 1, 0.5])[
            0
        ]
        config = {
            "conditional": {"expression": f"inputs.{name}", "branches": []},
            "merge": {"strategy": "concat"},
        }
        node = work(name) if kind == "work" else core(name, kind, config.get(kind))
        rule = random.choice(RULES)
        for source in random.sample(sources, min(len(sources), random.choice([0, 1, 1, 2, 2, 3]))):
            edges.append(random_edge(random, nodes[source], name, rule))
        readable = [source for source in sources if nodes[source]["typeId"] == "test.work"]
        if kind == "work" and readable and random.random() < 0.3:
            read = {"nodeId": random.choice(readable), "outputKey": "ok", "optional": random.random() < 0.5}
            node["inputs"] = {"x": {"type": "connection", **read}}
        nodes[name] = node | {"disabled": random.random() < 0.05}
        sources += [name] * (kind != "end")
    for node in nodes.values():
        if node["typeId"] == "core.conditional" and not node["config"]["branches"]:
            node |= core(node["id"], "noop")
    settings = {"maxParallel": random.randint(1, 3)} if random.random() < 0.3 else {}
    return flow(*random.sample(list(nodes.values()), len(nodes)), edges=edges, settings=settings)


def random_edge(random, source, target, rule):
    if random.random() < 0.25:
        return edge(source["id"], target, "any_failed", then=random.choice(["continue"] * 4 + ["fail"]))
    fields = {"then": "continue"} if rule == "all_complete" else {}
    if source["typeId"] == "core.conditional":
        source["config"]["branches"].append({"when": target, "target": target})
        fields["sourceOutput"] = target
    elif source["typeId"] == "test.work" and random.random() < 0.3:
        fields["condition"] = {"type": random.choice(["truthy", "falsy"]), "left": "ok"}
    return edge(source["id"], target, rule, **fields)


def random_choices(random, definition):
    conditionals = [node for node in definition["nodes"] if node["typeId"] == "core.conditional"]
    return {
        node["id"]: random.choice([branch["when"] for branch in node["config"]["branches"]] * 3 + ["neither"])
        for node in conditionals
    }


def test_every_outcome_and_ending_agrees_with_the_reference():
    endings, rules = Counter(), Counter()
    for seed in range(500):
        random = Random(seed)
        definition = random_graph(random)
        program = compiled(definition)
        for _ in range(8):
            choices = random_choices(random, definition)
            run, reference = Run(program, Start("main", to_text(choices))), Reference(definition, choices)
            while run.tasks:
                assert set(run.running) == reference.running, seed
                name, ok = random.choice(run.running), random.choice([True, True, False, None])
                run.fail(name) if ok is None else run.succeed(name, {"ok": ok, "by": name})
                reference.report(name, ok)
            assert run.statuses() == reference.status, seed
            assert (run.status, run.terminal.get("skippedTerminals")) == reference.ending(), seed
            for done in run.payloads("node.completed"):
                if reference.nodes[done["nodeId"]]["typeId"] == "core.merge":
                    assert done["outputs"] == {"output": reference.values[done["nodeId"]]}, seed
                    rules["merge"] += 1
            endings[run.status, "skippedTerminals" in run.terminal, "x-handledFailures" in run.terminal] += 1
            rules.update(reference.seen)

    assert len(endings) == 4
    assert min(endings.values()) > 50
    assert rules.keys() == {
        "guard held",
        "guard lifted",
        "join blocked",
        "route rejoined",
        "then fail",
        "merge",
    }
    assert min(rules.values()) > 10


def eventful_graph(random):
    """A random graph with retries, undos, maps, delays, gates and loops."""
    definition = random_graph(random)
    read = {edge["sourceNodeId"] for edge in definition["edges"] if "condition" in edge}
    read |= {each["nodeId"] for node in definition["nodes"] for each in node.get("inputs", {}).values()}
    for node in definition["nodes"]:
        kinds = ["task"] if node["id"] in read else ["task", "map", "map", "delay", "gate"]
        kind = random.choice(kinds) if node["typeId"] == "test.work" else ""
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
    tasks = {node["id"] for node in definition["nodes"] if node["typeId"] == "test.work"}
    closable = [each for each in definition["edges"] if each["targetNodeId"] in tasks]
    if closable and random.random() < 0.8:
        closed = random.choice(closable)
        for target in (closed["sourceNodeId"], closed["targetNodeId"])[: random.randint(1, 2)]:
            loopback = {
                "maxIterations": 2,
                "onExhausted": "withdraw",
                "effects": random.choice(["keep", "undo"]),
            }
            again = {"type": "truthy", "left": "ok"}
            definition["edges"].append(
                edge(closed["targetNodeId"], target, condition=again, loopback=loopback)
            )
    return definition


def play(run, random, steered):
    """The harness checks each step. This only has to bring the run to its end."""
    for _ in range(500):
        if run.summary.ended_at_ms is not None:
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
        definition = eventful_graph(random)
        inputs = {"items": [1, 2, 3], **random_choices(random, definition)}
        run = Run(compiled(definition), Start("main", to_text(inputs)))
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
