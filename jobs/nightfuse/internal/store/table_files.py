"""Write and read the Parquet files of the Delta table.

A release has one file for each bucket, sorted by query id and rank. A query's ranking is never split between row
groups, so `lookup` can fetch it by decoding a single one. docs/reference/table.md describes the columns.

Format 1 is the format of the files that version 0.1.0 wrote, which have no checksums.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nightfuse.errors import DamagedError
from nightfuse.internal.format_1 import decoding
from nightfuse.internal.fusion import kernel
from nightfuse.internal.store.manifest import DataFile, Draft
from nightfuse.internal.store.store import Store

SCHEMA = pa.schema(
    {
        "night": pa.date32(),
        "release_id": pa.string(),
        "query_id": pa.string(),
        "doc_id": pa.string(),
        "rank": pa.int32(),
        "score": pa.float64(),
        "details": pa.list_(kernel.SCORE_DETAIL_TYPE),
        "fused_rank": pa.int32(),
        "rerank_score": pa.float64(),
        "chunk_id": pa.string(),
        "fused_score": pa.float64(),
    }
)
"""The columns of the Delta table."""

LATER_COLUMNS = ("chunk_id", "fused_score")
"""The columns that a table from an earlier version may lack. It gains each one when a release first needs it."""

COLUMN_DESCRIPTIONS = {
    "night": "The date of the dumps. The newest night is the live one, so a backfill of an older night does not "
    "change what is served.",
    "release_id": "The id of the release that the row belongs to.",
    "query_id": "The query's id. A query without hits has no rows.",
    "doc_id": "The document's id.",
    "rank": "The hit's place in the final order, from 1 and without gaps.",
    "score": "The final score, which never rises with `rank`. Without a reranker, it is the fused score. A release "
    "that version 0.2.0 or earlier reranked has the fused score here, which does not follow its order.",
    "details": "How the fused score came about, with one entry for each fused model. It is null without the setting "
    "`fusion.score_details`.",
    "details.model": "The model's name.",
    "details.rank": "The document's rank in the model's list, or null if the model did not return it.",
    "details.score": "The score that the model gave, before any normalization, or null if it gave none.",
    "details.weight": "The model's weight.",
    "details.contribution": "What the model contributed to the fused score.",
    "fused_rank": "The hit's rank before reranking, or null if it was not reranked.",
    "rerank_score": "The reranker's score, or null if the hit was not reranked.",
    "chunk_id": "The id of the document's best chunk. It is null without the setting `fusion.merge_chunks`. A table "
    "that version 0.1.0 created gains this column when it is first needed.",
    "fused_score": "The score before reranking, or null if the release has no reranker. A table that version 0.2.0 or "
    "earlier created gains this column when it is first needed, and it is null in the releases of those versions.",
}
"""What each column means, for the manual. As metadata in `SCHEMA`, these texts would be written into every file."""

QUERY_ID_COLUMN_INDEX = 1
"""The position of `query_id` in a file. It follows `release_id`, since the partition column `night` is not stored."""

# A lookup decodes one row group, so they are small. Much smaller ones would slow down a full read.
_ROWS_PER_GROUP = 8_000
_MIN_ROWS_PER_GROUP = _ROWS_PER_GROUP // 2

# Dictionary encoding pays only for these columns. `rank` repeats in a pattern that compresses as well without it.
_DICTIONARY_COLUMNS = [
    "release_id",
    "query_id",
    "fused_rank",
    "details.list.element.model",
    "details.list.element.rank",
    "details.list.element.weight",
    "details.list.element.contribution",
]

# Zstandard would take four times as long as Snappy on `score`, and save only a tenth of its bytes.
_DETAIL_COLUMNS = [f"details.list.element.{field.name}" for field in kernel.SCORE_DETAIL_TYPE]
_CODEC_BY_COLUMN = dict.fromkeys([*SCHEMA.names, *_DETAIL_COLUMNS], "zstd") | {"score": "snappy"}


def release_schema(release: Draft) -> pa.Schema:
    """Return the columns that hold a release's rankings. They depend on its settings, and omit its night and id."""
    fused_schema = kernel.build_ranking_schema(release.fusion)
    return add_rerank_columns(fused_schema, release.rerank.has_fused_scores) if release.rerank else fused_schema


def add_rerank_columns(schema: pa.Schema, has_fused_scores: bool) -> pa.Schema:
    """Return the schema of fused rankings with the columns that reranking adds."""
    schema = schema.append(SCHEMA.field("fused_rank")).append(SCHEMA.field("rerank_score"))
    return schema.append(SCHEMA.field("fused_score")) if has_fused_scores else schema


def count_rankings(batches: Iterable[pa.RecordBatch]) -> int:
    """Return the number of queries in some of a release's rows. Each has exactly one hit with the rank 1."""
    return sum(int((rows["rank"].to_numpy() == 1).sum()) for rows in batches)


