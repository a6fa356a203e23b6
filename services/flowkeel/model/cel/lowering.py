"""Writes terms as the CEL that the native library runs.

Each lookup becomes a variable, so only what is read is converted. Each use of a value is charged to
the budget: beforehand if it happens once, and as it happens inside a macro.
"""

import json
from collections import Counter
from itertools import count
from typing import Final, Literal, NamedTuple

from flowkeel.model.bindings import Path
from flowkeel.model.cel.budget import VALUE_WEIGHT
from flowkeel.model.cel.functions import FUNCTIONS
from flowkeel.model.cel.syntax import Term, walk

PREFIX: Final = "flowkeel_"
ARITHMETIC: Final = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "%": "remainder"}


class Slot(NamedTuple):
    """A variable of the lowered expression: the value at a path, whether there is one, or its size."""

    path: Path
    wants: Literal["value", "presence", "size"]


def slot_name(number: int) -> str:
    return f"p{number}"


class Lowering:
    def __init__(self, term: Term) -> None:
        self.slots: dict[Slot, int] = {}
        self.uses_outside_macros: Counter[int] = Counter()
        self._macros = 0  # how many enclose the term being written
        self._macro_numbers = count()
        self.source = self._write(term)

    def _write(self, term: Term) -> str:
        match term.kind:
            case "literal":
                return json.dumps(term.value, ensure_ascii=False)
            case "type":
                return str(term.value)
            case "present":
                return slot_name(self._slot(Slot(term.value, "presence")))
            case "lookup":
                return self._lookup(term.value)
            case "variable" | "index":
                access = self._access(term)
                return f"{PREFIX}keep({access})" if self._macros else access
            case "has":
                return self._has(term)
            case "list":
                return f"[{self._each(term.parts)}]"
            case "map":
                pairs = zip(term.parts[::2], term.parts[1::2], strict=True)
                return (
                    "{" + ", ".join(f"{self._write(key)}: {self._write(item)}" for key, item in pairs) + "}"
                )
            case "operator":
                return self._operator(term)
            case "macro":
                return self._macro(term)
            case "function" | "method":
                return self._call(term)

    def _each(self, terms: tuple[Term, ...]) -> str:
        return ", ".join(map(self._write, terms))

    def _operand(self, term: Term) -> str:
        text = self._write(term)
        is_compound = term.kind in ("operator", "literal") and not _is_arithmetic(term)
        return f"({text})" if is_compound else text

    def _slot(self, slot: Slot) -> int:
        return self.slots.setdefault(slot, len(self.slots))

    def _lookup(self, path: Path) -> str:
        number = self._slot(Slot(path, "value"))
        if self._macros:
            return f"({PREFIX}spend({number}) ? {slot_name(number)} : null)"
        self.uses_outside_macros[number] += 1
        return slot_name(number)

    def _access(self, term: Term) -> str:
        """A value that is only indexed into, or that the caller charges for, is not charged here."""
        if term.kind == "index":
            return f"{self._access(term.parts[0])}[{self._write(term.parts[1])}]"
        if term.kind == "lookup":
            return slot_name(self._slot(Slot(term.value, "value")))
        return f"v_{term.value}" if term.kind == "variable" else self._operand(term)

    def _has(self, term: Term) -> str:
        target, *keys = term.parts
        while target.kind == "index":
            target, key = target.parts
            keys.insert(0, key)
        return f"{PREFIX}holds([{self._each((target, *keys))}])"

    def _operator(self, term: Term) -> str:
        if _is_arithmetic(term):
            return f"{PREFIX}{ARITHMETIC[term.value]}({self._each(term.parts)})"
        if term.value == "?":
            condition, chosen, other = term.parts
            return f"{self._operand(condition)} ? {self._operand(chosen)} : {self._write(other)}"
        operands = [self._operand(part) for part in term.parts]
        return f" {term.value} ".join(operands) if len(operands) > 1 else f"{term.value}{operands[0]}"

    def _macro(self, term: Term) -> str:
        values, variable, *bodies = term.parts
        weight = sum(_own_weight(part) for body in bodies for part in walk(body))
        number = next(self._macro_numbers)
        ordered = f"{PREFIX}ordered({self._access(values)}, {number}, {weight})"
        name = self._access(variable)
        self._macros += 1
        written = [self._write(body) for body in bodies]
        self._macros -= 1
        if term.value not in ("map", "filter"):
            return f"{ordered}.{term.value}({name}, {written[0]})"
        # The native `map` and `filter` copy their result at each item: a gigabyte for 9,000 items.
        step = f"{PREFIX}emit({written.pop() if term.value == 'map' else name}, {number})"
        if written:
            step = f"({written[0]}) ? {step} : true"
        return f"{PREFIX}emitted({ordered}.all({name}, {step}), {number})"

    def _call(self, term: Term) -> str:
        first = term.parts[0]
        if term.value == "size" and first.kind == "lookup":
            return slot_name(self._slot(Slot(first.value, "size")))
        if term.value in FUNCTIONS:
            return f"{PREFIX}{term.value}({self._each(term.parts)})"
        if term.kind == "function":
            return f"{term.value}({self._each(term.parts)})"
        return f"{self._operand(first)}.{term.value}({self._each(term.parts[1:])})"


def _own_weight(term: Term) -> int:
    return VALUE_WEIGHT + (len(term.value) if isinstance(term.value, str) else 0)


def _is_arithmetic(term: Term) -> bool:
    """Sums of times stay native, because a Python function cannot return a time."""
    is_binary = term.kind == "operator" and len(term.parts) == 2
    return is_binary and term.value in ARITHMETIC and not _is_time(term)


def _is_time(term: Term) -> bool:
    if term.kind == "operator" and term.value in ("+", "-", "?"):
        return any(map(_is_time, term.parts))
    return term.kind == "function" and term.value in ("timestamp", "duration")
