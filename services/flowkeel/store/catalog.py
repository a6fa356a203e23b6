"""Each tenant's definitions, node types and compiled bundles. Their contents are opaque bytes here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Final

from msgspec import Struct

from flowkeel.model.plan import Schedule
from flowkeel.store.database import Database, Script
from flowkeel.store.errors import DataDamaged, RevisionConflict
from flowkeel.store.paging import key_in, page_of
from flowkeel.store.rows import Version
from flowkeel.store.schedules import repair_schedules, replace_schedules
from flowkeel.store.tables import VERSIONS

_SNAPSHOT: Final = """
SELECT 'workflow', workflow_id, definition, 0 FROM versions
WHERE tenant = $1 AND latest AND revision > $2
UNION ALL SELECT 'type', type_id, declaration, 0 FROM node_types WHERE tenant = $1
UNION ALL SELECT 'revision', NULL, NULL, revision FROM catalogues WHERE tenant = $1
ORDER BY 2
"""
_CONTENTS: Final = """
SELECT workflow_id, digest, NULL::bytea, NULL::bigint FROM versions
WHERE tenant = $1 AND latest AND workflow_id = ANY($2)
UNION ALL SELECT type_id, NULL, declaration, NULL FROM node_types WHERE tenant = $1
UNION ALL SELECT NULL, NULL, NULL, revision FROM catalogues WHERE tenant = $1
"""
_LOCK: Final = """
INSERT INTO catalogues (tenant, revision) VALUES ($1, 0)
ON CONFLICT (tenant) DO UPDATE SET revision = catalogues.revision RETURNING revision
"""
_PUT_VERSION: Final = f"""
INSERT INTO versions (
    tenant, workflow_id, digest, name, label, registered_at_ms, revision, latest, definition)
VALUES ($1, $2, $3, $4, $5, now_ms(), $6, true, $7)
ON CONFLICT (tenant, workflow_id, digest) DO UPDATE
SET registered_at_ms = excluded.registered_at_ms, revision = excluded.revision, latest = true
RETURNING {VERSIONS.names}
"""
_PUT_NODE_TYPE: Final = """
INSERT INTO node_types (tenant, type_id, declaration) VALUES ($1, $2, $3)
ON CONFLICT (tenant, type_id) DO UPDATE SET declaration = excluded.declaration
WHERE node_types.declaration <> excluded.declaration RETURNING 1
"""
# Unlike DO NOTHING, this locks a row that is already there, and so waits until a standby has that row.
_PUT_BUNDLE: Final = """
INSERT INTO bundles (tenant, digest, data) VALUES ($1, $2, $3)
ON CONFLICT (tenant, digest) DO UPDATE SET tenant = $1 WHERE false
"""


class NewVersion(Struct, frozen=True):
    workflow_id: str
    digest: str
    definition: bytes
    name: str = ""
    label: str = ""  # the definition's own `version`
    schedules: tuple[Schedule, ...] = ()


class CatalogSnapshot(Struct):
    """A tenant's whole catalogue at one revision."""

    revision: int
    definitions: dict[str, bytes]  # the latest of each workflow
    node_types: dict[str, bytes]


class Contents(Struct):
    """Enough of a catalogue, at one revision, to tell whether a compiled plan is still current."""

    revision: int
    digests: dict[str, str]  # of workflows' latest versions
    node_types: dict[str, bytes]


