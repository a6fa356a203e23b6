"""Joins the pure compiler to the store: registers definitions, and keeps each workflow's current bundle."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Final, Generic, NamedTuple, TypeVar

from msgspec import DecodeError

from flowkeel.model.errors import FlowkeelError, Issue
from flowkeel.model.integrity import check_bundle
from flowkeel.model.limits import Limits
from flowkeel.model.node_types import NodeType
from flowkeel.model.plan import digest_of, encode_bundle
from flowkeel.model.values import JsonObject, decode, encode
from flowkeel.planner.bundles import bundle_of
from flowkeel.planner.catalogue import Catalogue, decode_node_type, read_node_types
from flowkeel.planner.compiler import compile_documents
from flowkeel.planner.reading.documents import Document
from flowkeel.planner.report import Report, quoted, refusal
from flowkeel.store.catalog import Catalog, CatalogSnapshot, NewVersion
from flowkeel.store.rows import Version

T = TypeVar("T")

_INLINE_BYTES: Final = 32 * 1024  # compiles in a few milliseconds, so a thread would gain nothing
_TENANTS_KEPT: Final = 64
_PLAN_BYTES_KEPT: Final = 32 * 1024 * 1024  # for each of those tenants


class CurrentPlan(NamedTuple):
    digest: str
    data: bytes
    revision: int


class _Decoded(Mapping[str, T], Generic[T]):
    """Stored values, decoded only if the compiler asks for them."""

    def __init__(self, stored: Mapping[str, bytes], decoder: Callable[[bytes], T]) -> None:
        self._stored = stored
        self._decoder = decoder

    def __getitem__(self, key: str) -> T:
        return self._decoder(self._stored[key])

    def __contains__(self, key: object) -> bool:
        return key in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


class _Tenant:
    """One tenant's catalogue at one revision, with the plans already compiled against it."""

    def __init__(self, name: str, snapshot: CatalogSnapshot, unchanged: Mapping[str, bytes]) -> None:
        self.name = name
        self.revision = snapshot.revision
        self.definitions = {**unchanged, **snapshot.definitions}
        self.node_types: dict[str, NodeType] = {}
        for type_id, data in snapshot.node_types.items():
            with suppress(DecodeError, UnicodeError):  # it then stops only the workflows that use it
                self.node_types[type_id] = decode_node_type(data)
        self.damaged_types = snapshot.node_types.keys() - self.node_types.keys()
        self.plans: dict[str, CurrentPlan] = {}

    def catalogue(self, added: Mapping[str, NodeType]) -> Catalogue:
        return Catalogue({**self.node_types, **added}, _Decoded(self.definitions, decode))

    def size_with_children(self, texts: Sequence[bytes]) -> int:
        """A cheap guess at how much compiling `texts` reads. One with children may read any definition."""
        children = any(b"workflowId" in text for text in texts)
        return sum(map(len, texts)) + (sum(map(len, self.definitions.values())) if children else 0)

    def keep(self, workflow_id: str, plan: CurrentPlan) -> None:
        if sum(len(kept.data) for kept in self.plans.values()) > _PLAN_BYTES_KEPT:
            self.plans.clear()
        self.plans[workflow_id] = plan


class _Checked(NamedTuple):
    issues: list[Issue]
    versions: list[NewVersion]
    node_types: dict[str, bytes]


