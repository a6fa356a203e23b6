"""Pydantic models as parameters and results. This is imported only once the program has imported pydantic.

A field travels as it would in a dataclass: a Decimal as a number, and bytes as base64.
"""

import dataclasses
from base64 import b64decode
from collections.abc import Callable, Mapping, Set
from decimal import Decimal
from enum import Enum
from itertools import combinations
from typing import Any, Final, Literal, get_origin

import msgspec
import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError, to_jsonable_python

from flowkeel.expressions.schema_types import type_from
from flowkeel.expressions.value_types import ANY, Comparer, Type
from flowkeel.model.values import Json, JsonObject, native
from flowkeel.sdk._hints import classes_of, elements_in, parts_of, unions_in

_Mode = Literal["validation", "serialization"]
_SECRETS: Final = (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret)
_MASKED: Final = "a pydantic secret is written as a mask; return plain text, and mark it in outputSensitivity"


def is_model(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, pydantic.BaseModel)


def is_secret(hint: Any) -> bool:
    cls = get_origin(hint) or hint
    return isinstance(cls, type) and issubclass(cls, _SECRETS)


def has_models(hint: Any) -> bool:
    return any(map(is_model, parts_of(hint)))


def field_hints(model: type[pydantic.BaseModel]) -> dict[str, Any]:
    return {
        field.serialization_alias or name: field.rebuild_annotation()
        for name, field in model.model_fields.items()
    }


def dump(value: object) -> object:
    """For what msgspec cannot write by itself: a model, or a field's value such as a URL."""
    try:
        if isinstance(value, pydantic.BaseModel):
            return _fields_written(value.model_dump(by_alias=True))
    except PydanticSerializationError:
        raise TypeError(f"a {type(value).__name__} failed to serialize") from None
    raise TypeError(f"objects of type {type(value).__name__} are unsupported")


def _fields_written(fields: object) -> object:
    def other(value: object) -> object:
        if isinstance(value, _SECRETS):
            raise TypeError(_MASKED)
        return to_jsonable_python(value)

    return msgspec.to_builtins(fields, builtin_types=[Decimal], str_keys=True, enc_hook=other)


def result_schema(hint: Any) -> JsonObject:
    if any(map(is_secret, parts_of(hint))):
        raise TypeError(_MASKED)
    for model in filter(is_model, parts_of(hint)):
        _check_sets(model)
    return _schema(hint, "serialization")[0]


def reader(hint: Any) -> tuple[JsonObject, Callable[[Json], Any]]:
    """A parameter's schema, and its conversion, which raises msgspec.ValidationError."""
    schema, validate = _schema(hint, "validation")
    wanted = type_from(schema)
    for model in filter(is_model, parts_of(hint)):
        _check_fields(model)
    for members in unions_in(hint):
        for one, other in combinations(filter(is_model, classes_of(members)), 2):
            _check_distinct(one, other)
    if clash := Comparer().clash(wanted, type_from(_schema(hint, "serialization")[0])):
        place = "".join(clash.steps).removeprefix(".")
        raise TypeError(f"it writes {clash.found} at {place}, where it reads {clash.wanted}")

    def convert(value: Json) -> Any:
        try:
            return validate(_prepared(value, wanted))
        except ValueError as error:
            raise _refusal(error) from None

    return schema, convert


def _check_distinct(one: type, other: type) -> None:
    left, right = (type_from(_described(model, "validation", "")) for model in (one, other))
    if set(left.names()) == set(right.names()) and not Comparer().clash(left, right):
        names = f"{one.__name__} and {other.__name__}"
        raise TypeError(
            f"{names} have the same fields and could not be told apart; give each a Literal field"
        )


def _check_sets(model: type[pydantic.BaseModel]) -> None:
    for item in classes_of(elements_in(model, Set)):
        if is_model(item) or dataclasses.is_dataclass(item):
            raise TypeError(f"pydantic cannot write a set of {item.__name__}; use a list")


def _check_fields(model: type[pydantic.BaseModel]) -> None:
    _check_sets(model)
    for keys in elements_in(model, Mapping):
        for key in classes_of([keys]):
            is_listed = get_origin(keys) is Literal or issubclass(key, Enum)
            if key is bytes or (is_listed and not _is_read_from_text(key)):
                raise TypeError(
                    f"pydantic cannot read a key of {model.__name__} back from text; use str or int"
                )
    for name, field in model.model_fields.items():
        written, read = field.serialization_alias or name, field.validation_alias or name
        if field.exclude:
            raise TypeError(f"{model.__name__}.{name} is excluded, so it would be lost on the way")
        if written not in (read.choices if isinstance(read, pydantic.AliasChoices) else [read]):
            raise TypeError(f"{model.__name__}.{name} is written and read under two names; give it one alias")


