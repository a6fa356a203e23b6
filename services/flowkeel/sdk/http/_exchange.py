"""One attempt's request, its redirects and its response.

A failure is declared only while nothing can have changed at the server: the method is safe, the request
never left, or the server turned it down. Any other leaves the outcome unknown. A write that the server has
confirmed is never retryable, whatever goes wrong afterwards.
"""

import asyncio
from base64 import b64encode
from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any, Final

import aiohttp
import msgspec
from aiohttp.http import HttpProcessingError
from yarl import URL

from flowkeel.model.errors import Failure
from flowkeel.model.masking import Secrets
from flowkeel.model.values import ABSENT, Json, JsonObject, decode
from flowkeel.sdk._running import running_task
from flowkeel.sdk._signature import INVALID_PARAMETER
from flowkeel.sdk._task import NodeError, UndeclaredFailure
from flowkeel.sdk._tracing import current_trace, trace_of
from flowkeel.sdk.http._permissions import AllowedHosts, Credential, web_url
from flowkeel.sdk.http._request import checked_headers, encoded_body, form_text, is_json

_DEFAULT_TIMEOUT_S: Final = 30
_MAX_REDIRECTS: Final = 5
_SAFE_METHODS: Final = ("GET", "HEAD")
_REDIRECTS: Final = (301, 302, 303, 307, 308)
_SEE_OTHER: Final = 303  # the request was carried out, and its result is elsewhere
_SEND_ELSEWHERE: Final = (307, 308)  # it was not carried out
_TRY_LATER: Final = (408, 425, 429)
_CONFLICT: Final = 409  # also the answer while an earlier request with the same key is still at work
_MAX_HEADER_BYTES: Final = 64 * 1024
_MAX_HEADERS: Final = 512


