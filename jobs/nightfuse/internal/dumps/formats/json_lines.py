"""JSON Lines, with a line per hit or a line per query."""

import json
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.json

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.formats import json_records, json_values, whole_json
from nightfuse.internal.dumps.formats.source import Chunk, SourceFile
from nightfuse.internal.dumps.schema import conversion, name_rules, row_extraction
from nightfuse.internal.dumps.schema.raw_rows import RawRows
from nightfuse.internal.dumps.schema.value_heuristics import SAMPLE_ROWS

_DECODER = json.JSONDecoder(**json_values.AS_WRITTEN)


def read(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    for chunk in source.read_slice_chunks():
        last = chunk.data.rfind(b"\n", 0, -1) + 1  # only the last line of a chunk can be long
        if chunk.data.count(b",", last) > limits.MAX_VALUES_PER_LINE:
            line = chunk.first_line + chunk.data.count(b"\n") - 1
            raise DumpError(f"line {line} holds more values than the limit of {limits.MAX_VALUES_PER_LINE:,}.")
        yield _regular(chunk, read_options, source.partitions) or _line_by_line(chunk, read_options, source.partitions)


def _regular(chunk: Chunk, read_options: ReadOptions, partitions: row_extraction.PartitionValues) -> RawRows | None:
    """The rows, parsed by Arrow, if every line is like the first and Arrow's types keep the ids as written."""
    first = chunk.data[: chunk.data.index(b"\n")]
    if re.search(rb"\[\s*\[", first):  # these may be pairs of an id and a score
        return None
    try:
        schema = pa.schema(list(_type_of(json.loads(first))))
        row_extraction.infer_column_mapping(schema, "jsonl", read_options, partitions)
        table = pyarrow.json.read_json(
            pa.BufferReader(chunk.data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(chunk.data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        if len(table) != chunk.data.count(b"\n"):
            return None
        batch = table.combine_chunks().to_batches()[0]
        shape = row_extraction.infer_column_mapping(
            schema, "jsonl", read_options, partitions, lambda: batch[:SAMPLE_ROWS]
        )
        rows = row_extraction.extract_rows(batch, shape, lambda row: f"line {chunk.first_line + row}", (), partitions)
    except (ValueError, TypeError, RecursionError, DumpError, pa.ArrowNotImplementedError):
        return None
    doc = shape.column_by_role["doc_id"]
    # A list or text that is missing looks like an empty one here, and the keys of a map like fields.
    is_doubtful = (
        rows.queries_without_hits
        or rows.doc_ids.null_count
        or ("text" in shape.column_by_role and rows.extra_columns["text"].null_count)
        or (
            not doc.depth
            and any(pa.types.is_struct(field.type) and name_rules.is_hit_list_name(field.name) for field in schema)
        )
    )
    return None if is_doubtful else rows


def _type_of(value: object, depth: int = 0) -> pa.DataType:
    if depth > limits.MAX_NESTING_DEPTH:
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
    is_record = isinstance(value, dict) and any(map(name_rules.is_known_field_name, value))
    return isinstance(value, json_values.Packed) or (
        is_plain and not is_record and not name_rules.is_known_field_name(key)
    )


def _line_by_line(chunk: Chunk, read_options: ReadOptions, partitions: row_extraction.PartitionValues) -> RawRows:
    records, lines, broken = [], [], []
    for number, line in enumerate(chunk.data.decode().split("\n")):
        if not (text := line.strip(conversion.WHITESPACE)):
            continue
        try:
            record = _DECODER.decode(text)
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict) and len(record) == 1 and _is_keyed_by_query(record):
            keyed = whole_json.records_of(record, read_options)[0]
            records += keyed
            lines += [number] * len(keyed)
        elif isinstance(record, dict | json_values.Packed):
            records.append(record if isinstance(record, dict) else dict(json_values.members(record)))
            lines.append(number)
        else:
            broken.append(chunk.broken(number, "it is not a JSON object", text))
    return json_records.rows_of(
        records, "jsonl", read_options, lambda row: f"line {chunk.first_line + lines[row]}", broken, partitions
    )
