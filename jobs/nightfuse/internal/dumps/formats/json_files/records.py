"""Extract the hits from parsed JSON records.

The readers `lines` and `document` both end here. Their records, which are dicts, are converted to an Arrow batch, which
then takes the same path as a batch from any other format. The conversion hides some problems, though. For example, a
record whose list of hits is missing looks just like one whose list is empty. This module checks the original records
for such problems.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats.json_files.parsing import FloatText, PackedObject, restore_numbers
from nightfuse.internal.dumps.formats.json_files.to_arrow import RecordConverter
from nightfuse.internal.dumps.schema import conversion, name_rules, row_extraction
from nightfuse.internal.dumps.schema.nested_columns import (
    LeafColumn,
    extract_leaf_values,
    list_leaf_columns,
    mark_null_lists,
)
from nightfuse.internal.dumps.schema.raw_rows import BadRow, FileLayout, RawRows
from nightfuse.internal.dumps.schema.row_extraction import ColumnMapping
from nightfuse.internal.dumps.schema.text_columns import TextReadOptions
from nightfuse.internal.dumps.schema.value_heuristics import SAMPLE_ROWS

# A bad row quotes at most this much of its record.
_MAX_QUOTED_CHARACTERS = 1000


def extract_rows_from_records(
    records: list[dict],
    format: str,
    read_options: ReadOptions,
    locate_record: Callable[[int], str],
    bad_rows: Sequence[BadRow],
    partitions: row_extraction.PartitionValues,
) -> RawRows:
    """Work out the columns of some records, and return their hits.

    Args:
        records: Objects that were parsed with `PARSER_OPTIONS`. Each describes one hit, one query or one text.
        format: The file's format, `json` or `jsonl`.
        read_options: The settings that say how to read the records.
        locate_record: Takes a record's index, and returns its place for a message, such as "line 3".
        bad_rows: The lines that could not be parsed. They are passed on with the bad rows that are found here.
        partitions: The values of the file's partition columns.

    Raises:
        DumpError: The columns are missing or ambiguous, or the ids are floats or invalid text.
    """
    converter = RecordConverter(read_options)
    batch = converter.convert(records)
    if not records or (read_options.content_kind != "texts" and _are_all_lists_empty(records, batch, read_options)):
        return _build_rows_without_hits(batch, format, read_options, locate_record, bad_rows)

    plain_records = []
    if isinstance(read_options, TextReadOptions) and read_options.metadata:
        # The metadata comes from the records, since the batch has lost their types. A record may lack some of it.
        plain_records = [{**partitions, **restore_numbers(record)} for record in records]
        read_options = read_options.model_copy(update={"metadata": ()})
    mapping = row_extraction.infer_column_mapping(
        batch.schema, format, read_options, partitions, lambda: batch[:SAMPLE_ROWS]
    )
    _check_id_columns(mapping, converter, read_options)
    all_bad_rows = [*bad_rows, *_find_incomplete_records(records, mapping, locate_record)]
    rows = row_extraction.extract_rows(batch, mapping, locate_record, all_bad_rows, partitions)
    scope_column = mapping.column_by_role.get("scope")
    if scope_column and len(scope_column.steps) == 1 and scope_column.name in converter.columns_with_floats:
        scopes = pa.array([_spell_scope(record.get(scope_column.name)) for record in records], pa.string())
        rows = replace(rows, extra_columns={**rows.extra_columns, "scope": scopes})
    return replace(rows, records=plain_records)


def _spell_scope(value: Any) -> str | None:
    """Return a scope as text. pandas writes the integer 7 as 7.0 if its column has a gap."""
    if isinstance(value, FloatText):
        return value.removesuffix(".0")
    return None if value is None else str(value)


def _check_id_columns(mapping: ColumnMapping, converter: RecordConverter, read_options: ReadOptions) -> None:
    """Refuse ids that were written as floats, or that are not valid text."""
    id_columns = [mapping.column_by_role[role].name for role in ("query_id", "doc_id")]
    for name in id_columns:
        if name in converter.columns_with_floats and read_options.float_ids == "refuse":
            raise conversion.build_float_ids_error(name)
    if "scope" in mapping.column_by_role:
        id_columns.append(mapping.column_by_role["scope"].name)
    for name in id_columns:
        if name in converter.columns_with_invalid_text:
            raise DumpError(f"the column {name!r} is not UTF-8 text.")


def _find_incomplete_records(
    records: list[dict], mapping: ColumnMapping, locate_record: Callable[[int], str]
) -> list[BadRow]:
    """Return a bad row for each record that is missing its list of hits or its text.

    Arrow gives a column one shape, so a record of another shape would otherwise count as a query without hits.
    """
    bad_rows = []
    doc_column = mapping.column_by_role["doc_id"]
    # A list can only be looked up by its path if that path does not lead through another list.
    is_in_single_list = doc_column.depth == 1
    is_in_top_level_field = doc_column.depth > 1 and doc_column.container_path == doc_column.path[:1]
    if is_in_single_list or is_in_top_level_field:
        problem = f"the record has no list {'.'.join(doc_column.container_path)!r}"
        for index, record in enumerate(records):
            if not _has_hit_list(record, doc_column):
                bad_rows.append(BadRow(locate_record(index), problem, str(record)[:_MAX_QUOTED_CHARACTERS]))

    if text_column := mapping.column_by_role.get("text"):
        for index, record in enumerate(records):
            if not _has_text(record, text_column):
                bad_rows.append(BadRow(locate_record(index), "the record has no text", ""))
    return bad_rows


def _has_hit_list(record: dict, doc_column: LeafColumn) -> bool:
    """Return whether a record has the list or map that holds the doc ids. A null or an empty one counts."""
    value: Any = record
    for name in doc_column.container_path:
        if not isinstance(value, dict) or name not in value:
            return False
        value = value[name]
    expected_type = (dict, PackedObject) if doc_column.in_map else list
    return isinstance(value, expected_type) or value in (None, [], {})


def _has_text(record: dict, text_column: LeafColumn) -> bool:
    """Return whether a record has the field for the text. A top-level field must also hold a text or a null."""
    field = text_column.path[0]
    if field not in record:
        return False
    is_nested = len(text_column.path) > 1
    return is_nested or isinstance(record[field], str | None)


def _are_all_lists_empty(records: list[dict], batch: pa.RecordBatch, read_options: ReadOptions) -> bool:
    """Return whether each record is a query whose list is empty or null, such as `{"qid": "q1", "hits": []}`.

    Such records do not show what a hit looks like, so the usual search for the doc id column would fail on them.
    """
    has_empty_list = False
    for column in list_leaf_columns(batch.schema):
        values, _ = extract_leaf_values(batch, column)
        if values.null_count == len(values):
            if _could_hold_hits(column, read_options) and all(column.path[0] in record for record in records):
                has_empty_list = True
            continue
        # A rank, a score or a filled list shows that the records do have hits.
        is_rank_or_score = any(name_rules.is_name_for_role(column.path[-1], role) for role in ("rank", "score"))
        if is_rank_or_score or (column.depth > 0 and _could_hold_hits(column, read_options)):
            return False
    return has_empty_list


def _could_hold_hits(column: LeafColumn, read_options: ReadOptions) -> bool:
    name = (column.container_path or column.path)[-1]
    declared_names = read_options.columns.get("doc_id", "").split(".")
    return name_rules.is_hit_list_name(name) or name_rules.is_name_for_role(name, "doc_id") or name in declared_names


def _build_rows_without_hits(
    batch: pa.RecordBatch,
    format: str,
    read_options: ReadOptions,
    locate_record: Callable[[int], str],
    bad_rows: Sequence[BadRow],
) -> RawRows:
    """Return rows that hold no hits, but still report the records' queries and the bad rows."""
    no_values = pa.array([], pa.string())
    is_null = np.ones(len(batch), bool)
    for column in list_leaf_columns(batch.schema):
        if _could_hold_hits(column, read_options):
            is_null &= mark_null_lists(batch, column)
    return RawRows(
        layout=FileLayout(format, {"query_id": "query_id", "doc_id": "doc_id"}, by_position=True),
        query_ids=no_values,
        doc_ids=no_values,
        ranks=no_values,
        scores=None,
        locate_row=locate_record,
        malformed_rows=bad_rows,
        queries_without_hits=_extract_query_ids(batch, format, read_options, locate_record),
        has_null_list=bool(is_null.any() and _extract_query_ids(batch.filter(is_null), format, read_options, str)),
    )


def _extract_query_ids(
    batch: pa.RecordBatch, format: str, read_options: ReadOptions, locate_record: Callable[[int], str]
) -> pa.Array | None:
    """Return the query ids of records without hits, or None if no column clearly holds them.

    The records' empty lists are replaced with one dummy hit each, so that the usual rules can find the query column.
    """
    if not len(batch):
        return None
    other_columns = [
        name
        for name in batch.schema.names
        if not name_rules.is_hit_list_name(name) and not pa.types.is_list(batch[name].type)
    ]
    with_dummy_hits = batch.select(other_columns).append_column("hits", pa.repeat(pa.scalar(["-"]), len(batch)))
    query_setting = {role: name for role, name in read_options.columns.items() if role == "query_id"}
    try:
        mapping = row_extraction.infer_column_mapping(
            with_dummy_hits.schema, format, read_options.model_copy(update={"columns": query_setting})
        )
        return row_extraction.extract_rows(with_dummy_hits, mapping, locate_record).query_ids
    except DumpError:
        return None
