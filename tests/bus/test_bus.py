import asyncio
import json

import pytest
from structlog.testing import capture_logs

from flowkeel.bus.open import BusSettings, open_bus
from flowkeel.model.errors import FlowkeelError
from tests.support.certificates import issue_certificates
from tests.support.servers import Nats, free_port


@pytest.mark.parametrize("kind", ["nats", "in-process"])
async def test_a_watcher_hears_each_ending_of_its_workflow_once(rig, kind):
    watching = await rig.bus() if kind == "nats" else await rig.bus(url=None)
    publishing = await rig.bus() if kind == "nats" else watching
    heard = asyncio.Queue()
    await asyncio.gather(*(watching.watch_endings("t", "order", heard.put_nowait) for _ in range(3)))
    row = rig.writer.row
    await publishing.publish(
        [
            row("t/live", "run.started", "node.completed", "run.paused"),
            row("other/a", "run.completed"),
            row("t/ship", "run.completed", workflow_id="ship"),
            *(
                row(f"t/{ending}", "run.started", f"run.{ending}")
                for ending in ("completed", "failed", "cancelled")
            ),
        ]
    )
    assert [await heard.get() for _ in range(3)] == ["t/completed", "t/failed", "t/cancelled"]


async def test_watches_outlive_the_connection(rig, nats_server):
    bus, heard, back = await rig.bus(), asyncio.Queue(), asyncio.Event()
    bus.on_reconnect(back.set)
    await bus.watch_endings("t", "before", heard.put_nowait)
    nats_server.kill()
    await bus.watch_endings("t", "during", heard.put_nowait)
    nats_server.start()
    await back.wait()
    await bus.publish(
        [rig.writer.row(f"t/{name}", "run.failed", workflow_id=name) for name in ("before", "during")]
    )
    assert {await heard.get(), await heard.get()} == {"t/before", "t/during"}


async def test_it_moves_on_to_a_server_that_answers(rig):
    bus = await rig.bus(url=f"nats://127.0.0.1:{free_port()}, {rig.url}")
    await bus.publish([rig.writer.row("t/a", "run.started")])
    assert await rig.sequences() == {"t/a": [0]}


async def test_a_server_with_tls_a_password_and_a_small_payload_limit(rig, tmp_path):
    issue_certificates(tmp_path)
    ca, cert, key = (tmp_path / name for name in ("ca.pem", "service.pem", "service.key"))
    config = tmp_path / "nats.conf"
    tls = f'cert_file: "{cert}", key_file: "{key}", ca_file: "{ca}", verify: true'
    config.write_text(f"max_payload: 8192\ntls {{{tls}}}")
    with Nats("--config", config, "--user", "app", "--pass", "s3cret") as server, capture_logs() as logs:
        access = {"url": server.url, "user": "app", "tls_ca": ca, "tls_cert": cert, "tls_key": key}
        assert not (await rig.bus(**access, password="s3cret-but-wrong")).connected
        assert "Authorization" in str(logs)
        assert not (await rig.bus(**access | {"tls_ca": None}, password="s3cret")).connected
        bus = await rig.bus(**access, password="s3cret")
        assert (
            await bus.publish([rig.writer.row("t/a", "run.completed", payload={"outputs": "x" * 8000})]) == 1
        )
    assert "s3cret" not in str(logs)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"url": "http://app:s3cret@127.0.0.1"}, "expected NATS URLs"),
        ({"url": "nats://app:s3cret@127.0.0.1:99999"}, "expected NATS URLs"),
        ({"tls_ca": "absent.pem"}, "PEM files"),
        ({"credentials_file": "absent.creds"}, "credentials file"),
    ],
)
async def test_settings_that_cannot_work_are_refused(nats_server, tmp_path, settings, cause):
    settings = {name: value if name == "url" else tmp_path / value for name, value in settings.items()}
    with pytest.raises(FlowkeelError, match=cause) as caught:
        await open_bus(BusSettings(**{"url": nats_server.url, **settings}))
    assert "s3cret" not in caught.value.message


async def test_lowering_the_servers_max_payload_stalls_nothing(rig, tmp_path):
    config = tmp_path / "nats.conf"
    config.write_text("max_payload: 1MB")
    with Nats("--config", config) as server:
        rig.url = server.url
        bus = await rig.bus()
        config.write_text(f'max_payload: 4096, jetstream {{store_dir: "{server.directory}"}}')
        await asyncio.to_thread(server.reload)
        outputs = (1, "x" * 8000, 2)
        await bus.publish([rig.writer.row("t/a", "node.completed", payload={"outputs": x}) for x in outputs])
        payloads = [json.loads(message.data)["data"]["payload"] for message in await rig.messages()]
    assert payloads == [{"outputs": 1}, {"x-omitted": ["outputs"]}, {"outputs": 2}]


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [(b"node.started", b"node started"), (b"node.started", b"node\xff"), (b"1700000000123", b"9" * 18)],
)
async def test_a_damaged_row_is_logged_and_holds_up_no_other(rig, sound, damaged):
    rows = [rig.writer.row(run_id, "node.started") for run_id in ("t/damaged", "t/sound")]
    rows[0].data = rows[0].data.replace(sound, damaged)
    bus = await rig.bus()
    with capture_logs() as logs:
        await bus.publish(rows)
    assert [line["run_id"] for line in logs] == ["t/damaged"]
    assert await rig.sequences() == {"t/sound": [0]}
