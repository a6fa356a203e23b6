"""Only the latest home of a tenant's task queues can save, and only forwards."""


async def test_a_claim_gets_the_last_save_and_shuts_out_earlier_epochs(store):
    table = store.task_queues
    assert (await table.claim("a", 1)).state == b""
    assert await table.save("a", 1, 2, b"newer")
    assert not await table.save("a", 1, 1, b"late")

    claimed = await table.claim("a", 2)
    assert (claimed.edition, claimed.state, 0 <= claimed.age_ms < 60_000) == (2, b"newer", True)
    assert not await table.save("a", 1, 3, b"deposed")
    assert await table.claim("a", 1) is None
    assert (await table.claim("b", 1)).state == b""
