"""Reads the `(call)` option that each RPC has in the protos: its scopes, REST route and audit action."""

from typing import Any, Final

from google.protobuf.descriptor import MethodDescriptor

from flowkeel.v1 import options_pb2
from flowkeel.wire.enums import SCOPE

SCOPES: Final = frozenset(SCOPE.number)
SERVICE: Final = "service"  # held only by the service token: no key can be given it
ANY_KEY: Final = SCOPES | {SERVICE}


def options_of(rpc: MethodDescriptor) -> options_pb2.CallOptions:
    extension: Any = options_pb2.call
    options: options_pb2.CallOptions = rpc.GetOptions().Extensions[extension]
    return options


def scopes_of(rpc: MethodDescriptor) -> frozenset[str] | None:
    """Any one of these admits a caller, and None means that no key is needed."""
    options = options_of(rpc)
    if options.no_key:
        return None
    return ANY_KEY if options.any_key else frozenset(options.scopes or [SERVICE])
