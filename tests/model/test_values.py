from decimal import Decimal

import pytest

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import DEFAULT_LIMITS, Limits
from flowkeel.model.values import admit, decode, encode_canonical, encode_within, json_equal, to_text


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
