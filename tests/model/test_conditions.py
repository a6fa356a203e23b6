import pytest

from flowkeel.expressions.conditions import check_regex, dot_path, predicate
from flowkeel.expressions.scope import Scope
from flowkeel.expressions.templates import ALL_ROOTS, ExpressionError, compile_expression
from flowkeel.model.bindings import Condition
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import ABSENT


def holds(kind, value, right=None):
    source = ABSENT if value is ABSENT else {"lines": [{"x": value}]}
    return predicate(Condition(kind, dot_path("lines.0.x"), right))(Scope("r", {}, {}, {}, source=source))


def test_truthy_and_falsy_are_opposites():
    for value in ([], {}, "0", -1, True):
        assert (holds("truthy", value), holds("falsy", value)) == (True, False)
    for value in (ABSENT, None, False, 0, 0.0, ""):
        assert (holds("truthy", value), holds("falsy", value)) == (False, True)


@pytest.mark.parametrize(
    ("value", "right", "equal"),
    [(1, 1.0, True), (True, 1, False), ("1", 1, False), (None, None, True), (ABSENT, None, False)],
)
def test_equality_is_jsons(value, right, equal):
    assert (holds("equals", value, right), holds("notEquals", value, right)) == (equal, not equal)


def test_contains_looks_only_in_text_and_lists():
    assert holds("contains", "abc", "b")
    assert holds("contains", [{"a": 1.0}], {"a": 1})
    for value, right in [("a1", 1), ([1], True), ({"a": 1}, "a"), (ABSENT, None)]:
        assert not holds("contains", value, right)


def test_a_regex_searches_text_without_backtracking():
    assert holds("regex", "a\0é1", r"\0.\d$")
    assert not holds("regex", 1, "1")
    assert not holds("regex", "a" * 100_000 + "!", "^(a+)+$")


@pytest.mark.parametrize(
    "pattern", ["(", "(?=a)", r"(a)\1", "(a{999}){999}", r"\pL{999}", "a" * 5000, 1], ids=range(7)
)
def test_a_bad_regex_is_refused_quietly(pattern, capfd):
    with pytest.raises(ExpressionError):
        check_regex(pattern)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("left", ["", "a..b", "{{ outputs.a }}"])
def test_a_bad_dot_path_is_refused(left):
    with pytest.raises(ExpressionError):
        dot_path(left)


def test_an_expression_must_give_a_boolean():
    def verdict(source):
        condition = Condition("expression", compile_expression(source, roots=ALL_ROOTS))
        return predicate(condition)(Scope("r", {"least": 2}, {}, {}, source={"n": 3}))

    assert verdict("outputs.n > inputs.least") is True
    assert verdict("has(outputs.other)") is False
    with pytest.raises(FlowkeelError, match="found integer"):
        verdict("outputs.n")
    with pytest.raises(FlowkeelError, match=r"outputs\.other, found none"):
        verdict("outputs.other")
