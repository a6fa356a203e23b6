"""Creates a run for a start or a fork: checks the quota, finds the plan and takes the first step."""

from collections.abc import Callable

import structlog

from flowkeel.engine import machine
from flowkeel.engine.commands import Fork
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Sliced, Step
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import tenant_of
from flowkeel.scheduler.background import Background
from flowkeel.scheduler.cluster.requests import Begin, Queued, Redo, Reply
from flowkeel.scheduler.runs.children.quota_queue import ChildQueue
from flowkeel.scheduler.runs.fairness.tenant_quotas import Quotas
from flowkeel.scheduler.runs.fairness.time_slicer import SlicedJobs, TimeSlicer
from flowkeel.scheduler.runs.live_run import LiveRun
from flowkeel.scheduler.runs.loading.plan_cache import Loaded, PlanCache
from flowkeel.scheduler.runs.run_cache import RunCache

log = structlog.get_logger()


class RunCreator:
    def __init__(
        self,
        plans: PlanCache,
        quotas: Quotas,
        run_cache: RunCache,
        child_queue: ChildQueue,
        slicer: TimeSlicer,
        background: Background,
        now_ms: Callable[[], int],
        created: Callable[[LiveRun, Step, Begin, Reply], None],
    ) -> None:
        self._plans = plans
        self._quotas = quotas
        self._run_cache = run_cache
        self._child_queue = child_queue
        self._slicer = slicer
        self._background = background
        self._now_ms = now_ms
        self._created = created
        self._forks = SlicedJobs()

    def begin(self, run_id: str, partition: int, request: Begin, reply: Reply) -> None:
        tenant = tenant_of(run_id)
        command = request.command
        parent_id = "" if isinstance(command, Fork) else command.parent_id
        if parent_id and self._child_queue.must_wait(parent_id):
            self._child_queue.add(run_id, partition, parent_id, [(request, reply)])
            return
        if not parent_id and (full := self._quotas.refusal(tenant)):
            self._refuse(request, reply, full)
            return
        loaded = self._plans.cached(tenant, request.workflow_id, request.plan_digest)
        if loaded is None:
            self._background.spawn(self._plan_and_redo(tenant, request, reply))
            return
        run = LiveRun(run_id, RunState(run_id, loaded.program), tenant, partition, revision=loaded.revision)
        if isinstance(command, Fork):
            self._quotas.count(tenant, 1, 0)  # at once, or a burst of forks would all pass the quota
            queued = self._run_cache.hold(run_id, partition, request, reply)
            forking = machine.fork(run.state, command, self._now_ms())
            self._background.spawn(self._fork(run, forking, request, reply, queued))
            return
        try:
            step = self._slicer.step(run.state, command)
        except FlowkeelError as refusal:
            self._background.spawn(self._refuse_if_current(tenant, request, reply, refusal, loaded))
        except Exception:
            reply(_not_started(run_id))
        else:
            self._created(run, step, request, reply)

    async def _fork(
        self, run: LiveRun, forking: Sliced[Step], request: Begin, reply: Reply, queued: Queued
    ) -> None:
        """A fork's first step copies its source's log, so it is done in slices."""
        outcome: Step | FlowkeelError
        try:
            outcome = await self._forks.do(forking)
        except FlowkeelError as refusal:
            outcome = refusal
        except Exception:
            outcome = _not_started(run.run_id)
        finally:
            self._quotas.count(run.tenant, -1, 0)
        if not self._run_cache.release(run.run_id, queued):
            return
        if isinstance(outcome, Step):
            self._created(run, outcome, request, reply)
        else:
            reply(outcome)
        for _, later in queued[1:]:
            later(Redo.AT_ONCE)

    def _refuse(self, request: Begin, reply: Reply, why: FlowkeelError) -> None:
        """First looks for the run, since the repeat of a start that was accepted must not be refused."""
        if request.expect_new and self._quotas.room_to_wake > len(self._run_cache.loading):
            reply(Redo.LOOK_UP)
        else:
            reply(why)

    async def _plan_and_redo(self, tenant: str, request: Begin, reply: Reply) -> None:
        self._quotas.count(tenant, 1, 0)
        try:
            loaded = await self._plans.get(tenant, request.workflow_id, request.plan_digest)
        except FlowkeelError as refusal:
            self._refuse(request, reply, refusal)
            return
        finally:
            self._quotas.count(tenant, -1, 0)
        if loaded.fault:
            reply(FlowkeelError(loaded.fault.code, loaded.fault.message))
        else:
            reply(Redo.AT_ONCE)

    async def _refuse_if_current(
        self, tenant: str, request: Begin, reply: Reply, why: FlowkeelError, loaded: Loaded
    ) -> None:
        """The cached plan may be out of date, and a newer version may accept the inputs."""
        try:
            current = await self._plans.is_current(tenant, loaded)
        except FlowkeelError as away:
            reply(away)
            return
        if current:
            self._refuse(request, reply, why)
        else:
            self._plans.doubt_latest(tenant)
            reply(Redo.AT_ONCE)


def _not_started(run_id: str) -> FlowkeelError:
    log.exception("the run could not be started", run_id=run_id)
    return scheduler_failed()


def scheduler_failed() -> FlowkeelError:
    return FlowkeelError("internal_error", "the scheduler failed on this run; see its log")
