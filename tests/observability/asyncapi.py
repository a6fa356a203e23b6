"""Checking a message against docs/asyncapi.yaml."""

from functools import cache
from pathlib import Path

import jsonschema_rs
import yaml

DOCUMENT = yaml.safe_load((Path(__file__).parents[2] / "docs" / "asyncapi.yaml").read_text())
CHANNEL = DOCUMENT["channels"]["events"]
_SCHEMAS = DOCUMENT["components"]["schemas"]


@cache
def _validator(event_type):
    schema = CHANNEL["messages"][event_type]["payload"] | {"components": DOCUMENT["components"]}
    return jsonschema_rs.Draft7Validator(schema, validate_formats=True)


def check(message):
    """The document lets consumers meet new members. Here, one that it does not name is a fault."""
    event = message["data"]
    _validator(event["type"]).validate(message)
    own = CHANNEL["messages"][event["type"]]["payload"]["allOf"][1]["properties"]["data"]["properties"]
    payload = _SCHEMAS[own["payload"]["$ref"].rpartition("/")[2]]
    outer = _SCHEMAS["CloudEvent"]["properties"]
    assert message.keys() <= outer.keys()
    assert event.keys() <= outer["data"]["properties"].keys()
    assert event["payload"].keys() <= {*payload["properties"], "x-omitted"}, event
