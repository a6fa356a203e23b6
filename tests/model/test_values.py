from decimal import Decimal

import pytest

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import DEFAULT_LIMITS, Limits
from flowkeel.model.values import (
    admit,
    decode,
    encode_canonical,
    encode_canonical_scaled,
    encode_within,
    json_equal,
    native,
    to_text,
)


@pytest.mark.parametrize(
    "number", ["0.1", "-0.0", "9007199254740993", "1" + "0" * 40, "0.10000000000000000001", "1e400", "1e-400"]
)
def test_a_number_keeps_its_value(number):
    assert Decimal(to_text(admit(number, "inputs", DEFAULT_LIMITS))) == Decimal(number)


def test_order_types_and_odd_text_come_back_unchanged():
    text = '{"b":1.0,"a":1,"":"\\u0000😀"}'
    assert to_text(decode(text)) == text
    assert encode_canonical({"b": 1, "a": {"d": 1, "c": 1}}) == b'{"a":{"c":1,"d":1},"b":1}'


@pytest.mark.parametrize(
    "text", ["", "{", "NaN", "1 2", '"\\ud800"', "1e99999999999999999999", "9" * 5000], ids=range(7)
)
def test_what_cannot_be_carried_is_refused(text):
    with pytest.raises(FlowkeelError, match="inputs: expected JSON"):
        admit(text, "inputs", DEFAULT_LIMITS)


@pytest.mark.parametrize(
    ("limit", "most", "more"),
    [({"value_bytes": 6}, '"éé"', '"ééa"'), ({"value_depth": 3}, "[[[]],[]]", '[{"a":[[]]}]')],
)
def test_limits_hold_to_the_unit(limit, most, more):
    limits = Limits(**limit)
    assert encode_within(admit(most, "inputs", limits), "inputs", limits) == most
    with pytest.raises(FlowkeelError, match=next(iter(limit))):
        admit(more, "inputs", limits)
    with pytest.raises(FlowkeelError, match=next(iter(limit))):
        encode_within(decode(more), "inputs", limits)


def test_extreme_nesting_is_refused_by_name():
    with pytest.raises(FlowkeelError, match="value_depth"):
        admit("[" * 100_000 + "]" * 100_000, "inputs", DEFAULT_LIMITS)


def test_equality_is_jsons():
    assert json_equal({"a": [1], "b": None}, {"b": None, "a": [1.0]})
    for left, right in [([True], [1]), ({"a": None}, {}), ([], {}), ([1], [1, 1]), (2**53 + 1, 2.0**53)]:
        assert not json_equal(left, right)


@pytest.mark.parametrize("text", ["]" * 200, "[" * 200, '"[', "\\", '\\"]', '""', "}{", "é\\\\"])
def test_brackets_and_quotes_in_strings_do_not_count_as_depth(text):
    value = text
    for level in range(DEFAULT_LIMITS.value_depth):
        value = [text, value, text] if level % 2 else {text: value}
    assert admit(to_text(value), "it", DEFAULT_LIMITS) == value
    with pytest.raises(FlowkeelError, match="value_depth"):
        admit(to_text([text, value]), "it", DEFAULT_LIMITS)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("19.90", "19.90"),
        ("0.00000010", "0.00000010"),
        ("1e-7", "0.0000001"),
        ("1E+2", "100.0"),
        ("6.02e23", "6.02E+23"),
        ("1e999999", "1E+999999"),
        ("1e-999999", "1E-999999"),
    ],
)
def test_a_number_keeps_its_scale_and_gains_no_exponent(given, kept):
    assert to_text(decode(given)) == to_text(decode(kept)) == kept


def test_a_decimal_from_python_is_written_in_full():
    assert to_text([Decimal("1E+2"), Decimal("0.0000001")]) == "[100,0.0000001]"


def test_the_size_limit_counts_numbers_as_they_are_stored():
    with pytest.raises(FlowkeelError, match="value_bytes"):
        admit("[1e-99,1e-99]", "inputs", Limits(value_bytes=100))


@pytest.mark.parametrize(
    "stored",
    ["19.9", "100.0", "-0.0", "1e-7", "1e16", "1.2345678901234568e16", "1E+400", "0.10000000000000000001"],
)
def test_a_stored_number_hashes_as_it_did_when_it_was_stored(stored):
    assert encode_canonical(decode(stored)) == encode_canonical_scaled(decode(stored)) == stored.encode()


def test_scale_counts_in_a_definitions_digest_and_not_in_a_key():
    assert encode_canonical(decode("19.90")) == b"19.9"
    assert encode_canonical_scaled(decode("19.90")) == b"19.90"


def test_users_code_gets_a_float_wherever_one_keeps_the_value():
    numbers = native(decode("[19.90, 1e2, 6.02e23, 0.10000000000000000001, 2]"))
    assert repr(numbers) == "[19.9, 100.0, 6.02e+23, Decimal('0.10000000000000000001'), 2]"
