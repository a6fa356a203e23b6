"""The JSON Schema of definitions, for editors. `python -m flowkeel.planner.json_schema` prints it."""

import json

import msgspec

from flowkeel.model import core_types, shapes
from flowkeel.model.values import Json, JsonObject


def definition_schema() -> JsonObject:
    configs = {type_id: kind.config for type_id, kind in core_types.KINDS.items() if kind.config}
    named = (shapes.Definition, shapes.ScheduleConfig, *configs.values(), *shapes.BINDINGS.values())
    _, definitions = msgspec.json.schema_components(named)
    node = definitions["Node"]
    node["properties"]["inputs"] = {"type": ["object", "null"], "additionalProperties": _reference("Input")}
    node["allOf"] = [
        *(_config_when("typeId", type_id, _reference(shape.__name__)) for type_id, shape in configs.items()),
        *(_config_when("typeId", type_id, _parameters(type_id)) for type_id in core_types.DECLARATIONS),
    ]
    node["properties"]["typeId"]["examples"] = sorted(core_types.KINDS)
    definitions["Trigger"]["allOf"] = [_config_when("type", "schedule", _reference("ScheduleConfig"))]
    definitions["Input"] = {
        "description": "A binding, or a literal whose strings are {{ }} templates.",
        "if": {"type": "object", "required": ["type"]},
        "then": {"anyOf": [_reference(shape.__name__) for shape in shapes.BINDINGS.values()]},
    }
    root = definitions.pop("Definition")
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}
    return dict(_with_portable_patterns(schema))


def schema_text() -> str:
    return json.dumps(definition_schema(), indent=1) + "\n"


def _reference(name: str) -> JsonObject:
    return {"$ref": f"#/$defs/{name}"}


def _config_when(key: str, value: str, config: JsonObject) -> JsonObject:
    given = {"required": [key, "config"], "properties": {key: {"const": value}, "config": {"type": "object"}}}
    return {"if": given, "then": {"properties": {"config": config}}}


def _parameters(type_id: str) -> JsonObject:
    """None is required here, since each may come as an input instead."""
    node_type = core_types.DECLARATIONS[type_id]
    properties = {name: parameter.schema for name, parameter in node_type.parameters.items()}
    return {"description": node_type.description, "properties": properties}


def _with_portable_patterns(schema: Json) -> Json:
    r"""Python's `\Z` is `$` in JSON Schema's dialect."""
    if isinstance(schema, list):
        return [_with_portable_patterns(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: member.replace(r"\Z", "$") if key == "pattern" else _with_portable_patterns(member)
        for key, member in schema.items()
    }


if __name__ == "__main__":
    print(schema_text(), end="")
