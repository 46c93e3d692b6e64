"""One JSON document: records, a table, or hits keyed by query, perhaps under a key or beside some settings."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from nightfuse.errors import DumpError, Remedy
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.formats import json_records
from nightfuse.internal.dumps.formats.json_values import AS_WRITTEN, Packed, members
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema import name_rules
from nightfuse.internal.dumps.schema.raw_rows import RawRows

_RECORDS_AT_ONCE = 2000
_KEY = "key"
"""The column that holds the key above a record."""


def read(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    if source.slice_index or not source.head.strip():
        return
    records, is_keyed = records_of(_parse(source), read_options)
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise DumpError(f"item {number} of its array is not a JSON object. Save it as {{query: hits}}.")
    for start in range(0, len(records), _RECORDS_AT_ONCE):
        some = records[start : start + _RECORDS_AT_ONCE]
        place = partial(_query_place, some) if is_keyed else partial(_record_place, start + 1)
        yield json_records.rows_of(some, "json", read_options, place, (), source.partitions)


def _query_place(records: list[dict], row: int) -> str:
    return f"query {records[row]['query_id']!r}"


def _record_place(first: int, row: int) -> str:
    return f"record {first + row}"


def _parse(source: SourceFile) -> Any:
    text = source.whole(limits.MAX_WHOLE_JSON_BYTES)
    if text is None:
        raise DumpError(
            f"it is one JSON document of over {limits.MAX_WHOLE_JSON_BYTES >> 20:,} MiB, the limit. "
            "Save it as JSON Lines or Parquet, which are streamed."
        )
    try:
        return json.loads(text, **AS_WRITTEN)
    except json.JSONDecodeError as error:
        advice = ("If it is JSON Lines, set ", Remedy("format", "jsonl"), ".") if error.msg == "Extra data" else ()
        raise DumpError(
            f"line {error.lineno}, column {error.colno}: it is cut off or is not JSON ({error.msg}). ", *advice
        ) from None


def _is_container(value: Any) -> bool:
    return isinstance(value, dict | list | Packed)


def _names_its_query(value: Any, read_options: ReadOptions) -> bool:
    """Whether this is a record, or a list of them, that needs no key above it."""
    record = value[0] if isinstance(value, list) and value else value
    if not isinstance(record, dict):
        return False
    if read_options.content_kind == "texts":
        return all(
            any(name_rules.is_name_for_role(key, role, "texts") for key in record) for role in ("doc_id", "text")
        )
    declared = read_options.columns.get("query_id", "").split(".")[0]
    has_query = any(key == declared or name_rules.is_name_for_role(key, "query_id", groups=1) for key in record)
    return has_query and len(record) > 1


def records_of(document: Any, read_options: ReadOptions, key: str | None = None) -> tuple[list[Any], bool]:
    """The records, and whether their query ids were keys."""
    above = {} if key is None else {_KEY: key}
    if isinstance(document, list):
        return [record | above if above and isinstance(record, dict) else record for record in document], False
    if not isinstance(document, dict):
        raise DumpError("it does not have the form {query: {doc: score}}, nor is it an array of records.")
    pairs = [pair for pair in members(document) if pair[0] != "mteb_model_meta"]
    containers = [(name, value) for name, value in pairs if _is_container(value)]
    if table := _table(document, read_options):
        return table, False
    has_plain_query = any(
        name_rules.is_name_for_role(name, "query_id") or name == "id"
        for name, value in pairs
        if value is not None and not _is_container(value)
    )
    if _names_its_query(document, read_options) or (has_plain_query and read_options.content_kind != "texts"):
        return [document | above], False
    if rows := [(name, value) for name, value in containers if _names_its_query(value, read_options)]:
        return [
            record | {_KEY: name} if isinstance(record, dict) else record
            for name, value in rows
            for record in (value if isinstance(value, list) else [value])
        ], False
    if read_options.content_kind == "texts":
        return [
            {**value, "_id": name} if isinstance(value, dict) else {"_id": name, "text": value} for name, value in pairs
        ], False

    has_settings = any(value is not None and not _is_container(value) for _, value in pairs)
    sets = [(name, value) for name, value in containers if _is_set_of_results(name, value)]
    if sets and (
        has_settings or len(sets) == len(containers) or all(name_rules.is_hit_list_name(name) for name, _ in sets)
    ):
        chosen = [pair for pair in sets if pair[0] == read_options.where.get(_KEY)] or sets
        if len(chosen) > 1:
            found = ", ".join(repr(name) for name, _ in sets[:5])
            fault = f"it holds several sets of results ({found}), whose query ids may collide. Select one with "
            raise DumpError(fault, Remedy(f"where.{_KEY}", sets[0][0]), ".")
        return records_of(
            chosen[0][1], read_options, chosen[0][0] if chosen[0][0] == read_options.where.get(_KEY) else key
        )
    for name, value in pairs:
        if value is not None and not _is_container(value):
            raise DumpError(
                f"under {name!r} there are no hits, and no field names a query. Save it as {{query: hits}}."
            )
        if name_rules.is_name_for_role(name, "doc_id") or (
            name_rules.is_hit_list_name(name) and name_rules.is_known_field_name(name)
        ):
            raise DumpError(f"its hits, under {name!r}, name no query. Save them as {{query: hits}}.")
    return [
        {**(value if _has_fields(value) else {"hits": value}), "query_id": name, **above} for name, value in pairs
    ], True


def _has_fields(value: Any) -> bool:
    """Whether this is an object about one query, with its hits in one of its fields."""
    return isinstance(value, dict) and any(
        _is_container(inner)
        and name_rules.is_known_field_name(name)
        and not name_rules.is_name_for_role(name, "query_id")
        for name, inner in value.items()
    )


def _is_set_of_results(name: str, value: Any) -> bool:
    """Whether this holds several queries' hits, and not one query's."""
    if isinstance(value, list):
        return (
            bool(value)
            and isinstance(value[0], dict)
            and any(map(_is_container, value[0].values()))
            and any(name_rules.is_name_for_role(key, "query_id") for key in value[0])
        )
    if (
        not isinstance(value, dict)
        or not value
        or _has_fields(value)
        or not all(inner is None or _is_container(inner) for inner in value.values())
    ):
        return False
    first = next((inner for inner in value.values() if inner is not None), None)
    is_hit = isinstance(first, dict) and any(
        name_rules.is_name_for_role(key, role) and not _is_container(first[key])
        for key in first
        for role in ("rank", "score")
    )
    return first is not None and not is_hit


def _table(document: dict, read_options: ReadOptions) -> list[dict] | None:
    """As pandas saves one: by column, or with `orient="split"`."""
    columns, rows = document.get("columns"), document.get("data")
    if isinstance(columns, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        if any(len(row) != len(columns) for row in rows):
            raise DumpError("its rows, under 'data', do not each have a cell for each of its 'columns'.")
        return [dict(zip(map(str, columns), row, strict=True)) for row in rows]
    if not _names_its_query(document, read_options) or not all(
        isinstance(column, dict | Packed) for column in document.values()
    ):
        return None
    cells = {name: dict(members(column)) for name, column in document.items()}
    index = next(iter(cells.values())).keys()
    if any(column.keys() != index for column in cells.values()):
        return None
    return [{name: column[row] for name, column in cells.items()} for row in index]
