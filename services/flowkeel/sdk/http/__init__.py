"""`core.http`, the node type that lets a simple workflow call an API with no code."""

from collections.abc import Iterable
from typing import Any

from flowkeel.model.core_types import DECLARATIONS, HTTP
from flowkeel.model.limits import MIB
from flowkeel.model.values import ABSENT, JsonObject
from flowkeel.sdk._nodes import AnyNode, Node
from flowkeel.sdk._signature import Signature
from flowkeel.sdk._task import TaskContext
from flowkeel.sdk.http._exchange import Exchange
from flowkeel.sdk.http._permissions import AllowedHosts, Credential

__all__ = ["http_node"]


def http_node(allowed_hosts: Iterable[str], *, max_response_bytes: int = MIB) -> AnyNode:
    """The node to give a `Worker`. Each allowed host is `HOST`, for any port, or `HOST:PORT`."""
    hosts = AllowedHosts(allowed_hosts)

    async def call(
        task: TaskContext,
        url: str,
        method: str = "GET",
        query: dict[str, Any] | None = None,
        headers: dict[str, str] | None = None,
        body: Any = ABSENT,
        credential: str | None = None,
    ) -> JsonObject:
        secret = None if credential is None else Credential.from_environment(credential)
        exchange = Exchange(hosts, secret, max_response_bytes)
        exchange.prepare(method, url, query or {}, headers or {}, body, task.effect_id)
        return await exchange.perform(task.timeout_ms)

    return Node(call, Signature(call, None, decimals=True), lambda: DECLARATIONS[HTTP])
