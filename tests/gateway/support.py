"""An HTTP client that checks each reply against the OpenAPI document, and the workflows of these tests."""

import asyncio
import re
from functools import cache
from typing import NamedTuple

import jsonschema_rs

from flowkeel.gateway.api import openapi
from flowkeel.gateway.api.routes import OPERATIONS
from flowkeel.model.values import decode, encode
from flowkeel.sdk import NodeError, node

HOST = "/host/flowkeel"
TOKEN = "a-service-token-for-the-gateway-tests"
DOCUMENT = decode(encode(openapi.document(OPERATIONS)))
ACCEPT = {"resumeValue": {"action": "accept"}}

ECHO = {"id": "echo", "nodes": [{"id": "say", "typeId": "core.identity", "inputs": {"v": "{{ inputs.v }}"}}]}
GATES = {
    "id": "gates",
    "nodes": [
        {"id": "one", "typeId": "core.approvalGate", "next": "two"},
        {"id": "two", "typeId": "core.approvalGate"},
    ],
}
STUCK = {
    "id": "stuck",
    "settings": {
        "compensation": {"triggers": ["node-failure"], "exhaustedDisposition": "manual-intervention"}
    },
    "nodes": [
        {"id": "a", "typeId": "test.fine", "compensation": {"nodeTypeId": "test.broken"}, "next": "b"},
        {"id": "b", "typeId": "test.fine", "compensation": {"nodeTypeId": "test.broken"}, "next": "c"},
        {"id": "c", "typeId": "test.fine", "compensation": {"nodeTypeId": "test.broken"}, "next": "end"},
        {"id": "end", "typeId": "core.fail"},
    ],
}


@node("test.fine")
async def fine() -> None:
    pass


@node("test.broken")
async def broken() -> None:
    raise NodeError("out_of_order", "it never works", retryable=False)


class Reply(NamedTuple):
    status: int
    body: object
    headers: object


class Http:
    def __init__(self, session, url, headers=None):
        self.session, self.url, self.headers = session, url, headers or {}

    def with_key(self, key):
        return Http(self.session, self.url, {"Authorization": f"Bearer {key}"})

    async def send(self, method, path, body=None, headers=None):
        data = encode(body) if isinstance(body, dict) else body
        headers = ({"Content-Type": "application/json"} if data else {}) | self.headers | (headers or {})
        sending = self.session.request(
            method, self.url + path, data=data, headers=headers, allow_redirects=False
        )
        async with sending as response:
            content = await response.read()
        if response.content_type == "application/json":
            _validator(method, _template(method, path), response.status).validate(await response.json())
            content = decode(content)
        return Reply(response.status, content, response.headers)

    async def get(self, path, headers=None):
        return _done(await self.send("GET", path, None, headers))

    async def post(self, path, body=None, headers=None):
        return _done(await self.send("POST", path, body, headers))

    async def refusal(self, *request, **options):
        reply = await self.send(*request, **options)
        return reply.status, reply.body["error"]

    async def register(self, *definitions):
        documents = [{"text": encode(definition).decode()} for definition in definitions]
        return await self.post(f"{HOST}/workflows", {"documents": documents})

    async def start(self, workflow_id, **inputs):
        """Returns the run's path."""
        return (await self.post("/runs", {"workflowId": workflow_id, "inputs": inputs}))["statusUrl"]

    async def finish(self, workflow_id, **inputs):
        run = await self.start(workflow_id, **inputs)
        await self.get(f"{HOST}{run}/result")
        return run

    def stream(self, path, headers=None):
        return self.session.get(self.url + path, headers=self.headers | (headers or {}))

    async def frames(self, path, headers=None):
        async with self.stream(path, headers) as response:
            return [] if response.status == 204 else [frame async for frame in frames_of(response)]


async def frames_of(response):
    """Each as a dict of its fields, with `data` decoded. Comments are left out."""
    assert (response.status, response.content_type) == (200, "text/event-stream")
    while text := (await response.content.readuntil(b"\n\n")).decode():
        fields = dict(line.split(": ", 1) for line in text.rstrip("\n").split("\n"))
        if "data" in fields:
            yield fields | {"data": decode(fields["data"])}


async def until(holds):
    while not holds():
        await asyncio.sleep(0.01)


def _done(reply):
    assert reply.status < 300, reply.body
    return reply.body


def _template(method, path):
    for operation in OPERATIONS:
        pattern = re.sub(r"\{\w+\}", "[^/]+", operation.path)
        if operation.method == method and re.fullmatch(pattern, path.partition("?")[0]):
            return operation.path
    return None


@cache
def _validator(method, template, status):
    schema = {"$ref": "#/components/schemas/Refusal"}
    if status < 400:
        responses = DOCUMENT["paths"][template][method.lower()]["responses"]
        schema = responses[str(status)]["content"]["application/json"]["schema"]
    return jsonschema_rs.validator_for(schema | {"components": DOCUMENT["components"]})
