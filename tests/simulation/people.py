"""Those who start and steer runs. Each answer that they get is held against the durable log."""

import asyncio
from contextlib import suppress

from flowkeel.engine import views
from flowkeel.engine.compensation import unknown_outcomes
from flowkeel.engine.compensation.state import NO_COMPENSATION
from flowkeel.model import attention
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import decode, to_text
from flowkeel.v1 import compensation_pb2, run_pb2
from flowkeel.wire.enums import FORK_MODE, RUN_STATUS
from flowkeel.wire.errors import RETRYABLE_CODES
from tests.simulation.workflows import SIGNAL
from tests.support.core import whole

_CALL_S = 2.0
_RETRY_S = 0.2
_STUCK = ("held", "failed", "irreversible")


class People:
    def __init__(self, rig):
        self._rig, self._stage, self._random = rig, rig.stage, rig.stage.random
        self._answered = rig.history.answered
        self.busy = {}

    def do(self, work):
        async def tolerant():
            try:
                await work
            except FlowkeelError as refusal:
                self._stage.expect(refusal.code != "internal_error", "no internal error", refusal.message)

        task = self._rig.outside.spawn(tolerant())
        self.busy[task] = work.__name__
        task.add_done_callback(self.busy.pop)
        task.add_done_callback(lambda _: work.close())
        return task

    async def ask(self, tenant, name, request, check=None, timeout_s=_CALL_S):
        """As the SDK does: again, with the same ids, until there is an answer."""
        while True:
            try:
                return await self._rig.call(tenant, name, request, check=check, timeout_s=timeout_s)
            except FlowkeelError as error:
                if error.code not in RETRYABLE_CODES:
                    raise
            await asyncio.sleep(_RETRY_S)

    async def start(self, tenant, workflow_id, payload_json):
        inputs = f'{{"payload":{payload_json},"key":"{self._random.choice("ab")}"}}'
        key = {self._random.choice(["idempotency_key", "request_id"]): self._unique()}
        request = run_pb2.CreateRunRequest(
            workflow_id=workflow_id, inputs_json=inputs, wait=self._stage.chance(0.3), **key
        )

        def check(response):
            self._answered(response.run_id, lambda state: state.inputs == decode(inputs), "start")
            if request.wait:
                self._check_result(response)

        copies = [
            self.ask(tenant, "create_run", request, check, 8) for _ in range(1 + self._stage.chance(0.2))
        ]
        responses = await asyncio.gather(*copies, return_exceptions=True)
        run_ids = {getattr(each, "run_id", each) for each in responses}
        accepted = len(run_ids) == 1 and run_ids <= self._rig.history.runs.keys()
        self._stage.expect(accepted, "a good start makes one run", run_ids)
        if accepted and self._stage.chance(0.3):
            await self.ask(
                tenant, "wait_run", run_pb2.WaitRunRequest(run_id=run_ids.pop()), self._check_result, 8
            )

    async def start_badly(self, tenant, workflow_id):
        inputs = self._random.choice(['{"payload":', "[]", '{"payload":NaN}', "[" * 200 + "]" * 200])
        request = run_pb2.CreateRunRequest(
            workflow_id=workflow_id, inputs_json=inputs, request_id=self._unique()
        )
        with suppress(FlowkeelError):
            await self.ask(tenant, "create_run", request)
            self._stage.expect(False, "a bad value is refused", inputs)

    def meddle(self, run):
        """Anything at all, whether or not it fits the run's state."""
        if run.ended:
            acts = [self.fork, self.fork, self.resume_failed, self.resume_failed, self.operate, self.follow]
        else:
            acts = [self.cancel, self.cancel, self.pause, self.resume, self.signal, self.fork, self.follow]
            acts += [self.operate] * 4 if run.state.ending else []
        act = self._random.choice([*acts, self.request_unwind, self.find_out])
        self.do(self.attend(run) if self.needs_someone(run) and self._stage.chance(0.7) else act(run))

    @staticmethod
    def needs_someone(run):
        state = run.state
        if not state.publishes:
            return False
        is_held = (
            run.summary.attention & attention.OWES_UNDO
            and state.compensation.resting
            and not state.compensation.undecided
        )
        is_asking = (state.gates and state.gates.open) or run.summary.attention & attention.WAITS_FOR_INPUT
        return bool(is_held or is_asking or run.summary.status == "paused")

    async def attend(self, run):
        """Give the run what it waits for."""
        if run.summary.status == "paused":
            await self.resume(run)
        elif interrupts := whole(views.run_message(run.state, True)).interrupts:
            interrupt = self._random.choice(interrupts)
            await (self.approve(run, interrupt) if interrupt.kind == "approval" else self.signal(run))
        else:
            await self.operate(run)

    async def cancel(self, run):
        request = run_pb2.CancelRunRequest(run_id=run.run_id)
        await self._steer(run, "cancel_run", request, lambda state: state.stop or state.ending)

    async def pause(self, run):
        request = run_pb2.PauseRunRequest(run_id=run.run_id, immediate=self._stage.chance(0.5))
        await self._steer(run, "pause_run", request, lambda _: run.payloads("run.paused"))

    async def resume(self, run):
        request = run_pb2.ResumeRunRequest(run_id=run.run_id)
        await self._steer(run, "resume_run", request, lambda _: run.payloads("run.resumed"))

    async def signal(self, run):
        request = run_pb2.SignalRunRequest(run_id=run.run_id, name=SIGNAL, signal_id=self._unique())

        def taken_once(_):
            return [each.payload.get("signalId") for each in run.events].count(request.signal_id) == 1

        await self._steer(run, "signal_run", request, taken_once)

    async def approve(self, run, interrupt):
        verdict = to_text({"action": "accept" if self._stage.chance(0.85) else "reject"})
        request = run_pb2.ResolveInterruptRequest(
            run_id=run.run_id, interrupt_id=interrupt.interrupt_id, resume_json=verdict
        )
        await self._steer(run, "resolve_interrupt", request, lambda state: state.compensation.audit)

    async def request_unwind(self, run):
        await self._act(run, "request")

    async def operate(self, run):
        unwind = run.state.compensation
        if unknown_outcomes.doubts(run.state) and self._stage.chance(0.5):
            await self.find_out(run)
            return
        entries = unwind.entries if unwind else []
        stuck = [at for at, entry in enumerate(entries) if entry.state in _STUCK]
        kind = self._random.choices(["retry", "skip", "substitute", "terminate"], [12, 3, 1, 1])[0]
        if unwind and unwind.out and self._stage.chance(0.5):
            kind = "terminate"
        fields = {"ordinal": self._random.choice(stuck)} if stuck and kind != "terminate" else {}
        if unwind and unwind.hold:
            kind, fields = "retry", {}
        elif fields and entries[fields["ordinal"]].kind == "irreversible":
            kind = "skip"
        await self._act(run, kind, **fields, **({"type_id": "sim.undo"} if kind == "substitute" else {}))

    async def find_out(self, run):
        """Look an unknown outcome up downstream, and say what is there."""
        if doubts := unknown_outcomes.doubts(run.state):
            doubt, hold = self._random.choice(doubts), self._stage.chance(0.4)
            kind = "confirm" if self._rig.ledger.has_happened(run, doubt) else "dismiss"
            outputs = {"outputs_json": '{"ok": true}'} if kind == "confirm" and not doubt.of_undo else {}
            await self._act(run, kind, "effect", effect_id=doubt.effect_id, hold=hold, **outputs)
            self._stage.note(f"{kind}ed {'an undo' if doubt.of_undo else 'an effect'}", run.run_id)
            if hold:
                await self.resume_failed(run)

    async def fork(self, run):
        mode = self._random.choice(["replay", "branch", "branch"])
        await self._fork(
            run, mode, from_sequence=self._random.randrange(len(run.events)), idempotency_key=self._unique()
        )

    async def resume_failed(self, run):
        await self._fork(run, "resume")

    async def follow(self, run):
        def check(response):
            seen = [(event.sequence, event.type) for event in response.events]
            logged = [(event.sequence, event.type) for event in run.events[request.from_sequence :]]
            self._answered(run.run_id, lambda _: seen == logged[: len(seen)], "events")

        request = run_pb2.ListRunEventsRequest(run_id=run.run_id, from_sequence=len(run.events), wait_ms=1000)
        await self.ask(run.tenant, "list_run_events", request, check)

    async def _fork(self, run, mode, **fields):
        def check(response):
            self._stage.note(f"forked to {mode}", run.run_id, response.run_id)
            self._answered(response.run_id, lambda state: state.source_id == run.run_id, mode)

        request = run_pb2.ForkRunRequest(run_id=run.run_id, mode=FORK_MODE.number[mode], **fields)
        await self.ask(run.tenant, "fork_run", request, check)

    async def _act(self, run, kind, what="compensation", **fields):
        context = compensation_pb2.ActionContext(
            run_id=run.run_id, justification="why", request_id=self._unique()
        )
        key = f"{kind}:{context.request_id}"
        request = getattr(compensation_pb2, f"{kind.title()}{what.title()}Request")(context=context, **fields)
        await self._steer(
            run,
            f"{kind}_{what}",
            request,
            lambda state: key in (state.compensation or NO_COMPENSATION).requests,
        )

    async def _steer(self, run, name, request, is_so):
        self._stage.note(name, run.run_id)
        await self.ask(run.tenant, name, request, lambda _: self._answered(run.run_id, is_so, name))

    def _check_result(self, response):
        result = response.result
        status = RUN_STATUS.word[result.status]
        self._answered(result.run_id, lambda state: state.terminal_status == status, "result")

    def _unique(self):
        return f"{self._rig.number():016}"
