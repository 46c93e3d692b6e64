"""Read files into checked pieces of lists, each of which knows the file that it came from."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from nightfuse.arrays import offsets_of
from nightfuse.config.ranking import Reading
from nightfuse.dumps import formats, limits
from nightfuse.dumps.clean import clean
from nightfuse.dumps.evidence import Facts
from nightfuse.dumps.listing import DumpFile
from nightfuse.dumps.rows import Rows
from nightfuse.errors import DumpError
from nightfuse.lists import packed

# `source` is the number of the file that a piece came from, which `gather` needs to judge a shared rank.
ORIGIN = {"source": pa.int32(), "by_position": pa.bool_()}
SCHEMA = pa.schema([*packed.SCHEMA, *ORIGIN.items()])
_SMALL_FILE_BYTES, _SMALL_FILES_AT_ONCE = 64 << 10, 64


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


def read_parts(parts: Iterable[Part], reading: Reading, facts: Facts) -> Iterator[pa.RecordBatch]:
    """The parts' checked hits. A refusal goes into `facts`, so that Spark does not retry bad data."""
    small: list[tuple[Part, Rows]] = []
    try:
        for part in parts:
            stretches = formats.read(part.file, reading, part.index, part.of)
            if part.file.size > _SMALL_FILE_BYTES:
                yield from _of_file(part, stretches, reading, facts)
                continue
            with _naming(part):
                first = list(islice(stretches, 2))
            if len(first) == 1 and len(first[0].doc_ids) <= _SMALL_FILE_BYTES // 8:
                small.append((part, first[0]))
            else:
                yield from _of_file(part, chain(first, stretches), reading, facts)
            if len(small) == _SMALL_FILES_AT_ONCE:
                yield from _of_small_files(small, reading, facts)
                small = []
        yield from _of_small_files(small, reading, facts)
    except DumpError as error:
        facts.refusal = str(error)


@contextmanager
def _naming(part: Part) -> Iterator[None]:
    try:
        yield
    except DumpError as error:
        raise DumpError(f"{part.file.location}: {error}") from None


def _of_file(part: Part, stretches: Iterable[Rows], reading: Reading, facts: Facts) -> Iterator[pa.RecordBatch]:
    with _naming(part):
        yield from pieces_of(stretches, part.file.location, part.source, reading, facts)
    facts.check_bad_rows(reading)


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
        lengths, query_ids = packed.lengths_of(pieces), pieces["query_id"]
        lengths[0] += run if query_ids[0] == last_query else 0
        if lengths.max() > limits.HITS_PER_LIST:
            raise too_long(query_ids[int(lengths.argmax())].as_py())
        last_query, run = query_ids[-1], lengths[-1]
        yield _with_origin(pieces, np.full(len(pieces), source), rows)


def _with_origin(pieces: pa.RecordBatch, sources: np.ndarray, rows: Rows) -> pa.RecordBatch:
    origin = [sources.astype(np.int32), np.full(len(pieces), rows.layout.by_position)]
    return pa.record_batch([*pieces.columns, *origin], schema=SCHEMA)


def _of_small_files(small: list[tuple[Part, Rows]], reading: Reading, facts: Facts) -> Iterator[pa.RecordBatch]:
    """Checking a small file costs as much as reading it, so they are checked together where that changes nothing."""
    if len(small) > 1 and (pieces := _together(small, reading, facts)):
        yield pieces
    else:
        for part, rows in small:
            yield from _of_file(part, [rows], reading, facts)


def _together(small: list[tuple[Part, Rows]], reading: Reading, facts: Facts) -> pa.RecordBatch | None:
    """None unless the files are alike and hold nothing that must be traced to one of them."""
    stretches, first = [rows for _, rows in small], small[0][1]
    # The trend of the scores counts within a file only.
    trend_matters = not (
        facts.falls or facts.ranks[0] < facts.ranks[1] or reading.scores or first.layout.names_distances
    )
    if trend_matters or any(rows.layout != first.layout or rows.broken or rows.without_hits for rows in stretches):
        return None
    starts, found = offsets_of(np.array([len(rows.doc_ids) for rows in stretches]))[:-1], Facts(falls=True)
    try:
        names = [name for name in ("query_ids", "doc_ids", "ranks", "scores") if getattr(first, name) is not None]
        joined = {name: pa.concat_arrays([getattr(rows, name) for rows in stretches]) for name in names}
        pieces = clean(replace(first, **joined, place=str), small[0][0].file.location, reading, found, starts)
    except (DumpError, pa.ArrowInvalid):
        return None
    if found.bad_count or found.fillers or (found.scoreless and not facts.scoreless) or not len(pieces):
        return None
    facts.absorb(replace(found, falls=False), reading)
    files = np.searchsorted(starts, pieces["doc_ids"].offsets.to_numpy()[:-1], "right") - 1
    return _with_origin(pieces, np.array([part.source for part, _ in small])[files], first)
