"""The compose file's Flowkeel services as local processes, with the commands of docs/docker.md."""

import re
import urllib.request
from contextlib import ExitStack

import yaml

from flowkeel.sdk import BlockingClient
from tests.deploy.backends import configured_nats
from tests.deploy.control_plane import ROOT
from tests.deploy.network import readdress, wait_until
from tests.deploy.shop import DEFINITIONS, documented, shell, ship_one_and_undo_one, stream_of
from tests.support.cluster import ORDER, Process
from tests.support.servers import free_port


def test_the_composed_services_run_orders(programs, backends, tmp_path):
    make_secrets, start, _ = documented("docker.md", "Compose")
    shell(make_secrets, tmp_path)
    secrets = dict(line.split("=") for line in (tmp_path / ".env").read_text().split())
    text = re.sub(
        r"\$\{(\w+):\?[^}]*\}", lambda found: secrets[found[1]], (ROOT / "compose.yaml").read_text()
    )
    composed = yaml.safe_load(text)
    built = {name: service for name, service in composed["services"].items() if "build" in service}
    backends.create_as_the_image_does(composed["services"]["postgresql"]["environment"])
    flowkeel, ledger = programs / "flowkeel", tmp_path / "ledger.db"

    with ExitStack() as stack:
        nats = stack.enter_context(configured_nats(composed["configs"]["nats"]["content"], tmp_path))
        ports = {"postgresql:5432": backends.postgres.port, "nats:4222": nats.port}
        for name, service in built.items():
            listen = service["environment"]["FLOWKEEL_LISTEN"]
            ports[listen] = ports[listen.replace("0.0.0.0", name)] = free_port()
        processes = {}
        for name, service in built.items():
            environment = {
                variable: readdress(value, ports) for variable, value in service["environment"].items()
            }
            processes[name] = Process(name, [flowkeel, *service["command"]], tmp_path, environment)
            stack.callback(processes[name].start(wait=False).kill)
        for process in processes.values():
            process.wait_until_ready()
        address = readdress("scheduler:7470", ports)
        inside = processes["scheduler"].environment | {"FLOWKEEL_ADDRESS": address}
        del inside["PATH"]
        shell(" ".join(built["scheduler"]["healthcheck"]["test"][1:]), tmp_path, programs, **inside)
        key = shell(re.search(r"flowkeel keys create [^)]*", start)[0], tmp_path, programs, **inside).strip()
        variables = {"FLOWKEEL_ADDRESS": address, "FLOWKEEL_API_KEY": key, "ORDER_LEDGER": ledger}
        stack.enter_context(
            Process("worker", [flowkeel, "worker", ORDER / "nodes.py"], tmp_path, variables, ready="serving")
        )

        with BlockingClient(address, api_key=key) as client:
            client.register(*DEFINITIONS)
            run_id = ship_one_and_undo_one(client, ledger)

        account = {"servers": nats.url, "user": "flowkeel", "password": secrets["NATS_PASSWORD"]}
        wait_until(lambda: run_id in stream_of(**account), lambda: processes["scheduler"].log)
        with urllib.request.urlopen(readdress("http://gateway:7480/readyz", ports)) as response:
            assert response.status == 200
