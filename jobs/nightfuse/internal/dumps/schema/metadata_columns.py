"""Find the columns that `texts.corpus.metadata` names, and turn each document's values into a JSON object.

A name is that of a column, or a dotted path into one, such as `source.url`. Its case is ignored. Every format's rows
become Python dicts first, so that one set of rules serves Arrow's columns and JSON's records, whose types may vary.
"""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pydantic_core import PydanticSerializationError, to_json

from nightfuse.errors import DumpError

_MISSING = object()


def choose_metadata_columns(names: Sequence[str], columns: Sequence[str]) -> tuple[str, ...]:
    """Return those of a table's top-level columns that hold the metadata.

    Raises:
        DumpError: A name matches no column, or the table has its column twice.
    """
    chosen = []
    for name in names:
        matches = [column for column in columns if f"{name.lower()}.".startswith(f"{column.strip().lower()}.")]
        if not matches:
            raise DumpError(
                f"there is no column {name!r}, which `texts.corpus.metadata` names. "
                f"The columns are {', '.join(map(repr, columns[:20]))}."
            )
        if len(set(matches)) < len(matches):
            raise DumpError(f"there are two columns named {name!r}. Rename one of them.")
        chosen += matches
    return tuple(dict.fromkeys(chosen))


def convert_to_records(batch: pa.RecordBatch, columns: Iterable[str], partitions: Mapping[str, str]) -> list[dict]:
    """Return a dict for each row, with these columns and the values that the file's folders give."""
    records: list[dict] = [dict(partitions) for _ in range(len(batch))]
    for column in columns:
        values = batch[column]
        if pa.types.is_timestamp(values.type):  # Python's times have no nanoseconds.
            values = values.cast(pa.timestamp("us", values.type.tz), safe=False)
        try:
            converted = values.to_pylist()
        except (ValueError, OverflowError) as error:
            raise DumpError(f"the column {column!r} cannot be kept as metadata ({error}).") from None
        if pa.types.is_nested(values.type):
            converted = [_convert_maps(value, values.type) for value in converted]
        for record, value in zip(records, converted, strict=True):
            record[column] = value
    return records


def select_metadata(record: dict, names: Iterable[str]) -> dict[str, Any]:
    """Return the values that a record has for these names.

    Example:
        >>> select_metadata({"Lang": "en", "source": {"url": "/faq"}}, ["lang", "source.url", "year"])
        {'lang': 'en', 'source.url': '/faq'}
    """
    values = {name: _find_value(record, name) for name in names}
    return {name: value for name, value in values.items() if value is not _MISSING}


def encode_metadata(values: Mapping[str, Any], names: Iterable[str]) -> bytes:
    """Return a JSON object with every name. Dates become ISO 8601 text, and a missing or empty value becomes null.

    Raises:
        DumpError: JSON cannot hold one of the values.
    """
    try:
        return to_json({name: _simplify(values.get(name)) for name in names}, inf_nan_mode="null")
    except PydanticSerializationError:
        raise DumpError("its metadata holds binary data, or text that is not UTF-8.") from None


def _convert_maps(value: Any, value_type: pa.DataType) -> Any:
    """Turn the maps in a value into dicts. Arrow returns them as lists of pairs."""
    if isinstance(value, dict):
        return {field.name: _convert_maps(value[field.name], field.type) for field in value_type}
    if not isinstance(value, list):
        return value
    if pa.types.is_map(value_type):
        return {key: _convert_maps(item, value_type.item_type) for key, item in value}
    return [_convert_maps(item, value_type.value_type) for item in value]


def _find_value(record: dict, name: str) -> Any:
    if name in record:
        return record[name]
    for key, value in record.items():
        prefix = f"{str(key).strip().lower()}."
        if f"{name.lower()}." == prefix:
            return value
        if isinstance(value, dict) and name.lower().startswith(prefix):
            found = _find_value(value, name[len(prefix) :])
            if found is not _MISSING:
                return found
    return _MISSING


def _simplify(value: Any) -> Any:
    # CSV may pad its cells, and cannot tell an empty text from a missing one. Every format has to give one result.
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, list):
        return [_simplify(item) for item in value]
    if isinstance(value, dict):
        return {key: _simplify(item) for key, item in value.items()}
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return value
