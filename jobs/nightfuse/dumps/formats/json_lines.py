"""JSON Lines, with a line per hit or a line per query."""

import json
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.json

from nightfuse.config.ranking import Reading
from nightfuse.dumps import tabular, values
from nightfuse.dumps.formats import json_records
from nightfuse.dumps.formats.source import Chunk, Source
from nightfuse.dumps.rows import Rows
from nightfuse.errors import DumpError

_DECODER = json.JSONDecoder(**json_records.AS_WRITTEN)


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    for chunk in source.sliced_chunks():
        yield _regular(chunk, reading) or _line_by_line(chunk, reading)


def _regular(chunk: Chunk, reading: Reading) -> Rows | None:
    """The rows, parsed by Arrow, if every line is like the first and Arrow's types keep the ids as written."""
    first = chunk.data[: chunk.data.index(b"\n")]
    try:
        schema = pa.schema(list(_type_of(json.loads(first))))
        layout = tabular.layout_of(schema, "jsonl", reading)
        table = pyarrow.json.read_json(
            pa.BufferReader(chunk.data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(chunk.data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
    except (ValueError, TypeError, RecursionError, DumpError, pa.ArrowNotImplementedError):
        return None
    table = table.select(tabular.top_columns(schema, layout))
    if len(table) != chunk.data.count(b"\n") or table.column(1).null_count:
        return None
    return tabular.rows_of(table.combine_chunks().to_batches()[0], layout, lambda row: f"line {chunk.first_line + row}")


def _type_of(value: object) -> pa.DataType:
    if isinstance(value, dict):
        return pa.struct({name: _type_of(inner) for name, inner in value.items()})
    if isinstance(value, list):
        return pa.list_(_type_of(value[0] if value else None))
    return {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}.get(type(value), pa.null())


def _line_by_line(chunk: Chunk, reading: Reading) -> Rows:
    records, lines, broken = [], [], []
    for number, line in enumerate(chunk.data.decode().split("\n")):
        if not (text := line.strip(values.SPACES)):
            continue
        try:
            record = _DECODER.decode(text)
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict):
            records.append(record)
            lines.append(chunk.first_line + number)
        else:
            broken.append(chunk.broken(number, "it is not a JSON object", text))
    return json_records.rows_of(records, "jsonl", reading, lambda row: f"line {lines[row]}", broken)
