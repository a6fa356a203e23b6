import asyncio

import grpc
import pytest

from flowkeel.model.errors import FlowkeelError
from flowkeel.serving.auth import Authenticator, Caller
from flowkeel.serving.call_options import SCOPES
from flowkeel.serving.key_service import KeyService
from flowkeel.serving.keys import KeyRing
from flowkeel.store.open import open_store
from flowkeel.v1 import key_pb2, run_pb2, run_pb2_grpc
from flowkeel.wire.channels import Endpoint
from flowkeel.wire.errors import error_from_rpc
from tests.serving.rig import TOKEN, Runs, call, outcome, serving


@pytest.fixture
async def ring(tmp_path):
    store = await open_store(f"sqlite://{tmp_path}/keys.db")
    keys = KeyRing(store.keys, refresh_s=0.02)
    watching = asyncio.create_task(keys.run())
    yield keys
    watching.cancel()
    await store.close()


async def test_only_a_hash_of_the_secret_is_stored(ring, tmp_path):
    key, secret = await ring.create("acme", "ops-1", ["read"])
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("keys.db*"))
    assert key.key_id.encode() in stored
    assert secret[-64:].encode() not in stored
    assert bytes.fromhex(secret[-64:]) not in stored


async def test_a_key_is_its_bindings_whatever_the_headers_claim(ring):
    key, secret = await ring.create("acme", "ops-1", ["read"])
    runs = Runs()
    async with serving(runs, Authenticator(TOKEN, ring)) as server:
        endpoint = Endpoint(server.address, secret)
        claims = [("flowkeel-principal", "ops-2"), ("flowkeel-relayed-scopes", "service,run")]
        await call(endpoint, "GetRun", headers=claims)
        assert await outcome(call(endpoint, "GetRun", headers=[("flowkeel-tenant", "other")])) == "forbidden"
    assert runs.callers == [Caller("acme", "ops-1", frozenset({"read"}), key_id=key.key_id)]


async def test_anything_but_the_exact_secret_is_unauthenticated(ring):
    key, secret = await ring.create("acme", "ops-1", ["read"])
    await ring.revoke(key.key_id)
    right_id = secret[:-64] + "0" * 64  # must not even learn that the key is revoked
    async with serving(authenticator=Authenticator(TOKEN, ring)) as server:
        for token in (None, "x", TOKEN[:-1], TOKEN + "t", right_id, f"fk_{'0' * 16}_{secret[-64:]}"):
            assert await outcome(call(Endpoint(server.address, token), "GetRun")) == "unauthenticated"
        assert await outcome(call(Endpoint(server.address, secret), "GetRun")) == "key_revoked"


async def test_a_session_holds_on_any_replica_until_it_expires_and_cannot_be_forged(ring, monkeypatch):
    key, secret = await ring.create("acme", "ops-1", ["read", "author", "worker"])
    here, there = (KeyRing(ring.store, service_token=TOKEN) for _ in range(2))
    await here.caller_of(secret)
    session = here.open_session(key.key_id)
    assert (await there.caller_of(session)).scopes == {"read"}
    assert await outcome(ring.caller_of(session)) == "unauthenticated"  # the database alone cannot sign

    *start, expiry, signature = session.split("_")
    assert await outcome(there.caller_of("_".join([*start, f"1{expiry}", signature]))) == "unauthenticated"
    monkeypatch.setattr("flowkeel.serving.keys.SESSION_S", 0)
    with pytest.raises(FlowkeelError, match="expired"):
        await there.caller_of(here.open_session(key.key_id))


async def test_a_missing_scope_is_reported_to_the_service_for_its_audit(ring):
    _, secret = await ring.create("acme", "ops-1", ["read"])
    runs = Runs()
    async with serving(runs, Authenticator(TOKEN, ring)) as server:
        with pytest.raises(FlowkeelError, match="needs a key with the scope approve"):
            await call(Endpoint(server.address, secret), "ResolveInterrupt", {"run_id": "acme/x"})
    assert runs.refusals == [("interrupt.resolve", "acme/x", "ops-1", "forbidden")]


async def test_a_revocation_on_another_replica_ends_that_keys_open_calls(ring):
    key, secret = await ring.create("acme", "ops-1", ["read"])
    _, other_secret = await ring.create("acme", "ops-2", ["read"])
    runs = Runs()
    async with (
        serving(runs, Authenticator(TOKEN, ring)) as server,
        Endpoint(server.address).open() as channel,
    ):
        batch = run_pb2_grpc.RunServiceStub(channel).Batch
        revoked, kept = (batch(metadata=Endpoint(token=token).metadata) for token in (secret, other_secret))
        for stream in (revoked, kept):
            await stream.write(run_pb2.BatchRequest())
            await stream.read()
        waiting = asyncio.create_task(outcome(call(Endpoint(server.address, secret), "WaitRun")))
        await runs.entered.wait()

        await KeyRing(ring.store).revoke(key.key_id)

        with pytest.raises(grpc.aio.AioRpcError) as caught:
            await revoked.read()
        assert error_from_rpc(caught.value).code == await waiting == "key_revoked"
        assert runs.stream_closed.is_set()
        await kept.write(run_pb2.BatchRequest(calls=[{"id": 2}]))
        assert (await kept.read()).replies[0].id == 2


