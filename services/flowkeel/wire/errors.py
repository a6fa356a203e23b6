"""A FlowkeelError as an `Error` message and as a rich gRPC status, and back."""

from typing import Final

import grpc
from google.protobuf import json_format
from google.rpc import error_details_pb2, status_pb2

from flowkeel.model.errors import Failure, FlowkeelError, Issue
from flowkeel.model.values import decode, to_text
from flowkeel.v1 import common_pb2

DOMAIN: Final = "flowkeel"
STATUS_KEY: Final = "grpc-status-details-bin"
RETRYABLE_CODES: Final = frozenset({"rate_limited", "service_unavailable", "upstream_unavailable"})

# gRPC drops trailers past 8 KiB, and a status holds its message and issues more than once.
_MESSAGE_BYTES: Final = 600
_STATUS_BYTES: Final = 6500

_CODES: Final = {
    grpc.StatusCode.INVALID_ARGUMENT: ("validation_error", "idempotency_key_invalid", "payload_too_large"),
    grpc.StatusCode.UNAUTHENTICATED: ("unauthenticated", "key_revoked"),
    grpc.StatusCode.PERMISSION_DENIED: ("forbidden", "id_tenant_mismatch"),
    grpc.StatusCode.NOT_FOUND: ("not_found", "interrupt_not_found"),
    grpc.StatusCode.ALREADY_EXISTS: ("run_already_active",),
    grpc.StatusCode.ABORTED: ("idempotency_key_mismatch", "version_conflict"),
    grpc.StatusCode.RESOURCE_EXHAUSTED: ("rate_limited",),
    grpc.StatusCode.UNAVAILABLE: ("service_unavailable", "upstream_unavailable"),
    grpc.StatusCode.INTERNAL: ("internal_error",),
}
_GRPC_CODE: Final = {code: grpc_code for grpc_code, codes in _CODES.items() for code in codes}
_PLAIN_CODE: Final = {grpc_code: codes[0] for grpc_code, codes in _CODES.items()} | {
    grpc.StatusCode.RESOURCE_EXHAUSTED: "payload_too_large",  # gRPC's own means an oversized message
    grpc.StatusCode.CANCELLED: "service_unavailable",
    grpc.StatusCode.DEADLINE_EXCEEDED: "service_unavailable",
    # Flowkeel's own faults come with a status. Without one, these are a stream that a proxy reset.
    grpc.StatusCode.INTERNAL: "service_unavailable",
    grpc.StatusCode.UNKNOWN: "service_unavailable",
}


def grpc_code(code: str) -> grpc.StatusCode:
    return _GRPC_CODE.get(code, grpc.StatusCode.FAILED_PRECONDITION)


def issue_message(issue: Issue) -> common_pb2.Issue:
    return common_pb2.Issue(
        kind=issue.kind,
        path=issue.path,
        message=issue.message,
        line=issue.line or 0,
        column=issue.column or 0,
        document=issue.document or "",
        hint=issue.hint or "",
    )


def issue_of(message: common_pb2.Issue) -> Issue:
    return Issue(
        message.kind,
        message.path,
        message.message,
        message.line or None,
        message.column or None,
        message.document or None,
        message.hint or None,
    )


def failure_message(failure: Failure) -> common_pb2.Error:
    details = "" if failure.details is None else to_text(failure.details)
    return common_pb2.Error(
        code=failure.code, message=failure.message, details_json=details, retryable=bool(failure.retryable)
    )


def error_message(error: FlowkeelError) -> common_pb2.Error:
    return common_pb2.Error(
        code=error.code,
        message=error.message,
        details_json=to_text(error.details) if error.details else "",
        retryable=error.code in RETRYABLE_CODES,
        issues=map(issue_message, error.issues),
        retry_after_ms=error.retry_after_ms or 0,
    )


def error_of(message: common_pb2.Error) -> FlowkeelError:
    return FlowkeelError(
        message.code,
        message.message,
        details=decode(message.details_json) if message.details_json else None,
        issues=[issue_of(issue) for issue in message.issues],
        retry_after_ms=message.retry_after_ms or None,
    )


def status_of(error: FlowkeelError) -> status_pb2.Status:
    """Issues that do not fit are left out, and `details.issueCount` then gives their full number."""
    message = error_message(error)
    message.message = error.message.encode()[:_MESSAGE_BYTES].decode(errors="ignore")
    del message.issues[32:]
    while True:
        if len(message.issues) < len(error.issues):
            message.details_json = to_text({"issueCount": len(error.issues)})
        status = _status(message)
        if status.ByteSize() <= _STATUS_BYTES:
            return status
        if not message.issues:
            message.details_json = ""
            return _status(message)
        message.issues.pop()


def _status(message: common_pb2.Error) -> status_pb2.Status:
    status = status_pb2.Status(code=grpc_code(message.code).value[0], message=message.message)
    as_json = json_format.MessageToJson(message, indent=None, ensure_ascii=False)
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=message.code, domain=DOMAIN, metadata={"error": as_json})
    )
    if message.issues:
        violations = error_details_pb2.BadRequest()
        for issue in message.issues:
            violations.field_violations.add(field=issue.path, description=issue.message, reason=issue.kind)
        status.details.add().Pack(violations)
    if message.retry_after_ms:
        retry = error_details_pb2.RetryInfo()
        retry.retry_delay.FromMilliseconds(message.retry_after_ms)
        status.details.add().Pack(retry)
    return status


def is_unanswered(failed: grpc.aio.AioRpcError) -> bool:
    """The connection failed, as opposed to the service answering that it cannot help."""
    is_plain = STATUS_KEY not in (failed.trailing_metadata() or ())
    return is_plain and _PLAIN_CODE.get(failed.code()) == "service_unavailable"


def error_from_rpc(failed: grpc.aio.AioRpcError) -> FlowkeelError:
    data = (failed.trailing_metadata() or grpc.aio.Metadata()).get(STATUS_KEY)
    info = error_details_pb2.ErrorInfo()
    for detail in status_pb2.Status.FromString(data).details if isinstance(data, bytes) else ():
        if detail.Unpack(info) and info.domain == DOMAIN:
            return error_of(json_format.Parse(info.metadata["error"], common_pb2.Error(), True))
    return FlowkeelError(_PLAIN_CODE.get(failed.code(), "internal_error"), failed.details() or "")