class Catalog:
    def __init__(self, database: Database) -> None:
        self._session = database.general
        self._fetch = database.general.fetch

    async def revision(self, tenant: str) -> int:
        found = await self._fetch("SELECT revision FROM catalogues WHERE tenant = $1", tenant)
        return int(found[0][0]) if found else 0

    async def snapshot(self, tenant: str, after_revision: int = 0) -> CatalogSnapshot:
        """Leaves out the definitions that have not changed since `after_revision`."""
        snapshot = CatalogSnapshot(0, {}, {})
        for kind, name, data, revision in await self._fetch(_SNAPSHOT, tenant, after_revision):
            if kind == "workflow":
                snapshot.definitions[name] = data
            elif kind == "type":
                snapshot.node_types[name] = data
            else:
                snapshot.revision = revision
        return snapshot

    async def contents(self, tenant: str, workflow_ids: list[str]) -> Contents:
        contents = Contents(0, {}, {})
        for name, digest, declaration, revision in await self._fetch(_CONTENTS, tenant, workflow_ids):
            if digest:
                contents.digests[name] = digest
            elif declaration:
                contents.node_types[name] = declaration
            else:
                contents.revision = revision
        return contents

    async def register(
        self,
        tenant: str,
        expected_revision: int | None,
        versions: Iterable[NewVersion],
        node_types: Mapping[str, bytes],
    ) -> tuple[int, list[Version]]:
        """Store all or nothing. Returns the revision, which rises only if something changed, and the
        versions in order. Raises RevisionConflict unless `expected_revision` is current or None.
        """
        stored = await self._session.transact(
            _register(tenant, expected_revision, list(versions), node_types)
        )
        if stored is None:
            raise RevisionConflict
        return stored

    async def version(self, tenant: str, workflow_id: str, digest: str = "") -> tuple[Version, bytes] | None:
        """A version with its definition: the latest, when `digest` is empty."""
        sql = f"SELECT {VERSIONS.names}, definition FROM versions WHERE tenant = $1 AND workflow_id = $2 AND "
        if digest:
            found = await self._fetch(sql + "digest = $3", tenant, workflow_id, digest)
        else:
            found = await self._fetch(sql + "latest", tenant, workflow_id)
        return (VERSIONS.read(found[0]), found[0][-1]) if found else None

    async def latest(self, tenant: str, page_token: str, limit: int) -> tuple[list[Version], str]:
        """A page of each workflow's latest version, by id."""
        found = await self._fetch(
            f"""SELECT {VERSIONS.names} FROM versions WHERE tenant = $1 AND latest AND workflow_id > $2
                ORDER BY workflow_id LIMIT $3""",
            tenant,
            key_in(page_token, str) if page_token else "",
            limit + 1,
        )
        return page_of(list(map(VERSIONS.read, found)), limit, lambda version: version.workflow_id)

    async def history(
        self, tenant: str, workflow_id: str, page_token: str, limit: int
    ) -> tuple[list[Version], str]:
        """A page of one workflow's versions, newest first."""
        found = await self._fetch(
            f"""SELECT {VERSIONS.names} FROM versions WHERE tenant = $1 AND workflow_id = $2 AND revision < $3
                ORDER BY revision DESC LIMIT $4""",
            tenant,
            workflow_id,
            key_in(page_token, int) if page_token else 2**63 - 1,
            limit + 1,
        )
        return page_of(list(map(VERSIONS.read, found)), limit, lambda version: version.revision)

    async def put_bundle(self, tenant: str, digest: str, data: bytes) -> None:
        await self._fetch(_PUT_BUNDLE, tenant, digest, data)

    async def bundle(self, tenant: str, digest: str) -> bytes | None:
        sql = "SELECT data FROM bundles WHERE tenant = $1 AND digest = $2"
        try:
            found = await self._fetch(sql, tenant, digest)
        except DataDamaged:
            return b""  # this does not match the digest, so it is treated like any other damaged plan
        return found[0][0] if found else None


def _register(
    tenant: str,
    expected_revision: int | None,
    versions: Sequence[NewVersion],
    node_types: Mapping[str, bytes],
) -> Script[tuple[int, list[Version]] | None]:
    [(revision,)] = yield _LOCK, tenant
    if expected_revision not in (None, revision):
        return None
    changed = False
    for type_id, declaration in node_types.items():
        changed |= bool((yield _PUT_NODE_TYPE, tenant, type_id, declaration))
    stored = []
    for new in versions:
        current = "tenant = $1 AND workflow_id = $2 AND latest"
        key = tenant, new.workflow_id
        found = yield (
            f"SELECT {VERSIONS.names} FROM versions WHERE {current} AND digest = $3",
            *key,
            new.digest,
        )
        if found:
            yield from repair_schedules(*key, new.schedules)
        else:
            changed = True
            yield f"UPDATE versions SET latest = false WHERE {current}", *key
            names = new.name.encode(), new.label.encode()
            found = yield _PUT_VERSION, *key, new.digest, *names, revision + 1, new.definition
            yield from replace_schedules(*key, new.schedules)
        stored.append(VERSIONS.read(found[0]))
    if changed:
        revision += 1
        yield "UPDATE catalogues SET revision = $2 WHERE tenant = $1", tenant, revision
    return revision, stored
