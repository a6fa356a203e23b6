"""The SDK's client, acting for one visitor over the gateway's shared channel."""

from typing import Final

from flowkeel.gateway.upstream import Upstream, key_metadata
from flowkeel.model.plan import Bundle, decode_bundle
from flowkeel.model.values import Json, JsonObject, to_text
from flowkeel.sdk import Client
from flowkeel.v1 import key_pb2, run_pb2, workflow_pb2

_PATIENCE_S: Final = 2.0


class ConsoleClient(Client):
    """It opens no connection of its own, so it never needs closing."""

    def __init__(self, upstream: Upstream, key: str | None) -> None:
        super().__init__("the scheduler", api_key="", patience_s=_PATIENCE_S, decimals=True)
        self._connection.stubs = upstream
        self._connection.metadata = key_metadata(key)
        self._connection.answered = True

    async def create_run(self, workflow_id: str, inputs: JsonObject, tags: list[str], key: str) -> str:
        """Used in place of `start`, which would open a whole stream for this one call."""
        request = run_pb2.CreateRunRequest(
            workflow_id=workflow_id, inputs_json=to_text(inputs), tags=tags, idempotency_key=key
        )
        return (await self._call(self._stubs.runs.CreateRun, request)).run_id

    async def answer(self, run_id: str, interrupt_id: str, value: Json, request_id: str) -> None:
        """Used in place of `resolve`, which takes no request id: a form sent twice would answer twice."""
        request = run_pb2.ResolveInterruptRequest(
            run_id=run_id, interrupt_id=interrupt_id, resume_json=to_text(value), request_id=request_id
        )
        await self._call(self._stubs.runs.ResolveInterrupt, request)

    async def open_session(self) -> key_pb2.OpenSessionResponse:
        return await self._call(self._stubs.keys.OpenSession, key_pb2.OpenSessionRequest())

    async def bundle(self, workflow_id: str, plan_digest: str = "", definition_digest: str = "") -> Bundle:
        request = workflow_pb2.GetPlanRequest(
            workflow_id=workflow_id, plan_digest=plan_digest, definition_digest=definition_digest
        )
        return decode_bundle((await self._call(self._stubs.workflows.GetPlan, request)).bundle_json)
