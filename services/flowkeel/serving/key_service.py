"""KeyService: the calls that create, list and revoke API keys, and open sessions."""

from collections.abc import Collection

import structlog

from flowkeel.model.errors import FlowkeelError
from flowkeel.serving.auth import Caller, check_principal, check_tenant
from flowkeel.serving.keys import KEY_ID_PATTERN, SESSION_S, KeyRing
from flowkeel.store.rows import StoredKey
from flowkeel.v1 import key_pb2
from flowkeel.wire.enums import SCOPE
from flowkeel.wire.timestamps import timestamp

log = structlog.get_logger()


class KeyService:
    def __init__(self, keys: KeyRing) -> None:
        self._keys = keys

    async def create_key(
        self, request: key_pb2.CreateKeyRequest, caller: Caller
    ) -> key_pb2.CreateKeyResponse:
        tenant = request.tenant or caller.tenant
        check_tenant(tenant)
        check_principal(request.principal)
        if request.principal.startswith("run:"):
            raise FlowkeelError("validation_error", "a principal that starts with run: is reserved for runs")
        if not request.scopes or not set(request.scopes) <= SCOPE.word.keys():
            raise FlowkeelError(
                "validation_error", f"expected one or more scopes of: {', '.join(SCOPE.number)}"
            )
        scopes = [word for number, word in SCOPE.word.items() if number in request.scopes]
        row, secret = await self._keys.create(tenant, request.principal, scopes)
        log.info("key created", key_id=row.key_id, tenant=tenant, principal=row.principal, scopes=scopes)
        return key_pb2.CreateKeyResponse(key=_key_message(row), secret=secret)

    async def list_keys(self, request: key_pb2.ListKeysRequest, caller: Caller) -> key_pb2.ListKeysResponse:
        if request.tenant:
            check_tenant(request.tenant)
        rows = await self._keys.store.list(request.tenant)
        return key_pb2.ListKeysResponse(keys=map(_key_message, rows))

    async def revoke_key(
        self, request: key_pb2.RevokeKeyRequest, caller: Caller
    ) -> key_pb2.RevokeKeyResponse:
        if not KEY_ID_PATTERN.fullmatch(request.key_id):
            raise FlowkeelError("validation_error", "expected a key id of 16 hexadecimal digits, as listed")
        row = await self._keys.revoke(request.key_id)
        if row is None:
            raise FlowkeelError("not_found", f"no key has the id {request.key_id}")
        log.info("key revoked", key_id=row.key_id, tenant=row.tenant, principal=row.principal)
        return key_pb2.RevokeKeyResponse(key=_key_message(row))

    async def who_am_i(self, request: key_pb2.WhoAmIRequest, caller: Caller) -> key_pb2.WhoAmIResponse:
        return key_pb2.WhoAmIResponse(
            tenant=caller.tenant, principal=caller.principal, scopes=_scope_numbers(caller.scopes)
        )

    async def open_session(
        self, request: key_pb2.OpenSessionRequest, caller: Caller
    ) -> key_pb2.OpenSessionResponse:
        if caller.key_id is None or caller.is_session:
            raise FlowkeelError("forbidden", "only an API key can open a session; sign in with one")
        return key_pb2.OpenSessionResponse(token=self._keys.open_session(caller.key_id), lifetime_s=SESSION_S)


def _scope_numbers(scopes: Collection[str]) -> list["key_pb2.Scope.ValueType"]:
    return [number for word, number in SCOPE.number.items() if word in scopes]


def _key_message(row: StoredKey) -> key_pb2.Key:
    return key_pb2.Key(
        key_id=row.key_id,
        tenant=row.tenant,
        principal=row.principal,
        scopes=_scope_numbers(row.scopes),
        created_at=timestamp(row.created_at_ms),
        revoked_at=timestamp(row.revoked_at_ms),
    )
