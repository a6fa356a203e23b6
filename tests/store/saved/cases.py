"""The runs in the saved databases: how each is left half way, and how it is taken to its end.

The release that wrote the databases runs this file too, so it uses only what both releases offer.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise

from flowkeel.sdk import NodeError, Sensitive, TaskContext, node

CARD = {"number": "4242424242424242", "month": 12}
HOUR_MS = 3_600_000
ACCEPT = {"action": "accept"}


def nodes(calls, *, saving=False):
    """While `saving`, a task whose `trouble` is `stall` never ends, and one with `fail` fails."""

    async def perform(task, inputs, trouble=""):
        calls.append((task, inputs))
        if saving and trouble == "stall":
            await asyncio.Event().wait()
        if saving and trouble == "fail":
            raise NodeError("down", retryable=True)
        return {"id": f"{task.node_id}-{task.visit}-{task.item or 0}"}

    @node("t.work")
    async def work(task: TaskContext, trouble: str = "", **inputs) -> dict:
        return await perform(task, inputs, trouble) | inputs

    @node("t.undo")
    async def undo(task: TaskContext, trouble: str = "", **inputs) -> None:
        await perform(task, inputs, trouble)

    @node("t.decline")
    async def decline(task: TaskContext) -> dict:
        await perform(task, {})
        raise NodeError("declined")

    @node("t.crash")
    async def crash(task: TaskContext) -> dict:
        await perform(task, {})
        raise RuntimeError("the outcome is unknown")

    @node("t.pay")
    async def pay(task: TaskContext, card: Sensitive[dict]) -> dict:
        await perform(task, {"card": card})
        return {"echo": f"paid with {card['number']}", "reference": "pay_884120937", "token": "tok_5b1c9e"}

    @node("t.use")
    async def use(task: TaskContext, secret: Sensitive[str]) -> None:
        await perform(task, {"secret": secret})

    return [work, undo, decline, crash, pay, use]


def step(node_id, type_id="t.work", **fields):
    return {"id": node_id, "typeId": type_id, **fields}


def effect(node_id, type_id="t.work", *, undo=None, trouble="", **fields):
    mapping = {"of": f"${{nodes.{node_id}.output.id}}", "trouble": trouble}
    compensation = {"nodeTypeId": "t.undo", "inputMapping": mapping, **(undo or {})}
    return step(node_id, type_id, compensation=compensation, **fields)


def wait(node_id="wait", signal="go", timeout_ms=None, **fields):
    config = {"kind": "external-event", "data": {"eventType": signal}}
    timeout = {"timeoutMs": timeout_ms} if timeout_ms else {}
    return step(node_id, "core.interrupt", config=config | timeout, **fields)


def call(node_id, workflow_id, **fields):
    return step(node_id, "core.subWorkflow", config={"workflowId": workflow_id}, **fields)


def compute(node_id, expression, **fields):
    return step(node_id, "core.transform", config={"expression": expression}, **fields)


def choice(node_id, expression, target, **config):
    branches = [{"when": True, "target": target}]
    return step(node_id, "core.conditional", config={"expression": expression, "branches": branches} | config)


def edge(source, target, **fields):
    return {"sourceNodeId": source, "targetNodeId": target, **fields}


def chain(*steps):
    return [each | {"next": after["id"]} for each, after in pairwise(steps)] + [steps[-1]]


async def until(read, holds=bool):
    while not holds(value := await read()):
        await asyncio.sleep(0.02)
    return value


# What a person does to a run.


async def go(client, run_id):
    await client.signal(run_id, "go", {"cents": 5})


async def end(client, run_id):
    await client.result(run_id)


async def cancel(client, run_id):
    await client.cancel(run_id)


async def pause(client, run_id):
    await client.pause(run_id)


async def resume(client, run_id):
    await client.resume(run_id)


async def asked(client, run_id):
    await until(lambda: client.get_run(run_id), lambda run: run.interrupts)


async def approve(client, run_id):
    await asked(client, run_id)
    await client.resolve(run_id, ACCEPT)


async def retry_undo(client, run_id):
    await client.retry_compensation(run_id)


async def request_undo(client, run_id):
    await client.request_compensation(run_id)


async def release_children(client, run_id):
    for child in (await client.get_ancestry(run_id)).children:
        await go(client, child.run_id)


async def queue_another(client, run_id):
    workflow_id = (await client.get_run(run_id)).summary.workflow_id
    await go(client, (await client.start(workflow_id, idempotency_key="queued")).run_id)


def fork(mode, *actions, **options):
    """Making the same fork again finds it, so `actions` reach one that was saved."""

    async def act(client, run_id):
        key = None if mode == "resume" else f"{mode} of {run_id}"
        forked = await client.fork(run_id, mode, idempotency_key=key, **options)
        for action in actions:
            await action(client, forked.run_id)

    return act


@dataclass
class Case:
    """A workflow and its run. `before` is done before the database is saved, and `after` on opening it."""

    nodes: list[dict]
    before: tuple[Callable, ...] = ()
    after: tuple[Callable, ...] = (go,)
    inputs: dict = field(default_factory=dict)
    fields: dict = field(default_factory=dict)


FAIL = step("fail", "core.fail", config={"code": "broken"})
KEEP_EFFECTS = {"settings": {"compensation": {"triggers": ["operator-request"]}}}
YEARLY = {"id": "yearly", "type": "schedule", "config": {"cron": "0 0 1 1 *"}}
PRICES = {"price": Decimal("19.90"), "total": 100, "parts": 8}

WAITING = {
    "ended": Case(chain(effect("a"), step("b")), after=()),
    "timer": Case(
        chain(step("a"), step("nap", "core.delay", config={"delayMs": HOUR_MS}), step("b")), after=()
    ),
    "backoff": Case(
        [step("a", inputs={"trouble": "fail"}, settings={"retry": {"maxAttempts": 2, "backoffMs": HOUR_MS}})],
        after=(),
    ),
    "deadline": Case(chain(effect("a"), wait()), after=(), fields={"settings": {"timeout": HOUR_MS}}),
    "signal": Case(chain(wait(), step("b", inputs={"cents": "{{ run.outputs.wait.output.cents }}"}))),
    "signal-timeout": Case(
        [wait(timeout_ms=HOUR_MS, next="b", onError="remind"), step("b"), step("remind")], after=()
    ),
    "early-signal": Case(chain(step("gate", "core.approvalGate"), wait(), step("b")), (go,), (approve,)),
    "approval": Case(chain(effect("a"), step("gate", "core.approvalGate"), step("b")), after=(approve,)),
    "paused": Case(chain(wait(), step("b")), (asked, pause, go), (resume,)),
    "slot": Case(
        chain(wait(), step("b")), (asked, queue_another), fields={"settings": {"concurrency": {"limit": 1}}}
    ),
    "parent": Case(chain(call("child", "child"), step("b")), after=(release_children,)),
    "parent-cancelled": Case(chain(effect("a"), call("child", "child")), after=(cancel,)),
    "task-out": Case(chain(effect("a"), effect("b", inputs={"trouble": "stall"}), step("c")), after=()),
    "mid-map": Case(
        chain(
            effect(
                "each",
                "core.map",
                config={"items": "inputs.items", "typeId": "t.work", "maxParallel": 1},
                inputs={"trouble": "{{ item }}"},
            ),
            FAIL,
        ),
        after=(),
        inputs={"items": ["", "", "stall", ""]},
    ),
    "map-of-children": Case(
        [step("each", "core.map", config={"items": "[1, 2]", "workflowId": "child"})],
        after=(release_children,),
    ),
    "mid-loop": Case(
        chain(effect("charge"), wait()),
        (go, go),
        (cancel,),
        fields={"edges": [edge("wait", "charge", loopback={"maxIterations": 12})]},
    ),
    "secret": Case(
        chain(
            step(
                "pay",
                "t.pay",
                inputs={"card": "{{ inputs.card }}"},
                outputSensitivity={"token": True},
                compensation={"nodeTypeId": "t.pay", "inputMapping": {"card": "${inputs.card}"}},
            ),
            wait(),
            step("use", "t.use", inputs={"secret": "{{ run.outputs.pay.token }}"}),
            step("again", "t.pay", inputs={"card": "{{ inputs.card }}"}, outputSensitivity={"token": True}),
            FAIL,
        ),
        inputs={"card": CARD},
        fields={"variables": [{"name": "card", "type": "object", "sensitive": True}]},
    ),
    "arithmetic": Case(
        chain(
            compute("cents", "int(inputs.price * 100)"),
            compute("third", "inputs.total / 3.0"),
            step("a", inputs={"price": "{{ inputs.price }}", "text": "{{ inputs.price * 3 }} in all"}),
            wait(),
            step("b", inputs={"cents": "{{ run.outputs.cents.output }}", "half": "{{ inputs.total / 8.0 }}"}),
        ),
        inputs=PRICES,
    ),
    "division": Case(
        chain(
            compute("share", "inputs.total / inputs.parts"),
            wait(),
            compute("again", "inputs.total / inputs.parts"),
        ),
        inputs=PRICES,
    ),
    "scheduled": Case([step("a", "core.noop")], after=(), fields={"triggers": [YEARLY]}),
}

UNDOING = {
    "undone": Case(chain(effect("a"), effect("b"), FAIL), after=()),
    "mid-unwind": Case(chain(effect("a"), effect("b", trouble="stall"), effect("c"), FAIL), after=()),
    "undo-backoff": Case(
        chain(effect("a"), effect("b", trouble="fail", undo={"retry": {"backoffMs": HOUR_MS}}), FAIL),
        after=(),
    ),
    "undo-approval": Case(
        chain(effect("a"), effect("b", undo={"requiresApproval": True}), effect("c"), FAIL), after=(approve,)
    ),
    "held": Case(
        chain(effect("a"), effect("b", trouble="fail", undo={"retry": {"maxAttempts": 1}}), FAIL),
        after=(retry_undo,),
        fields={
            "settings": {
                "compensation": {"triggers": ["node-failure"], "exhaustedDisposition": "manual-intervention"}
            }
        },
    ),
    "unknown-outcome": Case(
        chain(effect("a"), step("b", "t.crash", compensation={"nodeTypeId": "t.undo"})), after=(retry_undo,)
    ),
    "irreversible": Case(
        chain(effect("a", trouble="stall"), step("mail", irreversibleEffect=True), FAIL), after=()
    ),
    "child-mid-unwind": Case(chain(effect("a"), call("child", "slow-undo"), FAIL), after=()),
    "undo-requested-later": Case(chain(effect("a"), effect("b")), after=(request_undo,)),
    "resumed": Case(
        chain(effect("a"), step("b", inputs={"trouble": "fail"}, settings={"retry": {"maxAttempts": 1}})),
        after=(fork("resume"),),
        fields=KEEP_EFFECTS,
    ),
    "forked": Case(
        chain(step("a"), wait(), step("b")),
        (asked, fork("branch", from_sequence=3), go, end, fork("replay", end)),
        (fork("branch", go, from_sequence=3),),
    ),
}

# Graphs that a later release reads otherwise, or refuses to register.
REINTERPRETED = {
    "falsy-out-of-skipped": Case(
        [
            choice("route", "false", "check", default="invoice"),
            step("check"),
            step("invoice"),
            *chain(step("charge"), wait(), step("b")),
        ],
        fields={"edges": [edge("check", "charge", condition={"type": "falsy", "left": "fraud"})]},
    ),
    "falsy-yet-to-settle": Case(
        [wait(next="route"), choice("route", "false", "check"), step("check"), step("charge")],
        fields={"edges": [edge("check", "charge", condition={"type": "falsy", "left": "fraud"})]},
    ),
    "join-below-failure": Case(
        [
            step("charge", "t.decline", next="receipt", onError="alert"),
            step("alert"),
            step("receipt", next="ship"),
            wait(next="ship"),
            step("ship"),
        ]
    ),
    "fallback-rejoins": Case(
        [step("quote", "t.decline", next="b", onError="wait"), wait(next="b"), step("b")]
    ),
    "guard-beside-plain-edge": Case(
        [step("check", inputs={"ok": False}), wait(next="charge"), step("charge")],
        fields={"edges": [edge("check", "charge", condition={"type": "truthy", "left": "ok"})]},
    ),
    "end-beside-child": Case([call("child", "child"), wait(next="end"), step("end", "core.end")]),
    "alert-after-effect": Case(
        [effect("charge", next="ship"), step("ship", "t.decline", onError="wait"), wait()]
    ),
    "child-with-two-undos": Case(
        [call("child", "half-declared", compensation={"nodeTypeId": "t.undo"})], after=(release_children,)
    ),
    "template-in-config": Case(chain(wait(), step("b", config={"text": "{{ inputs.order }}"}))),
    "reference-in-inputs": Case(chain(wait(), step("b", inputs={"text": "${inputs.order}"}))),
    "refine-without-loop": Case(
        chain(
            step("gate", "core.approvalGate", config={"actions": ["accept", "reject", "refine"]}), step("b")
        ),
        after=(approve,),
    ),
    "undo-on-core-node": Case(
        chain(step("a", "core.noop", compensation={"nodeTypeId": "t.undo"}), wait(), FAIL)
    ),
    "inactive": Case(
        chain(wait(), step("b")), fields={"isActive": False, "settings": {"maxLoopbackIterations": 3}}
    ),
    "misspelt-output": Case(
        chain(
            step("a", "core.identity", inputs={"discount": 5}),
            wait(),
            step("b", inputs={"discount": "{{ run.outputs.a.discont }}"}),
        )
    ),
    "misspelt-secret-port": Case(chain(step("a", outputSensitivity={"tokn": True}), wait(), step("b"))),
    "plain-input-as-secret": Case(
        chain(wait(), step("use", "t.use", inputs={"secret": "{{ inputs.key }}"})), inputs={"key": "k-1"}
    ),
}

CASES = WAITING | UNDOING | REINTERPRETED
DEFINITIONS = [
    {"id": "child", "nodes": chain(effect("hold"), wait(), step("b"))},
    {"id": "slow-undo", "nodes": chain(effect("first"), effect("second", trouble="stall"))},
    {"id": "half-declared", "nodes": chain(step("book"), effect("hold"), wait(), FAIL)},
    *({"id": name, "nodes": case.nodes, **case.fields} for name, case in CASES.items()),
]
