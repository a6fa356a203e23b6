"""Who is calling: from a call's headers to a tenant, a principal and scopes."""

import hmac
import re
from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256
from typing import Final, Protocol
from urllib.parse import quote, unquote

from msgspec import Struct

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import DEFAULT_TENANT, OPAQUE_PATTERN, TENANT_PATTERN
from flowkeel.serving.call_options import ANY_KEY, SCOPES, SERVICE
from flowkeel.wire.channels import Endpoint, Metadata

TENANT_HEADER: Final = "flowkeel-tenant"
PRINCIPAL_HEADER: Final = "flowkeel-principal"  # percent-encoded, since headers are ASCII
RELAYED_HEADER: Final = "flowkeel-relayed-scopes"

MIN_TOKEN_LENGTH: Final = 32
_TOKEN_PATTERN: Final = re.compile(r"[!-~]+")
_MAX_PRINCIPAL_LENGTH: Final = 256


class Caller(Struct, frozen=True):
    tenant: str = DEFAULT_TENANT
    principal: str = "anonymous"
    scopes: frozenset[str] = SCOPES
    is_service: bool = False
    relayed: bool = False  # another service passed the call on, so it must not be passed on again
    key_id: str | None = None
    is_session: bool = False  # it came with a token that stands for its key, and expires

    def require(self, scope: str) -> None:
        if scope not in self.scopes:
            raise _lacking((scope,))

    def refusal(self, any_of: frozenset[str]) -> FlowkeelError | None:
        if not any_of.isdisjoint(self.scopes) or (self.is_service and SERVICE in any_of):
            return None
        return _lacking(any_of)

    def check_run_id(self, run_id: str) -> None:
        tenant, _, opaque = run_id.partition("/")
        if not OPAQUE_PATTERN.fullmatch(opaque) or not TENANT_PATTERN.fullmatch(tenant):
            raise FlowkeelError("validation_error", "expected a run id of the form <tenant>/<opaque id>")
        if tenant != self.tenant:
            raise FlowkeelError(
                "id_tenant_mismatch", f"expected a run of the tenant {self.tenant}, found another tenant's"
            )

    def onward(self, endpoint: Endpoint) -> Metadata:
        """Headers with which another service sees this same caller, with no more rights."""
        scopes = (*self.scopes, SERVICE) if self.is_service else self.scopes
        return (
            *endpoint.metadata,
            (TENANT_HEADER, self.tenant),
            (PRINCIPAL_HEADER, quote(self.principal)),
            (RELAYED_HEADER, ",".join(scopes)),
        )


NOBODY: Final = Caller(scopes=frozenset())


class KeyChecker(Protocol):
    async def caller_of(self, secret: str) -> Caller: ...

    def on_revoked(self, callback: Callable[[str], None]) -> None: ...


class Authenticator:
    """Without a service token every caller is trusted. Without `keys` only that token is accepted."""

    def __init__(self, service_token: str | None = None, keys: KeyChecker | None = None) -> None:
        if service_token is not None:
            check_service_token(service_token)
        self._token_hash = None if service_token is None else hash_secret(service_token)
        self.keys = keys

    @property
    def required(self) -> bool:
        return self._token_hash is not None

    async def authenticate(self, headers: Mapping[str, str]) -> Caller:
        if self._token_hash is None:
            return _trusted(headers, "anonymous")
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secret:
            raise FlowkeelError(
                "unauthenticated", "expected an API key as `authorization: Bearer <key>`, found none"
            )
        # Hashes are compared, so that not even the token's length shows in the time taken.
        if hmac.compare_digest(hash_secret(secret), self._token_hash):
            return _trusted(headers, "service")
        if self.keys is None:
            raise unknown_key()
        caller = await self.keys.caller_of(secret)
        if headers.get(TENANT_HEADER, caller.tenant) != caller.tenant:
            raise FlowkeelError("forbidden", f"this key reaches only the tenant {caller.tenant}")
        return caller


def hash_secret(secret: str) -> bytes:
    """Secrets are long and random, so a slow password hash would add nothing."""
    return sha256(secret.encode()).digest()


def unknown_key() -> FlowkeelError:
    return FlowkeelError("unauthenticated", "the API key is not one that this service knows")


def revoked_key() -> FlowkeelError:
    return FlowkeelError("key_revoked", "the API key has been revoked")


def check_service_token(token: str) -> None:
    if len(token) < MIN_TOKEN_LENGTH or not _TOKEN_PATTERN.fullmatch(token):
        raise FlowkeelError(
            "validation_error",
            f"expected a service token of at least {MIN_TOKEN_LENGTH} ASCII characters with no spaces; "
            "make one with `openssl rand -hex 32`",
        )


def check_tenant(tenant: str) -> None:
    if not TENANT_PATTERN.fullmatch(tenant):
        raise FlowkeelError(
            "validation_error",
            "expected a tenant of 1 to 128 letters, digits, _ and -, starting with a letter or digit",
        )


def check_principal(principal: str) -> None:
    if not principal.strip() or len(principal) > _MAX_PRINCIPAL_LENGTH or not principal.isprintable():
        raise FlowkeelError(
            "validation_error", f"expected a principal of 1 to {_MAX_PRINCIPAL_LENGTH} printable characters"
        )


def _trusted(headers: Mapping[str, str], default_principal: str) -> Caller:
    tenant = headers.get(TENANT_HEADER, DEFAULT_TENANT)
    principal = unquote(headers.get(PRINCIPAL_HEADER, default_principal))
    check_tenant(tenant)
    check_principal(principal)
    relayed = headers.get(RELAYED_HEADER)
    if relayed is None:
        return Caller(tenant, principal, SCOPES, is_service=True)
    held = ANY_KEY.intersection(relayed.split(","))
    return Caller(tenant, principal, held & SCOPES, is_service=SERVICE in held, relayed=True)


def _lacking(any_of: Iterable[str]) -> FlowkeelError:
    words = sorted(any_of)
    if words == [SERVICE]:
        return FlowkeelError("forbidden", "this call needs the service token, not an API key")
    return FlowkeelError(
        "forbidden",
        f"this call needs a key with the scope {' or '.join(words)}",
        details={"scopeRequired": words[0]},
    )
