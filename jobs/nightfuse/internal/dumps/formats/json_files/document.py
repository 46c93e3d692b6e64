"""Read a file that is one JSON document, and find the records in it.

`file_reader` calls this reader for the format `json`. A record is an object that describes one hit, one query or one
text. These layouts are understood:

    [{"qid": "q1", "docid": "d7"}, ...]                     an array of records
    {"qid": "q1", "hits": [...]}                            a single record
    {"rows": [{"qid": "q1", "docid": "d7"}, ...]}           records under one or more keys
    {"qid": {"0": "q1"}, "docid": {"0": "d7"}}              a pandas table, by column
    {"columns": ["qid", "docid"], "data": [["q1", "d7"]]}   a pandas table, with `orient="split"`
    {"q1": {"d7": 0.83}, "q2": ["d7"]}                      hits keyed by query id
    {"model": "e5", "test": {"q1": {"d7": 0.83}}}           a set of results under a key, perhaps beside settings

The document is parsed whole, so its size is limited, and only the task with `slice_index` 0 reads it.
"""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from nightfuse.errors import DumpError, Remedy
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.formats.json_files.parsing import PARSER_OPTIONS, PackedObject, list_members
from nightfuse.internal.dumps.formats.json_files.records import extract_rows_from_records
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema import name_rules
from nightfuse.internal.dumps.schema.raw_rows import RawRows

# Records are converted to Arrow in batches, so that the whole document is never in memory in both forms.
_RECORDS_PER_BATCH = 2000
# Records that were found under a key get that key in this column, so that `where: {key: test}` can select them.
_KEY_COLUMN = "key"
# MTEB describes the model under this key, beside the results.
_MTEB_METADATA_KEY = "mteb_model_meta"

# The keys and values of a JSON object.
_Members = list[tuple[str, Any]]


def read_json_document(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    """Yield the rows of a file that is one JSON document.

    Raises:
        DumpError: The file is not valid JSON, exceeds a limit, or has none of the known layouts.
    """
    if source.slice_index > 0 or not source.head.strip():
        return
    records, is_keyed_by_query = find_records(_parse_document(source), read_options)
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise DumpError(f"item {number} of the file's array is not a JSON object. Save it as {{query: hits}}.")

    for start in range(0, len(records), _RECORDS_PER_BATCH):
        batch = records[start : start + _RECORDS_PER_BATCH]
        locate_record = partial(_locate_by_query, batch) if is_keyed_by_query else partial(_locate_by_number, start + 1)
        yield extract_rows_from_records(
            batch, "json", read_options, locate_record, bad_rows=(), partitions=source.partitions
        )


def find_records(document: Any, read_options: ReadOptions, parent_key: str | None = None) -> tuple[list[Any], bool]:
    """Recognise the layout of a parsed document, and return its records.

    Args:
        document: The parsed document, or a set of results inside it.
        read_options: The settings that say how to read it.
        parent_key: The key above `document`, if `where` has selected it. The records get it as a column, because
            `where` is applied to them again later.

    Returns:
        The records, and whether their query ids were the document's keys. The items of an array are returned even if
        they are not objects.

    Raises:
        DumpError: The document has none of the known layouts, or holds several sets of results.

    Example:
        >>> find_records({"test": {"q1": ["d7", "d2"]}}, ReadOptions())
        ([{'hits': ['d7', 'd2'], 'query_id': 'q1'}], True)
    """
    if isinstance(document, list):
        return _add_key_column(document, parent_key), False
    if not isinstance(document, dict):
        raise DumpError("the file does not have the form {query: {doc: score}}, nor is it an array of records.")
    members = [(key, value) for key, value in list_members(document) if key != _MTEB_METADATA_KEY]

    if table_rows := _read_pandas_table(document, read_options):
        return table_rows, False
    if _is_single_record(document, members, read_options):
        return _add_key_column([document], parent_key), False
    if records := _collect_records_under_keys(members, read_options):
        return records, False
    if read_options.content_kind == "texts":
        return [_build_text_record(text_id, value) for text_id, value in members], False

    if result_set := _choose_result_set(members, read_options):
        key, results = result_set
        is_selected = key == read_options.where.get(_KEY_COLUMN)
        return find_records(results, read_options, key if is_selected else parent_key)

    records = [_build_query_record(query_id, value) for query_id, value in members]
    return _add_key_column(records, parent_key), True


# Parsing


def _parse_document(source: SourceFile) -> Any:
    text = _read_text(source)
    try:
        return json.loads(text, **PARSER_OPTIONS)
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}, column {error.colno}: the file is cut off or is not JSON ({error.msg})."
        if error.msg == "Extra data":
            raise DumpError(f"{problem} If it is JSON Lines, set ", Remedy("format", "jsonl"), ".") from None
        raise DumpError(problem) from None


