"""Sagas on the core's harness, with a compensation service that can be away, and related runs."""

from collections import deque
from itertools import count, pairwise

from flowkeel.compensation.decide import answer
from flowkeel.engine import commands, effects, machine
from flowkeel.engine.compensation import hooks, views
from flowkeel.engine.program import Program
from flowkeel.engine.views import child_outcome
from flowkeel.model import ids
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import DEFAULT_LIMITS
from flowkeel.model.node_types import NodeType, Parameter
from flowkeel.model.operator import OperatorAction
from flowkeel.model.records import PRIVATE, decode_records, encode_records
from flowkeel.model.values import to_text
from flowkeel.wire.enums import ENTRY_STATE
from tests.support import core
from tests.support.core import whole

BOOM = {"id": "boom", "typeId": "core.fail"}
TRIGGERS = ["node-failure", "run-cancel", "cap-breach", "operator-request"]
EVENT_KEYS = {"compensationId", "orderingModel", "nodeId", "effectId", "attempt", "reason"}


def text(**flags):
    return Parameter({"type": "string"}, connectable=True, exposed=True, required=True, **flags)


NODE_TYPES = {
    each.type_id: each
    for each in (
        *(NodeType(name, accepts_any=True) for name in ("shop.do", "shop.undo", "shop.other")),
        NodeType("shop.strict", parameters={"id": text()}),
        NodeType("shop.secret", parameters={"id": text(), "card": text(sensitive=True)}),
    )
}


def step(node_id, **undo):
    mapping = {"id": f"${{nodes.{node_id}.output.id}}"}
    compensation = {"nodeTypeId": "shop.undo", "inputMapping": mapping} | undo
    return {"id": node_id, "typeId": "shop.do", "compensation": compensation}


def workflow(*nodes, **policy):
    settings = {"compensation": {"triggers": TRIGGERS} | policy} if policy else {}
    return {"id": "saga", "nodes": list(nodes), "settings": settings}


def chain(*nodes, **policy):
    linked = [node | {"next": following["id"]} for node, following in pairwise(nodes)]
    return workflow(*linked, nodes[-1], **policy)


def failed_saga(*nodes, **policy):
    """Each of the nodes has completed, and then the run has failed."""
    saga = Saga(chain(*(step(node) if isinstance(node, str) else node for node in nodes), BOOM, **policy))
    saga.forward()
    return saga


class World:
    """What related runs share: the plan, the clock, and the messages between them."""

    def __init__(self, definitions):
        bundle = core.compiled(*definitions, types=NODE_TYPES.values()).bundle
        self.programs = {name: Program(bundle, name, "digest", DEFAULT_LIMITS) for name in bundle.plans}
        self.runs = {}
        self.now_ms = 1_000_000
        self.numbers = count()

    def new_id(self):
        return ids.requested_run_id("default", f"{next(self.numbers):016}")

    def settle(self):
        while any(run.carry_on() for run in list(self.runs.values())):
            pass


class Deferring(core.Run):
    """It leaves each question with its caller to answer."""

    checks = True

    def send(self, command):
        self.step = core.decided(self.state, command, self.now_ms)
        self.log += decode_records(encode_records(self.step.records))
        if self.step.records and getattr(command, "cause", "") != "shelved":
            self.tasks.pop(getattr(command, "token", ""), None)
        for effect in self.step.effects:
            self._perform(effect)
        if self.checks:
            self._check()
        return self.step


