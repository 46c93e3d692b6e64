"""Read files into checked partial lists, each of which knows the file that it came from."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from nightfuse.errors import DumpError, errors_about
from nightfuse.internal.arrays import compute_offsets, get_string_buffers
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.dumps.formats import file_reader
from nightfuse.internal.dumps.schema import conversion
from nightfuse.internal.dumps.schema.raw_rows import RawRows
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.dumps.validation.row_checks import clean
from nightfuse.internal.lists import packed

# `file_number` is the number of the file that a list came from, which `merge` needs to judge a shared rank.
ORIGIN = {"label": pa.string(), "file_number": pa.int32(), "by_position": pa.bool_()}
SCHEMA = pa.schema([*packed.SCHEMA, *ORIGIN.items()])
_LONG_LIST = 256
_SMALL_FILE_BYTES, _BYTES_AT_ONCE, _FILES_AT_ONCE = 2 << 20, 6 << 20, 256


@dataclass(frozen=True)
class FileSlice:
    """A file, or one of `of` slices of a large file."""

    file: DumpFile
    file_number: int
    slice_index: int = 0
    slice_count: int = 1


def too_long(query_id: str) -> DumpError:
    return DumpError(
        f"query {query_id!r} has more hits than the limit of {limits.MAX_HITS_PER_LIST:,}, or of "
        f"{limits.MAX_LIST_BYTES >> 20} MiB. Is the right column taken as the query id?"
    )


def read_slices(slices: Iterable[FileSlice], evidence: DumpEvidence) -> Iterator[pa.RecordBatch]:
    """The slices' checked hits."""
    small, held = list[tuple[FileSlice, RawRows]](), 0
    for file_slice in slices:
        batches = file_reader.read_file_rows(
            file_slice.file, evidence.read_options, file_slice.slice_index, file_slice.slice_count
        )
        if file_slice.file.size > _SMALL_FILE_BYTES:
            yield from _of_file(file_slice, batches, evidence)
            continue
        with errors_about(file_slice.file.location):
            first = list(islice(batches, 2))
        if len(first) == 1:
            small.append((file_slice, first[0]))
            held += first[0].doc_ids.get_total_buffer_size() + 16 * len(first[0].doc_ids)
        else:
            yield from _of_file(file_slice, chain(first, batches), evidence)
        if len(small) == _FILES_AT_ONCE or held > _BYTES_AT_ONCE:
            yield from _of_small_files(small, evidence)
            small, held = [], 0
    yield from _of_small_files(small, evidence)


def _of_file(file_slice: FileSlice, batches: Iterable[RawRows], evidence: DumpEvidence) -> Iterator[pa.RecordBatch]:
    with errors_about(file_slice.file.location):
        yield from build_partial_lists(batches, file_slice.file.location, file_slice.file_number, evidence)
    evidence.check_bad_rows()


def build_partial_lists(
    batches: Iterable[RawRows], file: str, file_number: int, evidence: DumpEvidence
) -> Generator[pa.RecordBatch, None, None]:
    """One file's checked hits. Stops at the first bad row too many."""
    sizes: dict[str, np.ndarray] = {}
    for rows in batches:
        partials = clean(rows, file, evidence)
        if evidence.bad_count > evidence.read_options.max_bad_rows:
            return
        if not len(partials):
            continue
        _count_long_lists(partials, sizes)
        yield _with_origin(partials, np.full(len(partials), file_number), rows)


def _count_long_lists(partials: pa.RecordBatch, sizes: dict[str, np.ndarray]) -> None:
    """Add up the hits and bytes of queries that take much of a batch, to refuse a list past the limit early."""
    if len(partials["doc_ids"].values) <= _LONG_LIST:
        return
    queries, offsets = partials["query_id"].dictionary_encode(), partials["doc_ids"].offsets.to_numpy()
    if np.bincount(queries.indices.to_numpy(), np.diff(offsets)).max() <= _LONG_LIST:
        return
    id_bytes = np.diff(get_string_buffers(partials["doc_ids"].values)[1][offsets])
    found = np.stack([np.bincount(queries.indices.to_numpy(), each) for each in (np.diff(offsets), id_bytes)], axis=1)
    for query in np.flatnonzero(found[:, 0] > _LONG_LIST):
        name = queries.dictionary[query].as_py()
        sizes[name] = sizes.get(name, 0) + found[query]
        if (sizes[name] > (limits.MAX_HITS_PER_LIST, limits.MAX_LIST_BYTES)).any():
            raise too_long(name)


def _with_origin(partials: pa.RecordBatch, file_numbers: np.ndarray, rows: RawRows) -> pa.RecordBatch:
    origin = [file_numbers.astype(np.int32), np.full(len(partials), rows.layout.by_position)]
    return pa.record_batch([*partials.columns, *origin], schema=SCHEMA)


def _of_small_files(small: list[tuple[FileSlice, RawRows]], evidence: DumpEvidence) -> Iterator[pa.RecordBatch]:
    """Checking a small file costs as much as reading it, so they are checked together where that changes nothing."""
    if len(small) > 1 and (partials := _together(small, evidence)):
        yield partials
    else:
        for file_slice, rows in small:
            yield from _of_file(file_slice, [rows], evidence)


def _is_odd(rows: RawRows) -> bool:
    """Ids such as 70.0, or lists as text, are judged by each file's first."""
    firsts = (str(ids[0].as_py()).strip(conversion.WHITESPACE) for ids in (rows.query_ids, rows.doc_ids) if len(ids))
    return any(first.endswith((".0", "]")) for first in firsts)


def _together(small: list[tuple[FileSlice, RawRows]], evidence: DumpEvidence) -> pa.RecordBatch | None:
    """None unless the files are alike and hold nothing that must be traced to one of them."""
    batches, first = [rows for _, rows in small], small[0][1]
    # Only a file read by itself has its interleaved queries sorted out, which shows how their scores run.
    is_early = first.scores is not None and evidence.in_file.total < 1000
    if is_early or any(
        rows.layout != first.layout
        or rows.malformed_rows
        or rows.queries_without_hits
        or rows.extra_columns
        or rows.unselected
        or _is_odd(rows)
        for rows in batches
    ):
        return None
    starts, found = (
        compute_offsets(np.array([len(rows.doc_ids) for rows in batches]))[:-1],
        DumpEvidence(evidence.read_options),
    )
    try:
        names = [name for name in ("query_ids", "doc_ids", "ranks", "scores") if getattr(first, name) is not None]
        joined = {name: pa.concat_arrays([getattr(rows, name) for rows in batches]) for name in names}
        partials = clean(replace(first, **joined, locate_row=str), small[0][0].file.location, found, starts)
    except (DumpError, pa.ArrowInvalid):
        return None
    if found.bad_count or found.fillers or (found.scoreless and evidence.room_for_scoreless) or not len(partials):
        return None
    evidence.merge_from(found)
    files = np.searchsorted(starts, partials["doc_ids"].offsets.to_numpy()[:-1], "right") - 1
    return _with_origin(partials, np.array([file_slice.file_number for file_slice, _ in small])[files], first)
