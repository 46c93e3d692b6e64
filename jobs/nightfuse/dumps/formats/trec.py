"""TREC runs: `query Q0 doc rank score tag`, with any spaces or tabs between."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.arrays import mask, offsets_of
from nightfuse.config.ranking import Reading
from nightfuse.dumps import values
from nightfuse.dumps.formats.source import Chunk, Source
from nightfuse.dumps.rows import Layout, Rows

_LAYOUT = Layout("trec", {"query_id": "query_id", "doc_id": "doc_id", "rank": "rank", "score": "score"})


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    # Some runs have no tag. In one that has, a line without it has lost its end.
    lines = [line.split() for line in source.head.split("\n", 20)[:20] if not line.startswith("# ")]
    needed = 6 if any(len(fields) > 5 for fields in lines) else 5
    for chunk in source.sliced_chunks():
        yield _rows(chunk, needed)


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


def _rows(chunk: Chunk, needed: int) -> Rows:
    texts, firsts, counts = split_fields(chunk.data)
    used = counts > 0
    if b"# " in chunk.data:
        used[used] = ~mask(pc.equal(texts.take(2 * firsts[used]), "#"))
    whole = used & (counts >= needed)
    # trec_eval allows fields after the tag. A number in the tag's place, though, means that the doc id has a space.
    extra = np.flatnonzero(whole & (counts > 6))
    whole[extra] = np.isnan(values.numbers(texts.take(2 * (firsts[extra] + 5)), "tag"))
    broken = []
    if (faulty := np.flatnonzero(used & ~whole)).size:
        lines = chunk.data.split(b"\n")
        for line in faulty.tolist():
            problem = f"{counts[line]} fields where TREC has 6: query, Q0, document, rank, score, tag"
            broken.append(chunk.broken(line, problem, lines[line].decode()))
    line_of = np.flatnonzero(whole)
    query_ids, doc_ids, ranks, scores = (texts.take(2 * (firsts[line_of] + field)) for field in (0, 2, 3, 4))
    return Rows(
        _LAYOUT, query_ids, doc_ids, ranks, scores, lambda row: f"line {chunk.first_line + line_of[row]}", broken
    )
