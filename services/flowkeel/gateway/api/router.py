"""From a request to its operation, with its path, query and body read into the declared shapes."""

import re
from collections.abc import Iterable
from typing import Any, Final
from urllib.parse import unquote

import msgspec
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from flowkeel.gateway.api.operations import (
    IDEMPOTENCY_KEY,
    PATH_PARAMETER,
    ApiRequest,
    Operation,
    json_response,
)
from flowkeel.gateway.api.query_string import read_query
from flowkeel.gateway.errors import not_served
from flowkeel.gateway.upstream import Upstream, header_metadata
from flowkeel.model.errors import FlowkeelError
from flowkeel.serving.auth import PRINCIPAL_HEADER, TENANT_HEADER

_VERSION: Final = re.compile(r"2(\.\d+)?")
_SINGLE_HEADERS: Final = (IDEMPOTENCY_KEY, "Authorization", "Last-Event-ID", TENANT_HEADER, PRINCIPAL_HEADER)


class Api:
    """It matches the path as it was sent, since an id may hold an escaped slash."""

    def __init__(self, upstream: Upstream, operations: Iterable[Operation]) -> None:
        self._upstream = upstream
        self._routes = [(_pattern(operation.path), operation) for operation in operations]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        operation, path = self._find(scope["method"], scope["raw_path"].decode("latin-1"))
        headers = request.headers
        if not _VERSION.fullmatch(headers.get("openwop-version", "2")):
            raise FlowkeelError(
                "protocol_version_unsupported",
                "OpenWOP-Version: expected 2.0",
                details={"protocolVersions": ["2.0"]},
            )
        _check_headers(headers)
        given = await _given(operation, request)
        reply = await operation.handle(
            ApiRequest(self._upstream, header_metadata(headers), headers, path, given, receive)
        )
        response = reply if isinstance(reply, Response) else json_response(reply, operation.status)
        await response(scope, receive, send)

    def _find(self, method: str, path: str) -> tuple[Operation, dict[str, str]]:
        allowed = []
        for pattern, operation in self._routes:
            if found := pattern.fullmatch(path):
                if operation.method == method:
                    return operation, {
                        name: _unescaped(name, text) for name, text in found.groupdict().items()
                    }
                allowed.append(operation.method)
        if not allowed:
            raise not_served()
        message = f"expected the method {' or '.join(allowed)}"
        raise FlowkeelError("flowkeel.method_not_allowed", message, details={"allowed": allowed})


def _pattern(path: str) -> re.Pattern[str]:
    def group(parameter: re.Match[str]) -> str:
        return "(?P<runId>[^/:]+)" if parameter[1] == "runId" else f"(?P<{parameter[1]}>[^/]+)"

    return re.compile(PATH_PARAMETER.sub(group, path.replace(".", r"\.")))


def _unescaped(name: str, text: str) -> str:
    text = unquote(text)
    return unquote(text.replace("~", "%")) if name == "runId" else text


def _check_headers(headers: Headers) -> None:
    if len(dict(headers.raw)) < len(headers):
        for name in _SINGLE_HEADERS:
            if len(set(headers.getlist(name))) > 1:
                raise FlowkeelError("validation_error", f"{name}: expected one such header, found several")
    if headers.get(IDEMPOTENCY_KEY) == "":
        raise FlowkeelError("idempotency_key_invalid", f"{IDEMPOTENCY_KEY}: expected a key, found it empty")


async def _given(operation: Operation, request: Request) -> Any:
    where = "the query" if operation.method == "GET" else "the body"
    try:
        if operation.method == "GET":
            if request.headers.get("content-length", "0") != "0":
                raise FlowkeelError("validation_error", "expected no body with a GET; use its query")
            return read_query(request.query_params, operation.takes)
        if request.scope["query_string"]:
            read_query(request.query_params, None)
        if operation.takes is None:
            return None
        text = (await request.body()).decode()
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if media_type == "application/yaml" and operation.takes_yaml:
            return msgspec.convert({"documents": [{"text": text}]}, operation.takes)
        if text and media_type != "application/json":
            raise FlowkeelError("unsupported_media_type", "Content-Type: expected application/json")
        return msgspec.json.decode(text or "{}", type=operation.takes)
    except UnicodeDecodeError:
        raise FlowkeelError("validation_error", f"{where}: expected UTF-8") from None
    except RecursionError:
        raise FlowkeelError("payload_too_large", f"{where}: its values are nested too deeply") from None
    except msgspec.DecodeError as error:
        raise FlowkeelError("validation_error", f"{where}: {error}") from None
