"""JSON Lines, with a line per hit or a line per query."""

import json
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.json

from nightfuse.config.ranking import Reading
from nightfuse.dumps import limits, names, tabular, values
from nightfuse.dumps.formats import json_records, json_values, whole_json
from nightfuse.dumps.formats.source import Chunk, Source
from nightfuse.dumps.rows import Rows
from nightfuse.dumps.suspicions import SAMPLE_ROWS
from nightfuse.errors import DumpError

_DECODER = json.JSONDecoder(**json_values.AS_WRITTEN)


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    for chunk in source.sliced_chunks():
        last = chunk.data.rfind(b"\n", 0, -1) + 1  # only the last line of a chunk can be long
        if chunk.data.count(b",", last) > limits.VALUES_PER_LINE:
            line = chunk.first_line + chunk.data.count(b"\n") - 1
            raise DumpError(f"line {line} holds more values than the limit of {limits.VALUES_PER_LINE:,}.")
        yield _regular(chunk, reading, source.partitions) or _line_by_line(chunk, reading, source.partitions)


def _regular(chunk: Chunk, reading: Reading, partitions: tabular.Partitions) -> Rows | None:
    """The rows, parsed by Arrow, if every line is like the first and Arrow's types keep the ids as written."""
    first = chunk.data[: chunk.data.index(b"\n")]
    if re.search(rb"\[\s*\[", first):  # these may be pairs of an id and a score
        return None
    try:
        schema = pa.schema(list(_type_of(json.loads(first))))
        tabular.shape_of(schema, "jsonl", reading, partitions)
        table = pyarrow.json.read_json(
            pa.BufferReader(chunk.data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(chunk.data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        if len(table) != chunk.data.count(b"\n"):
            return None
        batch = table.combine_chunks().to_batches()[0]
        shape = tabular.shape_of(schema, "jsonl", reading, partitions, lambda: batch[:SAMPLE_ROWS])
        rows = tabular.rows_of(batch, shape, lambda row: f"line {chunk.first_line + row}", (), partitions)
    except (ValueError, TypeError, RecursionError, DumpError, pa.ArrowNotImplementedError):
        return None
    doc = shape.roles["doc_id"]
    # A list or text that is missing looks like an empty one here, and the keys of a map like fields.
    is_doubtful = (
        rows.without_hits
        or rows.doc_ids.null_count
        or ("text" in shape.roles and rows.others["text"].null_count)
        or (not doc.depth and any(pa.types.is_struct(field.type) and names.is_hits(field.name) for field in schema))
    )
    return None if is_doubtful else rows


def _type_of(value: object, depth: int = 0) -> pa.DataType:
    if depth > limits.DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return pa.struct({name: _type_of(inner, depth + 1) for name, inner in value.items()})
    if isinstance(value, list):
        return pa.list_(_type_of(value[0] if value else None, depth + 1))
    return {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}.get(type(value), pa.null())


def _is_keyed_by_query(record: dict) -> bool:
    ((key, value),) = record.items()
    hits = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    is_plain = bool(hits) and all(isinstance(hit, str) for hit in hits)
    is_record = isinstance(value, dict) and any(map(names.is_known, value))
    return isinstance(value, json_values.Packed) or (is_plain and not is_record and not names.is_known(key))


def _line_by_line(chunk: Chunk, reading: Reading, partitions: tabular.Partitions) -> Rows:
    records, lines, broken = [], [], []
    for number, line in enumerate(chunk.data.decode().split("\n")):
        if not (text := line.strip(values.SPACES)):
            continue
        try:
            record = _DECODER.decode(text)
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict) and len(record) == 1 and _is_keyed_by_query(record):
            keyed = whole_json.records_of(record, reading)[0]
            records += keyed
            lines += [number] * len(keyed)
        elif isinstance(record, dict | json_values.Packed):
            records.append(record if isinstance(record, dict) else dict(json_values.members(record)))
            lines.append(number)
        else:
            broken.append(chunk.broken(number, "it is not a JSON object", text))
    return json_records.rows_of(
        records, "jsonl", reading, lambda row: f"line {chunk.first_line + lines[row]}", broken, partitions
    )
