"""Puts the types and defaults of a JSON Schema into words, for the settings and the HTTP routes."""

import json
from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]

_WORD_BY_TYPE = {"string": "text"}
_WORDS_BY_BOUND = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}

# A bound this high is only the capacity of an integer, and would distract the reader.
_HIGHEST_USEFUL_BOUND = 1_000_000_000


def remove_null(schema: Schema) -> Schema:
    """Return the schema of an optional value without its alternative `null`."""
    if "anyOf" not in schema:
        return schema
    (alternative,) = [option for option in schema["anyOf"] if option.get("type") != "null"]
    return alternative


def get_model_name(schema: Schema) -> str | None:
    """Return the name of the model that a schema refers to or spells out, or None if it is any other value."""
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    return schema["title"] if "properties" in schema else None


def describe_type(schema: Schema, describe_model: Callable[[Schema], str]) -> str:
    """Return a type in words, such as "integer, from 1 to 1,000".

    Args:
        schema: The schema of one value.
        describe_model: Returns the words for a nested model, given its schema.
    """
    schema = remove_null(schema)
    if get_model_name(schema) == "JsonValue":
        return "values"
    if get_model_name(schema):
        return describe_model(schema)
    if "enum" in schema:
        *others, last = [f"`{choice}`" for choice in schema["enum"]]
        return f"{', '.join(others)} or {last}"
    if schema["type"] == "object" and schema.get("additionalProperties", True) is True:
        return "map of names to values"
    if schema["type"] == "object":
        if schema.get("additionalProperties", True) is True:
            return "map of names to values"
        return f"map of names to {describe_type(schema['additionalProperties'], describe_model)}"
    if schema["type"] == "array":
        limit = f", at most {schema['maxItems']:,} items" if "maxItems" in schema else ""
        return f"list of {describe_type(schema['items'], describe_model)}{limit}"
    kind: str = schema.get("format") or schema["type"]
    word = _WORD_BY_TYPE.get(kind, kind)
    return ", ".join([word, *_describe_bounds(schema)])


def _describe_bounds(schema: Schema) -> list[str]:
    bounds = {
        name: f"{schema[name]:,.10g}"
        for name in _WORDS_BY_BOUND
        if name in schema and schema[name] < _HIGHEST_USEFUL_BOUND
    }
    if "minimum" in bounds and "maximum" in bounds:
        return [f"from {bounds['minimum']} to {bounds['maximum']}"]
    return [f"{_WORDS_BY_BOUND[name]} {value}" for name, value in bounds.items()]


def describe_default(model: Schema, field: str) -> str:
    """Return a field's default as it is written in JSON and YAML, or say that the field is required or not set."""
    if field in model.get("required", []):
        return "required"
    default = model["properties"][field].get("default")
    return "not set" if default is None else f"`{json.dumps(default)}`"