class Run:
    node_types = NODE_TYPES

    def __init__(self, world, run_id, program, first):
        self.world, self.run_id = world, run_id
        self.core = Deferring(program, first, run_id, world.now_ms)
        self.questions, self.decisions, self.refunds = [], [], []
        self.owed = deque()
        self.service_up = True
        self.refusal = None
        self.keep(self.core.step.effects)
        world.runs[run_id] = self

    # The scheduler's shell.

    def take(self, command):
        self.core.now_ms = self.world.now_ms
        taken = self.core.send(command)
        self.refusal = taken.refusal or self.refusal
        self.keep(taken.effects)
        if self.core.checks:
            self.check()
        return taken

    def keep(self, asked):
        for effect in asked:
            is_repeat = effect == effects.AskCompensationService() and effect in self.owed
            if not is_repeat and not isinstance(effect, effects.RunTask | effects.StopTask):
                self.owed.append(effect)

    def carry_on(self):
        """Carry out the first effect that can be. False if there is none."""
        for _ in range(len(self.owed)):
            effect = self.owed.popleft()
            if self.carry_out(effect):
                return True
            self.owed.append(effect)
        return False

    def carry_out(self, effect):
        runs = self.world.runs
        match effect:
            case effects.AskCompensationService(action):
                if not hooks.needs_decision(self.state, action):
                    return True
                if not self.service_up:
                    return False
                self.questions.append(hooks.question(self.state, action, self.world.now_ms))
                self.decisions.append(answer(self.questions[-1]))
                self.take(commands.CompensationDecided(self.decisions[-1], action))
            case effects.StartChild(child_id, start):
                child = runs.get(child_id) or Run(
                    self.world, child_id, self.world.programs[start.workflow_id], start
                )
                if not child.ended:
                    return False
                self.take(commands.ChildEnded(child_id, child_outcome(child.state)))
            case effects.CompensateChild(child_id):
                runs[child_id].take(commands.Operate(OperatorAction("request", f"run:{self.run_id}")))
                self.owed.append(child_id)
            case str(child_id):
                child = runs[child_id]
                if not child.ended or child.owed or child.rollup in ("pending", "running"):
                    return False
                self.take(commands.ChildCompensated(child_id, child.rollup))
            case effects.Send(run_id, command, key):
                refusal = runs[run_id].take(command).refusal
                self.take(commands.Answered(key, refusal and refusal.as_failure()))
        return True

    def check(self):
        assert all(payload.keys() <= EVENT_KEYS for payload in self.payloads("compensation."))
        if any(task.forward_effect_id for task in self.tasks):
            assert self.types("compensation.requested")
        states = [state for _, state, _ in self.entries]
        if states and not self.busy:
            assert (self.rollup == "completed") == (set(states) <= {"completed", "dismissed"})
            assert self.rollup != ("failed" if "completed" in states else "partial")
            assert "held" not in states or self.rollup in ("manual", "running", "pending")
            assert self.ended or self.interrupts or machine.summary(self.state).due_at_ms

    # What a test does.

    def do(self, command):
        taken = self.take(command)
        self.world.settle()
        return taken

    def crash(self):
        self.core.state = whole(machine.rebuild(self.run_id, self.state.program, self.records))
        self.owed = deque()
        self.keep(machine.outstanding(self.state))
        self.world.settle()

    def restore_service(self):
        self.service_up = True
        self.world.settle()

    def wait(self, ms):
        self.world.now_ms += ms
        due = machine.summary(self.state).due_at_ms
        if due is not None and due <= self.world.now_ms:
            self.do(commands.Tick())

    def task(self, node_id, item=None):
        [task] = [each for each in self.tasks if each.node_id == node_id and item in (None, each.item)]
        return task

    def succeed(self, node_id, outputs=None, item=None):
        task = self.task(node_id, item)
        if task.forward_effect_id:
            self.refunds.append(task.effect_id)
        self.do(commands.TaskSucceeded(task.token, to_text(outputs or {"id": f"{node_id}-id"})))
        return task

    def fail(self, node_id, retryable=True, declared=True, item=None):
        self.do(commands.TaskFailed(self.task(node_id, item).token, "shop.no", "no", "", retryable, declared))

    def interrupt(self, node_id, cause):
        self.do(commands.TaskInterrupted(self.task(node_id).token, cause))

    def forward(self):
        while self.tasks and not self.tasks[0].forward_effect_id:
            self.succeed(self.tasks[0].node_id, item=self.tasks[0].item)

    def finish(self):
        """Let every task succeed, and return the undos among them."""
        done = []
        while self.tasks:
            done.append(self.succeed(self.tasks[0].node_id, item=self.tasks[0].item))
        return [task for task in done if task.forward_effect_id]

    def refusal_of(self, command) -> FlowkeelError | None:
        self.refusal = None
        self.do(command)
        return self.refusal

    def operate(self, kind, principal="ops-1", **fields):
        return self.refusal_of(commands.Operate(OperatorAction(kind, principal, **fields)))

    def substitute(self, type_id, inputs_json="", **fields):
        return self.operate("substitute", substitute=NODE_TYPES[type_id], inputs_json=inputs_json, **fields)

    def answer(self, action, interrupt_id=None):
        interrupt_id = interrupt_id or self.interrupts[0].interrupt_id
        return self.refusal_of(
            commands.ResolveInterrupt("", interrupt_id, to_text({"action": action}), "approver-1")
        )

    def fork(self, mode, from_sequence=None):
        fork = self.begin_fork(mode, from_sequence)
        self.world.settle()
        return fork

    def begin_fork(self, mode, from_sequence=None):
        """It exists, and has not yet been heard of by its source."""
        refused = len(hooks.refused_resumes(self.state))
        fork_id = ids.resumed_run_id(self.run_id, refused) if mode == "resume" else self.world.new_id()
        command = commands.Fork(self.run_id, list(self.records), mode, from_sequence, principal="ops-1")
        return Run(self.world, fork_id, self.state.program, command)

    # What a test sees.

    def relative(self, run_id):
        return self.world.runs[run_id]

    def events(self, prefixes):
        return [
            each for each in self.records if each.sequence != PRIVATE and each.type.startswith(prefixes or "")
        ]

    def types(self, *prefixes):
        return [each.type for each in self.events(prefixes)]

    def payloads(self, *prefixes):
        return [each.payload for each in self.events(prefixes)]

    @property
    def entries(self):
        return [(each.node_id, ENTRY_STATE.word[each.state], each.reason) for each in self.plan.entries]

    @property
    def stopped(self):
        return [each.token for each in self.core.effects_of(effects.StopTask)]

    state = property(lambda self: self.core.state)
    records = property(lambda self: self.core.log)
    tasks = property(lambda self: list(self.core.tasks.values()))
    status = property(lambda self: machine.summary(self.state).status)
    rollup = property(lambda self: machine.summary(self.state).compensation_status)
    attention = property(lambda self: machine.summary(self.state).attention)
    busy = property(lambda self: machine.summary(self.state).busy)
    ended = property(lambda self: self.state.ended_at_ms is not None)
    plan = property(lambda self: whole(views.compensation_message(self.state)))
    audit = property(lambda self: whole(views.audit_entries(self.state)))
    interrupts = property(lambda self: views.open_interrupts(self.state))


class Saga(Run):
    def __init__(self, definition, inputs=None, children=()):
        world = World([definition, *children])
        start = commands.Start(definition["id"], to_text(inputs or {}))
        super().__init__(world, world.new_id(), world.programs[definition["id"]], start)
        world.settle()
