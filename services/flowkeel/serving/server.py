"""The gRPC server that every service runs on."""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from flowkeel.model.errors import FlowkeelError
from flowkeel.serving import listening
from flowkeel.serving.auth import Authenticator
from flowkeel.serving.call_options import options_of, scopes_of
from flowkeel.serving.calls import Calls, Method
from flowkeel.serving.relay import PATIENCE_S, Relay
from flowkeel.serving.tls import ServerTls
from flowkeel.wire.channels import BOTH_ENDS, PATIENT_PING_MS, PING_EVERY_MS, Endpoint, pings

LIVENESS: Final = "liveness"  # the health service name that stays SERVING for as long as the process answers

_FINISH_S: Final = 0.5  # for calls that are being ended to send their status
_OPTIONS: Final = (
    ("grpc.so_reuseport", 0),
    *BOTH_ENDS,
    *pings(PATIENT_PING_MS, PATIENT_PING_MS),  # a worker that is paused briefly keeps its tasks
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", PING_EVERY_MS // 5),
    ("grpc.http2.max_ping_strikes", 0),  # pings that a slow link has bunched up are no abuse
    # Past these, gRPC cancels calls that Python has not yet picked up. Its default is 1,000.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
)


@dataclass(frozen=True)
class ServerSettings:
    listen: str = "127.0.0.1:0"
    tls: ServerTls | None = None
    health_listen: str | None = None  # health alone, in plaintext: Kubernetes' probes cannot speak TLS


class Server:
    """Binds when it is made, which must be inside a running event loop."""

    def __init__(self, settings: ServerSettings, authenticator: Authenticator | None = None) -> None:
        authenticator = authenticator or Authenticator()
        listening.check_exposure(settings.listen, authenticated=authenticator.required)
        self._calls = Calls(authenticator)
        self._health = health.aio.HealthServicer()
        self._services: list[str] = []
        self._relays: list[Relay] = []
        self._servers: list[grpc.aio.Server] = []
        self._ready = True
        self._started = False
        self._leaving = False
        if settings.health_listen:
            listening.check_free(settings.health_listen)  # while there is no bound port to give back
        self.address = self._bind(settings.listen, settings.tls)
        self.health_address = self._bind(settings.health_listen, None) if settings.health_listen else None

    def add(self, service: ServiceDescriptor, implementation: object) -> None:
        """Serve each RPC by the method of its name in snake case. One without is UNIMPLEMENTED."""
        self._add(
            service,
            (
                _implemented(method, implementation)
                for method in service.methods
                if hasattr(implementation, snake_case(method.name))
            ),
        )

    def add_relay(
        self, service: ServiceDescriptor, endpoint: Endpoint, *, patience_s: float = PATIENCE_S
    ) -> None:
        relay = Relay(endpoint, patience_s)
        self._relays.append(relay)
        self._add(
            service,
            (
                Method(method.name, scopes_of(method), relay.forwarder(method), parse=bytes, serialize=bytes)
                for method in service.methods
            ),
        )

    async def start(self) -> None:
        names = (*self._services, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, self._servers[0])
        await self._health.set(LIVENESS, health_pb2.HealthCheckResponse.SERVING)
        await self.set_ready(self._ready)
        self._started = True
        for server in self._servers:
            await server.start()

    async def set_ready(self, ready: bool) -> None:
        """Set what the health service reports. Calls are served either way."""
        self._ready = ready and not self._leaving
        statuses = health_pb2.HealthCheckResponse
        for name in ("", *self._services):
            await self._health.set(name, statuses.SERVING if self._ready else statuses.NOT_SERVING)

    async def mark_leaving(self) -> None:
        """Report not ready from now on."""
        self._leaving = True
        await self.set_ready(False)

    async def stop(self, grace_s: float = 0) -> None:
        """Take no more calls. Those still open after `grace_s` are told to try again."""
        await self.mark_leaving()
        if not self._started:
            await self.start()  # gRPC gives back the port only of a server that has run
        stopped = asyncio.gather(*(server.stop(grace_s + _FINISH_S) for server in self._servers))
        await asyncio.wait([stopped], timeout=grace_s)
        self._calls.end_all(
            FlowkeelError("service_unavailable", "the service is stopping", retry_after_ms=100)
        )
        await stopped
        await _wait_for_grpc_tasks()
        for relay in self._relays:
            await relay.close()

    def _bind(self, address: str, tls: ServerTls | None) -> str:
        credentials = tls.credentials() if tls else None
        listening.check_free(address)
        server = grpc.aio.server(options=_OPTIONS)
        try:
            port = (
                server.add_secure_port(address, credentials)
                if credentials
                else server.add_insecure_port(address)
            )
        except RuntimeError:
            raise listening.cannot_listen(address, "gRPC could not bind it") from None
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        self._servers.append(server)
        return listening.join_address(listening.split_address(address)[0], port)

    def _add(self, service: ServiceDescriptor, methods: Iterable[Method]) -> None:
        handlers = {method.name: self._calls.handler(method) for method in methods}
        self._servers[0].add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.full_name, handlers)]
        )
        self._services.append(service.full_name)


async def _wait_for_grpc_tasks() -> None:
    """gRPC's task for a call can outlive its server, and logs an error if the loop's end cancels it."""
    if tasks := [
        task
        for task in asyncio.all_tasks()
        if getattr(task.get_coro(), "__name__", "") == "_schedule_rpc_coro"
    ]:
        await asyncio.wait(tasks, timeout=_FINISH_S)


def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def _implemented(method: MethodDescriptor, implementation: Any) -> Method:
    action = options_of(method).audited_as
    return Method(
        method.name,
        scopes_of(method),
        getattr(implementation, snake_case(method.name)),
        parse=GetMessageClass(method.input_type).FromString,
        serialize=GetMessageClass(method.output_type).SerializeToString,
        streams_requests=method.client_streaming,
        streams_replies=method.server_streaming,
        audit_refusal=partial(implementation.audit_refusal, action) if action else None,
    )
