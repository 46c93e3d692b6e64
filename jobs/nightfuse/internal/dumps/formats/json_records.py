"""Parsed JSON records as rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats.json_values import Converter, Packed
from nightfuse.internal.dumps.schema import conversion, name_rules, row_extraction
from nightfuse.internal.dumps.schema.nested_columns import LeafColumn, extract_leaf_values, list_leaf_columns
from nightfuse.internal.dumps.schema.raw_rows import BadRow, FileLayout, RawRows
from nightfuse.internal.dumps.schema.value_heuristics import SAMPLE_ROWS


def rows_of(
    records: list[dict],
    format: str,
    read_options: ReadOptions,
    place: Callable[[int], str],
    broken: Sequence[BadRow],
    partitions: row_extraction.PartitionValues,
) -> RawRows:
    converter = Converter(read_options)
    batch = converter.batch(records)
    if not records or (read_options.content_kind != "texts" and _hold_no_hits(records, batch, read_options)):
        return _without_hits(batch, format, read_options, place, broken)
    shape = row_extraction.infer_column_mapping(
        batch.schema, format, read_options, partitions, lambda: batch[:SAMPLE_ROWS]
    )
    ids = {shape.column_by_role[role].name for role in ("query_id", "doc_id")}
    for name in converter.fractional & ids if read_options.float_ids == "refuse" else ():
        raise conversion.build_float_ids_error(name)
    for name in converter.broken_text & ids:
        raise DumpError(f"the column {name!r} is not UTF-8 text.")
    # Arrow gives a column one shape, so a record that has another would otherwise count as having no hits.
    doc = shape.column_by_role["doc_id"]
    for number, record in enumerate(records if doc.depth == 1 or doc.container_path == doc.path[:1] else []):
        if doc.depth and not _has_list(record, doc):
            broken = [
                *broken,
                BadRow(place(number), f"it has no list {'.'.join(doc.container_path)!r}", str(record)[:1000]),
            ]
    if text := shape.column_by_role.get("text"):
        lacking = [number for number, record in enumerate(records) if not _has_text(record, text)]
        broken = [*broken, *(BadRow(place(number), "it has no text", "") for number in lacking)]
    return row_extraction.extract_rows(batch, shape, place, broken, partitions)


def _has_text(record: dict, text: LeafColumn) -> bool:
    return text.path[0] in record and (len(text.path) > 1 or isinstance(record[text.path[0]], str | None))


def _has_list(value: Any, doc: LeafColumn) -> bool:
    for name in doc.container_path:
        if not isinstance(value, dict) or name not in value:
            return False
        value = value[name]
    return isinstance(value, (dict | Packed if doc.in_map else list) | None) or value in ([], {})


def _hold_no_hits(records: list[dict], batch: pa.RecordBatch, read_options: ReadOptions) -> bool:
    """Whether these are rows per query whose lists are all empty or null, and so show nothing of the layout."""
    leaves = list_leaf_columns(batch.schema)
    empty = [leaf for leaf in leaves if (found := extract_leaf_values(batch, leaf)[0]).null_count == len(found)]
    declared = read_options.columns.get("doc_id", "").split(".")

    def could_be_hits(leaf: LeafColumn) -> bool:
        name = (leaf.container_path or leaf.path)[-1]
        return name_rules.is_hit_list_name(name) or name_rules.is_name_for_role(name, "doc_id") or name in declared

    filled = [leaf for leaf in leaves if leaf not in empty]
    is_ordered = any(name_rules.is_name_for_role(leaf.path[-1], role) for leaf in filled for role in ("rank", "score"))
    everywhere = [leaf for leaf in empty if could_be_hits(leaf) and all(leaf.path[0] in record for record in records)]
    return bool(everywhere) and not is_ordered and not any(leaf.depth and could_be_hits(leaf) for leaf in filled)


def _without_hits(
    batch: pa.RecordBatch, format: str, read_options: ReadOptions, place: Callable[[int], str], broken: Sequence[BadRow]
) -> RawRows:
    """With a hit of its own in each record, the usual rules find the queries."""
    nothing, asked = pa.array([], pa.string()), None
    if len(batch):
        kept = [
            name
            for name in batch.schema.names
            if not (name_rules.is_hit_list_name(name) or pa.types.is_list(batch[name].type))
        ]
        probe = batch.select(kept).append_column("hits", pa.repeat(pa.scalar(["-"]), len(batch)))
        given = {role: name for role, name in read_options.columns.items() if role == "query_id"}
        with suppress(DumpError):
            shape = row_extraction.infer_column_mapping(
                probe.schema, format, read_options.model_copy(update={"columns": given})
            )
            asked = row_extraction.extract_rows(probe, shape, place).query_ids
    return RawRows(
        FileLayout(format, {"query_id": "query_id", "doc_id": "doc_id"}, True),
        nothing,
        nothing,
        nothing,
        None,
        place,
        broken,
        asked,
    )
