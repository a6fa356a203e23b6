import json
from decimal import Decimal

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.plan import encode_bundle
from flowkeel.model.values import decode, native, to_text
from flowkeel.planner.export import to_yaml
from flowkeel.planner.reading.documents import Document, definition_digest
from tests.planner.definitions import RICH, bundle, compiled, only_issue, read_document


def read(text, name=""):
    return read_document(Document(name, text))


def refusal_of(text, name=""):
    with pytest.raises(FlowkeelError) as refused:
        read(text, name)
    [issue] = refused.value.issues
    return issue


def test_words_dates_and_times_stay_text_through_export_and_reload():
    value = read("on: [NO, y, 2031-04-05, 12:30, off, 1_000, 0b1, <<]\n")
    assert value == {"on": ["NO", "y", "2031-04-05", "12:30", "off", "1_000", "0b1", "<<"]}
    exported = to_yaml(value)
    assert "'y'" in exported
    assert read(exported) == yaml.safe_load(exported) == value
    assert definition_digest(value) == definition_digest(read(json.dumps(value)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("~", None),
        ("", None),
        ("TRUE", True),
        ("0o17", 15),
        ("0xFF", 255),
        ("+12", 12),
        ("1e3", Decimal("1000.0")),
        ("19.90", Decimal("19.90")),
        ("-.5", Decimal("-0.5")),
        ("'1'", "1"),
        ("!!str 1", "1"),
        ("123456789012345678901234567890", 123456789012345678901234567890),
        ("0.12345678901234567890123", Decimal("0.12345678901234567890123")),
        ('"a\\0b"', "a\0b"),
    ],
)
def test_scalars_follow_the_core_schema_and_lose_no_digit(text, expected):
    value = read(f"v: {text}")["v"]
    assert repr(value) == repr(expected)


def as_json(**options):
    return json.dumps(native(read(RICH)), **options)


VARIANTS = {
    "bom": "\ufeff" + RICH,
    "crlf": RICH.replace("\n", "\r\n"),
    "cr": RICH.replace("\n", "\r"),
    "blank lines and comments": "\n\n# orders\n" + RICH.replace("\n", "  \n\n"),
    "markers": f"%YAML 1.2\n---\n{RICH}...\n",
    "empty document after it": f"{RICH}---\n",
    "no last newline": RICH.rstrip(),
    "exported": to_yaml(read(RICH)),
    "json": as_json(),
    "sorted keys": as_json(sort_keys=True),
    "json with tabs, crlf and bom": "\ufeff" + as_json(indent="\t").replace("\n", "\r\n"),
    "flow style": as_json().replace('"nodes"', "nodes"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_ordinary_variants_give_the_same_plan(variant):
    assert encode_bundle(bundle(VARIANTS[variant])) == encode_bundle(bundle(RICH))


def test_the_digest_ignores_the_order_of_keys_but_not_content():
    assert definition_digest(read(as_json(sort_keys=True))) == definition_digest(read(RICH))
    assert definition_digest(read(RICH.replace("100", "101"))) != definition_digest(read(RICH))


@pytest.mark.parametrize(
    ("text", "words", "line"),
    [
        ("a: &x 1\nb: *x\n", "alias", 2),
        ("a: 1\n---\nb: 2\n", "second YAML document", 2),
        ("%YAML 1.1\n---\na: 1\n", "YAML 1.1", 1),
        ("a: 1\nb: .inf\n", "number", 2),
        ("a: " + "9" * 5000, "number", 1),
        ("a: 1e99999999999999999999", "number", 1),
        ("a: !!python/name:os.system\n", "tag", 1),
        ("a: !!set {x}\n", "tag", 1),
        ("a: 1\nb: x\0y\n", "U+0000", 2),
        ("a: 'x\x85y'\n", "U+0085", 1),
        ("a: [1\nb: 2\n", "starts on line 1", 2),
        ('{"a": NaN}', "number", 1),
        ('{"a": "\\ud800"}', "surrogate", None),
    ],
)
def test_what_cannot_be_read_exactly_is_refused(text, words, line):
    issue = refusal_of(text)
    assert words in issue.message
    assert issue.line == line


def test_common_slips_get_a_hint():
    assert "quotes" in refusal_of("sku: {{ inputs.sku }}\n").hint
    assert "no-break" in refusal_of("id:\xa0flow\nnodes: []\n").hint
    assert "fence" in refusal_of("```yaml\nid: flow\n```\n").hint
    assert "comments" in refusal_of('// note\n{"id": "flow"}', "flow.json").hint
    assert "tabs" in refusal_of("a:\n\tb: 1\n").hint


def test_a_json_file_is_held_to_json():
    issue = refusal_of('{\n  "a": 1,\n}', "flow.json")
    assert (issue.document, issue.message[:14]) == ("flow.json", "not valid JSON")
    assert issue.line in (2, 3)  # Python 3.13 points at the comma, earlier versions at the brace


@pytest.mark.parametrize("text", ["", "# nothing\n", "[]", "just words"])
def test_a_document_that_is_no_object_says_so(text):
    assert "expected a definition" in only_issue(text).message


REPEATS_IN_YAML = """\
id: flow
nodes:
  - id: a
    typeId: shop.step
    settings:
      retry: {maxAttempts: 2}
      retry: {maxAttempts: 3}
  - id: a
    typeId: shop.step
"""
REPEATS_IN_JSON = """\
{"id": "flow",
 "nodes": [
  {"id":"a",
   "typeId": "shop.step", "name": "\\ud83d\\ude00 \\" [",
   "settings": {
      "retry": {"maxAttempts": 2},
      "r\\u0065try": {"maxAttempts": 3}}},
  {"id":"a", "typeId": "shop.step"}]}
"""


@pytest.mark.parametrize("text", [REPEATS_IN_YAML, REPEATS_IN_JSON], ids=["yaml", "json"])
def test_repeated_keys_and_ids_are_both_refused_with_both_positions(text):
    key, node_id = compiled(text).issues
    assert (key.path, key.line, key.column) == ("nodes[0].settings.retry", 7, 7)
    assert '"retry" at line 6, column 7 and again at line 7, column 7' in key.message
    assert (node_id.kind, node_id.line, node_id.column) == ("duplicate_id", 8, 9)
    assert "nodes[0].id (line 3, column 9)" in node_id.message


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_any_value_survives_both_syntaxes(value):
    text = to_text(decode(to_text({"v": value})))
    assert to_text(read(to_yaml({"v": value}))) == to_text(read(text)) == text
