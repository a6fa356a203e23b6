"""Parses CEL into terms, with each name resolved to a lookup or a macro's variable."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, Final, Literal, NamedTuple

from flowkeel.expressions.cel.times import TIMESTAMP_PARTS
from flowkeel.expressions.cel.tokens import (
    MAX_SOURCE_CHARS,
    ExpressionError,
    number_value,
    string_value,
    token_at,
)
from flowkeel.model.bindings import Path, Root


class Term(NamedTuple):
    """`value` is the literal, the `Path`, or the name of the variable, operator, function or macro.

    A macro's parts are its range, its variable and its bodies. A method's first part is its target.
    """

    kind: Literal[
        "literal", "lookup", "present", "variable", "type", "index", "has",
        "operator", "function", "method", "macro", "list", "map",
    ]  # fmt: skip
    value: Any = None
    parts: tuple["Term", ...] = ()
    depth: int = 0
    at: int = 0  # of a binary operator, in the text that was parsed


MAX_DEPTH: Final = 40  # the parser and the generated code both recurse

SPELLINGS: Final[dict[Root, str]] = {
    "inputs": "inputs",
    "vars": "vars",
    "run_id": "run.id",
    "outputs": "run.outputs",
    "item": "item",
    "index": "index",
    "branches": "branches",
    "source": "outputs",
}
ALL_ROOTS: Final = frozenset(SPELLINGS)

_ROOTS: Final = {spelling: root for root, spelling in SPELLINGS.items()}
_CONSTANTS: Final = {"true": True, "false": False, "null": None}
_TYPES: Final = frozenset({"bool", "int", "double", "string", "list", "map", "null_type"})
_PRECEDENCE: Final = {
    operator: level
    for level, operators in enumerate(("||", "&&", "== != < <= > >= in", "+ -", "* / %"), start=1)
    for operator in operators.split()
}

# The numbers of arguments that each takes.
_FUNCTIONS: Final[dict[str, tuple[int, ...]]] = {
    **dict.fromkeys(("has", "size", "type", "dyn", "bool", "int", "decimal", "double", "string"), (1,)),
    **dict.fromkeys(("timestamp", "duration"), (1,)),
    "matches": (2,),
    "round": (1, 2),
}
_MACROS: Final[dict[str, tuple[int, ...]]] = {
    **dict.fromkeys(("all", "exists", "exists_one", "filter"), (2,)),
    "map": (2, 3),
}
_METHODS: Final[dict[str, tuple[int, ...]]] = {
    **_MACROS,
    **dict.fromkeys(("size", "trim", "lowerAscii", "upperAscii", "sum"), (0,)),
    **dict.fromkeys(("contains", "startsWith", "endsWith", "matches", "split"), (1,)),
    **dict.fromkeys(("join", *TIMESTAMP_PARTS), (0, 1)),
    "replace": (2,),
}
_HINTS: Final = {
    "=": "compare with `==`",
    "and": "write `&&`",
    "or": "write `||`",
    "not": "write `!`",
    "if": "write `condition ? this : that`",
    "|": "there are no filters; for a default write `has(inputs.x) ? inputs.x : 0`",
    "len": "write `size(...)`",
    "None": "write `null`",
    "nodes": "a node's outputs are `run.outputs.<node>`",
}
_HYPHEN_HINT: Final = 'a name with a hyphen goes in brackets: `run.outputs["my-node"]`'


def parse(source: str, roots: frozenset[Root]) -> Term:
    parser = _Parser(source, 0, roots)
    term = parser.expression()
    if parser.token.kind != "end":
        raise parser.unexpected("an operator or the end")
    return term


def parse_embedded(text: str, start: int, roots: frozenset[Root]) -> tuple[Term, int]:
    """The expression at `start`, and the position of the `}}` that closes it."""
    parser = _Parser(text, start, roots)
    term = parser.expression()
    if not text.startswith("}}", parser.token.start):
        raise parser.unexpected("an operator or `}}`")
    return term, parser.token.start


def walk(term: Term) -> Iterator[Term]:
    pending = [term]
    while pending:
        yield (term := pending.pop())
        pending.extend(reversed(term.parts))


def spell(path: Path) -> str:
    """A path as an author would write it."""
    steps = (
        f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{step!r}]" for step in path.steps
    )
    return SPELLINGS[path.root] + "".join(steps)


def _suggest(name: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    close = get_close_matches(name, choices, n=1)
    listed = f"choose from {', '.join(choices)}" if choices else "no names are available here"
    return _HINTS.get(name) or (f"did you mean `{close[0]}`?" if close else listed)


def _too_deep() -> ExpressionError:
    return ExpressionError(
        f"expected an expression nested at most {MAX_DEPTH} deep, found a deeper one",
        "split it over several nodes",
    )


def _term(kind: Any, value: Any, *parts: Term) -> Term:
    depth = 1 + max((part.depth for part in parts), default=0)
    if depth > MAX_DEPTH:
        raise _too_deep()
    return Term(kind, value, parts, depth)


def _step(target: Term, key: Term) -> Term:
    if target.kind == "lookup" and key.kind == "literal" and type(key.value) in (str, int):
        return Term("lookup", Path(target.value.root, (*target.value.steps, key.value)))
    return _term("index", None, target, key)


def _presence(argument: Term) -> Term:
    if argument.kind == "lookup":
        return Term("present", argument.value)
    if argument.kind == "index":
        return _term("has", None, *argument.parts)
    raise ExpressionError("expected a lookup inside `has()`, found a computation", "write `has(inputs.name)`")


class _Parser:
    def __init__(self, text: str, start: int, roots: frozenset[Root]) -> None:
        self._text = text
        self._start = start
        self._stop = start + MAX_SOURCE_CHARS
        self._roots = roots
        self._variables: list[str] = []
        self._nesting = 0
        self._read(start)

    def expression(self) -> Term:
        self._nesting += 1
        if self._nesting > MAX_DEPTH:
            raise _too_deep()
        term = self._binary(1)
        if self._accept("?"):
            chosen = self._binary(1)
            self._expect(":")
            term = _term("operator", "?", term, chosen, self.expression())
        self._nesting -= 1
        return term

    def unexpected(self, expected: str) -> ExpressionError:
        kind, text, start, _ = self.token
        if kind == "symbol" and text in "\"'":
            found = "a string that is not closed"
        elif kind in ("symbol", "name"):
            found = f"`{text}`" if text.isprintable() else "an unprintable character"
        else:
            found = {"end": "the end", "string": "a string", "quoted": "a quoted name"}.get(kind, "a number")
        return ExpressionError(
            f"expected {expected}, found {found} at character {start + 1}", _HINTS.get(text)
        )

    def _read(self, position: int) -> None:
        self.token = token_at(self._text, position, self._stop + 1)
        unclosed = self.token.text in ("'", '"') and len(self._text) > self._stop
        if self.token.end > self._stop or unclosed:
            raise ExpressionError(f"expected the expression to end within {MAX_SOURCE_CHARS} characters")

    def _take(self) -> str:
        text = self.token.text
        self._read(self.token.end)
        return text

    def _accept(self, symbol: str) -> bool:
        return self.token.text == symbol and bool(self._take())

    def _expect(self, symbol: str) -> None:
        if not self._accept(symbol):
            raise self.unexpected(f"`{symbol}`")

    def _binary(self, lowest: int) -> Term:
        term = self._unary()
        while (level := _PRECEDENCE.get(self.token.text, 0)) >= lowest:
            at, operator = self.token.start, self._take()
            operands = [term, self._binary(level + 1)]
            while operator in ("&&", "||") and self._accept(operator):
                operands.append(self._binary(level + 1))
            term = _term("operator", operator, *operands)._replace(at=at)
        return term

    def _unary(self) -> Term:
        signs = []
        while self.token.text in ("!", "-"):
            signs.append(self._take())
        if signs[-1:] == ["-"] and self.token.kind in ("int", "double"):
            signs.pop()
            term = self._members(self._number(-1))
        else:
            term = self._members(self._primary())
        for sign in reversed(signs):
            term = _term("operator", sign, term)
        return term

    def _number(self, sign: int) -> Term:
        value = number_value(self.token, sign)
        self._take()
        return Term("literal", value)

    def _primary(self) -> Term:
        if self.token.kind in ("int", "double"):
            return self._number(1)
        if self.token.kind == "string":
            return Term("literal", string_value(self._take()))
        if self.token.kind == "name":
            return self._named()
        if self._accept("["):
            return _term("list", None, *self._sequence("]"))
        if self._accept("{"):
            return _term("map", None, *self._sequence("}", pairs=True))
        if not self._accept("("):
            raise self.unexpected("a value")
        term = self.expression()
        self._expect(")")
        return term

    def _sequence(self, closer: str, *, pairs: bool = False) -> list[Term]:
        terms = []
        while not self._accept(closer):
            terms.append(self.expression())
            if pairs:
                self._expect(":")
                terms.append(self.expression())
            if not self._accept(",") and self.token.text != closer:
                raise self.unexpected(f"`,` or `{closer}`")
        return terms

    def _named(self) -> Term:
        after_hyphen = self._text[max(self._start, self.token.start - 1) : self.token.start] == "-"
        name = self._take()
        if name in _CONSTANTS:
            return Term("literal", _CONSTANTS[name])
        if self._accept("("):
            arguments = self._arguments(name, _FUNCTIONS)
            return _presence(arguments[0]) if name == "has" else _term("function", name, *arguments)
        if name in self._variables:
            return Term("variable", name)
        if name in _TYPES:
            return Term("type", name)
        if name == "run":
            name = "run." + self._literal_key("`id` or `outputs` after `run`")
        root = _ROOTS.get(name)
        if root is None or root not in self._roots:
            known = [*self._variables, *(SPELLINGS[allowed] for allowed in self._roots)]
            problem = f"unknown name {name!r}" if root is None else f"{name!r} is not available here"
            raise ExpressionError(problem, _HYPHEN_HINT if after_hyphen else _suggest(name, known))
        if root == "outputs":
            return Term("lookup", Path(root, (self._literal_key("a literal node id after `run.outputs`"),)))
        return Term("lookup", Path(root))

    def _literal_key(self, expected: str) -> str:
        if self._accept("."):
            name = self._field()
            if self.token.text != "(":
                return name
        elif self._accept("[") and self.token.kind == "string":
            name = string_value(self._take())
            if self._accept("]"):
                return name
        raise ExpressionError(
            f"expected {expected}", 'write `run.outputs.charge` or `run.outputs["my-node"]`'
        )

    def _field(self) -> str:
        if self.token.kind not in ("name", "quoted"):
            raise self.unexpected("a name after `.`")
        return self._take().strip("`")

    def _members(self, term: Term) -> Term:
        while True:
            if self._accept("["):
                term = _step(term, self.expression())
                self._expect("]")
            elif self._accept("."):
                name = self._field()
                if not self._accept("("):
                    term = _step(term, Term("literal", name))
                else:
                    kind = "macro" if name in _MACROS else "method"
                    term = _term(kind, name, term, *self._arguments(name, _METHODS))
            else:
                return term

    def _arguments(self, name: str, table: dict[str, tuple[int, ...]]) -> list[Term]:
        if name not in table:
            raise ExpressionError(f"unknown function {name!r}", _suggest(name, table))
        arguments = self._macro_arguments() if name in _MACROS else self._sequence(")")
        if len(arguments) not in table[name]:
            counts = " or ".join(map(str, table[name]))
            raise ExpressionError(f"expected {counts} argument(s) to `{name}`, found {len(arguments)}")
        return arguments

    def _macro_arguments(self) -> list[Term]:
        if self.token.kind != "name" or self.token.text in _CONSTANTS:
            raise self.unexpected("a variable's name")
        self._variables.append(self._take())
        self._expect(",")
        bodies = self._sequence(")")
        return [Term("variable", self._variables.pop()), *bodies]
