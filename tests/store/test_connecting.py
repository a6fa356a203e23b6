"""URLs, hosts, roles and poolers, as people have them."""

import asyncio
import shutil
import socket
import subprocess

import pytest
from structlog.testing import capture_logs

from flowkeel.model.errors import FlowkeelError
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.migrations import FORMAT_VERSION
from flowkeel.store.open import open_store
from flowkeel.store.postgres_hosts import Hosts
from flowkeel.store.postgres_url import read_url
from tests.store.saved.cases import until
from tests.store.writer import Writer, run_row
from tests.support.certificates import issue_certificates
from tests.support.cluster import FLOWKEEL
from tests.support.links import Link
from tests.support.postgres_servers import PgBouncer
from tests.support.servers import Postgres, free_port

TABLES = "SELECT DISTINCT schemaname FROM pg_tables WHERE schemaname IN ('public', 'flowkeel')"


async def use(url, sql="SELECT 1"):
    """Write a run and read it back. Returns what `sql` gives in a session of the store."""
    store = await open_store(url)
    try:
        writer = await Writer.of(store)
        await writer.start(run_row("t/a"))
        assert list(await store.runs.rows(["t/a"])) == ["t/a"]
        return (await store.database.general.fetch(sql))[0][0]
    finally:
        await store.close()


async def test_options_that_psql_takes_are_taken(postgres, postgres_url):
    url = postgres_url + (
        "?connect_timeout=10&channel_binding=prefer&keepalives=1&keepalives_idle=31&keepalives_interval=5"
        "&keepalives_count=3&tcp_user_timeout=9000&gssencmode=disable&sslcompression=0&sslsni=1"
        "&client_encoding=LATIN1&application_name=me@shop&fallback_application_name=shop&hostaddr=127.0.0.1"
        "&target_session_attrs=read-write&options=-c%20work_mem%3D7MB%20-c%20search_path%3Dpublic"
    )
    assert postgres.execute("SELECT 1", url) == "1"
    assert await use(url, "SHOW work_mem") == "7MB"
    assert postgres.execute(TABLES, postgres_url) == "flowkeel"
    connection = await Hosts(read_url(url)).connect()
    raw = connection._transport.get_extra_info("socket")
    assert raw.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT) == 3
    connection.terminate()


async def test_a_service_file_names_the_database(postgres, postgres_url, tmp_path, monkeypatch):
    name = postgres_url.rpartition("/")[2]
    address = f"host=127.0.0.1\nport={postgres.port}\nuser=postgres\ndbname={name}\nconnect_timeout=3\n"
    (tmp_path / "services").write_text(f"[shop]\n{address}[strict]\n{address}gssencmode=require\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    assert await use("postgresql://?service=shop", "SELECT current_database()") == name
    with pytest.raises(FlowkeelError, match="gssencmode=require"):
        await open_store("postgresql://?service=strict")


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("channel_binding=require", "SSL|No such file"),
        ("channel_binding=require&sslmode=disable", "needs TLS"),
        ("channel_binding=required", "is not disable, prefer or require"),
        ("requiressl=1&sslmode=prefer", "SSL"),
        ("ssl=require", "use sslmode"),
        ("sslmode=always", "must be one of"),
        ("gssencmode=require", "gssencmode=require"),
        ("require_auth=scram-sha-256", "require_auth"),
        ("requirepeer=postgres", "requirepeer"),
        ("sslcrldir=lists", "sslcrl"),
        ("target_session_attrs=standby", "since Flowkeel writes"),
        ("connect_timeout=soon", "not a whole number"),
    ],
)
async def test_an_option_that_is_not_met_is_refused(postgres, option, cause):
    with pytest.raises(FlowkeelError, match=cause):
        await open_store(f"{postgres.url()}?{option}")


async def test_a_variable_that_asks_for_security_counts_too(postgres, monkeypatch):
    monkeypatch.setenv("PGREQUIREAUTH", "scram-sha-256")
    with pytest.raises(FlowkeelError, match="require_auth"):
        await open_store(postgres.url())


