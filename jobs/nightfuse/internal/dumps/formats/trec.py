"""TREC runs, `query Q0 doc rank score tag`, and judgements, `query 0 doc grade`, with any spaces or tabs between."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import DumpError
from nightfuse.internal.arrays import compute_offsets, to_numpy_mask
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats.csv_header import lines_of
from nightfuse.internal.dumps.formats.source import Chunk, SourceFile
from nightfuse.internal.dumps.schema import conversion, row_extraction
from nightfuse.internal.dumps.schema.nested_columns import list_leaf_columns
from nightfuse.internal.dumps.schema.raw_rows import RawRows

_RUN = {"query_id": 0, "doc_id": 2, "rank": 3, "score": 4, "tag": 5}
_JUDGEMENTS = {"query_id": 0, "doc_id": 2, "score": 3}


def read(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    # Some runs have no tag. In one that has, a line without it has lost its end.
    has_tags = any(len(line.split(None, 6)) > 5 for _, line in lines_of(source.head)[:20])
    fields = (
        _JUDGEMENTS
        if read_options.content_kind == "judgements"
        else {name: at for name, at in _RUN.items() if has_tags or name != "tag"}
    )
    schema = pa.schema(dict.fromkeys(fields, pa.string()))
    shape = row_extraction.infer_column_mapping(
        schema, "trec", read_options.model_copy(update={"columns": {}}), source.partitions
    )
    tags = {line.split()[5] for _, line in lines_of(source.head) if len(line.split(None, 6)) > 5}
    if "tag" in fields and len(tags) < 16:  # some runs put a note on each hit there
        shape = replace(shape, label_columns=(*shape.label_columns, list_leaf_columns(schema)[-1]))
    for chunk in source.read_slice_chunks():
        yield _rows(chunk, fields, shape, source.partitions)


def split_fields(data: bytes) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Lines of fields with white space between, without copying them.

    Returns an array whose even items are the fields and whose odd items are the gaps, the number of each line's
    first field, and how many fields each line has.
    """
    raw = np.frombuffer(data, np.uint8)
    space = raw <= 0x20
    edges = np.flatnonzero(np.diff(space, prepend=True)).astype(np.int32)
    texts = pa.StringArray.from_buffers(max(len(edges) - 1, 0), pa.py_buffer(edges), pa.py_buffer(data))
    counts = np.diff(np.searchsorted(edges[::2], np.flatnonzero(raw == 10)), prepend=0)
    return texts, compute_offsets(counts)[:-1], counts


def _rows(
    chunk: Chunk, fields: dict[str, int], shape: row_extraction.ColumnMapping, partitions: dict[str, str]
) -> RawRows:
    texts, firsts, counts = split_fields(chunk.data)
    used = counts > 0
    if b"# " in chunk.data:
        used[used] = ~to_numpy_mask(pc.equal(texts.take(2 * firsts[used]), "#"))
    whole = used & (counts == 4 if fields is _JUDGEMENTS else counts > max(fields.values()))
    for line in np.flatnonzero(whole & (counts >= 9)).tolist():
        second, *later = texts.take(2 * (firsts[line] + np.array([1, 5, 6]))).to_pylist()
        if second in later:
            raise DumpError(
                f"line {chunk.first_line + line} holds two hits, as when shards are joined without a line end between "
                "them. Name the shards' folder as the path instead."
            )
    # trec_eval allows fields after the tag. A number in the tag's place, though, means that the doc id has a space.
    extra = np.flatnonzero(whole & (counts > 6))
    whole[extra] = np.isnan(conversion.parse_numbers(texts.take(2 * (firsts[extra] + 5)), "tag"))
    broken = []
    if (faulty := np.flatnonzero(used & ~whole)).size:
        lines = chunk.data.split(b"\n")
        for line in faulty.tolist():
            problem = f"{counts[line]} fields where TREC has 6: query, Q0, document, rank, score, tag"
            problem = f"{counts[line]} fields where TREC's judgements have 4" if fields is _JUDGEMENTS else problem
            broken.append(chunk.broken(line, problem, lines[line].decode()))
    line_of = np.flatnonzero(whole)
    batch = pa.record_batch({name: texts.take(2 * (firsts[line_of] + fields[name])) for name in shape.columns_to_read})
    return row_extraction.extract_rows(
        batch, shape, lambda row: f"line {chunk.first_line + line_of[row]}", broken, partitions
    )
