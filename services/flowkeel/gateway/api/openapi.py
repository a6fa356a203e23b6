"""The OpenAPI document, made from the operations that the router serves."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, Final

import msgspec
from google.protobuf import descriptor_pool

from flowkeel.gateway.api.openwop import schemas
from flowkeel.gateway.api.operations import PATH_PARAMETER, Operation
from flowkeel.gateway.api.rpc_routes import PREFIX
from flowkeel.serving.call_options import ANY_KEY, SERVICE, scopes_of

_TEXT: Final = {"type": "string"}
_RUN_ID: Final = _TEXT | {"description": "The run id, with its slash written ~2F or %2F."}


def document(operations: Sequence[Operation]) -> dict[str, Any]:
    types = list(dict.fromkeys([schemas.Refusal, *(t for o in operations for t in (o.takes, o.gives) if t)]))
    listed, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    references = dict(zip(types, listed, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        described = _described(operation, references, components)
        paths.setdefault(operation.path, {})[operation.method.lower()] = described
    return {
        "openapi": "3.1.0",
        "info": {"title": "Flowkeel", "version": version("flowkeel")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _described(
    operation: Operation, references: dict[Any, Any], components: dict[str, Any]
) -> dict[str, Any]:
    rpc = descriptor_pool.Default().FindMethodByName(f"flowkeel.v1.{operation.rpc}")
    service, scopes = rpc.containing_service.name, scopes_of(rpc)
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": _RUN_ID if name == "runId" else _TEXT}
        for name in PATH_PARAMETER.findall(operation.path)
    ]
    parameters += [{"name": name, "in": "header", "schema": _TEXT} for name in operation.headers]
    reply = (
        {"text/event-stream": {"schema": _TEXT}} if operation.streams else _json(references[operation.gives])
    )
    described = {
        "operationId": operation.name,
        "summary": operation.summary,
        "description": _needs(scopes),
        "tags": [service.removesuffix("Service") if operation.path.startswith(PREFIX) else "OpenWOP"],
        "security": [] if scopes is None else [{"key": []}],
        "parameters": parameters,
        "responses": {
            str(operation.status): {"description": "Done.", "content": reply},
            **(
                {"204": {"description": "The run has ended, and nothing follows."}}
                if operation.streams
                else {}
            ),
            "default": {"description": "Refused.", "content": _json(references[schemas.Refusal])},
        },
    }
    if operation.takes and operation.method == "GET":
        query = components.pop(operation.takes.__name__)["properties"]
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in query.items()]
    elif operation.takes:
        yaml = {"application/yaml": {"schema": _TEXT}} if operation.takes_yaml else {}
        described["requestBody"] = {"content": _json(references[operation.takes]) | yaml}
    return described


def _json(schema: Any) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


def _needs(scopes: frozenset[str] | None) -> str:
    if scopes is None:
        return "Needs no key."
    if scopes == {SERVICE}:
        return "Needs the service token."
    return "Needs any key." if scopes == ANY_KEY else f"Needs the scope {' or '.join(sorted(scopes))}."