async def test_channel_binding_is_met_by_a_verified_certificate(tmp_path, monkeypatch):
    server = Postgres(ssl="on", ssl_cert_file="../service.pem", ssl_key_file="../service.key")
    tls = issue_certificates(server.directory)
    if server.user:
        shutil.chown(tls.key, server.user)
    with server:
        url = f"{server.url()}?sslmode=require&channel_binding=require"
        with pytest.raises(FlowkeelError, match="certificate was refused"):
            await open_store(f"{url}&sslrootcert={issue_certificates(tmp_path).ca}")
        monkeypatch.setenv("SSL_CERT_FILE", str(tls.ca))
        assert await use(url, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")


async def test_silent_and_absent_hosts_are_passed_over(postgres, postgres_url):
    direct = f"127.0.0.1:{postgres.port}"
    with Link(direct) as silent:
        silent.silence()
        await use(postgres_url.replace(direct, f"{silent.address},127.0.0.1:{free_port()},{direct}"))
        nobody = postgres_url.replace(direct, f"{silent.address},127.0.0.1:{free_port()}")
        with pytest.raises(StoreUnavailable, match=f"{silent.address}: it did not answer in time"):
            await open_store(f"{nobody}?connect_timeout=1")


async def test_a_role_with_rights_to_the_data_alone_starts_once_the_owner_has_migrated(
    postgres, postgres_url
):
    role = f"{postgres_url.rpartition('/')[2]}_data"
    postgres.execute(f"CREATE ROLE {role} LOGIN")
    url = postgres_url.replace("postgres@", f"{role}@")
    with pytest.raises(FlowkeelError, match="flowkeel database migrate"):
        await open_store(url)
    said = subprocess.check_output([*FLOWKEEL, "database", "migrate", "--database", postgres_url], text=True)
    assert f"format {FORMAT_VERSION}" in said
    for lacking, grant in (
        ("the schema", "USAGE ON SCHEMA"),
        ("api_keys", "SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA"),
        ("slots_ticket_seq", "USAGE ON ALL SEQUENCES IN SCHEMA"),
    ):
        with pytest.raises(FlowkeelError, match=f"lacks rights to {lacking}"):
            await open_store(url)
        postgres.execute(f"GRANT {grant} flowkeel TO {role}", postgres_url)
    assert await use(url, "SELECT current_user") == role


async def test_a_stricter_synchronous_commit_is_kept(postgres, postgres_url):
    postgres.execute(
        f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET synchronous_commit = remote_apply"
    )
    assert await use(postgres_url, "SHOW synchronous_commit") == "remote_apply"


@pytest.mark.parametrize("ignored", ["", "search_path,synchronous_commit"])
async def test_it_works_behind_a_session_pooler(postgres, postgres_url, ignored):
    postgres.execute(f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET synchronous_commit = off")
    with PgBouncer(postgres, pool_mode="session", ignore_startup_parameters=ignored) as pooler:
        assert await use(pooler.url_for(postgres_url), "SHOW synchronous_commit") == "on"
        await (await open_store(pooler.url_for(postgres_url))).close()
    assert postgres.execute(TABLES, postgres_url) == "flowkeel"


@pytest.mark.parametrize(
    "settings",
    [
        {"pool_mode": "transaction"},
        {"pool_mode": "transaction", "server_round_robin": 1, "min_pool_size": 4},
        {"pool_mode": "statement"},
    ],
)
async def test_a_transaction_pooler_is_refused_before_anything_is_made(postgres, postgres_url, settings):
    with PgBouncer(postgres, **settings) as pooler:
        for _ in range(2):
            with pytest.raises(FlowkeelError, match="pool_mode = session"):
                await open_store(pooler.url_for(postgres_url))
    assert postgres.execute(TABLES, postgres_url) == ""


async def test_a_pool_that_is_too_small_is_named_in_the_log(postgres, postgres_url):
    with PgBouncer(postgres, pool_mode="session", default_pool_size=2) as pooler, capture_logs() as logged:
        using = asyncio.create_task(use(pooler.url_for(postgres_url)))
        await until(lambda: asyncio.sleep(0, logged))
        using.cancel()
        await asyncio.wait([using])
    assert "let it hold 9 connections" in logged[0]["event"]
