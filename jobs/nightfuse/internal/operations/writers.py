"""Write rankings as TREC, JSON Lines, CSV or Parquet, for commands such as `nightfuse fuse` and `nightfuse export`.

No format ever changes an id. If a format cannot hold one, the writer raises an error that names a format that can.

For speed, the lines of a whole batch are built at once with Arrow's string functions. Each line ends with a newline,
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
_BASIC_COLUMNS = (*_ID_COLUMNS, "rank", "score")
# These columns have so many distinct values that a Parquet dictionary would cost much time and save little space.
_MOSTLY_DISTINCT_COLUMNS = ("doc_id", "chunk_id", "score")
# Building lines takes about three times as long as reading their rows, so more threads would only wait.
_LINE_THREADS = 3
_BATCHES_AHEAD = 8

_SPACE = 0x20
_FIRST_NON_ASCII = 0x80
_FLOAT32_SIGN_BIT = 0x80000000
_FLOAT32_MAGNITUDE_BITS = 0x7FFFFFFF
# This is more than the 2**32 values of a float32 plus the rows of any batch.
_STEPS_BETWEEN_QUERIES = 1 << 34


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
        # A single thread keeps the batches in order.
        with pq.ParquetWriter(stream, schema, use_dictionary=repetitive) as writer, ThreadPoolExecutor(1) as pool:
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


def _concatenate(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    """Join columns and constant strings row by row. A null becomes an empty string."""
    strings = [pa.scalar(part, pa.string()) if isinstance(part, str) else part for part in (*parts, separator)]
    strings = [part if part.type == pa.string() else part.cast(pa.string()) for part in strings]
    return pc.binary_join_element_wise(*strings, null_handling="replace")


def _has_any_byte(column: pa.Array, wanted: bytes) -> bool:
    """Tell whether any of these bytes is in a string column. This is far quicker than a regular expression."""
    data = get_string_buffers(column)[0].tobytes()
    return len(data.translate(None, delete=wanted)) < len(data)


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
    starts_query = np.ones(len(batch), bool)
    starts_query[1:] = to_numpy_mask(pc.not_equal(query_ids[1:], query_ids[:-1]))
    scores = pa.array(_make_strictly_falling(batch["score"].to_numpy(), starts_query))
    return _concatenate(query_ids, "Q0", batch["doc_id"], batch["rank"], scores, "nightfuse\n", separator=" ")


def _make_strictly_falling(scores: np.ndarray, starts_query: np.ndarray) -> np.ndarray:
    """Lower each score that is not below the one before it, by the smallest amount that a float32 can show.

    trec_eval ignores the ranks, reads the scores in single precision and breaks ties in its own way. It would
    therefore measure another order than ours if two of a query's scores were equal as float32.

    Args:
        scores: The scores of several rankings, one after the other.
        starts_query: For each row, whether it is the first of its ranking.

    Returns:
        The scores. Those that did not have to be lowered keep their full precision.
    """
    # Number all float32 values in order, so that subtracting 1 gives the next lower value.
    bits = scores.astype(np.float32).view(np.int32).astype(np.int64)
    steps = np.where(bits < 0, -(bits & _FLOAT32_MAGNITUDE_BITS), bits)

    # steps[i] falls strictly exactly if steps[i] + i never rises, which a running minimum of that sum enforces.
    # Each query is also shifted far below the one before it, so that the minimum starts afresh.
    offsets = np.arange(len(scores)) - np.cumsum(starts_query) * _STEPS_BETWEEN_QUERIES
    lowered_steps = np.minimum.accumulate(steps + offsets) - offsets

    lowered_bits = np.where(lowered_steps < 0, -lowered_steps | _FLOAT32_SIGN_BIT, lowered_steps)
    lowered_scores = lowered_bits.astype(np.uint32).view(np.float32)
    return np.where(lowered_steps == steps, scores, lowered_scores)


def _list_csv_columns(schema: pa.Schema) -> list[str]:
    return [name for name in schema.names if name != "details"]


def _build_csv_lines(batch: pa.RecordBatch) -> pa.Array:
    parts: list[pa.Array | str] = []
    for name in _list_csv_columns(batch.schema):
        if parts:
            parts.append(",")
        parts.append(_escape_csv_cells(batch, name) if name in _STRING_COLUMNS else batch[name])
    return _concatenate(*parts, "\n")


def _escape_csv_cells(batch: pa.RecordBatch, name: str) -> pa.Array:
    """Quote a string column where CSV needs it, and make sure that a spreadsheet runs no cell as a formula."""
    cells = batch[name]
    if cells.type == pa.string() and not _has_any_byte(cells, b'=+-@",;\t\r\n'):
        return cells
    is_formula = _match(cells, r"^[=+\-@\t\r]")
    is_formula &= ~_match(cells, r"^-\d+$")  # A negative number is harmless.
    if name.endswith("_id"):
        _refuse_ids(batch, name, is_formula, "would run as a formula when a spreadsheet opens the CSV")
    else:
        cells = pc.if_else(is_formula, _concatenate("'", cells), cells)
    quoted = _concatenate('"', pc.replace_substring(cells, '"', '""'), '"')
    return pc.if_else(pc.match_substring_regex(cells, r'[",;\t\r\n]'), quoted, cells)


def _build_json_line(row: dict) -> str:
    if row.get("metadata"):
        row["metadata"] = json.loads(row["metadata"])
    return json.dumps(row) + "\n"


def _needs_json_escapes(ids: pa.Array) -> bool:
    # In UTF-8, the line breaks outside ASCII start with the byte C2 or E2.
    if not _has_any_byte(ids, b'"\\\xc2\xe2' + bytes(range(_SPACE))):
        return False
    return bool(_match(ids, r'["\\\x00-\x1f\x{85}\p{Zl}\p{Zp}]').any())


def _build_json_lines(batch: pa.RecordBatch) -> pa.Array:
    """Fill in a template where that is safe, and otherwise use the much slower `json.dumps`."""
    has_extra_columns = batch.num_columns > len(_BASIC_COLUMNS)
    if has_extra_columns or any(_needs_json_escapes(batch[name]) for name in _ID_COLUMNS):
        return pa.array(map(_build_json_line, batch.to_pylist()), pa.string())
    query_id, doc_id, rank, score = batch.columns
    return _concatenate(
        '{"query_id": "', query_id, '", "doc_id": "', doc_id, '", "rank": ', rank, ', "score": ', score, "}\n"
    )
