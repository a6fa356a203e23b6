"""FlowDrop's public parameter cases, read in place. Run it by name, with FIXTURES set to their parent."""

import os
from pathlib import Path

import msgspec
import pytest

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.node_types import NodeType
from flowkeel.model.parameters import DYNAMIC_KEY, SKIP, Resolver
from flowkeel.model.values import decode, json_equal

CASES = sorted(Path(os.environ.get("FIXTURES", ""), "flowdrop").glob("*.json"))
ERRORS = {"flowkeel.missing_parameter": "missing-parameter", "flowkeel.invalid_parameter": "validation"}


def outcome_of(given):
    node_type = msgspec.convert({"typeId": "case", "parameters": given["parameters"]}, NodeType)
    config = given.get("config", {}) | {DYNAMIC_KEY: given.get("dynamicParameters", [])}
    try:
        resolved = Resolver(node_type, config).resolve(given.get("inputs", {}))
    except FlowkeelError as error:
        return {"failed": sorted_lists({"error": ERRORS[error.code], **error.details})}
    return {"skipped": True} if resolved is SKIP else {"resolved": resolved}


def sorted_lists(failure):
    if isinstance(failure, dict):
        return {key: sorted_lists(member) for key, member in failure.items()}
    return sorted(failure) if isinstance(failure, list) else failure


def test_there_are_cases():
    assert CASES, "expected FIXTURES to name a directory that holds flowdrop/*.json"


@pytest.mark.parametrize("path", CASES, ids=[path.stem for path in CASES])
def test_case(path):
    case = decode(path.read_bytes())
    assert case["operation"] == "resolve-parameters"
    expected = sorted_lists(case["expect"]) if "failed" in case["expect"] else case["expect"]
    outcome = outcome_of(case["given"])
    assert json_equal(outcome, expected), outcome
