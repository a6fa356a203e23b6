"""The outputs of the core types that depend on a node's config, or on other nodes' outputs."""

from collections.abc import Iterable, Mapping
from typing import Final

from flowkeel.expressions.schema_types import type_from
from flowkeel.expressions.value_types import (
    ANY,
    NOTHING,
    NULL,
    OBJECT,
    STRING,
    Type,
    array_of,
    object_of,
    union,
)
from flowkeel.model import core_types
from flowkeel.model.values import JsonObject

_MOST_MERGED_MEMBERS: Final = 256  # a chain of merges would otherwise cost its length squared

_ERROR: Final = type_from(core_types.ERROR)
_CHILD_STATUS: Final = type_from({"enum": ["completed", "failed", "cancelled"]})
FAILED: Final = object_of({"error": _ERROR}, ["error"])


def single(value: Type) -> Type:
    return object_of({"output": value}, ["output"])


def value_of(outputs: Type) -> Type:
    """A node's value: its `output` when that is its only output, and otherwise all its outputs."""
    values = []
    for form in outputs.only("object").forms:
        if form.required <= {"output"}:
            values.append(form.child("output"))
        if form.rest or form.required != {"output"} or len(form.parts) > 1:
            values.append(Type(form))
    return union(values)


def answered(type_id: str, config: JsonObject) -> Type:
    """A clarification gate's or an interrupt's. `config` has been checked, and holds only what is certain."""
    if type_id == core_types.INTERRUPT:
        is_as_given = config.get("kind", "approval") != "approval"  # the engine adds to an approval
        return single(type_from(config.get("resumeSchema", True)) if is_as_given else ANY)
    answers = {each["id"]: type_from(each.get("schema", True)) for each in config.get("questions", ())}
    return single(object_of({"answers": object_of(answers, answers) if answers else OBJECT}, rest=ANY))


def of_child(child_outputs: Type) -> Type:
    members = {
        "childRunId": STRING,
        "childStatus": _CHILD_STATUS,
        "childOutputs": child_outputs,
        "childSkippedTerminals": array_of(STRING),
        "childError": _ERROR,
    }
    return object_of(members, ["childRunId", "childStatus"])


def merged(strategy: str, branches: list[Type]) -> Type:
    """Any branch may have been skipped."""
    if strategy == "concat":
        return array_of(union(branches))
    if strategy == "first":
        return union([*branches, NULL])
    forms = union(branches).only("object").forms
    if sum(len(form.parts) for form in forms) > _MOST_MERGED_MEMBERS:
        return OBJECT
    names: Iterable[str] = dict.fromkeys(name for form in forms for name in form.parts)
    members = {name: union(form.child(name) for form in forms) for name in names}
    return object_of(members, rest=union(form.rest for form in forms))


def captured(feeders: Mapping[str, Type]) -> Type:
    """What `core.output` holds: nothing, its one live feeder's value, or several by id."""
    return union([*feeders.values(), object_of(feeders) if len(feeders) > 1 else NOTHING, NULL])
