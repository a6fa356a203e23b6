from decimal import Decimal

from flowkeel.model.records import PRIVATE, Record, decode_events, decode_records, encode_records
from flowkeel.model.values import decode, encode

PAYLOAD = {"amount": Decimal("0.10000000000000000001"), "id": 2**70, "text": "a\0b"}
RECORDS = [
    Record("node.completed", 0, 5, "a", PAYLOAD, private={"token": "hunter2"}),
    Record("task.sent", PRIVATE, 6, None, {"token": "hunter2"}),
]


def test_records_come_back_exactly():
    assert decode_records(encode_records(RECORDS)) == RECORDS


def test_events_hold_nothing_private():
    [event] = decode_events(encode_records(RECORDS))
    assert decode(event.payload) == PAYLOAD
    assert b"hunter2" not in encode(event)
