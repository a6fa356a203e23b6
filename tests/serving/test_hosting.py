"""`flowkeel serve` and `flowkeel dev`, as an operator runs them."""

import asyncio
import dataclasses
import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import nats
import psutil
import pytest

from flowkeel.cli.main import load_command
from flowkeel.cli.serving.options import SchedulerOptions
from flowkeel.model.errors import FlowkeelError
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.sdk import Client, Tls
from tests.serving.rig import health
from tests.support.cluster import FLOWKEEL, ORDER, Cluster, Process, clean_environment
from tests.support.servers import free_port

DEFINITIONS = [ORDER / "order.yaml", ORDER / "shipment.yaml"]
MEMORY = "--database=sqlite://:memory:"
ANY_PORT = "--listen=127.0.0.1:0"


def refusal(*arguments, cwd):
    done = subprocess.run(
        [*FLOWKEEL, *arguments], capture_output=True, text=True, cwd=cwd, env=clean_environment(), timeout=60
    )
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    [line] = done.stderr.splitlines()
    return line


def test_a_port_in_use_gives_one_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        line = refusal("serve", "scheduler", MEMORY, "--listen", address, cwd=tmp_path)
    assert f"cannot listen on {address}: the port is already in use" in line


def test_an_unreachable_database_gives_one_message_without_its_password(tmp_path):
    place = f"127.0.0.1:{free_port()}"
    line = refusal(
        "serve", "planner", ANY_PORT, f"--database=postgresql://me:hunter2@{place}/x", cwd=tmp_path
    )
    assert place in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["serve", "compensation", "--listen=0.0.0.0:0"], "beyond loopback and authentication is off"),
        (["serve", "compensation", ANY_PORT, "--service-token=short"], "at least 32"),
        (["serve", "compensation", ANY_PORT, f"--tls-cert={__file__}"], "both --tls-cert and --tls-key"),
        (["serve", "scheduler", MEMORY, ANY_PORT, "--advertise=0.0.0.0:1"], "--advertise"),
        (["dev", ANY_PORT, "--retention=soon"], "--retention: expected a duration"),
        (["dev", ANY_PORT, "--nodes=absent.py"], "absent.py: expected a Python file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_settings_give_one_message(arguments, expected, tmp_path):
    assert expected in refusal(*arguments, cwd=tmp_path)


def test_every_setting_has_an_option_and_every_option_is_in_the_manual():
    derived = {"planner", "compensation", "peer", "limits", "authentication_required", "retention_ms"}
    settings = [field for field in dataclasses.fields(SchedulerSettings) if field.name not in derived]
    assert {field.name for field in settings} <= {
        field.name for field in dataclasses.fields(SchedulerOptions)
    }

    manual = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    for field in settings:
        assert f"| `--{field.name.replace('_', '-')}` | {field.default} |" in manual
    for command in [load_command("dev"), *load_command("serve").commands.values()]:
        for option in command.params:
            assert option.envvar == "FLOWKEEL_" + option.name.upper()
            assert f"`{option.opts[0]}`" in manual


def dev(directory, **environment):
    address = f"127.0.0.1:{free_port()}"
    command = [*FLOWKEEL, "dev", "--listen", address, "--http=127.0.0.1:0", "--nodes", ORDER / "nodes.py"]
    return Process("dev", command, directory, environment, address)


async def test_dev_publishes_to_its_own_nats_and_keeps_runs_over_a_kill(tmp_path):
    with dev(tmp_path, PATH=f"{os.environ['PATH']}:/usr/sbin") as first:
        async with (
            await nats.connect(re.search(r"nats://[\d.:]+", first.log)[0]) as bus,
            Client(first.address) as client,
        ):
            endings = await bus.subscribe("flowkeel.default.order.run.completed")
            await bus.flush()
            await client.register(*DEFINITIONS)
            result = await client.run("order")
            assert result.run_id in (await endings.next_msg(30)).data.decode()
        assert "in use" in refusal("dev", ANY_PORT, cwd=tmp_path)
        [server] = [child for child in psutil.Process(first.pid).children() if child.name() == "nats-server"]
    await asyncio.to_thread(server.wait, 30)

    only_a_shell = tmp_path / "bin"
    only_a_shell.mkdir()
    (only_a_shell / "sh").symlink_to("/bin/sh")
    with dev(tmp_path, PATH=only_a_shell, FLOWKEEL_LIMIT_VALUE_BYTES=1000) as second:
        assert "stay in this process" in second.log
        async with Client(second.address) as client:
            assert (await client.result(result.run_id)).status == "completed"
            with pytest.raises(FlowkeelError, match="value_bytes is 1000"):
                await client.run("order", {"sku": "s" * 2000})
        assert "no-such-flow" in refusal("start", "no-such-flow", "--address", second.address, cwd=tmp_path)
        assert second.terminate() == 0


async def test_four_processes_with_keys_and_mutual_tls_start_in_any_order_and_stop_cleanly(
    postgres_url, nats_url
):
    cluster = Cluster(postgres_url, nats_url, nodes=[ORDER / "nodes.py"], authentication=True, tls=True)
    cluster.scheduler.start()  # before the two that it depends on
    with cluster:
        async with cluster.client() as admin:
            key = await admin.create_key("default", "ops-1", ["author", "run", "read"])
        async with cluster.client(api_key=key.secret) as client:
            await client.register(*DEFINITIONS)
            undone = await client.run("order", {"address": "nowhere"})
        assert (undone.status, undone.compensation_status) == ("failed", "completed")

        async with Client(
            cluster.address, api_key=key.secret, tls=Tls(cluster.tls.ca), connect_timeout_s=0
        ) as bare:
            with pytest.raises(FlowkeelError) as caught:
                await bare.who_am_i()
        assert caught.value.code == "service_unavailable"

        assert [process.terminate() for process in reversed(cluster.processes)] == [0, 0, 0, 0]
        for service in (cluster.planner, cluster.scheduler, cluster.compensation):
            lines = [json.loads(line) for line in service.log.splitlines()]
            assert lines[-1]["event"] == "stopped"
            assert [line for line in lines if line["level"] == "error"] == []
            assert cluster.token not in service.log
            assert key.secret not in service.log


async def test_sigterm_shows_in_health_during_the_delay_and_a_second_one_ends_it(tmp_path):
    probes = f"127.0.0.1:{free_port()}"
    command = [*FLOWKEEL, "serve", "compensation", ANY_PORT, "--health-listen", probes]
    with Process("compensation", command, tmp_path, {"FLOWKEEL_SHUTDOWN_DELAY_MS": 600_000}) as service:
        assert await health(probes) == "SERVING"
        service.terminate(wait=False)
        service.wait_for("stopping")
        assert (await health(probes), await health(probes, "liveness")) == ("NOT_SERVING", "SERVING")
        assert service.terminate() == 128 + signal.SIGTERM


def test_sigterm_ends_a_start_that_waits_for_the_database(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        database = f"--database=postgresql://me@127.0.0.1:{silent.getsockname()[1]}/x"
        planner = Process("planner", [*FLOWKEEL, "serve", "planner", ANY_PORT, database], tmp_path)
        planner.start(wait=False)
        with silent.accept()[0]:
            assert planner.terminate() == 0
    assert [json.loads(line)["event"] for line in planner.log.splitlines()] == ["stopped"]
