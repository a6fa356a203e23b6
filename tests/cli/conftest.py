"""The command line runs in the test's own process. Those that need an engine share one `flowkeel dev`."""

import os
import secrets

import pytest
import structlog

from flowkeel.cli.main import main
from flowkeel.sdk import BlockingClient
from tests.cli.support import NODES, TRIP, Outcome
from tests.support.cluster import FLOWKEEL, Process
from tests.support.servers import free_port


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("FLOWKEEL_") or name == "FORCE_COLOR"]:
        monkeypatch.delenv(name)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Outcome(ended.value.code, *capsys.readouterr())

    yield run
    structlog.reset_defaults()


@pytest.fixture(scope="package")
def engine(tmp_path_factory, nats_server):
    """With authentication on. Its worker serves the default tenant."""
    address, token = f"127.0.0.1:{free_port()}", secrets.token_hex(24)
    command = [*FLOWKEEL, "dev", "--listen", address, "--http", "", "--nats", nats_server.start().url]
    command += ["--nodes", NODES, "--nodes", TRIP / "nodes.py"]
    folder = tmp_path_factory.mktemp("engine")
    with Process("dev", command, folder, {"FLOWKEEL_SERVICE_TOKEN": token}, address) as process:
        process.token, process.folder = token, folder
        with BlockingClient(address, api_key=token) as client:
            scopes = ["read", "run", "author", "worker", "approve", "operate"]
            process.key = client.create_key("default", "ops-1", scopes).secret
        yield process


@pytest.fixture
def remote(cli, engine, monkeypatch):
    """`cli`, pointed at the shared engine through the variables."""
    monkeypatch.setenv("FLOWKEEL_ADDRESS", engine.address)
    monkeypatch.setenv("FLOWKEEL_API_KEY", engine.key)
    return cli


@pytest.fixture
def client(engine):
    with BlockingClient(engine.address, api_key=engine.key) as opened:
        yield opened
