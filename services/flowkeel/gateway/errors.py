"""Refusals over HTTP: the status of each code, and OpenWOP's error body."""

import math
from typing import Any, Final

import grpc
from starlette.responses import Response

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import encode
from flowkeel.wire.errors import error_from_rpc

# What a call to the engine, or a check before it, can raise. `refusal_of` takes either.
REFUSALS: Final = (FlowkeelError, grpc.aio.AioRpcError)

_CODES: Final = {
    400: ("validation_error", "idempotency_key_invalid", "unsupported_stream_mode"),
    401: ("unauthenticated", "key_revoked"),
    403: ("forbidden", "id_tenant_mismatch"),
    404: ("not_found", "interrupt_not_found"),
    405: ("flowkeel.method_not_allowed",),
    406: ("protocol_version_unsupported",),
    409: (
        "run_already_active",
        "idempotency_key_mismatch",
        "version_conflict",
        "run_terminal",
        "run_state_conflict",
        "interrupt_already_resolved",
    ),
    410: ("run_expired",),
    413: ("payload_too_large",),
    415: ("unsupported_media_type",),
    429: ("rate_limited",),
    500: ("internal_error",),
    502: ("upstream_unavailable",),
    503: ("service_unavailable",),
}
_STATUS: Final = {code: status for status, codes in _CODES.items() for code in codes}


def http_status(code: str) -> int:
    return _STATUS.get(code, 422)


def refusal_of(failed: FlowkeelError | grpc.aio.AioRpcError) -> FlowkeelError:
    if isinstance(failed, FlowkeelError):
        return failed
    error = error_from_rpc(failed)
    if error.code == "service_unavailable" and not failed.trailing_metadata():
        return unreachable()
    return error


def unreachable() -> FlowkeelError:
    """Shown in place of gRPC's own message, which names internal addresses."""
    return FlowkeelError("service_unavailable", "the gateway has no connection to the scheduler")


def not_served() -> FlowkeelError:
    return FlowkeelError("not_found", "nothing is served here; /openapi.json lists the calls")


def stopping() -> FlowkeelError:
    return FlowkeelError("service_unavailable", "the gateway is stopping")


def error_body(error: FlowkeelError) -> dict[str, Any]:
    details = {**error.details, "issues": error.issues} if error.issues else error.details
    return {"error": error.code, "message": error.message} | ({"details": details} if details else {})


def error_response(error: FlowkeelError) -> Response:
    status = http_status(error.code)
    response = Response(encode(error_body(error)), status, media_type="application/json")
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    elif status in (429, 502, 503):
        response.headers["retry-after"] = str(math.ceil((error.retry_after_ms or 1) / 1000))
    return response