def write(
    store: Store,
    night: date,
    release_id: str,
    bucket: int,
    buckets: int,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
) -> DataFile:
    """Write one bucket's rankings to a new file. No reader of the table sees them until a commit names the file.

    Args:
        store: The store to write to.
        night: The night, whose partition gets the file.
        release_id: The release's id, which is added to every row.
        bucket: The bucket's number.
        buckets: The number of buckets in the release.
        schema: The columns of the batches. Delta readers give null for the table's other columns.
        batches: The rows, sorted by query id and rank. Each batch must hold whole rankings.

    Returns:
        The description of the file for the release's manifest.
    """
    file_schema = schema.insert(0, pa.field("release_id", pa.dictionary(pa.int8(), pa.string())))
    row_count = 0
    first_query = None
    last_query = None

    def add_release_id(batch: pa.RecordBatch) -> pa.RecordBatch:
        release_ids = pa.DictionaryArray.from_arrays(np.zeros(len(batch), np.int8), [release_id], safe=False)
        return pa.record_batch([release_ids, *batch.columns], schema=file_schema)

    output = pa.BufferOutputStream()
    with _open_writer(output, file_schema) as writer:
        for group in _form_row_groups(map(add_release_id, batches)):
            row_count += len(group)
            if first_query is None:
                first_query = group["query_id"][0].as_py()
            last_query = group["query_id"][-1].as_py()
            writer.write_table(group, row_group_size=len(group))

    content = output.getvalue()
    path = store.new_table_path(night, release_id, bucket, buckets)
    stored_file = store.write(store.table_file(path), content)
    return DataFile(
        path=path,
        bytes=len(content),
        rows=row_count,
        first_query=first_query,
        last_query=last_query,
        checksum=stored_file.checksum,
    )


def read(store: Store, file: DataFile, columns: list[str], groups_per_batch: int = 1) -> Iterator[pa.RecordBatch]:
    """Yield these columns of a file, by default one row group at a time. Each batch holds whole rankings.

    Raises:
        DamagedError: The file is missing or damaged. A file of format 1 has no checksum and is validated as it is read,
            so its error may come after some batches.
    """
    with open_file(store, file, groups_per_batch) as read_columns:
        yield from read_columns(columns)


@contextmanager
def open_file(
    store: Store, file: DataFile, groups_per_batch: int = 1
) -> Iterator[Callable[[list[str]], Iterator[pa.RecordBatch]]]:
    """Fetch a file once, and yield a function that decodes any of its columns as `read` does."""
    needs_validation = not file.checksum
    with store.open(store.data_file(file), whole=True) as opened:
        parquet = pq.ParquetFile(opened, page_checksum_verification=needs_validation)

        def read_columns(columns: list[str]) -> Iterator[pa.RecordBatch]:
            row_count = 0
            groups = range(parquet.num_row_groups)
            for start in groups[::groups_per_batch]:
                rows = parquet.read_row_groups(groups[start : start + groups_per_batch], columns, use_threads=False)
                if needs_validation:
                    decoding.validate_rows(rows, pa.schema([SCHEMA.field(name) for name in columns]))
                row_count += len(rows)
                yield from rows.combine_chunks().to_batches()
            if row_count != file.rows or opened.size() != file.bytes:
                raise DamagedError.for_file(store.locate(store.table_file(file.path)))

        yield read_columns


def require_intact(store: Store, release: Draft) -> None:
    """Read all of a release's Parquet files, and raise a DamagedError if one is missing or damaged."""
    store.require_intact(store.data_file(file) for file in release.files if file.checksum)
    for file in release.files:
        if not file.checksum:
            # The only way to check such a file is to decode all of it.
            for _ in read(store, file, release_schema(release).names):
                pass


def _open_writer(output: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        output,
        schema,
        compression=_CODEC_BY_COLUMN,
        # This is large enough to encode a typical row group's column in one step.
        write_batch_size=2 * _ROWS_PER_GROUP,
        use_dictionary=_DICTIONARY_COLUMNS,
        # A lookup finds a query's row group by these statistics.
        write_statistics=["query_id"],
        # With Arrow's schema in the file, `release_id` would be read back as a dictionary and not as strings.
        store_schema=False,
        write_page_checksum=True,
    )


def _form_row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Cut up large batches and join small ones, to yield whole rankings in groups of about `_ROWS_PER_GROUP` rows."""
    pieces: list[pa.RecordBatch] = []
    for batch in batches:
        if not len(batch):
            continue
        for start, stop in pairwise([*_choose_piece_starts(batch), len(batch)]):
            pieces.append(batch[start:stop])
            if sum(map(len, pieces)) >= _MIN_ROWS_PER_GROUP:
                yield pa.Table.from_batches(pieces)
                pieces = []
    if pieces:
        yield pa.Table.from_batches(pieces)


def _choose_piece_starts(batch: pa.RecordBatch) -> np.ndarray:
    """Return the rows at which to cut a batch into pieces of about `_ROWS_PER_GROUP` rows. The first is row 0."""
    piece_count = max(1, round(len(batch) / _ROWS_PER_GROUP))
    even_starts = np.linspace(0, len(batch), piece_count, endpoint=False, dtype=int)
    # Ranks count from 1 without gaps, so a row's rank says how far back its ranking starts.
    rows_into_ranking = batch["rank"].to_numpy()[even_starts] - 1
    return np.unique(even_starts - rows_into_ranking)
