"""TREC runs, `query Q0 doc rank score tag`, and judgements, `query 0 doc grade`, with any spaces or tabs between."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.arrays import mask, offsets_of
from nightfuse.config.ranking import Reading
from nightfuse.dumps import tabular, values
from nightfuse.dumps.formats.header import lines_of
from nightfuse.dumps.formats.source import Chunk, Source
from nightfuse.dumps.nested import leaves_of
from nightfuse.dumps.rows import Rows
from nightfuse.errors import DumpError

_RUN = {"query_id": 0, "doc_id": 2, "rank": 3, "score": 4, "tag": 5}
_JUDGEMENTS = {"query_id": 0, "doc_id": 2, "score": 3}


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    # Some runs have no tag. In one that has, a line without it has lost its end.
    has_tags = any(len(line.split(None, 6)) > 5 for _, line in lines_of(source.head)[:20])
    fields = (
        _JUDGEMENTS
        if reading.holds == "judgements"
        else {name: at for name, at in _RUN.items() if has_tags or name != "tag"}
    )
    schema = pa.schema(dict.fromkeys(fields, pa.string()))
    shape = tabular.shape_of(schema, "trec", reading.model_copy(update={"columns": {}}), source.partitions)
    tags = {line.split()[5] for _, line in lines_of(source.head) if len(line.split(None, 6)) > 5}
    if "tag" in fields and len(tags) < 16:  # some runs put a note on each hit there
        shape = replace(shape, labels=(*shape.labels, leaves_of(schema)[-1]))
    for chunk in source.sliced_chunks():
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
    return texts, offsets_of(counts)[:-1], counts


def _rows(chunk: Chunk, fields: dict[str, int], shape: tabular.Shape, partitions: dict[str, str]) -> Rows:
    texts, firsts, counts = split_fields(chunk.data)
    used = counts > 0
    if b"# " in chunk.data:
        used[used] = ~mask(pc.equal(texts.take(2 * firsts[used]), "#"))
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
    whole[extra] = np.isnan(values.numbers(texts.take(2 * (firsts[extra] + 5)), "tag"))
    broken = []
    if (faulty := np.flatnonzero(used & ~whole)).size:
        lines = chunk.data.split(b"\n")
        for line in faulty.tolist():
            problem = f"{counts[line]} fields where TREC has 6: query, Q0, document, rank, score, tag"
            problem = f"{counts[line]} fields where TREC's judgements have 4" if fields is _JUDGEMENTS else problem
            broken.append(chunk.broken(line, problem, lines[line].decode()))
    line_of = np.flatnonzero(whole)
    batch = pa.record_batch({name: texts.take(2 * (firsts[line_of] + fields[name])) for name in shape.top_columns})
    return tabular.rows_of(batch, shape, lambda row: f"line {chunk.first_line + line_of[row]}", broken, partitions)
