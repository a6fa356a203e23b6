import nats


async def messages_of(nats_url, count, subject="flowkeel.>"):
    """The first `count` on the stream, as (subject, headers, body)."""
    async with await nats.connect(nats_url) as connection:
        consumer = await connection.jetstream().subscribe(subject, ordered_consumer=True)
        messages = [await consumer.next_msg(timeout=30) for _ in range(count)]
    return [(each.subject, each.headers, each.data.decode()) for each in messages]
