"""The backup and restore of docs/operations.md, with its own commands, and what it says follows."""

import secrets

import pytest

from flowkeel.sdk import FlowkeelError
from tests.deploy.network import wait_until
from tests.deploy.shop import documented, on_nats, shell, stream_of
from tests.processes.sagas import all_events, assert_one_whole_log, order, until
from tests.support.cluster import Cluster
from tests.support.downstream import NODES, Downstream


def start_and_hold(client, downstream, action):
    hold = downstream.hold(action)
    run_id = client.start("order").run_id
    hold.wait()
    return run_id, hold


def streamed(nats_url):
    return {
        run_id: {event["sequence"]: event["type"] for event in events}
        for run_id, events in stream_of(servers=nats_url).items()
    }


def test_a_restore_carries_runs_on_and_repeats_no_effect(programs, backends, nats_url, tmp_path):
    [back_up] = documented("operations.md", "Backup")
    restore, _, republish, cancel, waive = documented("operations.md", "Restore")
    old, new = (backends.create_database(name, name, secrets.token_hex()) for name in ("lost", "restored"))

    with Downstream() as downstream:
        options = {"authentication": True, "environment": downstream.environment}
        with (
            Cluster(old, nats_url, nodes=[NODES], **options) as cluster,
            cluster.client(blocking=True) as client,
        ):
            key = client.create_key("default", "shop", ["run", "read"])
            client.register(order())
            finished = client.run("order").run_id
            live, live_hold = start_and_hold(client, downstream, "charge")
            undone, undone_hold = start_and_hold(client, downstream, "charge")

            shell(back_up, tmp_path, FLOWKEEL_DATABASE=old)

            live_hold.release.set()
            assert client.result(live).status == "completed"
            later = client.run("order", idempotency_key="later").run_id
            downstream.script("ship", "declined")
            undone_hold.release.set()
            assert client.result(undone).compensation_status == "completed"
            client.revoke_key(key.key.key_id)
        effects = downstream.actions()
        assert [effects.count(action) for action in ("charge", "ship", "refund")] == [4, 3, 1]

        shell(restore, tmp_path, FLOWKEEL_DATABASE=new)
        on_nats(lambda jetstream: jetstream.delete_stream("FLOWKEEL"), servers=nats_url)

        # With a new service token, and a key that the backup does not know to be revoked.
        with (
            Cluster(new, nats_url, **options) as cluster,
            cluster.client(blocking=True, api_key=key.secret) as client,
        ):
            access = {"FLOWKEEL_ADDRESS": cluster.address, "FLOWKEEL_SERVICE_TOKEN": cluster.token}
            shell(republish, tmp_path, programs, FLOWKEEL_DATABASE=new, **access)
            assert (client.get_run(finished).status, client.get_run(live).status) == ("completed", "running")
            with pytest.raises(FlowkeelError, match="no run"):
                client.get_run(later)
            shell(cancel, tmp_path, programs, RUN=undone, **access)
            until(client, undone, lambda run: run.compensation_status != "none")
            shell(waive, tmp_path, programs, RUN=undone, **access)

            cluster.add_worker(NODES)

            assert (client.result(live).status, client.result(undone).status) == ("completed", "cancelled")
            assert client.run("order", idempotency_key="later").run_id == later
            assert len(downstream.asked("ship")) == 4 + 2
            assert downstream.actions() == effects
            logs = {}
            for run_id in (finished, live, later, undone):
                assert_one_whole_log(client, run_id)
                logs[run_id] = {event.sequence: event.type for event in all_events(client, run_id)}
            wait_until(lambda: streamed(nats_url) == logs, lambda: streamed(nats_url))
