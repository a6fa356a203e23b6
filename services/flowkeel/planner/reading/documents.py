"""Turns a document's text into a JSON value, and its findings into issues with lines and columns."""

import json
import sys
from collections.abc import Iterator
from typing import NoReturn

from msgspec import Struct
from msgspec.structs import replace

from flowkeel.model.errors import FlowkeelError, Issue
from flowkeel.model.limits import Limits, exceeded
from flowkeel.model.plan import digest_of
from flowkeel.model.values import (
    ABSENT,
    Json,
    JsonObject,
    encode_canonical_scaled,
    encode_within,
    exact_number,
)
from flowkeel.planner.reading.line_numbers import (
    Token,
    UnreadableError,
    fields_of,
    json_tokens,
    json_word_position,
    locate,
)
from flowkeel.planner.report import MAX_ISSUES, Finding, Report, path_text, quoted


class Document(Struct, frozen=True):
    name: str
    text: str


class SourceText:
    """A document that has been read. `value` is ABSENT if it could not be, and `report` then says why."""

    def __init__(self, document: Document, limits: Limits, *, stored: bool = False) -> None:
        self.name = document.name
        self.report = Report(stored=stored)
        self.value: Json = ABSENT
        self._text = document.text.removeprefix("\ufeff")
        self._is_json = False
        try:
            self.value = self._read(limits)
        except UnreadableError as error:
            finding = Finding("invalid_field", (), error.message, error.hint, position=error.position)
            self.report.findings.append(finding)
        except UnicodeEncodeError:
            self.report.add("invalid_field", (), "expected Unicode text, found half of a surrogate pair")
        except FlowkeelError as error:
            self.report.add(error.code, (), error.message)

    def issues(self) -> list[Issue]:
        """A stored document is not the text that its author wrote, so its issues have no lines."""
        findings = self.report.findings
        places = [finding.place for finding in findings if not finding.position]
        places += [finding.also for finding in findings if finding.also]
        has_lines = not self.report.stored and self.value is not ABSENT
        fields = locate(places, self._tokens()) if places and has_lines else {}
        issues = []
        for finding in findings:
            position, message = finding.position, finding.message
            if not position and (field := fields.get(finding.place)):
                position = field.key if finding.at_key else field.value
            if finding.also:
                other = fields.get(finding.also)
                where = f" (line {other.value[0]}, column {other.value[1]})" if other else ""
                message += f"; see {path_text(finding.also)}{where}"
            line, column = position or (None, None)
            path = path_text(finding.place)
            issues.append(Issue(finding.kind, path, message, line, column, self.name or None, finding.hint))
        issues.sort(key=lambda issue: (issue.line or 0, issue.column or 0))
        if self.report.full:
            message = f"stopped after {MAX_ISSUES} issues; there may be more"
            issues.append(Issue("invalid_field", "", message, document=self.name or None))
        return issues

    def _read(self, limits: Limits) -> Json:
        size = len(self._text) if self._text.isascii() else len(self._text.encode())
        if size > limits.definition_bytes:
            raise exceeded("the definition", "definition_bytes", limits.definition_bytes, size)
        value, repeats = self._parse(limits)
        if repeats:
            self._report_repeated_keys()
        return value

    def _parse(self, limits: Limits) -> tuple[Json, bool]:
        named_json = self.name.lower().endswith(".json")
        if named_json or self._text.lstrip().startswith("{"):
            try:
                parsed = _read_json(self._text, limits)
            except json.JSONDecodeError as error:
                if named_json:
                    raise _json_error(error) from None
            else:
                self._is_json = True
                return parsed
        from flowkeel.planner.reading.yaml_reader import read_yaml  # JSON never pays for importing PyYAML

        return read_yaml(self._text, limits)

    def _tokens(self) -> Iterator[Token]:
        if self._is_json:
            return json_tokens(self._text)
        from flowkeel.planner.reading.yaml_reader import yaml_tokens

        return yaml_tokens(self._text)

    def _report_repeated_keys(self) -> None:
        for field in fields_of(self._tokens()):
            if field.repeats:
                (line, column), key = field.repeats, quoted(str(field.place[-1]))
                message = (
                    f"expected each key once, found {key} at line {line}, column {column} "
                    f"and again at line {field.key[0]}, column {field.key[1]}"
                )
                self.report.findings.append(
                    Finding("invalid_field", field.place, message, position=field.key)
                )
                if self.report.full:
                    return


def _read_json(text: str, limits: Limits) -> tuple[Json, bool]:
    """The standard decoder, because it shows every pair of an object; msgspec keeps only the last."""
    repeats = False

    def build_object(pairs: list[tuple[str, Json]]) -> JsonObject:
        nonlocal repeats
        members = dict(pairs)
        repeats = repeats or len(members) < len(pairs)
        return members

    def refuse_constant(word: str) -> NoReturn:
        raise UnreadableError(f"expected a finite number, found {word}", json_word_position(text, word))

    try:
        value = json.loads(
            text, object_pairs_hook=build_object, parse_float=exact_number, parse_constant=refuse_constant
        )
        encode_within(value, "the definition", replace(limits, value_bytes=sys.maxsize))
    except RecursionError:
        raise exceeded("the definition", "value_depth", limits.value_depth) from None
    except (json.JSONDecodeError, UnicodeEncodeError):
        raise
    except (ValueError, ArithmeticError):
        raise UnreadableError("expected only numbers that JSON can carry") from None
    return value, repeats


def _json_error(error: json.JSONDecodeError) -> UnreadableError:
    cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    hint = None
    if after.startswith(("//", "/*", "#")):
        hint = "JSON has no comments; YAML has"
    elif before.endswith(",") and after.startswith(("}", "]")):
        hint = "remove the comma before it"
    elif after.startswith("```"):
        hint = "remove the Markdown fence"
    return UnreadableError(f"not valid JSON: {cause}", (error.lineno, error.colno), hint)


def definition_digest(definition: Json) -> str:
    """The same whatever the syntax, layout, comments and order of keys. A number's scale counts."""
    return digest_of(encode_canonical_scaled(definition))
