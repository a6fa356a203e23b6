"""Each Deployment as local processes from the wheel, with orders going through them."""

import itertools
import json
import secrets
import ssl
import threading
import urllib.error
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from flowkeel.sdk import BlockingClient, FlowkeelError, Tls
from tests.deploy.backends import configured_nats
from tests.deploy.control_plane import FULL, TRIAL, Release
from tests.deploy.kubelet import Kubelet, variables_of
from tests.deploy.network import wait_until
from tests.deploy.shop import DEFINITIONS, NODE_FILES, documented, ship_one_and_undo_one, stream_of
from tests.deploy.terminal import Terminal, commands_in
from tests.support.servers import Nats

SERVICES = ("planner", "compensation", "scheduler", "scheduler", "gateway")
WORKER = {"apiKeySecret": "orders-key", "configMap": "order-nodes", "files": ["nodes.py"]}


def values(**given):
    return "--set-json", json.dumps(given)


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.db"


@pytest.fixture
def books(ledger):
    """Values that give every worker the one ledger."""
    return values(common={"env": {"ORDER_LEDGER": str(ledger)}})


@contextmanager
def trial(release, directory, programs, backends, monkeypatch):
    objects = release.get()
    servers = {
        name.removeprefix("flowkeel-"): variables_of(
            each["spec"]["template"]["spec"]["containers"][0], objects
        )
        for name, each in objects["StatefulSet"].items()
    }
    backends.create_as_the_image_does(servers["postgresql"])
    for name, value in servers["nats"].items():
        monkeypatch.setenv(name, value)
    with configured_nats(objects["ConfigMap"]["flowkeel-nats"]["data"]["nats.conf"], directory) as nats:
        # Its volume's size, however much of that is free.
        assert "Max Storage:     4.00 GB" in (nats.directory / "log").read_text()
        outside = {
            f"flowkeel-postgresql.{release.namespace}.svc:5432": backends.postgres.port,
            f"flowkeel-nats.{release.namespace}.svc:4222": nats.port,
        }
        with Kubelet(release, directory, programs, outside) as kubelet:
            yield kubelet, {"servers": nats.url, "user": "flowkeel", "password": servers["nats"]["PASSWORD"]}


def http_status(kubelet, run_id, key, ca=None):
    context = ssl.create_default_context(cafile=ca)
    origin = kubelet.address("gateway").replace(
        "127.0.0.1", "https://localhost" if ca else "http://127.0.0.1"
    )
    url = f"{origin}/runs/{urllib.parse.quote(run_id, safe='')}"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {key}"} if key else {})
    try:
        with urllib.request.urlopen(request, timeout=30, context=context) as response:
            return json.load(response)["status"]
    except urllib.error.HTTPError as refusal:
        return refusal.code


def check_the_deployment(kubelet, key, ledger, nats, tls=None):
    """Through each scheduler's own address, so that they must relay to one another, and then the gateway."""
    schedulers = [f"127.0.0.1:{pod.port('grpc')}" for pod in kubelet.of("scheduler")]
    with BlockingClient(kubelet.address("scheduler"), api_key=key, tls=tls) as client:
        client.register(*DEFINITIONS)
    for address in schedulers:
        with BlockingClient(address, api_key=key, tls=tls) as client:
            run_id = ship_one_and_undo_one(client, ledger, address)
            for number in range(16):
                assert client.run("order", idempotency_key=f"shared-{number}").status == "completed"
    with (
        BlockingClient(schedulers[0], api_key="", tls=tls) as client,
        pytest.raises(FlowkeelError) as refused,
    ):
        client.start("order")
    assert refused.value.code == "unauthenticated"

    ca = tls and tls.ca
    assert (http_status(kubelet, run_id, key, ca), http_status(kubelet, run_id, None, ca)) == (
        "completed",
        401,
    )
    wait_until(lambda: run_id in stream_of(**nats), lambda: "the run's events never reached NATS")
    for pod in kubelet.pods:
        assert "flowkeel_" in pod.fetch("http", "metrics", "/metrics")


def test_the_manuals_trial_runs_an_order(api, programs, backends, tmp_path, monkeypatch, books):
    release = Release(api, *TRIAL, *books, namespace="flowkeel")
    release.helm("install")
    add_worker, run_order = documented("kubernetes.md", "Workers")

    with trial(release, tmp_path, programs, backends, monkeypatch) as (kubelet, _):
        kubelet.start(*set(SERVICES))
        terminal = Terminal(kubelet)
        assert "admin" in terminal.run(*documented("kubernetes.md", "The first key"))
        terminal.run(add_worker)
        kubelet.start("worker-orders")

        assert "order completed" in terminal.run(run_order)


