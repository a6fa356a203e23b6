"""Random workflows that use every feature. Each passes its `payload` to all its tasks and children."""

from flowkeel.model.node_types import CircuitBreaker, NodeType, RateLimit, Throttle
from tests.support.core import core, edge, flow, retry

NODE_TYPES = [
    NodeType("sim.work", accepts_any=True),
    NodeType("sim.undo", accepts_any=True),
    NodeType("sim.scarce", accepts_any=True, throttle=Throttle(CircuitBreaker(1, 500), 2, RateLimit(4, 200))),
]
SIGNAL = "paid"
TRIGGER = "tick"
SLOT_MS = 2000
_PAYLOAD = {"payload": "{{ inputs.payload }}"}
_TRIGGERS = ["node-failure", "run-cancel", "cap-breach", "operator-request"]
_RULES = ["all_success"] * 4 + ["any_success", "none_failed", "all_complete"]


def random_workflows(random, payload):
    """Children first: each may call those before it. The last may have a schedule, which gives `payload`."""
    definitions = []
    for name in ["leaf", "middle", "top"][random.choice([0, 1, 1]) :]:
        definitions.append(_workflow(random, name, [each["id"] for each in definitions]))
    if random.random() < 0.2:
        config = {
            "cron": f"*/{SLOT_MS // 1000} * * * * *",
            "overlap": random.choice(["skip", "allow", "queue"]),
            "catchUp": random.choice(["all", "all", "latest", "none"]),
            # What looks like a template is refused here.
            "inputs": {"payload": None if isinstance(payload, str) else payload, "key": "a"},
        }
        definitions[0]["triggers"] = [{"id": TRIGGER, "type": "schedule", "config": config}]
    return definitions


def _workflow(random, name, children):
    nodes, edges = [], []
    for number in range(random.randint(1, 5 if children else 3)):
        node, rule = _node(random, f"n{number}", children), random.choice(_RULES)
        for source in random.sample(nodes, min(len(nodes), random.choice([0, 1, 1, 1, 1, 2]))):
            roll = random.random()
            condition = _if_ok(source) if roll > 0.85 else {}
            link = edge(
                source["id"],
                node["id"],
                "any_failed" if roll < 0.2 and source["typeId"] != "core.commit" else rule,
                **condition,
            )
            if link["triggerRule"] in ("any_failed", "all_complete"):
                link["then"] = random.choice(["continue", "continue", "fail"])
            edges.append(link)
        nodes.append(node)
    if random.random() < 0.25:
        looped = random.choice(
            [(each["targetNodeId"], each["sourceNodeId"]) for each in edges] or [("n0", "n0")]
        )
        loopback = {"maxIterations": 2, "onExhausted": random.choice(["withdraw", "withdraw", "fail"])}
        loopback["effects"] = random.choice(["keep", "undo"])
        source = next(each for each in nodes if each["id"] == looped[0])
        if source["typeId"] != "core.approvalGate":  # it would go back only on a `refine`
            edges.append(edge(*looped, **_if_ok(source), loopback=loopback))
    if random.random() < 0.3:
        last = core("last", random.choice(["fail", "fail", "fail", "end"]))
        edges.append(edge(nodes[-1]["id"], "last"))
        nodes.append(last)
    return flow(*nodes, id=name, edges=edges, settings=_settings(random))


def _if_ok(source):
    """Only a task has that output."""
    return {"condition": {"type": "truthy", "left": "ok"}} if source["typeId"].startswith("sim.") else {}


def _node(random, node_id, children):
    kind = random.choices(
        ["task", "map", "child", "delay", "gate", "signal", "commit"],
        [9, 2, 4 * bool(children), 1, 1, 1, 3 * (node_id != "n0")],
    )[0]
    timeout = {"timeoutMs": random.choice([300, 1500])} if random.random() < 0.4 else {}
    if kind == "delay":
        return core(node_id, "delay", {"delayMs": random.choice([10, 400, 400, 6000])})
    if kind == "commit":
        return core(node_id, "commit")
    if kind == "gate":
        return core(node_id, "approvalGate", timeout)
    if kind == "signal":
        return core(
            node_id, "interrupt", {"kind": "external-event", "data": {"eventType": SIGNAL}, **timeout}
        )
    inputs = _PAYLOAD | {"key": "{{ inputs.key }}"}
    if kind == "child":
        failure = random.choice(["fail-parent", "fail-parent", "absorb"])
        config = {"workflowId": random.choice(children), "onChildFailure": failure}
        node = core(node_id, "subWorkflow", config, inputs=inputs, settings={})
        return node | (_effect(random, node["settings"]) if random.random() < 0.4 else {})
    type_id = random.choice(["sim.work", "sim.work", "sim.scarce"])
    settings = retry(random.randint(1, 3), random.choice([0, 50, 300]), **timeout)
    node = {"id": node_id, "typeId": type_id, "inputs": _PAYLOAD, "settings": settings}
    if kind == "map":
        config = {
            "items": "[1, 2, 3]",
            "maxParallel": random.randint(1, 3),
            "maxFailures": random.randint(0, 1),
        }
        if children and random.random() < 0.3:
            return core(node_id, "map", config | {"workflowId": children[0]}, inputs=inputs)
        node |= core(node_id, "map", config | {"typeId": type_id})
    return node | _effect(random, settings)


def _effect(random, settings):
    roll = random.random()
    if roll > 0.6:
        return {"irreversibleEffect": roll > 0.93}
    if random.random() < 0.4:
        settings["onUnknownOutcome"] = "compensate"
    undo = {"nodeTypeId": random.choice(["sim.undo"] * 3 + ["sim.scarce"]), "requiresApproval": roll < 0.08}
    return {"compensation": undo | {"inputMapping": {"payload": "${inputs.payload}"}}}


def _settings(random):
    policy = {
        "triggers": random.sample(_TRIGGERS, random.choice([2, 4, 4, 4])),
        "orderingModel": random.choice(["reverse-completion", "dependency-graph"]),
        "exhaustedDisposition": random.choice(["record-outcome", "manual-intervention"]),
        "onParentCancel": random.choice(["continue", "continue", "pause", "manual"]),
        "retry": {"maxAttempts": 2, "backoffMs": 100},
        "timeoutMs": 1000,
    }
    seldom = {
        "timeout": random.choice([500, 3000]),
        "maxParallel": random.randint(1, 2),
        "concurrency": {"limit": random.randint(1, 2), "key": "inputs.key"},
    }
    return {"compensation": policy} | {key: value for key, value in seldom.items() if random.random() < 0.2}
