"""Caches compiled plans, and checks each one's integrity before anything runs on it.

A workflow's latest plan comes from the planner. A run's own comes from the database, by its digest.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Final, NamedTuple

from flowkeel.engine.program import Program
from flowkeel.model.core_types import DECLARATIONS
from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.integrity import check_bundle
from flowkeel.model.limits import Limits
from flowkeel.model.plan import Bundle, decode_bundle, digest_of
from flowkeel.model.values import encode
from flowkeel.store.catalog import Catalog, Contents
from flowkeel.v1 import workflow_pb2

# Asks the planner on a tenant's behalf.
PlanSource = Callable[[str, workflow_pb2.GetPlanRequest], Awaitable[workflow_pb2.GetPlanResponse]]

INVALID_PLAN: Final = "flowkeel.invalid_plan"
_PINNED_KEPT: Final = 1024


class Loaded(NamedTuple):
    program: Program
    revision: int | None = None  # the catalogue's, for a plan that was asked for as the latest
    fault: Failure | None = None  # why nothing may run on it


class PlanCache:
    """A cached latest plan may be out of date: the commit that creates a run checks its revision."""

    def __init__(self, source: PlanSource, catalog: Catalog, limits: Limits) -> None:
        self._source = source
        self._catalog = catalog
        self._limits = limits
        self._latest: dict[tuple[str, str], Loaded] = {}
        self._doubted: dict[str, list[Program]] = {}  # by tenant: the latest until its catalogue changed
        self._reviewing = asyncio.Lock()
        self._pinned: dict[tuple[str, str, str], Loaded] = {}
        self._fetching: dict[tuple[str, str, str], asyncio.Future[Loaded | FlowkeelError | None]] = {}

    def cached(self, tenant: str, workflow_id: str, digest: str) -> Loaded | None:
        """With no digest, the latest."""
        if digest:
            return self._pinned.get((tenant, workflow_id, digest))
        return self._latest.get((tenant, workflow_id))

    async def is_current(self, tenant: str, loaded: Loaded) -> bool:
        return loaded.revision in (None, await self._catalog.revision(tenant))

    def doubt_latest(self, tenant: str) -> None:
        """The tenant's catalogue has changed, so its latest plans must be checked before their next use."""
        for key in [key for key in self._latest if key[0] == tenant]:
            self._doubted.setdefault(tenant, []).append(self._latest.pop(key).program)

    async def get(self, tenant: str, workflow_id: str, digest: str) -> Loaded:
        key = (tenant, workflow_id, digest)
        # A fetch that was already under way may predate a registration, so its refusal does not count.
        began_earlier = True
        while (loaded := self.cached(*key)) is None:
            if key not in self._fetching:
                return await self._fetch_for_all(key)
            outcome = await asyncio.shield(self._fetching[key])
            if outcome and not began_earlier:
                if isinstance(outcome, FlowkeelError):
                    raise outcome
                return outcome
            began_earlier = False
        return loaded

    async def _fetch_for_all(self, key: tuple[str, str, str]) -> Loaded:
        fetched = self._fetching[key] = asyncio.get_running_loop().create_future()
        outcome: Loaded | FlowkeelError | None = None
        try:
            outcome = await self._fetch(*key)
            return outcome
        except FlowkeelError as refusal:
            outcome = refusal
            raise
        finally:
            del self._fetching[key]
            fetched.set_result(outcome)

    async def _fetch(self, tenant: str, workflow_id: str, digest: str) -> Loaded:
        if digest:
            return await self._pin(tenant, workflow_id, digest, await self._catalog.bundle(tenant, digest))
        await self._review(tenant)
        if kept := self.cached(tenant, workflow_id, digest):
            return kept
        response = await self._source(tenant, workflow_pb2.GetPlanRequest(workflow_id=workflow_id))
        loaded = await self._pin(tenant, workflow_id, response.plan_digest, response.bundle_json.encode())
        if not loaded.fault:
            loaded = self._latest[tenant, workflow_id] = Loaded(loaded.program, response.revision)
        return loaded

    async def _pin(self, tenant: str, workflow_id: str, digest: str, data: bytes | None) -> Loaded:
        key = (tenant, workflow_id, digest)
        # On a thread, since the largest plans take long enough to cost the lease.
        loaded = self._pinned.get(key) or await asyncio.to_thread(self._checked, workflow_id, digest, data)
        if not loaded.fault:
            if len(self._pinned) >= _PINNED_KEPT:
                del self._pinned[next(iter(self._pinned))]
            self._pinned[key] = loaded
        return loaded

    async def _review(self, tenant: str) -> None:
        """One query brings back all the plans that a registration left alone, which is usually most."""
        async with self._reviewing:
            if programs := self._doubted.pop(tenant, None):
                workflow_ids = {workflow_id for program in programs for workflow_id in program.bundle.plans}
                contents = await self._catalog.contents(tenant, sorted(workflow_ids))
                for program in programs:
                    if _was_compiled_from(program.bundle, contents):
                        self._latest[tenant, program.workflow_id] = Loaded(program, contents.revision)

    def _checked(self, workflow_id: str, digest: str, data: bytes | None) -> Loaded:
        if data is None or digest_of(data) != digest:
            damage = "is missing" if data is None else "is damaged: it does not match its digest"
            fault = Failure(INVALID_PLAN, f"the stored plan of {workflow_id} {damage}")
        else:
            try:
                bundle = decode_bundle(data)
                if not (issues := check_bundle(bundle)):
                    return Loaded(Program(bundle, workflow_id, digest, self._limits))
                cause = f"{issues[0].kind}: {issues[0].message}"
            except Exception as error:
                cause = str(error)
            # It matches its digest, so it is not damaged: a newer release probably wrote it.
            message = (
                f"this scheduler cannot read the plan of {workflow_id}, and may need an upgrade ({cause})"
            )
            fault = Failure("service_unavailable", message)
        return Loaded(Program.untrusted(workflow_id, digest, self._limits), fault=fault)


def _was_compiled_from(bundle: Bundle, contents: Contents) -> bool:
    return all(
        plan.definition_digest == contents.digests.get(workflow_id)
        for workflow_id, plan in bundle.plans.items()
    ) and all(
        type_id in DECLARATIONS or encode(node_type) == contents.node_types.get(type_id)
        for type_id, node_type in bundle.node_types.items()
    )
