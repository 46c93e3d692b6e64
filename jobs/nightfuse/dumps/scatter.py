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

_BUFFER_BYTES = 8 << 20
# `source` is the number of the file that a piece came from, which `gather` needs to judge a shared rank.
BLOCK = lists.SCHEMA.append(pa.field("source", pa.int32())).append(pa.field("by_position", pa.bool_()))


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
        yield pa.record_batch([*pieces.columns, *extra], schema=BLOCK)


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


def scatter(pieces: Iterable[pa.RecordBatch], buckets: int) -> Iterator[tuple[int, bytes]]:
    """Each bucket's share of the pieces, as Arrow blocks, a few megabytes at a time."""
    held, size = [], 0
    for batch in pieces:
        held.append(batch)
        size += batch.nbytes
        if size >= _BUFFER_BYTES:
            yield from _blocks(held, buckets)
            held, size = [], 0
    if held:
        yield from _blocks(held, buckets)


def _blocks(held: list[pa.RecordBatch], buckets: int) -> Iterator[tuple[int, bytes]]:
    pieces = lists.joined(held)
    bucket = bucket_of(pieces["query_id"], buckets)
    order = stable_order(bucket)
    starts = np.flatnonzero(changes(bucket[order]))
    for chosen in np.split(order, starts[1:]):
        yield int(bucket[chosen[0]]), pieces.take(chosen).serialize().to_pybytes()


def decode(block: bytes | pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.read_record_batch(pa.py_buffer(block), BLOCK)