def _read_text(source: SourceFile) -> str:
    """Return the file's whole text, but stop as soon as it is clear that parsing it would need too much memory."""
    if source.size > limits.MAX_WHOLE_JSON_BYTES:
        raise _build_size_error()
    blocks = []
    length = 0
    # The commas since the last bracket show how long the current list is, without parsing it.
    commas_since_bracket = 0
    for block in source.read_blocks():
        last_bracket = max(map(block.rfind, "[]{}"))
        if last_bracket >= 0:
            commas_since_bracket = 0
        commas_since_bracket += block.count(",", last_bracket + 1)
        if commas_since_bracket > limits.MAX_HITS_PER_LIST:
            raise DumpError(f"the file has a list of more hits than the limit of {limits.MAX_HITS_PER_LIST:,}.")
        length += len(block)
        if length > limits.MAX_WHOLE_JSON_BYTES:
            raise _build_size_error()
        blocks.append(block)
    return "".join(blocks)


def _build_size_error() -> DumpError:
    return DumpError(
        f"the file is one JSON document that exceeds the limit of {limits.MAX_WHOLE_JSON_BYTES >> 20:,} MiB. "
        "Save it as JSON Lines or Parquet, which are streamed."
    )


def _locate_by_query(records: list[dict], index: int) -> str:
    return f"query {records[index]['query_id']!r}"


def _locate_by_number(first_number: int, index: int) -> str:
    return f"record {first_number + index}"


# Layouts in which the records name their own query


