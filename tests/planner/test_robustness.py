"""Hash seeds, limits and a fuzzer: no input may give an unstable plan, exhaust memory, or raise."""

import copy
import json
import os
import random
import subprocess
import sys
from pathlib import Path

from flowkeel.model.limits import Limits
from flowkeel.model.plan import digest_of, encode_bundle
from flowkeel.model.values import native
from flowkeel.planner.reading.documents import Document
from flowkeel.planner.report import MAX_ISSUES
from tests.planner.definitions import (
    RICH,
    bundle,
    compiled,
    edge,
    faults,
    flow,
    node,
    parallel,
    read_document,
)

ROUNDS = int(os.environ.get("FLOWKEEL_FUZZ_ROUNDS", "600"))

DIGEST_SCRIPT = """
from flowkeel.model.plan import digest_of, encode_bundle
from tests.planner.definitions import RICH, bundle
print(digest_of(encode_bundle(bundle(RICH))))
"""
LIMITS_SCRIPT = """
import json, resource
from tests.planner.definitions import compiled, flow, node
resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))
many = [node(f"n{number}") for number in range(10_001)]
bomb = "a0: &a0 [x, x]\\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\\n" for n in range(60))
cases = {
    "bytes": "#" * (8 * 1024 * 1024 + 1),
    "wide characters": "#" + "\\u00e9" * (4 * 1024 * 1024),
    "nodes": flow(*many),
    "edges": flow(node("a", next=["a"] * 100_001)),
    "yaml depth": "a: " + "[" * 4_000_000,
    "block depth": "- " * 2_000_000,
    "json depth": '{"a": ' + "[" * 4_000_000,
    "closed json depth": '{"a": ' + "[" * 128 + "]" * 128 + "}",
    "aliases": bomb,
}
print(json.dumps({name: [each.message for each in compiled(case).issues] for name, case in cases.items()}))
"""


def python(script, **environment):
    return subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout


def test_planning_reads_no_file_clock_or_environment(monkeypatch):
    expected = bundle(RICH)
    with monkeypatch.context() as patched:
        for name in ("builtins.open", "io.open", "os.environ", "time.time", "time.time_ns"):
            patched.setattr(name, None)
        planned = bundle(RICH)
    assert planned == expected


def test_plan_bytes_do_not_depend_on_the_hash_seed():
    digests = {python(DIGEST_SCRIPT, PYTHONHASHSEED=seed).strip() for seed in ("1", "2", "3")}
    assert digests == {digest_of(encode_bundle(bundle(RICH)))}


def test_each_limit_gives_one_refusal_under_a_memory_cap():
    too_deep = ["the definition: the limit value_depth is 128"]
    too_large = ["the definition: the limit definition_bytes is 8388608, found 8388609"]
    assert json.loads(python(LIMITS_SCRIPT)) == {
        "bytes": too_large,
        "wide characters": too_large,
        "nodes": ["the definition: the limit nodes is 10000, found 10001"],
        "edges": ["the definition: the limit edges is 100000, found 100001"],
        "yaml depth": too_deep,
        "block depth": too_deep,
        "json depth": too_deep,
        "closed json depth": too_deep,
        "aliases": ["expected a value, found an alias"],
    }


def test_limits_admit_exactly_their_value_and_count_routing_edges_and_loop_bodies():
    fan = flow(parallel("fan", "a", "b", after="c"), node("a"), node("b"), node("c"))
    assert faults(fan, limits=Limits(nodes=4, edges=4)) == []
    assert faults(fan, limits=Limits(edges=3)) == [("payload_too_large", "edges")]
    loops = [edge(source, "a", loopback={"maxIterations": 1}) for source in "bc"]
    nested = flow(node("a", next="b"), node("b", next="c"), node("c"), edges=loops)
    assert faults(nested, limits=Limits(edges=4)) == [("payload_too_large", "edges[1]")]


def test_the_deepest_value_that_is_read_can_be_planned_and_stored():
    value = "{{ inputs.x }}"
    for _ in range(124):
        value = {"k": value}
    assert len(bundle(flow(node("a", inputs={"x": value}))).plans) == 1


def test_a_flood_of_issues_is_cut_short_and_says_so():
    issues = compiled(flow(*(node(f"n{number}", next=f"m{number}") for number in range(1500)))).issues
    assert len(issues) == MAX_ISSUES + 1
    assert "there may be more" in issues[-1].message


ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2**70,
    1.5,
    "",
    " ",
    "\0",
    "é😀",
    [],
    [[]],
    [None],
    {},
    {"type": 1},
    {"": ""},
]
PIECES = [
    *("{{", "}}", "${", "}", "(", ")", "[", "]", ".", ",", ": ", "'", '"', "\\", "\n", "\t", "- ", "#", "? "),
    *(
        "&a ",
        "*a",
        "!!",
        "|",
        "%",
        "\0",
        "\ufeff",
        "😀",
        "0",
        "1e999",
        "has(",
        "run.outputs",
        "inputs",
        " + ",
    ),
]


def slots(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from slots(value[key])


def garbled(text, chance):
    start = chance.randrange(len(text) + 1)
    return text[:start] + chance.choice(PIECES) * chance.randrange(3) + text[start + chance.randrange(4) :]


def mutated(definition, chance):
    definition = copy.deepcopy(definition)
    for _ in range(chance.randint(1, 3)):
        places = list(slots(definition))
        (container, key), (other, other_key) = chance.choices(places, k=2)
        match chance.randrange(5):
            case 0:
                del container[key]
            case 1:
                container[key] = copy.deepcopy(chance.choice(ODD_VALUES))
            case 2:
                container[key] = copy.deepcopy(other[other_key])
            case 3 if isinstance(container[key], str):
                container[key] = garbled(container[key], chance)
            case _:
                twin, twin_key = chance.choice([place for place in places if place[1] == other_key])
                twin[twin_key] = copy.deepcopy(other[other_key])
    return definition


def accepts(definition):
    """Whatever is accepted must also pass the scheduler's checks."""
    issues = compiled(definition).issues
    assert all(issue.message.isprintable() for issue in issues), issues
    return not issues and bool(bundle(definition))


def test_mutated_definitions_give_a_sound_plan_or_issues():
    definition, chance = read_document(Document("", RICH)), random.Random(1)
    assert {accepts(mutated(definition, chance)) for _ in range(ROUNDS)} == {True, False}


def test_garbled_text_gives_a_sound_plan_or_issues():
    texts, chance = [RICH, json.dumps(native(read_document(Document("", RICH))), indent=1)], random.Random(2)
    assert {accepts(garbled(chance.choice(texts), chance)) for _ in range(ROUNDS)} == {True, False}


def test_garbled_templates_give_a_sound_plan_or_issues():
    templates = [
        "{{ run.outputs.a.rows[0] }}",
        "n={{ has(vars.n) ? vars.n + 1 : 'x' }}.",
        "${nodes.a.output.id}",
    ]
    chance, verdicts = random.Random(3), set()
    for _ in range(ROUNDS):
        text = garbled(garbled(chance.choice(templates), chance), chance)
        undo = {"nodeTypeId": "shop.step", "inputMapping": {"x": text}}
        verdicts.add(accepts(flow(node("a"), node("b", inputs={"x": text}, compensation=undo))))
    assert verdicts == {True, False}
