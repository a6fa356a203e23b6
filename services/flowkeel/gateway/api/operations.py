"""One HTTP call, described once for both the router and the OpenAPI document."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Final

from msgspec import Struct
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive

from flowkeel.gateway.upstream import Upstream
from flowkeel.model.values import encode
from flowkeel.wire.channels import Metadata

PATH_PARAMETER: Final = re.compile(r"\{(\w+)\}")
IDEMPOTENCY_KEY: Final = "Idempotency-Key"


class ApiRequest(Struct):
    """A request that has the shape that its operation declares."""

    upstream: Upstream
    metadata: Metadata
    headers: Headers
    path: dict[str, str]
    given: Any  # the body of a POST, or the query of a GET
    receive: Receive

    @property
    def run_id(self) -> str:
        return self.path["runId"]


@dataclass(frozen=True)
class Operation:
    """`handle` returns a Response, or a value to send as JSON. `rpc`, as Service.Method, gives the scopes."""

    method: str
    path: str
    name: str
    summary: str
    handle: Callable[[ApiRequest], Awaitable[Any]]
    rpc: str
    takes: type[Struct] | None = None
    gives: Any = dict[str, Any]
    status: int = 200
    headers: tuple[str, ...] = ()
    takes_yaml: bool = False  # a body in YAML stands for the one entry of `documents`
    streams: bool = False


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(encode(value), status, headers, "application/json")


def run_url(run_id: str) -> str:
    """OpenWOP writes an id's slash as ~2F, which no proxy decodes."""
    return f"/runs/{run_id.replace('/', '~2F')}"
