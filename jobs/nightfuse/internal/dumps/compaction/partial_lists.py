"""Read one task's files into checked partial lists.

This is the map side of the shuffle in `engine.jobs.compaction`. A *partial list* is consecutive hits of one query from
one file of a model's dump. It is stored *packed*, as one row of Arrow list columns (see `lists.packed`). The query may
have more hits elsewhere, so `merge` joins its partial lists after the shuffle. Each partial list records where it came
from, which lets the merge tell the parts of one list from two lists that were saved as one.

Checking a batch has a fixed cost, which for a small file is as high as the cost of reading it. So small files are
checked together whenever that cannot change the result, and small Parquet files are even decoded together.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from nightfuse.errors import DumpError, errors_about
from nightfuse.internal.arrays import compute_offsets, factorize_strings, get_string_buffers, mark_run_starts
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.dumps.formats import fetching, file_reader, small_parquet
from nightfuse.internal.dumps.formats.small_parquet import JoinedFiles
from nightfuse.internal.dumps.schema import conversion
from nightfuse.internal.dumps.schema.raw_rows import FileLayout, RawRows
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.dumps.validation.row_checks import check_rows
from nightfuse.internal.lists import packed

# A partial list has these columns after those of a packed list. They hold its label (see `validation.list_labels`), the
# index of its file in the dump, and whether its ranks are positions in a list.
ORIGIN_COLUMNS = {"label": pa.string(), "file_number": pa.int32(), "by_position": pa.bool_()}
_PARTIAL_LIST_SCHEMA = pa.schema([*packed.SCHEMA, *ORIGIN_COLUMNS.items()])

# Only a query with more hits than this in one batch gets a running total, since a total for every query would be slow.
_LONG_LIST_HITS = 256

# Files of up to 2 MiB are collected until the group has 512 files or more than 12 MiB of decoded hits.
_SMALL_FILE_BYTES = 2 << 20
_MAX_BATCHES_OF_SMALL_FILE = 3
_MAX_GROUP_BYTES = 12 << 20
_MAX_GROUP_FILES = 512
_RANK_AND_SCORE_BYTES = 16
_MIN_ROWS_PER_DICTIONARY_VALUE = 4
# Fetched files are collected up to this size before they are decoded.
_MAX_SERIES_BYTES = 4 << 20
# Only a file that is checked by itself has its interleaved queries regrouped, which may be needed to see which way its
# scores run. So such files are not grouped until the score has been seen to rise or fall this many times.
_MIN_SCORE_STEPS_BEFORE_GROUPING = 1000


@dataclass(frozen=True)
class FileSlice:
    """The part of a file that one task reads. By default, that is the whole file.

    Attributes:
        file: The file.
        file_number: The file's index among the dump's files.
        slice_index: Which slice (one task's share of the file) to read, counting from 0.
        slice_count: The number of slices that the file is divided into.
    """

    file: DumpFile
    file_number: int
    slice_index: int = 0
    slice_count: int = 1


# A small file is held together with all its batches.
_SmallFile = tuple[FileSlice, list[RawRows]]
# A file comes with its bytes if it was small enough to be fetched whole.
_FetchedFile = tuple[FileSlice, bytes | None]


def read_slices(slices: Sequence[FileSlice], evidence: DumpEvidence) -> Iterator[pa.RecordBatch]:
    """Read and check the files of one task.

    Args:
        slices: The files, or slices of files, to read.
        evidence: Supplies the dump's settings, and receives what the rows show as they are read.

    Yields:
        Batches of packed partial lists with the `ORIGIN_COLUMNS`, not necessarily in the order of the files.

    Raises:
        DumpError: A file cannot be read, or there are too many bad rows.
    """
    contents = fetching.fetch_small_files([file_slice.file for file_slice in slices])
    for series in _split_into_series(zip(slices, contents, strict=True)):
        yield from _read_series(series, evidence)


def _split_into_series(fetched: Iterable[_FetchedFile]) -> Iterator[list[_FetchedFile]]:
    """Divide files into lists that are short enough to hold in memory."""
    series: list[_FetchedFile] = []
    series_bytes = 0
    for file_slice, content in fetched:
        series.append((file_slice, content))
        series_bytes += len(content or b"")
        if len(series) == _MAX_GROUP_FILES or series_bytes > _MAX_SERIES_BYTES:
            yield series
            series = []
            series_bytes = 0
    yield series


def _read_series(series: list[_FetchedFile], evidence: DumpEvidence) -> Iterator[pa.RecordBatch]:
    """Decode small Parquet files together for as long as that works, and the remaining files one by one."""
    while joined := small_parquet.read_leading_files(_take_whole_files(series), evidence.read_options):
        slices = [file_slice for file_slice, _ in series[: len(joined.row_counts)]]
        series = series[len(slices) :]
        lists = _try_checking_joined(slices, joined, evidence)
        if lists is not None:
            yield lists
            continue
        for file_slice, rows in zip(slices, joined.split(), strict=True):
            yield from _check_file(file_slice, [rows], evidence)
    yield from _read_one_by_one(series, evidence)


def _take_whole_files(series: list[_FetchedFile]) -> Iterator[tuple[DumpFile, bytes]]:
    """Yield files with their content, up to the first that has not been fetched or that other tasks share."""
    for file_slice, content in series:
        if content is None or file_slice.slice_count > 1:
            return
        yield file_slice.file, content


def _read_one_by_one(series: list[_FetchedFile], evidence: DumpEvidence) -> Iterator[pa.RecordBatch]:
    """Decode each file by itself. The small ones are still checked together."""
    group: list[_SmallFile] = []
    group_bytes = 0
    for file_slice, content in series:
        batches = file_reader.read_file_rows(
            file_slice.file, evidence.read_options, file_slice.slice_index, file_slice.slice_count, content
        )
        if file_slice.file.size > _SMALL_FILE_BYTES:
            yield from _check_file(file_slice, batches, evidence)
            continue

        # A small file can still hold many rows. It joins the group only if it ends within a few batches.
        with errors_about(file_slice.file.location):
            first_batches = list(islice(batches, _MAX_BATCHES_OF_SMALL_FILE + 1))
        if 0 < len(first_batches) <= _MAX_BATCHES_OF_SMALL_FILE:
            group.append((file_slice, first_batches))
            group_bytes += sum(map(_estimate_bytes, first_batches))
        else:
            yield from _check_file(file_slice, chain(first_batches, batches), evidence)
        if group_bytes > _MAX_GROUP_BYTES:
            yield from _check_small_files(group, evidence)
            group = []
            group_bytes = 0
    yield from _check_small_files(group, evidence)


def _estimate_bytes(rows: RawRows) -> int:
    return rows.doc_ids.get_total_buffer_size() + _RANK_AND_SCORE_BYTES * len(rows.doc_ids)


def _check_file(file_slice: FileSlice, batches: Iterable[RawRows], evidence: DumpEvidence) -> Iterator[pa.RecordBatch]:
    with errors_about(file_slice.file.location):
        yield from build_partial_lists(batches, file_slice.file.location, file_slice.file_number, evidence)
    # This check is outside `errors_about`, because a bad row already names its file.
    evidence.check_bad_rows()


def build_partial_lists(
    batches: Iterable[RawRows], file: str, file_number: int, evidence: DumpEvidence
) -> Generator[pa.RecordBatch, None, None]:
    """Check the batches of one file or DataFrame, and pack their hits into partial lists.

    Once there are more bad rows than the settings allow, this stops without an error. The evidence reports them when
    the caller asks it to `check_bad_rows` or `decide_order`.

    Args:
        batches: The unchecked rows.
        file: What messages call the source of the rows.
        file_number: The file's index among the dump's files.
        evidence: Supplies the dump's settings, and receives what the rows show.

    Yields:
        Batches of packed partial lists with the `ORIGIN_COLUMNS`.

    Raises:
        DumpError: A whole column is unusable, or a query has more hits than the limit.
    """
    long_list_sizes: dict[str, tuple[int, int]] = {}
    for rows in batches:
        lists = check_rows(rows, file, evidence)
        if evidence.bad_row_count > evidence.read_options.max_bad_rows:
            return
        if not len(lists):
            continue
        _enforce_list_limits(lists, long_list_sizes)
        yield _add_origin(lists, np.full(len(lists), file_number), rows.layout)


def _add_origin(lists: pa.RecordBatch, file_numbers: np.ndarray, layout: FileLayout) -> pa.RecordBatch:
    """Add the `ORIGIN_COLUMNS` to lists from `check_rows`, which already have their label."""
    by_position = np.full(len(lists), layout.by_position)
    return pa.record_batch([*lists.columns, file_numbers.astype(np.int32), by_position], schema=_PARTIAL_LIST_SCHEMA)


def _enforce_list_limits(lists: pa.RecordBatch, long_list_sizes: dict[str, tuple[int, int]]) -> None:
    """Refuse a list that is too long as early as possible, before the shuffle sends all of it to one task.

    Args:
        lists: The file's next batch of partial lists.
        long_list_sizes: The hits and the bytes of doc ids that each long list has had so far. This call updates it.
    """
    doc_ids = lists["doc_ids"]
    if len(doc_ids.values) <= _LONG_LIST_HITS:
        return
    queries = lists["query_id"].dictionary_encode()
    query_of_list = queries.indices.to_numpy()
    list_offsets = doc_ids.offsets.to_numpy()
    hits_by_query = np.bincount(query_of_list, np.diff(list_offsets))
    if hits_by_query.max() <= _LONG_LIST_HITS:
        return

    _, byte_offsets = get_string_buffers(doc_ids.values)
    bytes_by_query = np.bincount(query_of_list, np.diff(byte_offsets[list_offsets]))
    for query in np.flatnonzero(hits_by_query > _LONG_LIST_HITS):
        query_id = queries.dictionary[query].as_py()
        hit_count, byte_count = long_list_sizes.get(query_id, (0, 0))
        hit_count += int(hits_by_query[query])
        byte_count += int(bytes_by_query[query])
        if hit_count > limits.MAX_HITS_PER_LIST or byte_count > limits.MAX_LIST_BYTES:
            raise build_list_too_long_error(query_id)
        long_list_sizes[query_id] = (hit_count, byte_count)


def build_list_too_long_error(query_id: str) -> DumpError:
    """Return the error for a query whose list exceeds the limit on hits or on bytes."""
    return DumpError(
        f"query {query_id!r} has more hits than the limit of {limits.MAX_HITS_PER_LIST:,}, or of "
        f"{limits.MAX_LIST_BYTES >> 20} MiB. Check that the right column is being read as the query id."
    )


# Checking small files together


def _check_small_files(group: list[_SmallFile], evidence: DumpEvidence) -> Iterator[pa.RecordBatch]:
    """Check a group of small files as one batch if that is safe, and otherwise one by one."""
    lists = _try_checking_together(group, evidence)
    if lists is not None:
        yield lists
        return
    for file_slice, batches in group:
        yield from _check_file(file_slice, batches, evidence)


def _try_checking_together(group: list[_SmallFile], evidence: DumpEvidence) -> pa.RecordBatch | None:
    """Join files that were decoded one by one, and do what `_try_checking_joined` does.

    The result is also None if the files differ in layout or type, or if joining them would lose something.
    """
    if len(group) < 2:
        return None
    batches = [rows for _, batches_of_file in group for rows in batches_of_file]
    slice_by_batch = [file_slice for file_slice, batches_of_file in group for _ in batches_of_file]
    first_rows = batches[0]
    label_names = list(first_rows.extra_columns)
    for rows in batches:
        if rows.layout != first_rows.layout or list(rows.extra_columns) != label_names or _has_more_than_hits(rows):
            return None
    try:
        arrays = {name: _join_arrays([getattr(rows, name) for rows in batches]) for name in first_rows.hit_arrays}
        labels = {name: _join_arrays([rows.extra_columns[name] for rows in batches]) for name in label_names}
    except pa.ArrowInvalid:
        return None
    all_rows = replace(first_rows, **arrays, extra_columns=labels, locate_row=str)
    joined = JoinedFiles(all_rows, [len(rows.doc_ids) for rows in batches])
    return _try_checking_joined(slice_by_batch, joined, evidence)


def _join_arrays(arrays: list[pa.Array]) -> pa.Array:
    """Concatenate arrays. Dictionaries whose values hardly repeat are decoded first, since merging them is slow."""
    if all(pa.types.is_dictionary(array.type) for array in arrays):
        value_count = sum(len(array.dictionary) for array in arrays)
        if _MIN_ROWS_PER_DICTIONARY_VALUE * value_count > sum(map(len, arrays)):
            arrays = [array.dictionary_decode() for array in arrays]
    return pa.concat_arrays(arrays)


def _try_checking_joined(slices: list[FileSlice], joined: JoinedFiles, evidence: DumpEvidence) -> pa.RecordBatch | None:
    """Check several files as one batch, or return None and leave `evidence` unchanged.

    The result is None if the files have a row to report, or need a check that looks at a file's start.
    """
    rows = joined.rows
    if not len(rows.doc_ids):
        return None
    file_starts = compute_offsets(np.array(joined.row_counts))[:-1]
    first_hits = file_starts[file_starts < len(rows.doc_ids)]
    group_evidence = DumpEvidence(evidence.read_options)
    try:
        if any(conversion.has_suspicious_id(ids.take(first_hits)) for ids in (rows.query_ids, rows.doc_ids)):
            return None
        lists = check_rows(rows, slices[0].file.location, group_evidence, file_starts)
    except (DumpError, UnicodeError, pa.ArrowException):
        return None

    # A row that is quoted in a message has to name its own file, which the joined rows do not record.
    needs_example_row = group_evidence.scoreless_rows and evidence.room_for_scoreless_rows
    if group_evidence.bad_row_count or needs_example_row:
        return None
    file_of_list = lists["file"].to_numpy()
    lists = lists.drop_columns(["file"])
    needs_more_steps = rows.scores is not None and evidence.steps_in_file.total < _MIN_SCORE_STEPS_BEFORE_GROUPING
    if needs_more_steps and (group_evidence.scoreless_rows or _has_interleaved_queries(lists, file_of_list)):
        return None

    evidence.merge_from(group_evidence)
    file_numbers = np.array([file_slice.file_number for file_slice in slices])
    return _add_origin(lists, file_numbers[file_of_list], rows.layout)


def _has_interleaved_queries(lists: pa.RecordBatch, file_of_list: np.ndarray) -> bool:
    """Tell whether some file has the hits of one query in several places."""
    query_of_list = factorize_strings(lists["query_id"])
    return not mark_run_starts(np.sort(file_of_list * len(lists) + query_of_list)).all()


def _has_more_than_hits(rows: RawRows) -> bool:
    """Tell whether a file has something that would be lost if its columns were appended to another's."""
    return bool(rows.malformed_rows or rows.queries_without_hits or rows.unselected_count)
