"""Drives the pure core by hand, on plans from the real planner.

After every step it checks what must always hold: the state rebuilt from the stored bytes equals the
live one, `outstanding` agrees with the effects given, and an unfinished run is waiting for something.
"""

from flowkeel.compensation.decide import answer
from flowkeel.engine import commands, effects, machine, views
from flowkeel.engine.compensation import hooks
from flowkeel.engine.program import Program
from flowkeel.engine.state import RunState
from flowkeel.model import ids
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import DEFAULT_LIMITS
from flowkeel.model.node_types import NodeType, Parameter
from flowkeel.model.plan import decode_bundle, encode_bundle
from flowkeel.model.records import PRIVATE, TERMINAL_TYPES, decode_records, encode_records
from flowkeel.model.values import decode, to_text
from flowkeel.planner.bundles import bundle_of
from flowkeel.planner.compiler import Catalogue, Document, compile_documents
from flowkeel.wire.enums import EFFECT_STATE, NODE_STATUS

RUN_ID = "default/r0123456789abcdef"
EPOCH_MS = 1_800_000_000_000
WORK = NodeType("test.work", accepts_any=True)
BUDGETING = commands.AskBudget | commands.GrantBudget
UNDO = {"nodeTypeId": "test.work"}


def parameter(schema=True, **fields):
    return Parameter(schema, connectable=True, exposed=True, configurable=True, **fields)


def work(node_id, **fields):
    return {"id": node_id, "typeId": "test.work", **fields}


def core(node_id, kind, config=None, **fields):
    return {"id": node_id, "typeId": f"core.{kind}", "config": config or {}, **fields}


def edge(source, target, rule="all_success", **fields):
    return {"sourceNodeId": source, "targetNodeId": target, "triggerRule": rule, **fields}


def flow(*nodes, id="main", **fields):
    return {"id": id, "nodes": list(nodes), **fields}


def retry(attempts, backoff_ms=1000, **settings):
    return {"retry": {"maxAttempts": attempts, "backoffMs": backoff_ms}, **settings}


def compiled(definition, *children, types=(), limits=DEFAULT_LIMITS):
    node_types = {node_type.type_id: node_type for node_type in (WORK, *types)}
    documents = [Document(each["id"], to_text(each)) for each in (definition, *children)]
    result = compile_documents(documents, Catalogue(node_types, {}), limits)
    assert not result.issues, result.issues
    bundle = decode_bundle(encode_bundle(bundle_of(definition["id"], result.plans, node_types)))
    return Program(bundle, definition["id"], "digest", limits)


def start(definition, *children, inputs=None, caps=None, types=(), limits=DEFAULT_LIMITS, **fields):
    program = compiled(definition, *children, types=types, limits=limits)
    options = to_text({"version": 1, "run": caps}) if caps else ""
    return Run(
        program,
        commands.Start(
            program.workflow_id, to_text(inputs or {}), **{"configurable_json": options, **fields}
        ),
    )


