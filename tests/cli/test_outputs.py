"""Declared outputs, through the command line and over gRPC."""

from pathlib import Path

import pytest

from flowkeel.sdk import FlowkeelError, NodeType
from tests.cli.support import step, write

NODES = """
from pydantic import BaseModel
from flowkeel.sdk import node

class Quote(BaseModel):
    discount: int
    fraud: bool

@node("outputs.quote")
def quote() -> Quote: ...

@node("outputs.charge", outputs={"properties": {"id": {"type": "string"}}, "additionalProperties": True})
def charge(discount: int = 0): ...
"""


def charging(port):
    Path("priced.py").write_text(NODES)
    inputs = {"discount": f"{{{{ run.outputs.q.{port} }}}}"}
    return write("priced", step("q", "outputs.quote"), step("c", "outputs.charge", inputs=inputs))


@pytest.mark.parametrize("command", ["validate", "register"])
@pytest.mark.parametrize(("port", "words"), [("discont", 'mean "discount"?'), ("fraud", "found boolean")])
def test_a_wrong_read_is_shown_at_its_line(remote, command, port, words):
    outcome = remote(command, charging(port), "--nodes", "priced.py")
    assert outcome.status == 2
    assert f"run.outputs.q.{port} }}}}" in outcome.err
    assert words in outcome.err


def test_the_catalogue_lists_outputs(remote):
    assert remote("register", charging("discount"), "--nodes", "priced.py").status == 0
    listing = remote("workflows", "node-types")
    assert listing.row("outputs.quote") == "outputs.quote discount, fraud"
    assert listing.row("outputs.charge") == "outputs.charge discount id, ..."


def test_a_version_still_starts_once_its_type_declares_other_outputs(client):
    read = step("b", "core.identity", inputs={"total": "{{ run.outputs.a.total / 1 }}"})
    definition = {"id": "summed", "nodes": [step("a", "outputs.sum", disabled=True), read]}
    client.register(definition, nodes=[NodeType("outputs.sum")])
    client.declare_node_types([NodeType("outputs.sum", outputs={"properties": {"totals": True}})])
    assert client.run("summed").status == "completed"
    with pytest.raises(FlowkeelError) as refused:
        client.register(definition)
    assert [(each.kind, each.hint) for each in refused.value.issues] == [
        ("dangling_ref", 'did you mean "totals"?')
    ]


def test_outputs_that_are_no_schema_are_refused(client):
    with pytest.raises(FlowkeelError, match=r"outputs: expected a JSON Schema, found an unknown type"):
        client.declare_node_types([NodeType("outputs.broken", outputs={"type": "text"})])