def _is_read_from_text(listed: type) -> bool:
    """Whether pydantic takes text for the values of an enum, or for literals of this class."""
    if issubclass(listed, Enum):
        return issubclass(listed, int) or all(isinstance(member.value, str) for member in listed)
    return listed is str


def _refusal(error: ValueError) -> msgspec.ValidationError:
    """Pydantic's own text would quote the value."""
    if not isinstance(error, pydantic.ValidationError):
        return msgspec.ValidationError(str(error))
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    return msgspec.ValidationError(f"{first['msg']} - at `{place}`" if place else first["msg"])


def _prepared(value: Json, wanted: Type) -> Any:
    """Bytes are decoded, and a number stays a Decimal only where the hint has one."""
    if wanted is ANY:
        return native(value)
    if isinstance(value, dict):
        return {name: _prepared(member, wanted.child(name) or ANY) for name, member in value.items()}
    if isinstance(value, list):
        return [_prepared(item, wanted.child(index) or ANY) for index, item in enumerate(value)]
    encodings = [form.encoding for form in wanted.forms]
    if isinstance(value, str) and "base64" in encodings:
        return b64decode(value, validate=True)
    return native(value) if isinstance(value, Decimal) and "decimal" not in encodings else value


def _schema(hint: Any, mode: _Mode) -> tuple[JsonObject, Callable[[Any], Any]]:
    """msgspec reads what lies around the models. Pydantic reads what it cannot, such as their unions."""
    shared: JsonObject = {}
    numbers: dict[type, int] = {}

    def of_model(cls: type) -> JsonObject:
        if not is_model(cls):
            raise NotImplementedError
        prefix = f"{numbers.setdefault(cls, len(numbers))}."  # two models' parts may have the same name
        schema = _described(cls, mode, prefix)
        shared.update({prefix + name: each for name, each in schema.pop("$defs", {}).items()})
        return schema

    def validate_model(cls: Any, value: Any) -> Any:
        try:
            return cls.model_validate(value, strict=False)
        except ValueError as error:
            raise _refusal(error) from None

    try:
        schema = msgspec.json.schema(hint, schema_hook=of_model)
    except TypeError:
        schema, adapter = _described(hint, mode, ""), pydantic.TypeAdapter(hint)
        return schema, lambda value: adapter.validate_python(value, strict=False)
    if shared:
        schema["$defs"] = schema.get("$defs", {}) | shared
    return schema, lambda value: msgspec.convert(value, hint, str_keys=True, dec_hook=validate_model)


def _described(hint: Any, mode: _Mode, prefix: str) -> JsonObject:
    try:
        return pydantic.TypeAdapter(hint).json_schema(
            mode=mode, ref_template=f"#/$defs/{prefix}{{model}}", schema_generator=_AsSent
        )
    except pydantic.PydanticUserError as error:
        raise TypeError(error.message.partition("\n")[0]) from None


class _AsSent(GenerateJsonSchema):
    """Pydantic checks these types' constraints itself, in the worker."""

    def bytes_schema(self, schema: Any) -> JsonObject:
        return {"type": "string", "contentEncoding": "base64"}

    def decimal_schema(self, schema: Any) -> JsonObject:
        return {"type": ["number", "string"], "format": "decimal"}

    def timedelta_schema(self, schema: Any) -> JsonObject:
        return {"type": "string", "format": "duration"}

    def datetime_schema(self, schema: Any) -> JsonObject:
        return {"type": "string"}  # the formats `date-time` and `time` demand a zone

    def time_schema(self, schema: Any) -> JsonObject:
        return {"type": "string"}

    def model_schema(self, schema: Any) -> JsonObject:
        """A validator or an alias may read members that are no field's name."""
        described, model = super().model_schema(schema), schema["cls"]
        has_aliases = any(field.validation_alias for field in model.model_fields.values())
        reads_others = has_aliases or model.__pydantic_decorators__.model_validators
        if self.mode == "validation" and "properties" in described and reads_others:
            described.setdefault("additionalProperties", True)
        return described

    def dict_schema(self, schema: Any) -> JsonObject:
        """Pydantic describes keys as they are in Python, which may not be text."""
        values = self.generate_inner(schema["values_schema"]) if "values_schema" in schema else True
        return {"type": "object", "additionalProperties": values}

    def ser_schema(self, schema: Any) -> JsonObject | None:
        """A model is dumped in Python mode, so a serializer for JSON alone does not run."""
        return None if schema.get("when_used", "").startswith("json") else super().ser_schema(schema)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
