"""Read JSON Lines, where each line is one hit or one query with all its hits.

`file_reader` calls this reader for a file, or for one task's slice (share) of a large file. Each chunk of lines is
first given to `uniform_lines` and then to Arrow's JSON parser. Both are fast, but need every line to have the same
fields and types. If they fail, or might have hidden a problem, the chunk is parsed again line by line in Python. That
slower path accepts any mix of shapes, and knows which line has the problem.
"""

import json
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.json

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.formats.json_files.document import find_records
from nightfuse.internal.dumps.formats.json_files.parsing import PARSER_OPTIONS, PackedObject, list_members
from nightfuse.internal.dumps.formats.json_files.records import extract_rows_from_records
from nightfuse.internal.dumps.formats.json_files.uniform_lines import parse_uniform_lines
from nightfuse.internal.dumps.formats.source import Chunk, SourceFile
from nightfuse.internal.dumps.schema import conversion, name_rules, row_extraction
from nightfuse.internal.dumps.schema.raw_rows import RawRows
from nightfuse.internal.dumps.schema.row_extraction import ColumnMapping, PartitionValues
from nightfuse.internal.dumps.schema.text_columns import TextReadOptions
from nightfuse.internal.dumps.schema.value_heuristics import SAMPLE_ROWS

_DECODER = json.JSONDecoder(**PARSER_OPTIONS)
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_NESTED_LIST = re.compile(rb"\[\s*\[")


def read_json_lines(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    """Yield the rows in this task's slice of a JSON Lines file.

    A line that is not a JSON object is passed on as a bad row.

    Raises:
        DumpError: The columns are missing or ambiguous, a line exceeds a limit, or the file is cut off.
    """
    # Arrow gives a field one type, so a value of the metadata would depend on the lines around it.
    has_metadata = isinstance(read_options, TextReadOptions) and read_options.metadata
    for chunk in source.read_slice_chunks():
        _check_value_count(chunk)
        rows = None if has_metadata else _parse_with_arrow(chunk, read_options, source.partitions)
        if rows is None:
            rows = _parse_line_by_line(chunk, read_options, source.partitions)
        yield rows


def _check_value_count(chunk: Chunk) -> None:
    """Refuse a line with too many values before parsing it, which would need many times its size in memory."""
    # Only the last line can be long enough, because the others fit within the chunk's fixed size.
    last_line_start = chunk.data.rfind(b"\n", 0, -1) + 1
    if chunk.data.count(b",", last_line_start) > limits.MAX_VALUES_PER_LINE:
        line = chunk.first_line + chunk.line_count - 1
        raise DumpError(f"line {line} holds more values than the limit of {limits.MAX_VALUES_PER_LINE:,}.")


def _parse_with_arrow(chunk: Chunk, read_options: ReadOptions, partitions: PartitionValues) -> RawRows | None:
    """Parse a chunk whose lines all have the fields and types of its first line, or else return None.

    The types are taken from the first line, and not inferred by Arrow, which could change an id by widening its type.
    """
    first_line = chunk.data[: chunk.data.index(b"\n")]
    if _NESTED_LIST.search(first_line):
        # The inner lists may be pairs of an id and a score, which only `_parse_line_by_line` understands.
        return None
    try:
        schema = pa.schema(list(_infer_arrow_type(json.loads(first_line))))
        # This call fails early, before the chunk is parsed in vain, if the fields' names do not fit.
        row_extraction.infer_column_mapping(schema, "jsonl", read_options, partitions)
        batch = parse_uniform_lines(chunk, schema) or _read_batch(chunk, schema)
        if len(batch) != chunk.line_count:
            # Some line is blank or holds several objects, so the rows could not be traced back to their lines.
            return None
        mapping = row_extraction.infer_column_mapping(
            schema, "jsonl", read_options, partitions, lambda: batch[:SAMPLE_ROWS]
        )
        rows = row_extraction.extract_rows(
            batch, mapping, lambda row: f"line {chunk.first_line + row}", partitions=partitions
        )
    except (ValueError, TypeError, RecursionError, DumpError, pa.ArrowNotImplementedError):
        return None
    return None if _may_be_misread(rows, mapping, schema) else rows


def _read_batch(chunk: Chunk, schema: pa.Schema) -> pa.RecordBatch:
    table = pyarrow.json.read_json(
        pa.BufferReader(chunk.data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(chunk.data) + 1),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
    )
    return table.combine_chunks().to_batches()[0]


def _may_be_misread(rows: RawRows, mapping: ColumnMapping, schema: pa.Schema) -> bool:
    """Return whether the result of Arrow's parser may hide something that only the original lines show."""
    # To Arrow, a list or a text that is missing looks like one that is empty or null.
    if rows.queries_without_hits or rows.doc_ids.null_count:
        return True
    if "text" in mapping.column_by_role and rows.extra_columns["text"].null_count:
        return True
    # Arrow takes the doc ids in a map such as "hits": {"d7": 0.83} for the names of fields.
    has_row_per_hit = mapping.column_by_role["doc_id"].depth == 0
    return has_row_per_hit and any(
        pa.types.is_struct(field.type) and name_rules.is_hit_list_name(field.name) for field in schema
    )


def _infer_arrow_type(value: object, depth: int = 0) -> pa.DataType:
    """Return the Arrow type of a parsed value. A list gets the type of its first item."""
    if depth > limits.MAX_NESTING_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return pa.struct({name: _infer_arrow_type(member, depth + 1) for name, member in value.items()})
    if isinstance(value, list):
        first_item = value[0] if value else None
        return pa.list_(_infer_arrow_type(first_item, depth + 1))
    return _ARROW_TYPES.get(type(value), pa.null())


def _parse_line_by_line(chunk: Chunk, read_options: ReadOptions, partitions: PartitionValues) -> RawRows:
    """Parse a chunk with Python's parser, skip blank lines, and set aside the lines that are not objects."""
    records = []
    line_of_record = []
    bad_rows = []
    for line_index, line in enumerate(chunk.data.decode().split("\n")):
        text = line.strip(conversion.WHITESPACE)
        if not text:
            continue
        try:
            value = _DECODER.decode(text)
        except (ValueError, RecursionError):
            value = None

        if isinstance(value, dict) and len(value) == 1 and _is_keyed_by_query(value):
            line_records, _ = find_records(value, read_options)
            records.extend(line_records)
            line_of_record.extend([line_index] * len(line_records))
        elif isinstance(value, dict | PackedObject):
            records.append(value if isinstance(value, dict) else dict(list_members(value)))
            line_of_record.append(line_index)
        else:
            bad_rows.append(chunk.build_bad_row(line_index, "it is not a JSON object", text))

    def locate_record(record: int) -> str:
        return f"line {chunk.first_line + line_of_record[record]}"

    return extract_rows_from_records(records, "jsonl", read_options, locate_record, bad_rows, partitions)


def _is_keyed_by_query(line_object: dict) -> bool:
    """Return whether an object with one key has a form such as `{"q1": {"d7": 0.83}}` or `{"q1": ["d7", "d2"]}`."""
    key, hits = next(iter(line_object.items()))
    if isinstance(hits, PackedObject):
        return True
    if not hits or name_rules.is_known_field_name(key):
        return False
    # The test for `str` covers numbers too, because they are parsed as text.
    if isinstance(hits, dict):
        has_fields = any(map(name_rules.is_known_field_name, hits))
        return not has_fields and all(isinstance(score, str) for score in hits.values())
    return isinstance(hits, list) and all(isinstance(doc_id, str) for doc_id in hits)
