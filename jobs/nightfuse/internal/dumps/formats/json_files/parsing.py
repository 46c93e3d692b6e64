"""Options for Python's JSON parser that keep the values as they were written, and the types that it then returns.

By default the parser would lose information that matters for ids. It rounds a long number with a fraction, and keeps
only the last value of a repeated key, such as a document that is in a map of hits twice. With `PARSER_OPTIONS`, numbers
stay text, in subclasses of `str` that record what kind of number they were.

Example:
    >>> import json
    >>> hits = json.loads('{"d7": 0.830, "d7": 1}', **PARSER_OPTIONS)
    >>> [(doc_id, score, type(score).__name__) for doc_id, score in list_members(hits)]
    [('d7', '0.830', 'FloatText'), ('d7', '1', 'IntegerText')]
"""

from typing import Any

import pyarrow as pa

from nightfuse.internal.dumps.schema import name_rules

# An object of numbers with more members than this becomes a `PackedObject`. Smaller ones are mostly records.
_MAX_UNPACKED_MEMBERS = 32
# Matching names is slow, so only every eighth of an object's first keys is checked for the name of a query id.
_SAMPLED_KEYS = slice(0, _MAX_UNPACKED_MEMBERS, 8)


class IntegerText(str):
    """The text of a JSON number that has no fraction and no exponent."""


class FloatText(str):
    """The text of a JSON number that has a fraction or an exponent, and so is unlikely to be an id."""


class ObjectWithRepeatedKeys(dict):
    """A JSON object that has a key more than once. As a dict, it has the last value of each key.

    Attributes:
        members: Every key and its value, in the order of the file.
    """

    members: list[tuple[str, Any]]


class PackedObject:
    """A large JSON object whose values are all numbers, such as a map from doc ids to scores.

    Such maps make up nearly all of a typical document. Each is packed into two Arrow arrays as soon as it is parsed,
    because as Python objects they would need several times the memory.

    Attributes:
        keys: The keys, in the order of the file.
        values: The text of each key's number.
        number_type: `FloatText` if any of the numbers is one, and otherwise `IntegerText`.
    """

    def __init__(self, members: list[tuple[str, Any]]) -> None:
        self.keys = pa.array([key for key, _ in members], pa.string())
        self.values = pa.array([value for _, value in members], pa.string())
        self.number_type = FloatText if any(type(value) is FloatText for _, value in members) else IntegerText

    def __repr__(self) -> str:
        """Return a placeholder, for when a message quotes the record that holds this object."""
        return "{...}"


def list_members(json_object: dict | PackedObject) -> list[tuple[str, Any]]:
    """Return every key and value of a parsed object in the order of the file, including repeated keys."""
    if isinstance(json_object, PackedObject):
        values = map(json_object.number_type, json_object.values.to_pylist())
        return list(zip(json_object.keys.to_pylist(), values, strict=True))
    if isinstance(json_object, ObjectWithRepeatedKeys):
        return json_object.members
    return list(json_object.items())


def restore_numbers(value: Any) -> Any:
    """Return a parsed value as Python's parser would have returned it without `PARSER_OPTIONS`."""
    if isinstance(value, IntegerText):
        return int(value)
    if isinstance(value, FloatText):
        return float(value)
    if isinstance(value, list):
        return [restore_numbers(item) for item in value]
    if isinstance(value, dict | PackedObject):
        return {key: restore_numbers(member) for key, member in list_members(value)}
    return value


def _build_object(members: list[tuple[str, Any]]) -> dict | PackedObject:
    """Choose the representation of an object that the parser has just read."""
    if len(members) > _MAX_UNPACKED_MEMBERS and _is_map_of_numbers(members):
        return PackedObject(members)
    json_object = dict(members)
    if len(json_object) < len(members):
        json_object = ObjectWithRepeatedKeys(json_object)
        json_object.members = members
    return json_object


def _is_map_of_numbers(members: list[tuple[str, Any]]) -> bool:
    """Return whether an object has only numbers, and does not seem to be a wide record with a query id among them."""
    if not all(isinstance(value, IntegerText | FloatText) for _, value in members):
        return False
    return not any(name_rules.is_name_for_role(key, "query_id") for key, _ in members[_SAMPLED_KEYS])


# Keyword arguments for `json.loads` and `json.JSONDecoder`. NaN and Infinity are read as missing values.
PARSER_OPTIONS: dict[str, Any] = {
    "parse_int": IntegerText,
    "parse_float": FloatText,
    "parse_constant": lambda _: None,
    "object_pairs_hook": _build_object,
}
