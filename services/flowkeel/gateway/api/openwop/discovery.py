"""OpenWOP's discovery documents, which tell a client what this host implements."""

import asyncio
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, Final

from starlette.responses import Response

from flowkeel.gateway.api.openwop.queries import EVENT_LOG_SCHEMA_VERSION, HOST_ID
from flowkeel.gateway.api.operations import ApiRequest, json_response
from flowkeel.gateway.api.rpc_routes import PREFIX
from flowkeel.model.values import decode, encode

SEAMS_PATH: Final = "/host/effect-seams"

_SEAMS: Final = (
    {
        "seam": "worker.tasks",
        "kind": "other",
        "guarded": True,
        "guardedBy": "A replay takes each task's outcome from its source's log, and hands none to a worker.",
        "note": "gRPC. Every node that can have an effect, and every undo, runs on a worker.",
    },
    {
        "seam": "nats.events",
        "kind": "queue",
        "guarded": True,
        "guardedBy": "A replay's events are never published to NATS.",
    },
)


async def capabilities(asked: ApiRequest) -> Response:
    engine = await asked.upstream.capabilities()
    document = {
        "protocolVersions": ["2.0"],
        "preferredVersion": "2.0",
        "eventLogSchemaVersion": EVENT_LOG_SCHEMA_VERSION,
        "implementation": {"name": HOST_ID, "version": engine.version},
        **decode(engine.capabilities_json),
        "extensions": {
            "flowkeel.host": {"basePath": PREFIX, "authenticationRequired": engine.authentication_required}
        },
    }
    # The v2 schema closes a capability's record to `supported`, and leaves only extensions open.
    document["extensions"]["flowkeel.compensation"] = {"supported": document["compensation"].pop("supported")}
    document["replay"]["effectSeamsManifest"] = SEAMS_PATH
    headers = {"etag": f'"{sha256(encode(document)).hexdigest()[:32]}"', "cache-control": "no-cache"}
    if headers["etag"] in asked.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return json_response(document, headers=headers)


async def effect_seams(_: ApiRequest) -> dict[str, Any]:
    build = {"kind": "artifact-sha256", "id": await asyncio.to_thread(_digest_of_sources)}
    return {"manifestVersion": "1", "host": {"name": HOST_ID, "build": build}, "seams": _SEAMS}


@cache
def _digest_of_sources() -> str:
    sources = sorted(Path(__file__).parents[3].rglob("*.py"))
    return sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
