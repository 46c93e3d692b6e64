"""Recognise, validate and convert the files of format 1 as the store reads them.

Format 1 is what version 0.1.0 wrote. Its files have no checksums, so their structure is checked instead. That cannot
find every flipped bit, but it finds those that would crash the process. A failed check raises a ValueError, which
`Folder.open` reports as damage.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.arrays import compute_positions
from nightfuse.internal.lists import flat, packed

CACHE_ENDING = ".arrow"
# A file of one model's hits has the columns of `lists.packed`, and an extra one of single-precision scores. A batch
# has nulls in each column that it can do without: in the ranks if they equal the positions, and in one or both
# columns of scores.
_LIST_TYPES = [*packed.SCHEMA.types, pa.list_(pa.float32())]
# A flipped bit in a float's exponent tends to give a huge number. Cached vectors have a length of 1.
_MAX_VECTOR_COMPONENT = 1.001
_MAX_SCORE = 1e6


def is_old_record(version: object, checksum: object) -> bool:
    """Return whether a JSON record with this `format_version` and `checksum` is of format 1."""
    return version == 1 and checksum is None


def is_old_report(html: bytes) -> bool:
    """Return whether a report is of format 1. A later one ends with its checksum."""
    return html.endswith(b"</html>")


def convert_lists(batch: pa.RecordBatch, has_checksum: bool) -> pa.RecordBatch:
    """Return a batch of a model's hits in the layout `lists.packed` or `lists.flat`. Only format 1 is converted.

    Args:
        batch: The batch as it was stored, or only its first column.
        has_checksum: Whether the file was checked against a checksum. If not, the batch is validated.

    Raises:
        ValueError: The batch is not valid.
    """
    if not has_checksum:
        _validate_lists(batch)
    return _to_packed(batch) if batch.schema.types == _LIST_TYPES else batch


def validate_rows(rows: pa.Table, expected: pa.Schema) -> None:
    """Raise a ValueError unless a row group of a Parquet file has the expected columns, and the values it must have.

    Format 1 has Parquet's checksums for the pages, but those do not cover the pages' headers or the footer.
    """
    rows.validate(full=True)
    required = [name for name in ("query_id", "doc_id", "rank", "score") if name in expected.names]
    has_nulls = any(rows[name].null_count for name in required)
    if rows.schema.names != expected.names or rows.schema.types != expected.types or has_nulls:
        raise ValueError("the rows do not have the columns of the table")


def read_cache(file: pa.NativeFile) -> pa.Table:
    """Read a cache of vectors or of reranker scores, and raise a ValueError if a number in it is implausible."""
    open_reader = pa.ipc.open_file if file.read_at(nbytes=6, offset=0) == b"ARROW1" else pa.ipc.open_stream
    table = open_reader(file).read_all()
    table.validate(full=True)
    if table.schema.names == ["key", "vector"]:
        components = table["vector"].combine_chunks().flatten().to_numpy()
        is_plausible = np.abs(components) <= _MAX_VECTOR_COMPONENT
    else:
        # Selecting both columns also fails if the name of the key is damaged.
        scores = table.select(["key", "score"])["score"].cast(pa.float64()).to_numpy()
        is_plausible = np.abs(scores) < _MAX_SCORE
    if not is_plausible.all():
        raise ValueError("a cached number is out of range")
    return table


def _to_packed(batch: pa.RecordBatch) -> pa.RecordBatch:
    lengths = packed.count_hits_per_list(batch)
    doc_ids = batch.column(1).flatten()
    ranks = _flatten_if_present(batch.column(2))
    if ranks is None:
        ranks = compute_positions(lengths)
    scores = _flatten_if_present(batch.column(3))
    if scores is None:
        scores = _flatten_if_present(batch.column(4))
    if scores is None:
        scores = np.full(len(doc_ids), np.nan)
    return packed.pack_lists(batch.column(0), lengths, doc_ids, ranks, scores.astype(np.float64))


def _flatten_if_present(column: pa.ListArray) -> np.ndarray | None:
    return None if column.null_count else column.flatten().to_numpy()


def _validate_lists(batch: pa.RecordBatch) -> None:
    """Check all that can be known of a batch without a checksum. A wrong offset would crash the process."""
    batch.validate(full=True)
    types = batch.schema.types
    query_ids = batch.column(0)
    if types not in (_LIST_TYPES, flat.SCHEMA.types, [pa.string()]):
        raise ValueError("the columns are not those of compacted lists")
    if query_ids.null_count or pc.greater_equal(query_ids[:-1], query_ids[1:]).true_count:
        raise ValueError("the query ids are not sorted")
    if len(types) == 1:
        return

    if types == _LIST_TYPES:
        _validate_lengths(batch)
        lists = _to_packed(batch)
    else:
        lists = flat.to_packed(batch)
    lists.validate(full=True)
    if lists["ranks"].flatten().to_numpy().min(initial=1) < 1:
        raise ValueError("a rank is below 1")


def _validate_lengths(batch: pa.RecordBatch) -> None:
    """Check that each column is either all null, or has a value for every hit."""
    lengths = packed.count_hits_per_list(batch)
    for column in batch.columns[1:]:
        if column.null_count == len(column):
            continue
        has_nulls = column.null_count or column.flatten().null_count
        if has_nulls or not np.array_equal(np.diff(column.offsets.to_numpy()), lengths):
            raise ValueError("a column does not have a value for every hit")
