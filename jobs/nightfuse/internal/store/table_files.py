"""The published table's Parquet files: one for each bucket, sorted by query id and rank."""

from collections.abc import Iterable, Iterator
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
    }
)
# A lookup decodes one row group, so they are small. Much smaller ones would slow down a full read.
_ROWS_PER_GROUP = 8_000
_REPEATING = ["release_id", "query_id", "rank", "fused_rank"]
_REPEATING += [f"details.list.element.{name}" for name in ("model", "rank", "weight", "contribution")]
QUERY_COLUMN = 1


def add_rerank_columns(schema: pa.Schema) -> pa.Schema:
    return schema.append(SCHEMA.field("fused_rank")).append(SCHEMA.field("rerank_score"))


def release_schema(release: Draft) -> pa.Schema:
    """The columns that hold a release's rankings."""
    fused = kernel.build_ranking_schema(release.fusion)
    return add_rerank_columns(fused) if release.rerank else fused


def write(
    store: Store,
    night: date,
    release_id: str,
    bucket: int,
    buckets: int,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
) -> DataFile:
    """Write a bucket's rows. Nobody sees them before a commit names the file.

    Columns that `schema` lacks are left out of the file, and Delta readers give null for them.
    """
    stored = schema.insert(0, pa.field("release_id", pa.dictionary(pa.int8(), pa.string())))
    path = store.new_table_path(night, release_id, bucket, buckets)
    rows, first, last, output = 0, None, None, pa.BufferOutputStream()
    with pq.ParquetWriter(
        output,
        stored,
        compression="zstd",
        write_batch_size=2 * _ROWS_PER_GROUP,
        use_dictionary=_REPEATING,
        write_statistics=["query_id"],
        store_schema=False,
        write_page_checksum=True,
    ) as writer:
        for group in _row_groups(batches):
            rows, first, last = rows + len(group), first or group["query_id"][0].as_py(), group["query_id"][-1].as_py()
            release = pa.DictionaryArray.from_arrays(np.zeros(len(group), np.int8), [release_id])
            writer.write_table(pa.table([release, *group.columns], schema=stored), row_group_size=len(group))
    content = output.getvalue()
    checksum = store.write(store.table_file(path), content).checksum
    return DataFile(path=path, bytes=len(content), rows=rows, first_query=first, last_query=last, checksum=checksum)


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Whole rankings, about `_ROWS_PER_GROUP` rows at a time."""
    held: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        ranks = batch["rank"].to_numpy()
        marks = np.linspace(0, len(batch), max(1, round(len(batch) / _ROWS_PER_GROUP)), endpoint=False, dtype=int)
        for start, stop in pairwise([*np.unique(marks - (ranks[marks] - 1)), len(batch)]):
            held.append(batch[start:stop])
            if sum(map(len, held)) >= _ROWS_PER_GROUP // 2:
                yield pa.Table.from_batches(held)
                held = []
    if held:
        yield pa.Table.from_batches(held)


def read(store: Store, file: DataFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """A file's rows, a row group at a time. In our files, a row group holds whole rankings."""
    with store.open(store.data_file(file), whole=True) as opened:
        parquet, rows = pq.ParquetFile(opened, page_checksum_verification=not file.checksum), 0
        for group in range(parquet.num_row_groups):
            table = parquet.read_row_group(group, columns, use_threads=False)
            if not file.checksum:
                decoding.validate_rows(table, pa.schema([SCHEMA.field(name) for name in columns]))
            rows += len(table)
            yield from table.combine_chunks().to_batches()
        if (rows, opened.size()) != (file.rows, file.bytes):
            raise DamagedError.for_file(store.locate(store.table_file(file.path)))


def require_intact(store: Store, release: Draft) -> None:
    store.require_intact(store.data_file(file) for file in release.files if file.checksum)
    for file in (file for file in release.files if not file.checksum):
        for _ in read(store, file, release_schema(release).names):
            pass
