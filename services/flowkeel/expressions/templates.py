"""Compiles templates, expressions and compensation mappings into bindings."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Final

from flowkeel.expressions.cel.syntax import ALL_ROOTS, SPELLINGS, Term, parse, parse_embedded, walk
from flowkeel.expressions.cel.tokens import ExpressionError
from flowkeel.expressions.patterns import compile_pattern
from flowkeel.model.bindings import Binding, Constant, Expression, ListOf, ObjectOf, Path, Root, Text
from flowkeel.model.numbers import as_decimal, number_text
from flowkeel.model.values import Json, to_text

__all__ = [
    "ALL_ROOTS",
    "NODE_ROOTS",
    "ExpressionError",
    "as_text",
    "compile_expression",
    "compile_mapping",
    "compile_value",
]

NODE_ROOTS: Final[frozenset[Root]] = frozenset({"inputs", "vars", "run_id", "outputs"})

_MAPPING_TOKEN: Final = re.compile(r"\$\$\{|\$\{([^{}]*+)(\}?)|\{\{")
_MAPPING_FORMS: Final = "`${nodes.<id>.output.<port>}` or `${inputs.<name>}`"


def compile_value(literal: Json, *, roots: frozenset[Root] = NODE_ROOTS) -> Binding:
    """A literal whose strings, at any depth, are `{{ }}` templates. Keys are never templates."""
    return _compile_strings(literal, lambda text: _template(text, roots))


def compile_expression(source: str, *, roots: frozenset[Root] = NODE_ROOTS) -> Binding:
    """Bare CEL, or CEL in a lone `{{ }}`."""
    source = source.strip()
    if not source.startswith("{{"):
        return _binding(parse(source, roots), source)
    term, close = parse_embedded(source, 2, roots)
    if close + 2 != len(source):
        raise ExpressionError("expected one expression, found more text after `}}`", "join text with `+`")
    return _binding(term, source[2:close])


def compile_mapping(literal: Json, *, roots: frozenset[Root] = NODE_ROOTS) -> Binding:
    """A value of a compensation's `inputMapping`, whose strings hold `${ }` references."""
    return _compile_strings(literal, lambda text: _mapping(text, roots))


def as_text(value: Json) -> str:
    """How a value reads inside text: a string as itself, a number in full, anything else as JSON."""
    if isinstance(value, Decimal | float):
        return number_text(as_decimal(value))
    return value if isinstance(value, str) else to_text(value)


def _compile_strings(literal: Json, compile_string: Callable[[str], Binding]) -> Binding:
    if isinstance(literal, str):
        return compile_string(literal)
    if isinstance(literal, list):
        items = tuple(_compile_strings(item, compile_string) for item in literal)
        values = [item.value for item in items if isinstance(item, Constant)]
        return Constant(values) if len(values) == len(items) else ListOf(items)
    if isinstance(literal, dict):
        members = {key: _compile_strings(member, compile_string) for key, member in literal.items()}
        fixed = {key: member.value for key, member in members.items() if isinstance(member, Constant)}
        return Constant(fixed) if len(fixed) == len(members) else ObjectOf(members)
    return Constant(literal)


def _template(text: str, roots: frozenset[Root]) -> Binding:
    pieces: list[Binding | str] = []
    position = 0
    while (opening := text.find("{{", position)) >= 0:
        term, close = parse_embedded(text, opening + 2, roots)
        pieces += text[position:opening], _binding(term, text[opening + 2 : close])
        position = close + 2
    return _joined([*pieces, text[position:]])


def _joined(pieces: list[Binding | str]) -> Binding:
    parts = [Constant(piece) if isinstance(piece, str) else piece for piece in pieces if piece != ""]
    if len(parts) == 1:
        return parts[0]
    texts = [as_text(part.value) for part in parts if isinstance(part, Constant)]
    return Constant("".join(texts)) if len(texts) == len(parts) else Text(tuple(parts))


def _binding(term: Term, source: str) -> Binding:
    if term.kind == "literal":
        return Constant(term.value)
    if term.kind == "lookup":
        path: Path = term.value
        return path
    for pattern in (part.parts[1] for part in walk(term) if part.value == "matches" and part.parts):
        if pattern.kind == "literal" and isinstance(pattern.value, str):
            compile_pattern(pattern.value)
    lookups = [part for part in walk(term) if part.kind in ("lookup", "present")]
    # Testing for any output of a node says that the author expects that node may not have run.
    guarded = {_subject(part.value) for part in lookups if part.kind == "present"}
    paths = (Path(part.value.root, part.value.steps, _subject(part.value) in guarded) for part in lookups)
    return Expression(source.strip(), tuple(dict.fromkeys(paths)))


def _subject(path: Path) -> Path:
    return Path(path.root, path.steps[:1])


def _mapping(text: str, roots: frozenset[Root]) -> Binding:
    pieces: list[Binding | str] = []
    position = 0
    for token in _MAPPING_TOKEN.finditer(text):
        if token[0] == "{{":
            raise ExpressionError("expected a reference, found a `{{ }}` template", f"write {_MAPPING_FORMS}")
        if token[2] == "":
            raise ExpressionError("expected `}` to close `${`", "write `$${` for those two characters")
        piece = "${" if token[1] is None else _reference(token[1].strip(), roots)
        pieces += text[position : token.start()], piece
        position = token.end()
    return _joined([*pieces, text[position:]])


def _reference(text: str, roots: frozenset[Root]) -> Path:
    head, *steps = text.split(".")
    if head == "nodes" and "output" in steps[1:] and all(steps):
        port = steps.index("output", 1)
        path = Path("outputs", (".".join(steps[:port]), *steps[port + 1 :]))
    elif head == "inputs" and steps and all(steps):
        path = Path("inputs", tuple(steps))
    elif head in ("item", "index") and all(steps):
        path = Path("item" if head == "item" else "index", tuple(steps))
    else:
        raise ExpressionError(
            f"expected {_MAPPING_FORMS}, found another reference", "write `$${` for plain `${`"
        )
    if path.root not in roots:
        raise ExpressionError(f"{SPELLINGS[path.root]!r} is not available here")
    return path
