"""One attempt's request, its redirects and its response.

A failure is declared only while nothing can have changed at the server: the method is safe, the request
never left, or the server turned it down. Any other leaves the outcome unknown.
"""

import asyncio
from base64 import b64encode
from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any, Final

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from flowkeel.model.errors import Failure
from flowkeel.model.masking import Secrets
from flowkeel.model.values import ABSENT, Json, JsonObject, decode, encode, to_text
from flowkeel.sdk._signature import INVALID_PARAMETER
from flowkeel.sdk._task import NodeError, UndeclaredFailure
from flowkeel.sdk._tracing import current_traceparent
from flowkeel.sdk.http._permissions import HEADER_NAME, HEADER_VALUE, AllowedHosts, Credential, web_url

_DEFAULT_TIMEOUT_S: Final = 30
_MAX_REDIRECTS: Final = 5
_SAFE_METHODS: Final = ("GET", "HEAD")
_REDIRECTS: Final = (301, 302, 303, 307, 308)
_KEEP_METHOD: Final = (307, 308)
_TRY_LATER: Final = (408, 425, 429)
_CONFLICT: Final = 409  # also the answer while an earlier request with the same key is still at work
_SECRET_HEADERS: Final = ("authorization", "proxy-authorization", "cookie")
_OWN_HEADERS: Final = ("host", "content-length", "transfer-encoding", "connection", "idempotency-key")


class Exchange:
    def __init__(self, hosts: AllowedHosts, credential: Credential | None, max_response_bytes: int) -> None:
        self._hosts = hosts
        self._credential = credential
        self._secrets = Secrets(credential.secrets if credential else [])
        self._max_response_bytes = max_response_bytes
        self._may_have_acted = False

    def prepare(
        self, method: str, url: str, query: JsonObject, headers: dict[str, str], body: Json, effect_id: str
    ) -> None:
        target = web_url(url)
        if target is None:
            raise NodeError(INVALID_PARAMETER, "url: expected an http or https URL with no user or password")
        self._require_allowed(target)
        if self._credential is not None and not self._credential.is_for(target):
            message = f"the credential {self._credential.name} is only for {self._credential.origin}"
            raise NodeError("flowkeel.http_credential", message)
        self._method = method
        self._url = target.extend_query(
            {name: value if isinstance(value, str) else to_text(value) for name, value in query.items()}
        )
        self._headers = _checked_headers(headers)
        self._headers["Idempotency-Key"] = effect_id
        if traceparent := current_traceparent():
            self._headers.setdefault("traceparent", traceparent)
        self._body: bytes | None = None
        if body is not ABSENT:
            content_type = self._headers.setdefault("Content-Type", "application/json")
            as_text = isinstance(body, str) and not _is_json(content_type)
            self._body = body.encode() if as_text else encode(body)

    async def perform(self, timeout_ms: int | None) -> JsonObject:
        """With `timeout_ms` the engine stops the attempt, so only an attempt without one is timed here."""
        watch = aiohttp.TraceConfig()
        watch.on_request_headers_sent.append(self._on_sent)
        # A new session: a kept connection that the server had just closed would leave the outcome unknown.
        session = aiohttp.ClientSession(
            trust_env=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            trace_configs=[watch],
        )
        try:
            async with session, asyncio.timeout(None if timeout_ms else _DEFAULT_TIMEOUT_S):
                return await self._follow(session)
        except TimeoutError:
            cause = f"no answer within {_DEFAULT_TIMEOUT_S} s"
        except aiohttp.ClientError as error:
            cause = f"{type(error).__name__}: {error}"
        message = f"{self._method} {self._url.origin()}: {cause}"
        raise self._failure("flowkeel.http_unreachable", message, retryable=True)

    async def _on_sent(self, *_: object) -> None:
        self._may_have_acted |= self._method not in _SAFE_METHODS

    async def _follow(self, session: aiohttp.ClientSession) -> JsonObject:
        for _ in range(_MAX_REDIRECTS + 1):
            acted_before, headers = self._may_have_acted, self._headers.copy()
            if self._credential is not None and self._credential.is_for(self._url):
                headers[self._credential.header] = self._credential.value
            async with session.request(
                self._method, self._url, headers=headers, data=self._body, allow_redirects=False
            ) as response:
                status = response.status
                if status in _KEEP_METHOD or (400 <= status < 500 and status != _CONFLICT):
                    self._may_have_acted = acted_before
                if status not in _REDIRECTS or "Location" not in response.headers:
                    return await self._outputs(response)
                self._redirect(status, response.headers["Location"])
        raise self._failure(
            "flowkeel.http_redirects", f"expected at most {_MAX_REDIRECTS} redirects, found more"
        )

    def _redirect(self, status: int, location: str) -> None:
        target = web_url(location, self._url)
        if target is None or (self._url.scheme, target.scheme) == ("https", "http"):
            raise self._failure(
                "flowkeel.http_not_allowed", "redirected to a URL that is unusable or drops TLS"
            )
        self._require_allowed(target)
        self._url = target
        if self._method != "HEAD" and (
            status == 303 or (status not in _KEEP_METHOD and self._method == "POST")
        ):
            self._method, self._body = "GET", None
            self._headers.popall("Content-Type", None)

    def _require_allowed(self, url: URL) -> None:
        if url not in self._hosts:
            message = f"expected a host that this worker allows, found {url.origin()}"
            raise self._failure("flowkeel.http_not_allowed", message)

    async def _outputs(self, response: aiohttp.ClientResponse) -> JsonObject:
        data, limit = bytearray(), self._max_response_bytes
        async for piece in response.content.iter_chunked(64 * 1024):  # counted after decompression
            data += piece
            if len(data) > limit:
                message = f"the response: the limit max_response_bytes is {limit}, found at least {len(data)}"
                raise self._failure("payload_too_large", message, {"status": response.status})
        status = response.status
        outputs: JsonObject = self._secrets.scrub({"status": status, "headers": _headers_of(response)})
        try:
            outputs["body"] = self._secrets.scrub(_body_of(response, bytes(data)))
        except UnicodeError:
            masked = self._secrets.scrub_text(data.decode("latin-1")).encode("latin-1")
            outputs |= {"body": None, "bodyBase64": b64encode(masked).decode()}
        if 200 <= status < 300 or status == 304:
            return outputs
        message = f"{self._method} {self._url.origin()}: expected a 2xx status, found {status}"
        raise self._failure("flowkeel.http_status", message, outputs, status >= 500 or status in _TRY_LATER)

    def _failure(self, code: str, message: str, details: Any = None, retryable: bool = False) -> Exception:
        message = self._secrets.scrub_text(message)
        if self._may_have_acted:
            return UndeclaredFailure(Failure(code, message, details, retryable))
        return NodeError(code, message, retryable=retryable, details=details)


