"""Creates and checks API keys and their sessions, and notices when one is revoked."""

import asyncio
import hmac
import re
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

import structlog
from msgspec.structs import replace

from flowkeel.model.errors import FlowkeelError
from flowkeel.serving.auth import Caller, hash_secret, revoked_key, unknown_key
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.keys import KeyStore
from flowkeel.store.rows import StoredKey

KEY_ID_PATTERN: Final = re.compile(r"[0-9a-f]{16}")
REFRESH_S: Final = 1.0
SESSION_S: Final = 12 * 3600

_SECRET_PATTERN: Final = re.compile(rf"fk_({KEY_ID_PATTERN.pattern})_[0-9a-f]{{64}}")
_SESSION_PATTERN: Final = re.compile(rf"fs_({KEY_ID_PATTERN.pattern})_([0-9]{{1,12}})_[0-9a-f]{{64}}")
# What these allow would outlast the session: a registered schedule, or a worker's stream.
_NOT_FOR_SESSIONS: Final = frozenset({"author", "worker"})
_MAX_WANTED: Final = 1000

log = structlog.get_logger()


@dataclass(slots=True)
class _Known:
    secret_hash: bytes
    caller: Caller
    revoked: bool


class KeyRing:
    """Only a key's first use waits for the database. `run` then looks for revocations each second.

    A key that has been used keeps working while the database is unreachable, when none can be revoked.
    """

    def __init__(
        self, store: KeyStore, refresh_s: float = REFRESH_S, service_token: str | None = None
    ) -> None:
        self.store = store
        self._signing_key = (service_token or secrets.token_hex(32)).encode()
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

    def open_session(self, key_id: str) -> str:
        """The key must have been checked. Nothing is stored, since every replica can check the signature."""
        return self._session(key_id, int(time.time()) + SESSION_S)

    def _session(self, key_id: str, expires_at_s: int) -> str:
        claim = f"fs_{key_id}_{expires_at_s}"
        signature = hmac.digest(self._signing_key, claim.encode() + self._known[key_id].secret_hash, "sha256")
        return f"{claim}_{signature.hex()}"

    async def caller_of(self, secret: str) -> Caller:
        session = _SESSION_PATTERN.fullmatch(secret)
        match = session or _SECRET_PATTERN.fullmatch(secret)
        if match is None:
            raise unknown_key()
        key_id = match[1]
        if key_id not in self._known:
            await self._look_up(key_id)
        known = self._known.get(key_id)
        if known is None:
            raise unknown_key()
        expected = hash_secret(self._session(key_id, int(session[2]))) if session else known.secret_hash
        if not hmac.compare_digest(hash_secret(secret), expected):
            raise unknown_key()
        if known.revoked:
            raise revoked_key()
        if session is None:
            return known.caller
        if int(session[2]) <= time.time():
            raise FlowkeelError("unauthenticated", "the session has expired: sign in again")
        return replace(known.caller, scopes=known.caller.scopes - _NOT_FOR_SESSIONS, is_session=True)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._refresh_s)
            live = [key_id for key_id, known in self._known.items() if not known.revoked]
            try:
                for row in await self.store.get_many(live) if live else ():
                    self._remember(row)
            except StoreUnavailable:
                log.debug("keys are served from memory while the database is unreachable")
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
        except StoreUnavailable as error:
            # Its message names the database, which is not for a caller who may have no key.
            log.warning("a key could not be checked", cause=error.message)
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