def test_generated_certificates_serve_mutual_tls_without_naming_an_address(
    api, programs, backends, tmp_path, monkeypatch, ledger, books
):
    release = Release(
        api, *TRIAL, *books, *values(tls={"enabled": True, "mutual": True}, workers={"orders": WORKER})
    )
    notes = release.helm("install")
    release.add("ConfigMap", {"order-nodes": NODE_FILES})

    with trial(release, tmp_path, programs, backends, monkeypatch) as (kubelet, nats):
        kubelet.start(*SERVICES)
        terminal = Terminal(kubelet)
        terminal.run(commands_in(notes))
        kubelet.start("worker-orders")
        key, name = terminal.variables["FLOWKEEL_API_KEY"], terminal.variables["FLOWKEEL_TLS_SERVER_NAME"]
        tls = Tls(*(terminal.directory / file for file in ("ca.crt", "tls.crt", "tls.key")), name)

        check_the_deployment(kubelet, key, ledger, nats, tls)

        anonymous = Tls(tls.ca, server_name=name)
        with (
            BlockingClient(
                kubelet.address("scheduler"), api_key=key, tls=anonymous, connect_timeout_s=0
            ) as client,
            pytest.raises(FlowkeelError, match="no Flowkeel server answered"),
        ):
            client.who_am_i()


def test_the_full_values_run_on_existing_secrets(api, programs, backends, tmp_path, ledger, books):
    tls = backends.tls
    release = Release(
        api,
        *FULL,
        *books,
        "--set",
        "tls.serverName=localhost,nats.stream.replicas=1,nats.stream.maxBytes=9000000",
    )
    notes = release.helm("install")
    files = {
        "ca.crt": tls.ca.read_text(),
        "tls.crt": tls.certificate.read_text(),
        "tls.key": tls.key.read_text(),
    }
    account = {"user": "scheduler", "password": secrets.token_hex()}
    release.add(
        "Secret",
        dict.fromkeys(
            ["postgresql-ca", "nats-tls", "flowkeel-certificate", "flowkeel-worker-certificate"], files
        )
        | {
            "flowkeel-database": {
                "url": backends.create_database("every_option", "owner", secrets.token_hex())
            },
            "flowkeel-nats": account,
            "flowkeel-token": {"token": secrets.token_hex()},
        },
    )
    release.add("ConfigMap", {"order-nodes": NODE_FILES})
    secured = ["--tlsverify", "--tlscert", tls.certificate, "--tlskey", tls.key, "--tlscacert", tls.ca]
    context = ssl.create_default_context(cafile=tls.ca)
    context.load_cert_chain(tls.certificate, tls.key)

    with (
        Nats(*secured, "--user", account["user"], "--pass", account["password"]) as nats,
        Kubelet(release, tmp_path, programs, {"nats.messaging.svc:4222": nats.port}) as kubelet,
    ):
        kubelet.start(*SERVICES)
        terminal = Terminal(kubelet)
        for name in ("tls.crt", "tls.key"):
            (terminal.directory / name).write_text(files[name])
        terminal.run(commands_in(notes.partition("1. Wait")[2]))
        kubelet.start("worker-orders", "worker-http")

        listener = {"servers": nats.url, "tls": context, **account}
        check_the_deployment(kubelet, terminal.variables["FLOWKEEL_API_KEY"], ledger, listener, tls)


def test_orders_go_on_while_an_upgrade_replaces_every_pod(
    api, programs, backends, nats_url, tmp_path, ledger, books
):
    release = Release(api, *books, "--set", "common.drainSeconds=2", *values(workers={"orders": WORKER}))
    notes = release.helm("install")
    url = backends.create_database("defaults", "shop", secrets.token_hex())
    release.add("Secret", {"flowkeel-database": {"url": url + "\n"}})  # as from a file
    release.add("ConfigMap", {"order-nodes": NODE_FILES})
    replaced = threading.Event()

    def keep_ordering(address, key):
        with BlockingClient(address, api_key=key) as client:
            for number in itertools.count(1):
                last = replaced.wait(0.1)
                ship_one_and_undo_one(client, ledger, number)
                if last:
                    break
        return number

    with Kubelet(release, tmp_path, programs, {"nats:4222": int(nats_url.rpartition(":")[2])}) as kubelet:
        kubelet.start(*SERVICES)
        terminal = Terminal(kubelet)
        terminal.run(commands_in(notes.partition("1. Wait")[2]))
        kubelet.start("worker-orders")
        key = terminal.variables["FLOWKEEL_API_KEY"]
        check_the_deployment(kubelet, key, ledger, {"servers": nats_url})

        with ThreadPoolExecutor() as pool:
            ordering = pool.submit(keep_ordering, kubelet.address("scheduler"), key)
            try:
                release.helm("upgrade", "--set", "image.tag=next")
                old = list(kubelet.pods)
                kubelet.start(*set(SERVICES), "worker-orders")
                statuses = list(pool.map(lambda pod: pod.delete(), old))
            finally:
                replaced.set()

        assert statuses == [0] * len(old)
        assert ordering.result() > 1
