"""Every hint that `@node` accepts can be filled from another node's result."""

import dataclasses
import enum
import random
import subprocess
import sys
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NewType, NoReturn, TypedDict
from uuid import UUID

import msgspec
import pydantic
import pytest

from flowkeel.model.schemas import compile_schema
from flowkeel.model.values import decode
from flowkeel.sdk import FlowkeelError, NodeError, Sensitive, node


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass
class Tree:
    weight: Decimal
    children: "list[Tree]"


class Chain(pydantic.BaseModel):
    wait: timedelta
    next: "Chain | None" = None


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    price: Decimal


class Dog(pydantic.BaseModel, strict=True):
    kind: Literal["dog"] = "dog"
    born: date = pydantic.Field(alias="bornOn")


class Added(msgspec.Struct, tag=True):
    count: int


class Removed(msgspec.Struct, tag=True):
    count: int


ZONES = [None, UTC, timezone(timedelta(hours=-3, minutes=-30))]
SCALARS = {
    str: ["", "é\0😀", "12", "{{ inputs }}"],
    int: [0, -7, 10**30],
    float: [0.1, 1.0, -2.5e-9, 1e23, 1.7e308],
    bool: [True, False],
    Decimal: [Decimal(text) for text in ("19.90", "100", "-0.000000010", "0.1234567890123456789012345")],
    bytes: [b"", b"\0\xff"],
    UUID: [UUID(int=0), UUID(int=2**127 + 5)],
    date: [date.min, date(2031, 4, 5)],
    time: [time(23, 59, 59, micro, zone) for micro in (0, 7) for zone in ZONES],
    datetime: [datetime(2031, 4, 5, 6, 7, 8, micro, zone) for micro in (0, 7) for zone in ZONES],
    timedelta: [timedelta(0), timedelta(milliseconds=1500), timedelta(hours=-1), timedelta(400, 0, -1)],
    Colour: list(Colour),
    Level: list(Level),
    Access: [Access(0), Access.READ, Access.READ | Access.WRITE],
    Literal["a", "b"]: ["a", "b"],
    Literal[3, 4]: [3, 4],
    NewType("Sku", str): ["a-1"],
}
LEAVES = SCALARS | {
    Any: [None, 0.1, {"a": [1, 2.5, "b"]}],
    dict: [{}, {"a": 0.1}],
    Tree: [Tree(Decimal("1.0"), [Tree(Decimal("2.50"), [])])],
    Chain: [Chain(wait=timedelta(seconds=-0.5), next=Chain(wait=timedelta(1)))],
    Cat | Dog: [Cat(price=Decimal("1.10")), Dog(bornOn=date(2030, 1, 1))],
    Added | Removed: [Added(1), Removed(1)],
}


def random_hint(rng, depth):
    """A hint, and a function that makes a value of it."""
    if depth == 0:
        hint = rng.choice(list(LEAVES))
        return hint, lambda: rng.choice(LEAVES[hint])
    (a, make_a), (b, make_b) = random_hint(rng, depth - 1), random_hint(rng, rng.randrange(depth))
    key, name = rng.choice(list(SCALARS)), f"Made{rng.getrandbits(32)}"

    def some():
        return [make_a() for _ in range(rng.randrange(3))]

    def record(cls):
        return cls, lambda: cls(a=make_a(), b=make_b())

    return rng.choice(
        [
            lambda: (list[a], some),
            lambda: (Sequence[a], some),
            lambda: (tuple[a, ...], lambda: tuple(some())),
            lambda: (tuple[a, b], lambda: (make_a(), make_b())),
            lambda: (frozenset[key], lambda: frozenset(rng.sample(SCALARS[key], 1))),
            lambda: (set[key], lambda: set(rng.sample(SCALARS[key], 1))),
            lambda: (dict[key, a], lambda: {rng.choice(SCALARS[key]): make_a()}),
            lambda: (Mapping[str, a], lambda: {"k": make_a()}),
            lambda: (a | None, lambda: rng.choice([None, make_a()])),
            lambda: (key | rng.choice(list(SCALARS)), lambda: rng.choice(SCALARS[key])),
            lambda: record(dataclasses.make_dataclass(name, [("a", a), ("b", b)])),
            lambda: record(msgspec.defstruct(name, [("a", a), ("b", b)])),
            lambda: record(TypedDict(name, {"a": a, "b": b})),
            lambda: record(NamedTuple(name, [("a", a), ("b", b)])),
            lambda: record(model_of(name, a=a, b=b)),
        ]
    )()


def model_of(name, **fields):
    return pydantic.create_model(name, **{field: (hint, ...) for field, hint in fields.items()})


def taking(hint, seen=None, type_id="t.take"):
    def take(value):
        seen.append(value)

    take.__annotations__ = {"value": hint}
    return node(type_id)(take)


def giving(hint, value=None, type_id="t.give"):
    def give():
        return value

    give.__annotations__ = {"return": hint}
    return node(type_id)(give)


def passed_on(flowkeel, hint, value):
    seen = []
    give = giving(dataclasses.make_dataclass("Result", [("value", hint)]), {"value": value})
    nodes = [
        {"id": "a", "typeId": "t.give"},
        {"id": "b", "typeId": "t.take", "inputs": {"value": "{{ run.outputs.a.value }}"}},
    ]
    flowkeel.register({"id": "w", "nodes": nodes}, nodes=[give, taking(hint, seen)])
    run = flowkeel.run("w")
    assert run.status == "completed", (hint, value, run.error)
    sent = flowkeel.calls("t.take")[-1].inputs
    assert compile_schema(give.declaration.outputs).is_valid(sent), (hint, value)
    return seen[0]