class Registry:
    def __init__(self, catalog: Catalog, limits: Limits) -> None:
        self._catalog = catalog
        self._limits = limits
        self._tenants: dict[str, _Tenant] = {}
        self._heavy_work = asyncio.Lock()

    async def validate(
        self, tenant: str, documents: list[Document], node_types: Sequence[str]
    ) -> list[Issue]:
        return (await self._check(await self._current(tenant), documents, node_types)).issues

    async def register(
        self, tenant: str, documents: list[Document], node_types: Sequence[str]
    ) -> list[Version]:
        """Another change may land between the check and the write. That is the same as one just after the
        write, which `plan` catches, so registrations never wait for or undo one another.
        """
        checked = await self._check(await self._current(tenant), documents, node_types)
        if checked.issues:
            raise refusal(checked.issues[0].document or "nothing was registered", checked.issues)
        _, versions = await self._catalog.register(tenant, None, checked.versions, checked.node_types)
        return versions

    async def declare(self, tenant: str, texts: Sequence[str]) -> None:
        node_types, issues = await self._work(
            sum(map(len, texts)), lambda: read_node_types(texts, self._limits)
        )
        if issues:
            raise refusal(issues[0].document or "no node type was declared", issues)
        await self._catalog.register(tenant, None, (), _encoded(node_types))

    async def node_types(self, tenant: str) -> Mapping[str, NodeType]:
        return (await self._current(tenant)).node_types

    async def plan(self, tenant: str, workflow_id: str) -> CurrentPlan:
        """The bundle is in the store before its digest is given out, so a run can always find it again."""
        current = await self._current(tenant)
        if plan := current.plans.get(workflow_id):
            return plan
        if workflow_id not in current.definitions:
            raise unknown_workflow(workflow_id, Report().suggest(workflow_id, current.definitions))
        size = current.size_with_children([current.definitions[workflow_id]])
        plan = await self._work(
            size, lambda: current.plans.get(workflow_id) or self._compile(current, workflow_id)
        )
        await self._catalog.put_bundle(tenant, plan.digest, plan.data)
        current.keep(workflow_id, plan)
        return plan

    async def preview(self, tenant: str, workflow_id: str, definition: bytes) -> CurrentPlan:
        """Of any version, against today's catalogue. No run can pin it, so it is not stored."""
        current = await self._current(tenant)
        size = current.size_with_children([definition])
        return await self._work(size, lambda: self._compile(current, workflow_id, definition))

    def _compile(self, current: _Tenant, workflow_id: str, definition: bytes = b"") -> CurrentPlan:
        document = Document(workflow_id, (definition or current.definitions[workflow_id]).decode())
        compiled = compile_documents([document], current.catalogue({}), self._limits, stored=True)
        for type_id in current.damaged_types:
            if any(quoted(type_id) in issue.message for issue in compiled.issues):
                what = f"{workflow_id} uses {type_id}, whose stored declaration is damaged; declare it again"
                raise refusal(what, compiled.issues)
        if compiled.issues:
            raise refusal(f"{workflow_id} no longer fits the catalogue", compiled.issues)
        bundle = bundle_of(workflow_id, compiled.plans, current.node_types)
        if issues := check_bundle(bundle):
            raise refusal(f"{workflow_id} cannot be run", issues)
        data = encode_bundle(bundle)
        return CurrentPlan(digest_of(data), data, current.revision)

    async def _check(self, current: _Tenant, documents: list[Document], texts: Sequence[str]) -> _Checked:
        def check() -> _Checked:
            node_types, issues = read_node_types(texts, self._limits)
            compiled = compile_documents(documents, current.catalogue(node_types), self._limits)
            issues += compiled.issues
            issues += _meant_for_others(current.name, compiled.definitions)
            versions = [
                NewVersion(
                    workflow_id,
                    compiled.plans[workflow_id].definition_digest,
                    encode(definition),
                    definition.get("name") or "",
                    definition.get("version") or "",
                    compiled.plans[workflow_id].schedules,
                )
                for workflow_id, definition in compiled.definitions.items()
                if not issues
            ]
            return _Checked(issues, versions, _encoded(node_types))

        size = current.size_with_children([document.text.encode() for document in documents])
        return await self._work(size + sum(map(len, texts)), check)

    async def _work(self, size: int, job: Callable[[], T]) -> T:
        """Large jobs run on a thread, one at a time, so that other callers are still served."""
        if size <= _INLINE_BYTES:
            return job()
        async with self._heavy_work:
            return await asyncio.to_thread(job)

    async def _current(self, tenant: str) -> _Tenant:
        revision = await self._catalog.revision(tenant)
        current = self._tenants.get(tenant)
        if current is None or current.revision > revision:  # the second is a database that was restored
            current = _Tenant(tenant, await self._catalog.snapshot(tenant), {})
        elif current.revision < revision:
            current = _Tenant(
                tenant, await self._catalog.snapshot(tenant, current.revision), current.definitions
            )
        self._tenants.pop(tenant, None)  # so that the first is the one least recently used
        self._tenants[tenant] = current
        if len(self._tenants) > _TENANTS_KEPT:
            del self._tenants[next(iter(self._tenants))]
        return current


def _meant_for_others(tenant: str, definitions: Mapping[str, JsonObject]) -> Iterator[Issue]:
    for workflow_id, definition in definitions.items():
        if definition.get("tenantId") not in (None, "", tenant):
            message = f"expected the tenant that registers it, {tenant}, found another"
            hint = "use a key of that tenant, or remove tenantId"
            yield Issue("invalid_field", "tenantId", message, document=workflow_id, hint=hint)


def _encoded(node_types: Mapping[str, NodeType]) -> dict[str, bytes]:
    return {type_id: encode(node_type) for type_id, node_type in node_types.items()}


def unknown_workflow(workflow_id: str, hint: str | None = None) -> FlowkeelError:
    message = f"no workflow {quoted(workflow_id)} is registered"
    return FlowkeelError("not_found", f"{message}; {hint}" if hint else message)
