"""Parquet, with a row per hit or a row per query."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from nightfuse.config.ranking import Reading
from nightfuse.dumps import tabular
from nightfuse.dumps.columns import candidates
from nightfuse.dumps.formats.source import Source
from nightfuse.dumps.rows import Layout, Rows

_HITS_PER_BATCH = 1 << 17
_recent: list[tuple[pq.ParquetSchema, tuple, tuple[Layout, list[str]]]] = []


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    metadata = pq.read_metadata(source.raw)
    if not metadata.num_rows:
        return
    in_path = {
        name: source.partitions[name] for name in candidates("query_id", list(source.partitions), reading.columns)
    }
    layout, columns = _layout(metadata.schema, list(in_path), reading)
    query = layout.columns["query_id"]
    file = pq.ParquetFile(
        source.raw,
        metadata=metadata,
        read_dictionary=[query] if query in columns else None,
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
    )
    row = 1
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        first, row = row, row + group.num_rows
        if number % source.of != source.index or not group.num_rows:
            continue
        hits = max(group.column(column).num_values for column in range(group.num_columns))
        size = max(1, min(group.num_rows, _HITS_PER_BATCH * group.num_rows // max(hits, 1)))
        for batch in file.iter_batches(size, [number], columns, use_threads=False):
            if query not in columns:
                value = in_path[query].replace("__HIVE_DEFAULT_PARTITION__", "")
                batch = batch.append_column(query, pa.repeat(value, len(batch)))
            # Indices from a damaged page could otherwise point outside their dictionary.
            batch[query].validate(full=True)
            source.done = (first - 1 + len(batch)) / metadata.num_rows
            yield tabular.rows_of(batch, layout, partial(_place, first))
            first += len(batch)
        if first != row:
            raise pa.ArrowInvalid("it holds fewer rows than its footer says")
    if row - 1 != metadata.num_rows:
        raise pa.ArrowInvalid("its row groups do not add up to the rows that its footer says")


def _layout(stored: pq.ParquetSchema, in_path: list[str], reading: Reading) -> tuple[Layout, list[str]]:
    # Thousands of small files share a schema, and matching names would take longer than decoding them.
    for known, given, found in _recent:
        if given == (in_path, reading.columns) and known.equals(stored):
            return found
    schema = stored.to_arrow_schema()
    whole = pa.schema([*schema, *((name, pa.string()) for name in in_path if name not in schema.names)])
    layout = tabular.layout_of(whole, "parquet", reading)
    found = layout, [name for name in tabular.top_columns(whole, layout) if name in schema.names]
    _recent[:] = [(stored, (in_path, reading.columns), found)]
    return found


def _place(first: int, row: int) -> str:
    return f"row {first + row}"