class Exchange:
    def __init__(self, hosts: AllowedHosts, credential: Credential | None, max_response_bytes: int) -> None:
        self._hosts = hosts
        self._credential = credential
        self._secrets = Secrets(credential.secrets if credential else [])
        self._max_response_bytes = max_response_bytes
        self._may_have_acted = False
        self._has_acted = False
        self._status: int | None = None  # of the answer that is being read

    def prepare(
        self, method: str, url: str, query: JsonObject, headers: dict[str, str], body: Json, effect_id: str
    ) -> None:
        target = web_url(url, more_query=form_text(query, "query"))
        if target is None:
            raise NodeError(INVALID_PARAMETER, "url: expected an http or https URL with no user or password")
        self._require_allowed(target)
        if self._credential is not None and not self._credential.is_for(target):
            message = f"the credential {self._credential.name} is only for {self._credential.origin}"
            raise NodeError("flowkeel.http_credential", message)
        self._method = method
        self._url = target
        self._headers = checked_headers(headers)
        self._headers["Idempotency-Key"] = effect_id
        if "traceparent" not in self._headers:
            task = running_task.get()
            self._headers.update(current_trace() or (trace_of(task) if task else {}))
        self._body: bytes | None = None
        if body is not ABSENT:
            self._body = encoded_body(body, self._headers.setdefault("Content-Type", "application/json"))

    async def perform(self, timeout_ms: int | None) -> JsonObject:
        """With `timeout_ms` the engine stops the attempt, so only an attempt without one is timed here."""
        watch = aiohttp.TraceConfig()
        watch.on_request_headers_sent.append(self._on_sent)
        # No connection is used twice: one that the server had just closed would leave the outcome unknown.
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True),
            trust_env=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            trace_configs=[watch],
            middlewares=[_send_once],
            skip_auto_headers=["Content-Type"],
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
            max_headers=_MAX_HEADERS,
        )
        try:
            async with session, asyncio.timeout(None if timeout_ms else _DEFAULT_TIMEOUT_S):
                return await self._follow(session)
        except TimeoutError:
            raise self._broken(f"no whole answer within {_DEFAULT_TIMEOUT_S} s", is_answer=False) from None
        except (aiohttp.ClientResponseError, HttpProcessingError) as error:
            # Its message may quote the answer, cookies and all.
            limits = f"at most {_MAX_HEADERS} headers of {_MAX_HEADER_BYTES} bytes"
            cause = f"{type(error).__name__}: expected well-formed HTTP with {limits}"
            raise self._broken(cause, is_answer=True) from None
        except _Lost as lost:
            raise self._broken(lost.cause, is_answer=lost.has_begun) from None
        except aiohttp.ClientError as error:
            raise self._broken(f"{type(error).__name__}: {error}", is_answer=False) from None

    def _broken(self, cause: str, *, is_answer: bool) -> Exception:
        message, status = f"{self._method} {self._url.origin()}: {cause}", self._status
        if status is None:
            code = "flowkeel.http_bad_response" if is_answer else "flowkeel.http_unreachable"
            return self._failure(code, message, retryable=True)
        retryable = status < 400 or _is_passing(status)
        return self._failure("flowkeel.http_bad_response", message, {"status": status}, retryable)

    async def _on_sent(self, *_: object) -> None:
        self._may_have_acted |= self._method not in _SAFE_METHODS

    async def _follow(self, session: aiohttp.ClientSession) -> JsonObject:
        for _ in range(_MAX_REDIRECTS + 1):
            self._status = None
            acted_before, headers = self._may_have_acted, self._headers.copy()
            if self._credential is not None and self._credential.is_for(self._url):
                headers[self._credential.header] = self._credential.value
            async with session.request(
                self._method, self._url, headers=headers, data=self._body, allow_redirects=False
            ) as response:
                status = self._status = response.status
                writes = self._method not in _SAFE_METHODS
                if status in _SEND_ELSEWHERE or (400 <= status < 500 and status != _CONFLICT):
                    self._may_have_acted = acted_before
                self._has_acted |= writes and (200 <= status < 300 or status == _SEE_OTHER)
                # A 301 or 302 does not say whether a write was carried out, so no next request is right.
                followed = (_SEE_OTHER, *_SEND_ELSEWHERE) if writes else _REDIRECTS
                if status not in followed or "Location" not in response.headers:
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
        if status == _SEE_OTHER and self._method != "HEAD":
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
        if 200 <= status < 300 or (status == 304 and self._method in _SAFE_METHODS):
            return outputs
        message = f"{self._method} {self._url.origin()}: expected a 2xx status, found {status}"
        if status in _REDIRECTS and "Location" in response.headers:
            message += "; a write is not redirected, so give the URL that the `location` header names"
        raise self._failure("flowkeel.http_status", message, outputs, _is_passing(status))

    def _failure(self, code: str, message: str, details: Any = None, retryable: bool = False) -> Exception:
        message = self._secrets.scrub_text(message)
        if self._may_have_acted:
            return UndeclaredFailure(Failure(code, message, details, retryable and not self._has_acted))
        return NodeError(code, message, retryable=retryable, details=details)


class _Lost(aiohttp.ClientError):
    """A lost connection, as an error after which aiohttp does not send the request again."""

    def __init__(self, error: Exception) -> None:
        # In place of text, aiohttp gives the part of the answer that had come.
        self.has_begun = not isinstance(getattr(error, "message", ""), str)
        self.cause = "the answer broke off" if self.has_begun else f"{type(error).__name__}: {error}"


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _Lost(error) from None


def _is_passing(status: int) -> bool:
    return status >= 500 or status in _TRY_LATER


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
    if is_json(response.content_type):
        with suppress(msgspec.DecodeError, UnicodeError, ArithmeticError, RecursionError):
            return decode(data.removeprefix(BOM_UTF8))
    with suppress(LookupError, ValueError):  # a charset that is unknown, or is not for text
        return data.decode(response.charset or "utf-8")
    return data.decode()
