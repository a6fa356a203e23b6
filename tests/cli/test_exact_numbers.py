"""A price keeps its scale from the command line, through gRPC and the log, and back."""

from decimal import Decimal
from pathlib import Path

import pytest

from flowkeel.sdk import BlockingClient

DEFINITION = """
id: priced
variables:
  - {name: price, type: number}
  - {name: fee, type: number, defaultValue: 0.50}
nodes:
  - id: bill
    typeId: core.transform
    config:
      expression: >-
        {"total": inputs.price * 3 + inputs.fee, "cents": int(inputs.price * 100), "tiny": 0.001 * 0.0001}
"""
BILL = '{"cents":1990,"tiny":0.0000001,"total":60.20}'


@pytest.fixture
def definition(cli):
    Path("priced.yaml").write_text(DEFINITION)
    return "priced.yaml"


@pytest.mark.parametrize("options", [[], ["--json"]], ids=["text", "events"])
def test_a_local_run_shows_the_scale(cli, definition, options):
    outcome = cli("run", definition, "--input", '{"price": 19.90}', *options)
    assert BILL in outcome.out


def test_a_client_reads_floats_unless_it_asks_for_decimals(remote, engine, client, definition):
    assert remote("register", definition).status == 0
    result = client.run("priced", {"price": Decimal("19.90")})
    assert "'total': 60.2}" in repr(result.outputs)
    with BlockingClient(engine.address, api_key=engine.key, decimals=True) as exact:
        assert "'total': Decimal('60.20')}" in repr(exact.get_run(result.run_id).result.outputs)
    assert BILL in remote("runs", "show", result.run_id).out
    assert "defaultValue: 0.50" in remote("workflows", "show", "priced").out