def whole(work):
    """The result of sliced work, done with no pause."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value


def decided(state, command, now_ms):
    if isinstance(command, commands.Fork):
        return whole(machine.fork(state, command, now_ms))
    return machine.decide(state, command, now_ms)


class Run:
    def __init__(self, program, first, run_id=RUN_ID, now_ms=EPOCH_MS, family=None):
        self.family = {} if family is None else family
        self.family[run_id] = self
        self.state = RunState(run_id, program)
        self.now_ms = now_ms
        self.log = []
        self.effects = []
        self.tasks = {}  # by token: handed out, and not yet reported on or abandoned
        self.children = {}
        self.send(first)

    def send(self, command):
        try:
            step = decided(self.state, command, self.now_ms)
        except FlowkeelError:
            self._check()
            raise
        if isinstance(command, commands.TaskSucceeded | commands.TaskFailed | commands.TaskInterrupted) and (
            getattr(command, "cause", "") != "shelved"
        ):
            self.tasks.pop(command.token, None)
        self.log += decode_records(encode_records(step.records))
        for effect in step.effects:
            self._perform(effect)
        self._check()
        for effect in step.effects:
            if isinstance(effect, effects.AskCompensationService):
                decision = answer(hooks.question(self.state, effect.action, self.now_ms))
                self.send(commands.CompensationDecided(decision, effect.action))
            elif isinstance(effect, effects.Send) and isinstance(effect.command, BUDGETING):
                self.family[effect.run_id].send(effect.command)
        return step

    def _perform(self, effect):
        self.effects.append(effect)
        match effect:
            case effects.RunTask():
                self.tasks[effect.token] = effect
            case effects.StopTask(abandon=True):
                del self.tasks[effect.token]
            case effects.StartChild():
                self.children[effect.child_id] = effect
            case effects.ForgetChild():
                del self.children[effect.child_id]

    def _check(self):
        rebuilt = whole(machine.rebuild(self.state.run_id, self.state.program, self.log))
        for name in RunState.__struct_fields__:
            assert getattr(rebuilt, name) == getattr(self.state, name), name
        owed = list(machine.outstanding(rebuilt))
        assert {each.token: each for each in owed if isinstance(each, effects.RunTask)} == self.tasks
        assert {each.child_id: each for each in owed if isinstance(each, effects.StartChild)} == self.children
        types = [event.type for event in self.events()]
        assert [event.sequence for event in self.events()] == list(range(len(types)))
        ends = [place for place, type in enumerate(types) if type in TERMINAL_TYPES]
        assert len(ends) == (self.state.ended_at_ms is not None)
        if ends:
            assert not [type for type in types[ends[0] :] if type.startswith(("node.", "interrupt."))]
        elif self.log:
            assert owed or self.summary.due_at_ms or self.status not in ("running", "cancelling")

    # What the world does.

    def task(self, node_id, item=None):
        (task,) = (each for each in self.tasks.values() if (each.node_id, each.item) == (node_id, item))
        return task

    def given(self, node_id, item=None):
        return decode(self.task(node_id, item).inputs_json)

    def succeed(self, node_id, outputs=(), item=None):
        text = to_text({} if outputs == () else outputs)
        return self.send(commands.TaskSucceeded(self.task(node_id, item).token, text))

    def fail(self, node_id, item=None, *, code="boom", message="it broke", declared=True, **fields):
        """Unless told, a declared failure is retryable only where the definition has a retry for it."""
        task = self.task(node_id, item)
        has_retry = task.forward_effect_id or self.state.program.by_id[node_id].spec.retry
        fields.setdefault("retryable", bool(has_retry) or not declared)
        return self.send(commands.TaskFailed(task.token, code, message, declared=declared, **fields))

    def interrupt(self, node_id, cause, item=None):
        return self.send(commands.TaskInterrupted(self.task(node_id, item).token, cause))

    def stream(self, node_id, index, chunk):
        return self.send(commands.TaskStreamed(self.task(node_id).token, index, to_text(chunk)))

    def finish(self):
        """Every task succeeds with its node's id, oldest first."""
        while self.tasks:
            task = next(iter(self.tasks.values()))
            self.send(commands.TaskSucceeded(task.token, to_text(task.node_id)))
        return self

    def wait(self, ms):
        """Let time pass, with a tick at each time that the run says is due."""
        until = self.now_ms + ms
        while (due := self.summary.due_at_ms) is not None and due <= until:
            self.now_ms = max(self.now_ms, due)
            assert self.send(commands.Tick()).records
        self.now_ms = until

    def answer(self, node_id, value, principal="ops-1", request_id=""):
        return self.send(commands.ResolveInterrupt(node_id, "", to_text(value), principal, request_id))

    def signal(self, name, payload, signal_id=""):
        return self.send(commands.Signal(name, to_text(payload), signal_id)).reply

    def child(self, node_id, item=None, visit=0):
        effect = self.children[ids.child_run_id(self.state.run_id, node_id, visit, item)]
        parent = self.state.program
        program = Program(parent.bundle, effect.start.workflow_id, parent.digest, parent.limits)
        return Run(program, effect.start, effect.child_id, self.now_ms, self.family)

    def collect(self, child):
        return self.send(commands.ChildEnded(child.state.run_id, views.child_outcome(child.state)))

    def fork(self, mode, from_sequence=None, overlay=None):
        source_id = self.state.run_id
        fork_id = ids.resumed_run_id(source_id) if mode == "resume" else f"{source_id}{mode[0]}"
        if mode == "resume" and (refusal := self.send(commands.ReserveResume(fork_id, "ops-1")).refusal):
            raise refusal
        fork = commands.Fork(
            source_id, list(self.log), mode, from_sequence, to_text(overlay) if overlay else ""
        )
        return Run(self.state.program, fork, fork_id, self.now_ms)

    # What can be seen.

    @property
    def summary(self):
        return machine.summary(self.state)

    @property
    def status(self):
        return self.summary.status

    @property
    def running(self):
        return [task.node_id for task in self.tasks.values()]

    @property
    def terminal(self):
        (payload,) = (event.payload for event in self.events() if event.type in TERMINAL_TYPES)
        return payload

    @property
    def outputs(self):
        return self.terminal["outputs"]

    @property
    def error(self):
        return self.terminal["error"]

    def events(self, type=None):
        return [each for each in self.log if each.sequence != PRIVATE and type in (None, each.type)]

    def payloads(self, type):
        return [event.payload for event in self.events(type)]

    def types(self):
        return [event.type for event in self.events()]

    def nodes_with(self, type):
        return [event.node_id for event in self.events(type)]

    def node(self, node_id):
        return whole(views.run_message(self.state, False, node_id)).nodes[0]

    def statuses(self):
        nodes = whole(views.run_message(self.state, True, "")).nodes
        return {node.node_id: NODE_STATUS.word[node.status] for node in nodes}

    def ledger(self):
        return [
            (each.node_id, EFFECT_STATE.word[each.state])
            for each in whole(views.effects_message(self.state)).effects
        ]

    def effects_of(self, kind):
        return [effect for effect in self.effects if isinstance(effect, kind)]

    def all_that_is_shown(self):
        shown = whole(views.run_message(self.state, False, "")), views.result_message(self.state)
        return to_text([event.payload for event in self.events()]) + "".join(map(str, shown))
