"""Random graphs, policies, faults and operators. The harness checks its invariants after every command."""

import random

import pytest

from flowkeel.engine.commands import Cancel
from flowkeel.model import attention
from tests.compensation.saga import BOOM, Saga, step, workflow


def random_saga(rng):
    names = [f"n{number}" for number in range(rng.randint(1, 5))]
    nodes = []
    for place, name in enumerate(names):
        undo = {"requiresApproval": rng.random() < 0.3, "retry": {"maxAttempts": 2, "backoffMs": 10}}
        node = step(name, **undo, **rng.choice([{}, {"inputMapping": {}}]))
        if rng.random() < 0.15:
            node = {"id": name, "typeId": "shop.do", "irreversibleEffect": True}
        nodes.append(
            node | {"next": [*(later for later in names[place + 1 :] if rng.random() < 0.4), "boom"]}
        )
    return Saga(
        workflow(
            *nodes,
            BOOM,
            orderingModel=rng.choice(["reverse-completion", "dependency-graph"]),
            exhaustedDisposition=rng.choice(["record-outcome", "manual-intervention"]),
            onParentCancel=rng.choice(["continue", "pause", "manual"]),
        )
    )


def disturb(saga, rng):
    roll, ordinal = rng.random(), rng.choice([None, *range(len(saga.entries))])
    if saga.tasks and roll < 0.5:
        node_id = rng.choice(saga.tasks).node_id
        if roll < 0.25:
            saga.succeed(node_id)
        elif roll < 0.42:
            saga.fail(node_id, retryable=rng.random() < 0.5)
        else:
            saga.interrupt(node_id, rng.choice(["timeout", "lost", "orphaned"]))
    elif saga.interrupts and roll < 0.65:
        saga.answer(rng.choice(["accept", "reject"]), rng.choice(saga.interrupts).interrupt_id)
    elif roll < 0.7:
        saga.wait(10)
    elif roll < 0.73 and not saga.ended:
        saga.do(Cancel())
    elif roll < 0.78:
        saga.crash()
    elif roll < 0.85:
        saga.service_up = not saga.service_up
        if saga.service_up:
            saga.restore_service()
    elif roll < 0.89:
        saga.substitute("shop.other", "{}", ordinal=ordinal)
    else:
        kind = rng.choices(["retry", "skip", "terminate"], [6, 3, 1])[0]
        saga.operate(kind, ordinal=ordinal, justification="why")


def repair(saga):
    saga.restore_service()
    for _ in range(40):
        saga.finish()
        saga.wait(1000)
        if saga.interrupts:
            saga.answer("accept", saga.interrupts[0].interrupt_id)
        elif saga.attention & attention.OWES_UNDO and not saga.tasks:
            owed = [
                at
                for at, (_, state, _) in enumerate(saga.entries)
                if state in ("held", "failed", "irreversible")
            ]
            if saga.operate("retry", ordinal=next(iter(owed), None)):
                saga.operate("skip", ordinal=owed[0], justification="why")


@pytest.mark.parametrize("seed", range(60))
def test_every_unwind_can_be_brought_to_an_end_and_undoes_nothing_twice(seed):
    rng = random.Random(seed)
    saga = random_saga(rng)
    while saga.tasks and saga.rollup == "none":
        node_id = rng.choice(saga.tasks).node_id
        saga.succeed(node_id) if rng.random() < 0.9 else saga.interrupt(node_id, "timeout")
    for _ in range(25):
        disturb(saga, rng)
    repair(saga)

    assert (saga.ended, saga.busy, saga.attention & attention.OWES_UNDO) == (True, False, 0)
    completed = [
        each.effect_id
        for each, (_, state, _) in zip(saga.plan.entries, saga.entries, strict=True)
        if state == "completed"
    ]
    assert sorted(saga.refunds) == sorted(completed)