async def test_used_keys_outlast_the_database_and_revocation_resumes_with_it(postgres, postgres_url):
    store = await open_store(postgres_url)
    ring = KeyRing(store.keys, refresh_s=0.02)
    watching = asyncio.create_task(ring.run())
    noticed = asyncio.Event()
    ring.on_revoked(lambda _: noticed.set())
    key, used = await ring.create("acme", "ops-1", ["read"])
    _, unused = await ring.create("acme", "ops-2", ["read"])
    await ring.caller_of(used)

    await asyncio.to_thread(postgres.stop)
    with pytest.raises(FlowkeelError, match=r"^the key cannot be checked just now$") as caught:
        await ring.caller_of(unused)
    assert caught.value.code == "service_unavailable"
    assert not (await asyncio.wait([watching], timeout=0.1))[0]
    assert (await ring.caller_of(used)).principal == "ops-1"

    await asyncio.to_thread(postgres.start)
    second = await open_store(postgres_url)
    await second.keys.revoke(key.key_id)
    await noticed.wait()
    assert await outcome(ring.caller_of(used)) == "key_revoked"
    watching.cancel()
    await second.close()
    await store.close()


async def test_a_flood_of_unknown_keys_is_bounded_and_spares_known_ones(ring):
    _, secret = await ring.create("acme", "ops-1", ["read"])
    await ring.caller_of(secret)
    made_up = [f"fk_{number:016x}_{'0' * 64}" for number in range(1500)]
    *refusals, known = await asyncio.gather(*(outcome(ring.caller_of(key)) for key in [*made_up, secret]))
    assert (refusals.count("unauthenticated"), refusals.count("rate_limited"), known) == (1000, 500, "ok")


async def test_a_relayed_caller_keeps_its_identity_and_gains_no_rights(ring):
    _, secret = await ring.create("acme", "équipe 100%25", ["read"])
    runs = Runs()
    async with (
        serving(runs, Authenticator(TOKEN)) as behind,
        serving(authenticator=Authenticator(TOKEN, ring), relay_to=Endpoint(behind.address, TOKEN)) as front,
    ):
        await call(Endpoint(front.address, secret), "GetRun")
        await call(Endpoint(front.address, TOKEN), "GetRun", headers=[("flowkeel-tenant", "other")])
    assert runs.callers == [
        Caller("acme", "équipe 100%25", frozenset({"read"}), is_service=False, relayed=True),
        Caller("other", "service", SCOPES, is_service=True, relayed=True),
    ]


async def test_without_authentication_headers_are_believed_if_well_formed():
    authenticate = Authenticator().authenticate
    caller = await authenticate({"flowkeel-tenant": "acme", "flowkeel-principal": "ops-1"})
    assert (caller.tenant, caller.principal, caller.scopes) == ("acme", "ops-1", SCOPES)
    for headers in ({"flowkeel-tenant": "a.>"}, {"flowkeel-tenant": ""}, {"flowkeel-principal": "a%0Ab"}):
        assert await outcome(authenticate(headers)) == "validation_error"


@pytest.mark.parametrize("token", ["", "short", "s" * 31, "s" * 32 + "\n", "é" * 32])
def test_a_weak_service_token_is_refused(token):
    with pytest.raises(FlowkeelError, match="at least 32 ASCII characters"):
        Authenticator(token)


@pytest.mark.parametrize(
    ("run_id", "code"),
    [
        ("r" * 20, "validation_error"),
        ("acme/short", "validation_error"),
        (f"acme/{'r' * 20}\n", "validation_error"),
        (f"acme2/{'r' * 20}", "id_tenant_mismatch"),
    ],
)
def test_run_ids_are_checked_against_the_tenant(run_id, code):
    with pytest.raises(FlowkeelError) as caught:
        Caller("acme").check_run_id(run_id)
    assert caught.value.code == code


async def test_keys_are_made_listed_and_revoked(store):
    service, admin = KeyService(KeyRing(store.keys)), Caller(is_service=True)
    good = {"tenant": "acme", "principal": "ops-1", "scopes": ["SCOPE_RUN", "SCOPE_READ", "SCOPE_RUN"]}
    for bad in (
        {"tenant": "a/b"},
        {"principal": " "},
        {"principal": "run:x"},
        {"scopes": []},
        {"scopes": [99]},
    ):
        assert (
            await outcome(service.create_key(key_pb2.CreateKeyRequest(**good | bad), admin))
            == "validation_error"
        )
    made = await service.create_key(key_pb2.CreateKeyRequest(**good), admin)
    await service.create_key(key_pb2.CreateKeyRequest(**good | {"tenant": "other"}), admin)
    assert list(made.key.scopes) == [key_pb2.SCOPE_READ, key_pb2.SCOPE_RUN]

    revoke = key_pb2.RevokeKeyRequest(key_id=made.key.key_id)
    revoked = (await service.revoke_key(revoke, admin)).key
    assert revoked.HasField("revoked_at")
    assert (await service.revoke_key(revoke, admin)).key == revoked
    assert list((await service.list_keys(key_pb2.ListKeysRequest(tenant="acme"), admin)).keys) == [revoked]
    assert len((await service.list_keys(key_pb2.ListKeysRequest(), admin)).keys) == 2
    assert await outcome(service.revoke_key(key_pb2.RevokeKeyRequest(key_id="0" * 16), admin)) == "not_found"
