"""Parsed JSON records as rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from nightfuse.config.ranking import Reading
from nightfuse.dumps import names, tabular, values
from nightfuse.dumps.formats.json_values import Converter, Packed
from nightfuse.dumps.nested import Leaf, leaves_of, values_of
from nightfuse.dumps.rows import BadRow, Layout, Rows
from nightfuse.dumps.suspicions import SAMPLE_ROWS
from nightfuse.errors import DumpError


def rows_of(
    records: list[dict],
    format: str,
    reading: Reading,
    place: Callable[[int], str],
    broken: Sequence[BadRow],
    partitions: tabular.Partitions,
) -> Rows:
    converter = Converter(reading)
    batch = converter.batch(records)
    if not records or (reading.holds != "texts" and _hold_no_hits(records, batch, reading)):
        return _without_hits(batch, format, reading, place, broken)
    shape = tabular.shape_of(batch.schema, format, reading, partitions, lambda: batch[:SAMPLE_ROWS])
    ids = {shape.roles[role].name for role in ("query_id", "doc_id")}
    for name in converter.fractional & ids if reading.float_ids == "refuse" else ():
        raise values.fractional_ids(name)
    for name in converter.broken_text & ids:
        raise DumpError(f"the column {name!r} is not UTF-8 text.")
    # Arrow gives a column one shape, so a record that has another would otherwise count as having no hits.
    doc = shape.roles["doc_id"]
    for number, record in enumerate(records if doc.depth == 1 or doc.container == doc.path[:1] else []):
        if doc.depth and not _has_list(record, doc):
            broken = [*broken, BadRow(place(number), f"it has no list {'.'.join(doc.container)!r}", str(record)[:1000])]
    if text := shape.roles.get("text"):
        lacking = [number for number, record in enumerate(records) if not _has_text(record, text)]
        broken = [*broken, *(BadRow(place(number), "it has no text", "") for number in lacking)]
    return tabular.rows_of(batch, shape, place, broken, partitions)


def _has_text(record: dict, text: Leaf) -> bool:
    return text.path[0] in record and (len(text.path) > 1 or isinstance(record[text.path[0]], str | None))


def _has_list(value: Any, doc: Leaf) -> bool:
    for name in doc.container:
        if not isinstance(value, dict) or name not in value:
            return False
        value = value[name]
    return isinstance(value, (dict | Packed if doc.in_map else list) | None) or value in ([], {})


def _hold_no_hits(records: list[dict], batch: pa.RecordBatch, reading: Reading) -> bool:
    """Whether these are rows per query whose lists are all empty or null, and so show nothing of the layout."""
    leaves = leaves_of(batch.schema)
    empty = [leaf for leaf in leaves if (found := values_of(batch, leaf)[0]).null_count == len(found)]
    declared = reading.columns.get("doc_id", "").split(".")

    def could_be_hits(leaf: Leaf) -> bool:
        name = (leaf.container or leaf.path)[-1]
        return names.is_hits(name) or names.is_role(name, "doc_id") or name in declared

    filled = [leaf for leaf in leaves if leaf not in empty]
    is_ordered = any(names.is_role(leaf.path[-1], role) for leaf in filled for role in ("rank", "score"))
    everywhere = [leaf for leaf in empty if could_be_hits(leaf) and all(leaf.path[0] in record for record in records)]
    return bool(everywhere) and not is_ordered and not any(leaf.depth and could_be_hits(leaf) for leaf in filled)


def _without_hits(
    batch: pa.RecordBatch, format: str, reading: Reading, place: Callable[[int], str], broken: Sequence[BadRow]
) -> Rows:
    """With a hit of its own in each record, the usual rules find the queries."""
    nothing, asked = pa.array([], pa.string()), None
    if len(batch):
        kept = [name for name in batch.schema.names if not (names.is_hits(name) or pa.types.is_list(batch[name].type))]
        probe = batch.select(kept).append_column("hits", pa.repeat(pa.scalar(["-"]), len(batch)))
        given = {role: name for role, name in reading.columns.items() if role == "query_id"}
        with suppress(DumpError):
            shape = tabular.shape_of(probe.schema, format, reading.model_copy(update={"columns": given}))
            asked = tabular.rows_of(probe, shape, place).query_ids
    return Rows(
        Layout(format, {"query_id": "query_id", "doc_id": "doc_id"}, True),
        nothing,
        nothing,
        nothing,
        None,
        place,
        broken,
        asked,
    )
