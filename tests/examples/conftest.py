from pathlib import Path

import pytest

from tests.cli.conftest import cli as cli

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(flowkeel, tmp_path, monkeypatch):
    """Registers the example of that name."""
    monkeypatch.chdir(tmp_path)
    return lambda name: flowkeel.register(
        EXAMPLES / name / f"{name}.yaml", nodes=EXAMPLES / name / "nodes.py"
    )
