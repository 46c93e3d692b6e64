"""Write rankings as TREC, JSON Lines, CSV or Parquet, for commands such as `nightfuse fuse` and `nightfuse export`.

No format ever changes an id. If a format cannot hold one, the writer raises an error that names a format that can.

For speed, the lines of a whole batch are built at once, with `lines.concatenate`. Each line ends with a newline,
so the data buffer of the resulting array is exactly the text to write. Other threads do this work while the calling
thread reads the next batches.
"""

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import NightfuseError
from nightfuse.internal.arrays import get_string_buffers, to_numpy_mask
from nightfuse.internal.compiled import Float64Array, UInt8Array, compiled_loop
from nightfuse.internal.operations.lines import concatenate, to_strings

OutputFormat = Literal["trec", "jsonl", "csv", "parquet"]

_FORMAT_BY_ENDING: dict[str, OutputFormat] = {
    "": "trec",
    ".trec": "trec",
    ".run": "trec",
    ".res": "trec",
    ".txt": "trec",
    ".jsonl": "jsonl",
    ".csv": "csv",
    ".parquet": "parquet",
}
_ID_COLUMNS = ("query_id", "doc_id")
_STRING_COLUMNS = (*_ID_COLUMNS, "chunk_id", "question", "text", "metadata", "scope", "system")
# These columns have so many distinct values that a Parquet dictionary would cost much time and save little space.
_MOSTLY_DISTINCT_COLUMNS = ("doc_id", "chunk_id", "score")
# Building lines takes about three times as long as reading their rows, so more threads would only wait.
_LINE_THREADS = 3
_BATCHES_AHEAD = 4
# Parquet encodes this many values at a time. Its default of 1,024 is slower.
_PARQUET_STEP = 16_384

_SPACE = 0x20
_FIRST_NON_ASCII = 0x80
_FLOAT32_SIGN_BIT = 0x80000000


def infer_format(path: Path) -> OutputFormat:
    """Return the format that a file's ending names. A file without an ending is in TREC's format.

    Raises:
        NightfuseError: The ending is unknown.
    """
    ending = path.suffix.lower()
    if ending not in _FORMAT_BY_ENDING:
        raise NightfuseError(f"The ending of {path} names no format. Add --format trec, jsonl, csv or parquet.")
    return _FORMAT_BY_ENDING[ending]


