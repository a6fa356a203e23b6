"""The sending half of a stream."""

import asyncio

from flowkeel.wire.send_queue import BATCH_BYTES, SendQueue


async def test_an_unhurried_item_shares_the_next_message():
    outbox = SendQueue()
    taking = asyncio.create_task(outbox.take())
    outbox.put_unhurried("ack")
    asyncio.get_running_loop().call_soon(outbox.put, "task")
    assert await taking == ["ack", "task"]


async def test_an_unhurried_item_goes_alone_when_no_message_follows():
    outbox = SendQueue()
    for item in ("first", "second"):
        outbox.put_unhurried(item)
        assert await outbox.take() == [item]


async def test_all_that_was_put_is_taken_before_the_end():
    outbox = SendQueue()
    outbox.put("large", BATCH_BYTES)
    outbox.put("small", 1)
    assert await outbox.take() == ["large"]
    outbox.put_unhurried("ack")
    outbox.close()
    assert [await outbox.take() for _ in range(3)] == [["small", "ack"], [], []]
