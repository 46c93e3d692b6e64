"""Write fused rankings as TREC, JSON Lines, CSV or Parquet. No format changes an id: it holds it or refuses it."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import NightfuseError
from nightfuse.internal.arrays import factorize_strings, get_string_buffers, mark_run_starts, to_numpy_mask

Output = Literal["trec", "jsonl", "csv", "parquet"]
_BY_ENDING: dict[str, Output] = {
    **dict.fromkeys((".trec", ".run", ".res", ".txt"), "trec"),
    ".jsonl": "jsonl",
    ".csv": "csv",
    ".parquet": "parquet",
}
_IDS = ("query_id", "doc_id")
_TEXTS = (*_IDS, "chunk_id", "question", "text", "system")


def format_for(path: Path | None) -> Output:
    if path and path.suffix and path.suffix.lower() not in _BY_ENDING:
        raise NightfuseError(f"The ending of {path} names no format. Add --format trec, jsonl, csv or parquet.")
    return _BY_ENDING.get(path.suffix.lower(), "trec") if path else "trec"


def write(file: IO[bytes], format: Output, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Each batch holds whole rankings, in rank order."""
    if format == "parquet":
        import pyarrow.parquet as pq

        with pq.ParquetWriter(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        return
    if format == "csv":
        file.write(",".join(name for name in schema.names if name != "details").encode() + b"\n")
    for batch in batches:
        file.write(get_string_buffers(_LINES[format](batch))[0].data)


def _joined(*parts: pa.Array | str) -> pa.Array:
    texts = [part if isinstance(part, str) else part.cast(pa.string()) for part in parts]
    return pc.binary_join_element_wise(*texts, "", null_handling="replace")


def _refuse(batch: pa.RecordBatch, column: str, unfit: np.ndarray, reason: str) -> None:
    if unfit.any():
        example = batch[column][int(unfit.argmax())].as_py()
        raise NightfuseError(f"The {column} {example!r} {reason}. Use --format jsonl or parquet, which hold any id.")


def _trec(batch: pa.RecordBatch) -> pa.Array:
    for column in _IDS:
        data = get_string_buffers(batch[column])[0]
        if data.min(initial=0x21) <= 0x20 or data.max(initial=0) >= 0x80:
            spaced = to_numpy_mask(pc.match_substring_regex(batch[column], r"[\x00-\x20\x{85}\p{Z}]"))
            _refuse(batch, column, spaced, "has a space in it, which TREC's format cannot hold")
    scores = pa.array(
        _strictly_falling(batch["score"].to_numpy(), mark_run_starts(factorize_strings(batch["query_id"])))
    )
    return _joined(batch["query_id"], " Q0 ", batch["doc_id"], " ", batch["rank"], " ", scores, " nightfuse\n")


def _strictly_falling(scores: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Lower each score that does not fall by the least that single precision shows.

    trec_eval ignores ranks, reads scores in single precision and breaks ties its own way.
    """
    bits = scores.astype(np.float32).view(np.int32).astype(np.int64)
    steps = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    slope = np.arange(len(scores)) - (np.cumsum(firsts) << 34)  # each list lies wholly below the one before it
    lowered = np.minimum.accumulate(steps + slope) - slope
    singles = np.where(lowered < 0, -lowered | 0x80000000, lowered).astype(np.uint32).view(np.float32)
    return np.where(lowered == steps, scores, singles)


def _csv(batch: pa.RecordBatch) -> pa.Array:
    cells: list[pa.Array | str] = []
    for name in batch.schema.names:
        column = batch[name]
        if name in _TEXTS:
            formula = to_numpy_mask(pc.match_substring_regex(column, r"^[=+\-@\t\r]"))
            formula &= ~to_numpy_mask(pc.match_substring_regex(column, r"^-\d+$"))
            if name.endswith("_id"):
                _refuse(batch, name, formula, "would run as a formula when a spreadsheet opens the CSV")
            else:
                column = pc.if_else(formula, _joined("'", column), column)
            quoted = _joined('"', pc.replace_substring(column, '"', '""'), '"')
            column = pc.if_else(pc.match_substring_regex(column, r'[",;\t\r\n]'), quoted, column)
        if name != "details":
            cells += [column, ","]
    return _joined(*cells[:-1], "\n")


def _jsonl(batch: pa.RecordBatch) -> pa.Array:
    escapes = batch.num_columns > 4 or any(
        pc.any(pc.match_substring_regex(batch[name], r'["\\\x00-\x1f\x{85}\p{Zl}\p{Zp}]')).as_py() for name in _IDS
    )
    if escapes:
        return pa.array([json.dumps(row) + "\n" for row in batch.to_pylist()], pa.string())
    query, doc, rank, score = batch.columns
    return _joined('{"query_id": "', query, '", "doc_id": "', doc, '", "rank": ', rank, ', "score": ', score, "}\n")


_LINES: dict[str, Callable[[pa.RecordBatch], pa.Array]] = {"trec": _trec, "csv": _csv, "jsonl": _jsonl}
