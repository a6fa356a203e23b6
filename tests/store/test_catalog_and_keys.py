import asyncio

import pytest

from flowkeel.store.catalog import CatalogSnapshot, Contents, NewVersion
from flowkeel.store.errors import RevisionConflict


def version(workflow_id, digest):
    return NewVersion(workflow_id, digest, digest.encode(), name="N\0ame", label="1")


async def test_only_a_real_change_raises_the_revision(store):
    catalog = store.catalog
    assert await catalog.snapshot("t") == CatalogSnapshot(0, {}, {})
    first = await catalog.register("t", 0, [version("b", "b1"), version("a", "a1")], {"x.y": b"1"})
    assert [(each.workflow_id, each.name) for each in first[1]] == [("b", "N\0ame"), ("a", "N\0ame")]
    assert await catalog.register("t", 1, [version("b", "b1"), version("a", "a1")], {"x.y": b"1"}) == first
    assert await catalog.register("t", None, [], {"x.y": b"2"}) == (2, [])
    with pytest.raises(RevisionConflict):
        await catalog.register("t", 1, [version("a", "a2")], {"x.y": b"3"})
    assert await catalog.snapshot("t") == CatalogSnapshot(2, {"a": b"a1", "b": b"b1"}, {"x.y": b"2"})
    assert await catalog.contents("t", ["a", "gone"]) == Contents(2, {"a": "a1"}, {"x.y": b"2"})
    assert await catalog.contents("other", ["a"]) == Contents(0, {}, {})
    assert (await catalog.revision("t"), await catalog.revision("other")) == (2, 0)

    racing = (catalog.register("new", 0, [version("a", f"a{n}")], {}) for n in range(5))
    outcomes = await asyncio.gather(*racing, return_exceptions=True)
    assert sum(isinstance(outcome, RevisionConflict) for outcome in outcomes) == 4


async def test_versions_and_bundles_are_kept_for_their_tenant(store):
    catalog = store.catalog
    for digest in ("a1", "a2", "a3", "a1"):
        await catalog.register("t", None, [version("a", digest), version("b", "b1")], {})
    newest, token = await catalog.history("t", "a", "", 2)
    rest, end = await catalog.history("t", "a", token, 2)
    assert ([each.digest for each in newest + rest], end) == (["a1", "a3", "a2"], "")
    [a], token = await catalog.latest("t", "", 1)
    [b], end = await catalog.latest("t", token, 1)
    assert (a.digest, b.digest, end) == ("a1", "b1", "")
    assert await catalog.version("t", "a") == (a, b"a1")
    assert await catalog.version("t", "a", "a2") == (rest[0], b"a2")
    assert await catalog.version("other", "a") is None

    await catalog.put_bundle("t", "d", b"bundle")
    await catalog.put_bundle("t", "d", b"bundle")
    assert (await catalog.bundle("t", "d"), await catalog.bundle("other", "d")) == (b"bundle", None)


async def test_a_key_is_revoked_once(store):
    first = await store.keys.create("k1", b"\0\1", "t", "ops-1", ["read", "run"])
    second = await store.keys.create("k2", b"\2", "other", "ops-2", ["read"])
    assert (first.secret_hash, first.scopes, first.revoked_at_ms) == (b"\0\1", ("read", "run"), None)
    assert (await store.keys.list(), await store.keys.list("other")) == ([first, second], [second])
    revoked = await store.keys.revoke("k1")
    assert revoked.revoked_at_ms >= first.created_at_ms
    assert [await store.keys.revoke("k1")] == await store.keys.get_many(["k1", "k3"]) == [revoked]
    assert await store.keys.revoke("k3") is None