def _read_pandas_table(document: dict, read_options: ReadOptions) -> list[dict] | None:
    """Return the rows of a table that `DataFrame.to_json` has saved, or None if the document is not one."""
    names = document.get("columns")
    rows = document.get("data")
    if isinstance(names, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        if any(len(row) != len(names) for row in rows):
            raise DumpError("the rows under 'data' do not all have one cell for each name under 'columns'.")
        return [dict(zip(map(str, names), row, strict=True)) for row in rows]

    # By default, pandas saves each column as an object from row labels to cells.
    has_only_objects = all(isinstance(column, dict | PackedObject) for column in document.values())
    if not (has_only_objects and _holds_complete_records(document, read_options)):
        return None
    columns = {name: dict(list_members(column)) for name, column in document.items()}
    row_labels = next(iter(columns.values())).keys()
    if any(column.keys() != row_labels for column in columns.values()):
        return None
    return [{name: column[label] for name, column in columns.items()} for label in row_labels]


def _is_single_record(document: dict, members: _Members, read_options: ReadOptions) -> bool:
    if _holds_complete_records(document, read_options):
        return True
    if read_options.content_kind == "texts":
        return False
    # A vaguer name, such as `query` or `id`, counts only if its value is plain. Otherwise it could be a query's id.
    return any(
        _is_plain(value) and (key == "id" or name_rules.is_name_for_role(key, "query_id")) for key, value in members
    )


def _collect_records_under_keys(members: _Members, read_options: ReadOptions) -> list[Any]:
    """Return the complete records that are the members' values, or are in arrays there."""
    records = []
    for key, value in members:
        if _holds_complete_records(value, read_options):
            records += _add_key_column(value if isinstance(value, list) else [value], key)
    return records


def _holds_complete_records(value: Any, read_options: ReadOptions) -> bool:
    """Return whether a value is a record, or an array of records, with its own id, so that it needs no key above it."""
    record = value[0] if isinstance(value, list) and value else value
    if not isinstance(record, dict):
        return False
    if read_options.content_kind == "texts":
        return _has_text_field(record, "doc_id", read_options) and _has_text_field(record, "text", read_options)
    # With `groups=1`, only unmistakable names such as `qid` count, and not `query` or `q`.
    declared_name = read_options.columns.get("query_id", "").split(".")[0]
    has_query_id = any(key == declared_name or name_rules.is_name_for_role(key, "query_id", groups=1) for key in record)
    return has_query_id and len(record) > 1


def _has_text_field(record: dict, role: str, read_options: ReadOptions) -> bool:
    declared: dict = read_options.columns
    if role in declared:
        return declared[role].split(".")[0].lower() in map(str.lower, record)
    return any(name_rules.is_name_for_role(key, role, "texts") for key in record)


def _add_key_column(records: list[Any], key: str | None) -> list[Any]:
    if key is None:
        return records
    return [record | {_KEY_COLUMN: key} if isinstance(record, dict) else record for record in records]


# Layouts in which the ids are keys


def _build_text_record(text_id: str, value: Any) -> dict:
    if isinstance(value, dict):
        return {**value, "_id": text_id}
    return {"_id": text_id, "text": value}


def _build_query_record(query_id: str, value: Any) -> dict:
    """Make a record of one member of `{query: hits}`, or refuse a member which shows that the keys are no queries."""
    if _is_plain(value):
        raise DumpError(
            f"under {query_id!r} there are no hits, and no field names a query. Save the file as {{query: hits}}."
        )
    is_hits_field = name_rules.is_hit_list_name(query_id) and name_rules.is_known_field_name(query_id)
    if is_hits_field or name_rules.is_name_for_role(query_id, "doc_id"):
        raise DumpError(f"the hits under {query_id!r} name no query. Save them as {{query: hits}}.")
    if _has_hits_in_field(value):
        return {**value, "query_id": query_id}
    return {"hits": value, "query_id": query_id}


def _choose_result_set(members: _Members, read_options: ReadOptions) -> tuple[str, Any] | None:
    """Return the member that holds the results of all queries, or None if the members are the queries themselves.

    Raises:
        DumpError: There are several sets of results, such as `dev` and `test`, and `where` selects none of them.
    """
    result_sets = [(key, value) for key, value in members if _is_result_set(value)]
    if not result_sets:
        return None
    # One query's hits can look like a set of results, so the rest of the object has to support that reading.
    has_settings = any(_is_plain(value) for _, value in members)
    has_only_result_sets = len(result_sets) == sum(_is_container(value) for _, value in members)
    are_named_like_results = all(name_rules.is_hit_list_name(key) for key, _ in result_sets)
    if not (has_settings or has_only_result_sets or are_named_like_results):
        return None

    selected = [(key, value) for key, value in result_sets if key == read_options.where.get(_KEY_COLUMN)]
    candidates = selected or result_sets
    if len(candidates) > 1:
        keys = [key for key, _ in result_sets]
        examples = ", ".join(map(repr, keys[:5]))
        raise DumpError(
            f"the file holds several sets of results ({examples}), whose query ids may collide. Select one with ",
            Remedy(f"where.{_KEY_COLUMN}", keys[0]),
            ".",
        )
    return candidates[0]


def _is_result_set(value: Any) -> bool:
    """Return whether a value holds the hits of several queries, as opposed to those of one query."""
    if isinstance(value, list):
        if not value or not isinstance(value[0], dict):
            return False
        has_query = any(name_rules.is_name_for_role(key, "query_id") for key in value[0])
        return has_query and any(map(_is_container, value[0].values()))

    if not isinstance(value, dict) or _has_hits_in_field(value) or any(map(_is_plain, value.values())):
        return False
    # In {"d7": {"score": 0.83}} the values are containers too, but each is a single hit.
    first_entry = next((entry for entry in value.values() if entry is not None), None)
    return first_entry is not None and not _is_hit(first_entry)


def _is_hit(value: Any) -> bool:
    """Return whether a value is an object with a rank or a score of its own."""
    if not isinstance(value, dict):
        return False
    names = [name for name, member in value.items() if not _is_container(member)]
    return any(name_rules.is_name_for_role(name, role) for name in names for role in ("rank", "score"))


def _has_hits_in_field(value: Any) -> bool:
    """Return whether a value is an object about one query with its hits in a field, such as `{"doc_ids": [...]}`."""
    if not isinstance(value, dict):
        return False
    return any(
        _is_container(member)
        and name_rules.is_known_field_name(name)
        and not name_rules.is_name_for_role(name, "query_id")
        for name, member in value.items()
    )


def _is_container(value: Any) -> bool:
    return isinstance(value, dict | list | PackedObject)


def _is_plain(value: Any) -> bool:
    """Return whether a value is a text, a number or a boolean."""
    return value is not None and not _is_container(value)