def write_rows(stream: IO[bytes], format: OutputFormat, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Write rows to an open binary stream.

    Args:
        stream: Where to write.
        format: The file format. CSV leaves out the nested column `details`, and TREC has only its own six fields.
        schema: The schema of the batches, which is needed even if there are none.
        batches: The rows. For TREC, each batch must hold whole rankings in rank order.

    Raises:
        NightfuseError: The format cannot hold one of the ids.

    Example:
        >>> import io
        >>> rows = pa.record_batch({"query_id": ["q1"], "doc_id": ["d7"], "rank": [1], "score": [0.5]})
        >>> stream = io.BytesIO()
        >>> write_rows(stream, "trec", rows.schema, [rows])
        >>> print(stream.getvalue().decode())
        q1 Q0 d7 1 0.5 nightfuse
    """
    if format == "parquet":
        import pyarrow.parquet as pq

        repetitive = [name for name in schema.names if name not in _MOSTLY_DISTINCT_COLUMNS]
        # Statistics take time, and let a reader skip rows only by the column that they are sorted by.
        options = {"use_dictionary": repetitive, "write_statistics": ["query_id"], "write_batch_size": _PARQUET_STEP}
        # A single thread keeps the batches in order.
        with pq.ParquetWriter(stream, schema, **options) as writer, ThreadPoolExecutor(1) as pool:
            for _ in _map_ahead(pool, writer.write_batch, batches):
                pass
        return
    if format == "csv":
        stream.write(",".join(_list_csv_columns(schema)).encode() + b"\n")
    build_lines = {"trec": _build_trec_lines, "csv": _build_csv_lines, "jsonl": _build_json_lines}[format]
    with ThreadPoolExecutor(_LINE_THREADS) as pool:
        for lines in _map_ahead(pool, build_lines, batches):
            text, _ = get_string_buffers(lines)
            stream.write(text.data)


def compile_loops() -> None:
    """Compile and cache the loops that write text, for `nightfuse warm`."""
    _build_trec_lines(pa.record_batch({"query_id": ["q"], "doc_id": ["d"], "rank": [1], "score": [1.0]}))


def _map_ahead(
    pool: ThreadPoolExecutor, function: Callable[[pa.RecordBatch], Any], batches: Iterable[pa.RecordBatch]
) -> Iterator[Any]:
    """Yield the function's results in order. Unlike `pool.map`, this holds only a few batches in memory."""
    pending: deque[Future] = deque()
    for batch in batches:
        pending.append(pool.submit(function, batch))
        if len(pending) > _BATCHES_AHEAD:
            yield pending.popleft().result()
    for future in pending:
        yield future.result()


def _has_any_byte(data: np.ndarray, wanted: bytes) -> bool:
    """Tell whether any of a few bytes is in the data. This is far quicker than a regular expression."""
    content = data.tobytes()
    return any(byte in content for byte in wanted)


def _match(column: pa.Array, pattern: str) -> np.ndarray:
    """Return, for each row, whether the regular expression is found in it."""
    return to_numpy_mask(pc.match_substring_regex(column, pattern))


def _refuse_ids(batch: pa.RecordBatch, column: str, is_unsafe: np.ndarray, reason: str) -> None:
    """Raise an error that quotes the first unsafe id, if there is one."""
    if is_unsafe.any():
        example = batch[column][int(is_unsafe.argmax())].as_py()
        raise NightfuseError(f"The {column} {example!r} {reason}. Use --format jsonl or parquet, which hold any id.")


def _build_trec_lines(batch: pa.RecordBatch) -> pa.Array:
    for column in _ID_COLUMNS:
        # Most ids are printable ASCII. A look at the bytes proves that much faster than the regular expression.
        id_bytes, _ = get_string_buffers(batch[column])
        if id_bytes.min(initial=_SPACE + 1) <= _SPACE or id_bytes.max(initial=0) >= _FIRST_NON_ASCII:
            has_space = _match(batch[column], r"[\x00-\x20\x{85}\p{Z}]")
            _refuse_ids(batch, column, has_space, "has a space in it, which TREC's format cannot hold")
    query_ids = batch["query_id"]
    has_next_hit = to_numpy_mask(pc.equal(query_ids[1:], query_ids[:-1])).view(np.uint8)
    scores = np.array(batch["score"], np.float64)
    _make_strictly_falling(scores, len(scores), has_next_hit)
    return concatenate(query_ids, " Q0 ", batch["doc_id"], " ", batch["rank"], " ", pa.array(scores), " nightfuse\n")


@compiled_loop
def _make_strictly_falling(scores: Float64Array, count: int, has_next_hit: UInt8Array) -> int:
    """Lower each score that is not below the one before it, by the smallest amount that a float32 can show.

    trec_eval ignores the ranks, reads the scores in single precision and breaks ties in its own way. It would
    therefore measure another order than ours if two of a query's scores were equal as float32.

    Args:
        scores: The scores of several rankings, one after the other. Those that are not lowered keep all their digits.
        count: The number of scores.
        has_next_hit: For each row but the last, whether the next row belongs to the same ranking.
    """
    for row in range(1, count):
        above = np.float32(scores[row - 1])
        if has_next_hit[row - 1] and np.float32(scores[row]) >= above:
            # Apart from the sign, a float's bits count up with its magnitude.
            bits = np.float32(above).view(np.uint32)
            next_lower_bits = bits - 1 if above > 0 else (bits | _FLOAT32_SIGN_BIT) + 1
            scores[row] = np.uint32(next_lower_bits).view(np.float32)
    return count


def _list_csv_columns(schema: pa.Schema) -> list[str]:
    return [name for name in schema.names if name != "details"]


def _build_csv_lines(batch: pa.RecordBatch) -> pa.Array:
    parts: list[pa.Array | str] = []
    for name in _list_csv_columns(batch.schema):
        if parts:
            parts.append(",")
        parts.append(_escape_csv_cells(batch, name) if name in _STRING_COLUMNS else batch[name])
    return concatenate(*parts, "\n")


def _escape_csv_cells(batch: pa.RecordBatch, name: str) -> pa.Array:
    """Quote a string column where CSV needs it, and make sure that a spreadsheet runs no cell as a formula."""
    cells = to_strings(batch[name])
    data, offsets = get_string_buffers(cells)
    # The bytes at the offsets include the first one of every cell.
    if len(data) and _has_any_byte(data.take(offsets, mode="clip"), b"=+-@\t\r"):
        is_formula = _match(cells, r"^[=+\-@\t\r]")
        is_formula &= ~_match(cells, r"^-\d+$")  # A negative number is harmless.
        if name.endswith("_id"):
            _refuse_ids(batch, name, is_formula, "would run as a formula when a spreadsheet opens the CSV")
        else:
            cells = pc.if_else(is_formula, concatenate("'", cells), cells)
    if not _has_any_byte(data, b'",;\t\r\n'):
        return cells
    quoted = concatenate('"', pc.replace_substring(cells, '"', '""'), '"')
    return pc.if_else(pc.match_substring_regex(cells, r'[",;\t\r\n]'), quoted, cells)


def _build_json_lines(batch: pa.RecordBatch) -> pa.Array:
    return concatenate(*_list_json_object_parts(batch.schema.names, batch.columns, end="}\n"))


def _list_json_object_parts(names: list[str], columns: list[pa.Array], end: str) -> list[pa.Array | str]:
    """Return the parts that `concatenate` joins into a JSON object for each row."""
    parts: list[pa.Array | str] = []
    text = "{"
    for name, column in zip(names, columns, strict=True):
        # An id that needs no escapes is written as it is, between constant quotes.
        quote = '"' if name in _ID_COLUMNS and not _needs_json_escapes(column) else ""
        parts += [f"{text}{json.dumps(name)}: {quote}", column if quote else _encode_json_values(name, column)]
        text = f"{quote}, "
    return [*parts, quote + end]


def _needs_json_escapes(ids: pa.Array) -> bool:
    data, _ = get_string_buffers(ids)
    # In UTF-8, the line breaks outside ASCII start with the byte C2 or E2.
    if data.min(initial=_SPACE) >= _SPACE and not _has_any_byte(data, b'"\\\xc2\xe2'):
        return False
    return bool(_match(ids, r'["\\\x00-\x1f\x{85}\p{Zl}\p{Zp}]').any())


def _encode_json_values(name: str, column: pa.Array) -> pa.Array:
    """Return each value of a column as JSON. The column holds numbers, booleans, strings or lists of structs."""
    if pa.types.is_list(column.type):
        items = column.values
        objects = concatenate(*_list_json_object_parts([field.name for field in items.type], items.flatten(), end="}"))
        arrays = concatenate("[", pc.binary_join(pa.ListArray.from_arrays(column.offsets, objects), ", "), "]")
        values = pc.if_else(column.is_valid(), arrays, None)
    elif column.type == pa.string():
        encoded = column.dictionary_encode()
        distinct = encoded.dictionary.to_pylist()
        if name == "metadata":
            distinct = map(json.loads, distinct)
        values = pa.array(map(json.dumps, distinct), pa.string()).take(encoded.indices)
    else:
        values = to_strings(column)
        if column.type == pa.float64() and pc.equal(pc.floor(column), column).true_count:
            # Without a decimal point, a reader that infers types could take the column for one of integers.
            has_only_digits = pc.ascii_is_decimal(pc.ascii_ltrim(values, "-"))
            values = pc.if_else(has_only_digits, concatenate(values, ".0"), values)
    return values.fill_null("null") if values.null_count else values