@pytest.mark.parametrize("seed", range(3))
def test_every_accepted_hint_round_trips(flowkeel, seed):
    rng, accepted = random.Random(seed), 0
    for _ in range(60):
        try:
            hint, make = random_hint(rng, rng.randrange(4))
            taking(hint)
        except (FlowkeelError, pydantic.PydanticUserError):
            continue
        accepted += 1
        value = make()
        assert passed_on(flowkeel, hint, value) == value, hint
    assert accepted > 40


@pytest.mark.parametrize("hint", SCALARS, ids=str)
def test_each_scalar_arrives_as_it_left_alone_and_in_a_model(flowkeel, hint):
    model = model_of("Holder", values=list[hint])
    assert written(passed_on(flowkeel, list[hint], SCALARS[hint])) == written(SCALARS[hint])
    assert written(passed_on(flowkeel, model, model(values=SCALARS[hint])).values) == written(SCALARS[hint])


def written(values):
    return [(type(value), str(value)) for value in values]


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Path, "/a"),
        (pydantic.HttpUrl, "https://example.com/a"),
        (pydantic.Base64Str, "YQ=="),
        (pydantic.StrictInt, 1),
        (dict[Level, int], {Level.LOW: 1}),
        (Annotated[Decimal, pydantic.PlainSerializer(str, return_type=str, when_used="json")], Decimal(1)),
        (Annotated[Cat | Dog, pydantic.Field(discriminator="kind")], Cat(price=1)),
        (pydantic.RootModel[list[int]], [1]),
    ],
)
def test_pydantics_own_types_round_trip(flowkeel, hint, value):
    model = model_of("Holder", field=hint)
    assert passed_on(flowkeel, model, model(field=value)) == model(field=value)


def test_a_number_is_a_decimal_only_where_the_hint_says_so():
    fields = {"exact": Decimal, "rough": float, "count": int, "rest": dict}
    text = '{"value": {"exact": 19.90, "rough": 19.90, "count": 2.0, "rest": {"a": 19.90, "b": 3.0}}}'
    for hint in dataclasses.make_dataclass("Price", fields.items()), model_of("Price", **fields):
        price = taking(hint).signature.arguments(decode(text))["value"]
        assert repr(list(vars(price).values())) == "[Decimal('19.90'), 19.9, 2, {'a': 19.9, 'b': 3.0}]"


class TwoNames(pydantic.BaseModel):
    cents: int = pydantic.Field(0, serialization_alias="amount")


class Excluding(pydantic.BaseModel):
    cents: int = pydantic.Field(0, exclude=True)


class Rewriting(pydantic.BaseModel):
    cents: Annotated[int, pydantic.PlainSerializer(str, return_type=str)]


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


@pytest.mark.parametrize(
    ("hint", "cause"),
    [
        (dict[bool, str], "a bool cannot be an object's key"),
        (list[dict[tuple[int, int], str]], "a tuple cannot be an object's key"),
        (dict[int | str, str], "int and str both travel as keys"),
        (float | Decimal, "float and Decimal both travel as numbers"),
        (model_of("Either", at=str | datetime), "str and datetime both travel as text"),
        (set[Tree], "a set cannot hold a Tree"),
        (Decimal | Literal[1], "Decimal and int both travel as numbers"),
        (model_of("In", x=int) | model_of("Out", x=int), "In and Out have the same fields"),
        (model_of("Keyed", x=dict[bytes, int]), "cannot read a key of Keyed"),
        (TwoNames, "TwoNames.cents is written and read under two names"),
        (Excluding, "Excluding.cents is excluded"),
        (Rewriting, "it writes string at cents, where it reads integer"),
    ],
    ids=str,
)
def test_a_parameter_that_cannot_round_trip_is_refused(hint, cause):
    with pytest.raises(FlowkeelError, match=f"node t.take: parameter value: .*{cause}"):
        taking(hint)


@pytest.mark.parametrize(
    ("hint", "cause"), [(Path, "a Path"), (dict[bool, int], "a bool"), (Login, "written as a mask")], ids=str
)
def test_a_result_that_cannot_be_written_is_refused(hint, cause):
    with pytest.raises(FlowkeelError, match=f"node t.give: its result: .*{cause}"):
        giving(hint)


@pytest.mark.parametrize(
    ("hint", "value"),
    [(Iterable[int], [1]), (OrderedDict[str, int], {"a": 1}), (dict[str, object], {"a": 1}), (NoReturn, 1)],
    ids=str,
)
def test_a_vague_result_is_accepted(hint, value):
    assert compile_schema(giving(hint).declaration.outputs).is_valid(value)


def test_a_model_keeps_its_secrets_and_its_validators():
    assert taking(Login).declaration.parameters["value"].sensitive
    assert taking(model_of("Card", number=Sensitive[str])).declaration.parameters["value"].sensitive
    positive = model_of("Price", amount=Annotated[Decimal, pydantic.Field(gt=0)])
    with pytest.raises(NodeError, match="greater than 0 - at `amount`") as raised:
        taking(list[positive]).signature.arguments({"value": [{"amount": -4711}]})
    assert "4711" not in str(raised.value)


@pytest.mark.parametrize(
    "value", [Login(password="x"), [Decimal("NaN")], {"a": Decimal("-Infinity")}], ids=str
)
def test_a_value_that_would_arrive_as_another_fails_its_node(flowkeel, value):
    flowkeel.register({"id": "w", "nodes": [{"id": "a", "typeId": "t.give"}]}, nodes=[giving(Any, value)])
    assert flowkeel.run("w").error.code == "flowkeel.invalid_output"


def test_pydantic_is_not_imported_for_a_program_without_it():
    program = """
import sys
from flowkeel.sdk import node
@node("t")
def step(a: list[int]) -> dict: ...
assert "pydantic" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
