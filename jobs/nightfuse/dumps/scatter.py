"""The first half of compaction: read files, and cut their lists into a block for each bucket."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nightfuse.arrays import changes, stable_order
from nightfuse.dumps import formats, limits
from nightfuse.dumps.clean import clean
from nightfuse.dumps.facts import Facts
from nightfuse.dumps.listing import DumpFile
from nightfuse.dumps.rows import Rows
from nightfuse.errors import DumpError
from nightfuse.fusion import lists
from nightfuse.fusion.buckets import bucket_of
from nightfuse.settings import Reading

# `source` is the number of the file that a piece came from, which `gather` needs to judge a shared rank.
_ORIGIN = {"source": pa.int32(), "by_position": pa.bool_()}
_PIECES, _BLOCK = (pa.schema([*schema, *_ORIGIN.items()]) for schema in (lists.SCHEMA, lists.NARROW))


@dataclass(frozen=True)
class Part:
    """A file, or one of `of` slices of a large file."""

    file: DumpFile
    source: int
    index: int = 0
    of: int = 1


def too_long(query_id: str) -> DumpError:
    return DumpError(
        f"query {query_id!r} has more hits than the limit of {limits.HITS_PER_LIST:,}. "
        "Is the right column taken as the query id?"
    )


def pieces_of(
    stretches: Iterable[Rows], file: str, source: int, reading: Reading, facts: Facts
) -> Generator[pa.RecordBatch, None, None]:
    """One file's checked hits. Stops at the first bad row too many."""
    last_query, run = None, 0
    for rows in stretches:
        pieces = clean(rows, file, reading, facts)
        if facts.bad_count > reading.max_bad_rows:
            return
        if not len(pieces):
            continue
        lengths, query_ids = lists.lengths_of(pieces), pieces["query_id"]
        lengths[0] += run if query_ids[0] == last_query else 0
        if lengths.max() > limits.HITS_PER_LIST:
            raise too_long(query_ids[int(lengths.argmax())].as_py())
        last_query, run = query_ids[-1], lengths[-1]
        extra = [np.full(len(pieces), source, np.int32), np.full(len(pieces), rows.layout.by_position)]
        yield pa.record_batch([*pieces.columns, *extra], schema=_PIECES)


def read(parts: Iterable[Part], reading: Reading, facts: Facts) -> Iterator[pa.RecordBatch]:
    """The parts' checked hits. A refusal goes into `facts`, so that Spark does not retry bad data."""
    for part in parts:
        location = part.file.location
        try:
            stretches = formats.read(part.file, reading, part.index, part.of)
            yield from pieces_of(stretches, location, part.source, reading, facts)
        except DumpError as error:
            facts.refusal = f"{location}: {error}"
        if facts.refusal or facts.bad_count > reading.max_bad_rows:
            return


def buffer_bytes(buckets: int) -> int:
    """How much is read before it is cut into blocks: enough that a block is worth its fixed cost."""
    return min(max(8 << 20, buckets << 18), 128 << 20)


def scatter(pieces: Iterable[pa.RecordBatch], buckets: int) -> Iterator[tuple[int, pa.Buffer]]:
    """Each bucket's share of the pieces, as Arrow blocks, a few megabytes at a time."""
    held, size = [], 0
    for batch in pieces:
        held.append(batch)
        size += batch.nbytes
        if size >= buffer_bytes(buckets):
            yield from _blocks(held, buckets)
            held, size = [], 0
    if held:
        yield from _blocks(held, buckets)


def _blocks(held: list[pa.RecordBatch], buckets: int) -> Iterator[tuple[int, pa.Buffer]]:
    pieces = lists.joined(held)
    pieces = pa.record_batch([*lists.narrowed(pieces).columns, *pieces.select(list(_ORIGIN)).columns], schema=_BLOCK)
    bucket = bucket_of(pieces["query_id"], buckets)
    order = stable_order(bucket)
    starts = np.flatnonzero(changes(bucket[order]))
    for chosen in np.split(order, starts[1:]):
        yield int(bucket[chosen[0]]), pieces.take(chosen).serialize()


def decode(block: bytes | pa.Buffer) -> pa.RecordBatch:
    pieces = pa.ipc.read_record_batch(block if isinstance(block, pa.Buffer) else pa.py_buffer(block), _BLOCK)
    return pa.record_batch([*lists.widened(pieces).columns, *pieces.select(list(_ORIGIN)).columns], schema=_PIECES)
