"""Tells whether two edge conditions can never both hold. Where that is not plain, they can."""

from decimal import Decimal
from typing import Final, NamedTuple

from flowkeel.expressions.cel.syntax import ALL_ROOTS, Term, parse
from flowkeel.model.bindings import Condition, Expression, Path
from flowkeel.model.values import json_equal

_ORDERS: Final = {"<": "<", "<=": "<=", "==": "=", "!=": "<>", ">=": ">=", ">": ">"}
_TRUTH: Final = Term("type")  # stands for every truthy value


class Claim(NamedTuple):
    """`subject` is below, equal to or above `other`, as far as `orders` has <, = or >."""

    subject: Term
    orders: frozenset[str]
    other: Term


def claims_of(condition: Condition) -> list[Claim]:
    """What is certain whenever the condition holds."""
    if isinstance(condition.left, Expression):
        return _claims(parse(condition.left.source, ALL_ROOTS), holds=True)
    if not isinstance(condition.left, Path) or condition.type in ("contains", "regex"):
        return []
    steps = tuple(map(str, condition.left.steps))
    term = Term("lookup", Path(condition.left.root, steps))
    if condition.type in ("equals", "notEquals"):
        term = Term("operator", "==", (term, Term("literal", condition.right)))
    return _claims(term, holds=condition.type not in ("falsy", "notEquals"))


def _claims(term: Term, *, holds: bool) -> list[Claim]:
    operator = term.value if term.kind == "operator" else None
    if operator == "!":
        return _claims(term.parts[0], holds=not holds)
    if operator == ("&&" if holds else "||"):
        return [claim for part in term.parts for claim in _claims(part, holds=holds)]
    if operator not in _ORDERS:
        return [Claim(_plain(term), frozenset("=" if holds else "<>"), _TRUTH)]
    left, right = map(_plain, term.parts)
    orders = frozenset(_ORDERS[operator]) if holds else frozenset("<=>").difference(_ORDERS[operator])
    mirrored = frozenset({"<": ">", ">": "<"}.get(order, order) for order in orders)
    claims = [Claim(left, orders, right), Claim(right, mirrored, left)]
    if orders == {"="} and right.kind == "literal":
        claims.append(Claim(left, frozenset("<>" if right.value in (None, False, "") else "="), _TRUTH))
    return [claim for claim in claims if claim.subject.kind != "literal"]


def _plain(term: Term) -> Term:
    """Without its place in the text, so that equal terms compare equal."""
    return Term(term.kind, term.value, tuple(map(_plain, term.parts)))


def contradict(one: Claim, other: Claim) -> bool:
    if one.subject != other.subject:
        return False
    are_literals = one.other.kind == other.other.kind == "literal"
    if json_equal(one.other.value, other.other.value) if are_literals else one.other == other.other:
        return one.orders.isdisjoint(other.orders)
    if are_literals and all(type(each.other.value) in (int, Decimal) for each in (one, other)):
        low, high = sorted((one, other), key=lambda each: each.other.value)
        return ">" not in low.orders and "<" not in high.orders
    return are_literals and one.orders == other.orders == {"="}
