"""Puts faults of type into words. Each stops a registration, and spares a version that is already stored."""

from typing import Final

from flowkeel.expressions.value_types import Clash, Comparer, Form, Type
from flowkeel.model.values import to_text
from flowkeel.planner.report import Place, Report, quoted

_NAMES_LISTED: Final = 8
_ON_FAILURE: Final = "only a node that failed has an error: read it on an error route, or inside has()"


class TypeReport:
    """`is_complete` is false when a node type or a child is missing, and its outputs with it."""

    def __init__(self, report: Report, comparer: Comparer, *, is_complete: bool) -> None:
        self._report = report
        self._comparer = comparer
        self._is_complete = is_complete
        self._said: set[tuple[Place, str]] = set()

    def fits(self, wanted: Type, found: Type, what: str, place: Place) -> bool:
        clash = self._comparer.clash(wanted, found)
        if clash:
            self._mismatch(clash, what, place)
        return not clash

    def may_equal(self, known: Type, other: Type, what: str, place: Place) -> None:
        """A test for null is a precaution, and one between constants contradicts no declaration."""
        known, other = (
            Type(*(form for form in each.forms if form.kind != "null")) for each in (known, other)
        )
        if known and not all(form.is_constant for form in (*known.forms, *other.forms)):
            self.fits(known, other, f"comparing with {what}", place)

    def missing(self, step: object, holder: Type, what: str, place: Place, *, at_key: bool = False) -> None:
        """`holder` can have no such member or element."""
        if not isinstance(step, str) and "array" in holder.kinds:
            message, hint = f"expected a position that {what} has, found {step}", None
        elif not isinstance(step, str):
            hint = "an object's keys are text, so put the key in quotes" if "object" in holder.kinds else None
            message = f"expected {what} to be an array, found {holder}"
        elif "object" not in holder.kinds:
            message, hint = f"expected {what} to be an object with {quoted(step)}, found {holder}", None
        else:
            message = f"expected a member of {what}, found {quoted(step)}"
            hint = self._choose(step, holder.names(), "it has")
            if step == "error" and not hint.startswith("did"):
                hint = _ON_FAILURE
        self._refuse("dangling_ref", place, message, hint, at_key)

    def ambiguous(self, offset: int, hint: str, place: Place, *, reads_nodes: bool) -> None:
        if reads_nodes and not self._is_complete:
            self._report.defer(place, "whether a division of outputs is whole or exact")
            return
        message = (
            f"expected declared types for the `/` at character {offset + 1} of the expression, "
            "to tell whether 7 / 2 is 3 or 3.5, found none"
        )
        self._refuse("invalid_expression", place, message, hint)

    def drops_fraction(self, offset: int, hint: str, place: Place) -> None:
        message = (
            f"the `/` at character {offset + 1} of the expression divides integers and drops the fraction, "
            "but its result is then used as a decimal"
        )
        self._refuse("invalid_expression", place, message, hint)

    def _mismatch(self, clash: Clash, what: str, place: Place) -> None:
        wanted, found, hint = clash.wanted, clash.found, None
        where = f"{what}, at {''.join(clash.steps).removeprefix('.')}" if clash.steps else what
        if wanted.kinds & found.kinds:  # only their values differ
            declared = min(wanted, found, key=lambda each: all(form.is_constant for form in each.forms))
            written = next(iter(_values((found if declared is wanted else wanted).forms)), "")
            hint = self._choose(written, _values(declared.forms), "it can be")
            message = f"expected one of the declared values for {where}, found another"
        else:
            message = f"expected {wanted} for {where}, found {found}"
        self._refuse("type_mismatch", place, message, hint)

    def _choose(self, name: str, known: list[str], lead: str) -> str:
        listed = ", ".join(map(quoted, known[:_NAMES_LISTED])) + ", ..." * (len(known) > _NAMES_LISTED)
        return self._report.suggest(name, known) or f"{lead} {listed or 'none'}"

    def _refuse(self, kind: str, place: Place, message: str, hint: str | None, at_key: bool = False) -> None:
        if (place, message) not in self._said:  # an expression may make one mistake several times
            self._said.add((place, message))
            self._report.refuse_new(kind, place, message, hint, at_key=at_key)


def _values(forms: tuple[Form, ...]) -> list[str]:
    return [each if isinstance(each, str) else to_text(each) for form in forms for each in form.values or ()]