def _checked_headers(headers: dict[str, str]) -> CIMultiDict[str]:
    for name, value in headers.items():
        if not (HEADER_NAME.fullmatch(name) and HEADER_VALUE.fullmatch(value)):
            raise NodeError(INVALID_PARAMETER, "headers: expected plain names, and values of one line")
        if name.lower() in _SECRET_HEADERS:
            raise NodeError(
                INVALID_PARAMETER, f"headers: {name} is a secret; name a `credential` in its place"
            )
        if name.lower() in _OWN_HEADERS:
            raise NodeError(INVALID_PARAMETER, f"headers: {name} is set by the worker")
    return CIMultiDict(headers)


def _is_json(content_type: str) -> bool:
    return content_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


def _headers_of(response: aiohttp.ClientResponse) -> dict[str, str]:
    """Without cookies, which are credentials and would otherwise be published with the node's outputs."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in response.raw_headers:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        if name != "set-cookie":
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _body_of(response: aiohttp.ClientResponse, data: bytes) -> Json:
    """The request has had its effect, so malformed JSON is passed on as text and fails nothing."""
    if not data:
        return None
    if _is_json(response.content_type):
        with suppress(msgspec.DecodeError, UnicodeError, ArithmeticError, RecursionError):
            return decode(data.removeprefix(BOM_UTF8))
    with suppress(LookupError, ValueError):  # a charset that is unknown, or is not for text
        return data.decode(response.charset or "utf-8")
    return data.decode()
