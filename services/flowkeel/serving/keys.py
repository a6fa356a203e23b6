"""API keys: made, remembered, and watched for revocation."""

import asyncio
import hmac
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

import structlog

from flowkeel.model.errors import FlowkeelError
from flowkeel.serving.auth import Caller, hash_secret, revoked_key, unknown_key
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.keys import Keys, StoredKey

KEY_ID_PATTERN: Final = re.compile(r"[0-9a-f]{16}")
REFRESH_S: Final = 1.0

_SECRET_PATTERN: Final = re.compile(rf"fk_({KEY_ID_PATTERN.pattern})_[0-9a-f]{{64}}")
_MAX_WANTED: Final = 1000

log = structlog.get_logger()


@dataclass(slots=True)
class _Known:
    secret_hash: bytes
    caller: Caller
    revoked: bool


class KeyRing:
    """Only a key's first use waits for the database. `run` then looks for revocations each second.

    So keys that have been used keep working while the database is away, when none can be revoked.
    """

    def __init__(self, store: Keys, refresh_s: float = REFRESH_S) -> None:
        self.store = store
        self._refresh_s = refresh_s
        self._known: dict[str, _Known] = {}  # only stored keys, so callers cannot make it grow
        self._wanted: set[str] = set()
        self._one_lookup = asyncio.Lock()
        self._listeners: list[Callable[[str], None]] = []

    def on_revoked(self, callback: Callable[[str], None]) -> None:
        self._listeners.append(callback)

    async def create(self, tenant: str, principal: str, scopes: Sequence[str]) -> tuple[StoredKey, str]:
        """The new key and its secret, which is kept nowhere."""
        key_id = secrets.token_hex(8)
        secret = f"fk_{key_id}_{secrets.token_hex(32)}"
        return await self.store.create(key_id, hash_secret(secret), tenant, principal, scopes), secret

    async def revoke(self, key_id: str) -> StoredKey | None:
        row = await self.store.revoke(key_id)
        if row is not None:
            self._remember(row)
        return row

    async def caller_of(self, secret: str) -> Caller:
        match = _SECRET_PATTERN.fullmatch(secret)
        if match is None:
            raise unknown_key()
        key_id = match[1]
        if key_id not in self._known:
            await self._look_up(key_id)
        known = self._known.get(key_id)
        if known is None or not hmac.compare_digest(hash_secret(secret), known.secret_hash):
            raise unknown_key()
        if known.revoked:
            raise revoked_key()
        return known.caller

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._refresh_s)
            live = [key_id for key_id, known in self._known.items() if not known.revoked]
            try:
                for row in await self.store.get_many(live) if live else ():
                    self._remember(row)
            except StoreUnavailable:
                log.debug("keys are served from memory while the database is away")
            except Exception:
                log.exception("looking for revoked keys failed, and will be tried again")

    async def _look_up(self, key_id: str) -> None:
        """One query at a time, for all the ids then wanted, so made-up keys cannot flood the database."""
        if len(self._wanted) >= _MAX_WANTED:
            raise FlowkeelError("rate_limited", "too many new keys are being checked", retry_after_ms=500)
        self._wanted.add(key_id)
        try:
            async with self._one_lookup:
                if key_id not in self._known:
                    for row in await self.store.get_many(list(self._wanted | {key_id})):
                        self._remember(row)
        except StoreUnavailable as away:
            # Its message names the database, which is not for a caller who may have no key.
            log.warning("a key could not be checked", cause=away.message)
            raise StoreUnavailable("the key cannot be checked just now") from None
        finally:
            self._wanted.discard(key_id)

    def _remember(self, row: StoredKey) -> None:
        known = self._known.get(row.key_id)
        if known is None:
            caller = Caller(row.tenant, row.principal, frozenset(row.scopes), key_id=row.key_id)
            known = self._known[row.key_id] = _Known(row.secret_hash, caller, revoked=False)
        if row.revoked_at_ms is not None and not known.revoked:
            known.revoked = True
            for listener in self._listeners:
                listener(row.key_id)
