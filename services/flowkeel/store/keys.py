"""API keys. Only a hash of each secret is kept."""

from collections.abc import Iterable
from typing import Any, Final

from flowkeel.store.database import Database
from flowkeel.store.rows import StoredKey
from flowkeel.store.tables import API_KEYS

_COLUMNS: Final = API_KEYS.names


class KeyStore:
    def __init__(self, database: Database) -> None:
        self._session = database.general

    async def create(
        self, key_id: str, secret_hash: bytes, tenant: str, principal: str, scopes: Iterable[str]
    ) -> StoredKey:
        sql = f"""INSERT INTO api_keys (key_id, secret_hash, tenant, principal, scopes, created_at_ms)
                  VALUES ($1, $2, $3, $4, $5, now_ms()) RETURNING {_COLUMNS}"""
        [key] = await self._keys(sql, key_id, secret_hash, tenant, principal, " ".join(scopes))
        return key

    async def get_many(self, key_ids: Iterable[str]) -> list[StoredKey]:
        """Those that exist, even if revoked."""
        return await self._keys(f"SELECT {_COLUMNS} FROM api_keys WHERE key_id = ANY($1)", list(key_ids))

    async def revoke(self, key_id: str) -> StoredKey | None:
        """Revoking it again keeps the first time."""
        revoked = await self._keys(
            f"""UPDATE api_keys SET revoked_at_ms = coalesce(revoked_at_ms, now_ms()) WHERE key_id = $1
                RETURNING {_COLUMNS}""",
            key_id,
        )
        return revoked[0] if revoked else None

    async def _keys(self, sql: str, *arguments: Any) -> list[StoredKey]:
        return list(map(API_KEYS.read, await self._session.fetch(sql, *arguments)))

    async def list(self, tenant: str = "") -> list[StoredKey]:
        """One tenant's keys, or everyone's, oldest first."""
        sql = f"SELECT {_COLUMNS} FROM api_keys WHERE $1 = '' OR tenant = $1 ORDER BY created_at_ms, key_id"
        return await self._keys(sql, tenant)
