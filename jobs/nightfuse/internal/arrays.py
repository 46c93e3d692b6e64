"""Vectorised operations on NumPy and Arrow arrays, shared by the code that reads, fuses and serves ranked lists.

A Python loop over hits would be too slow, so many lists are processed together. They are laid *end to end* in one
array, and a second array holds their lengths. For the lists [a, b], [] and [c, d, e]:

    items          a  b  c  d  e
    lengths        2  0  3
    offsets        0  2  2  5       List n is items[offsets[n] : offsets[n + 1]].
    list indices   0  0  2  2  2    The list that each item belongs to.
    positions      1  2  1  2  3    Each item's place in its list.

The module also has helpers for Arrow's strings and record batches, and two functions that tune a process for this work.
"""

import ctypes
import platform
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

T = TypeVar("T")
R = TypeVar("R")

# Each thread may hold a decoded file, so there are only a few.
_DECODING_THREADS = 4
# At this size, the fixed cost of a NumPy call and of releasing the GIL is small compared with the call's work.
BATCH_HITS = 1 << 19
# This limit keeps a batch small in memory when its ids are long.
_BATCH_BYTES = 8 << 20
# For fewer keys than this, preparing the faster sort in `stable_argsort` does not pay.
_MIN_KEYS_TO_TAG = 64

# These are the numbers of two `mallopt` options in glibc's malloc.h.
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return where each list starts, followed by where the last one ends.

    Example:
        >>> compute_offsets(np.array([2, 0, 3])).tolist()
        [0, 2, 2, 5]
    """
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def find_largest(numbers: np.ndarray) -> int:
    """Return the largest of some integers, or 0 if there are none. On short arrays, this is far quicker than `max`."""
    return int(numbers[numbers.argmax()]) if len(numbers) else 0


def compute_list_indices(lengths: np.ndarray) -> np.ndarray:
    """Return, for each item of lists laid end to end, the index of the list that it belongs to."""
    return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)


def compute_positions(lengths: np.ndarray) -> np.ndarray:
    """Return, for each item of lists laid end to end, its position in its list, counted from 1."""
    offsets = compute_offsets(lengths).astype(np.int32)
    return np.arange(1, offsets[-1] + 1, dtype=np.int32) - np.repeat(offsets[:-1], lengths)


def renumber_ranks(ranks: np.ndarray, lengths: np.ndarray, list_indices: np.ndarray) -> np.ndarray:
    """Replace each rank by the hit's position in its list. Tied hits all get the position of the first of them.

    Args:
        ranks: The ranks of lists laid end to end, each list in rank order.
        lengths: The number of hits in each list.
        list_indices: The result of `compute_list_indices(lengths)`, which the callers already have.

    Example:
        >>> lengths = np.array([4])
        >>> renumber_ranks(np.array([2, 5, 5, 9]), lengths, compute_list_indices(lengths)).tolist()
        [1, 2, 2, 4]
    """
    starts_group = mark_run_starts(list_indices, ranks)
    position_by_group = compute_positions(lengths)[starts_group]
    return position_by_group[np.cumsum(starts_group) - 1]


def close_up_ranks(ranks: np.ndarray, is_removed: np.ndarray, list_indices: np.ndarray) -> np.ndarray:
    """Return the ranks of the hits that remain when some are removed. Unlike `renumber_ranks`, this keeps any gaps.

    Each removed hit, from the top down, moves the hits below it up by one, unless that would make a new tie. So lists
    that count 1, 1, 2 and lists that count 1, 1, 3 both get the ranks that a search without those hits would give.

    Args:
        ranks: The ranks of lists laid end to end, each list in rank order.
        is_removed: Whether each hit is removed.
        list_indices: The list that each hit belongs to.

    Example:
        >>> is_removed = np.array([False, True, False, False])
        >>> close_up_ranks(np.array([1, 5, 20, 21]), is_removed, np.zeros(4)).tolist()
        [1, 19, 20]
    """
    # A group is the hits that share a rank in one list.
    starts_group = mark_run_starts(list_indices, ranks)
    group_by_hit = np.cumsum(starts_group) - 1
    group_ranks = ranks[starts_group]
    removed_hits = np.bincount(group_by_hit[is_removed], minlength=len(group_ranks))
    keeps_a_hit = removed_hits < np.bincount(group_by_hit)
    free_ranks = np.diff(group_ranks, append=0) - keeps_a_hit
    steps = np.minimum(removed_hits, free_ranks)

    # The sum runs through all the lists, so each group subtracts what it had reached at the start of its own list.
    steps_before = np.cumsum(steps) - steps
    starts_list = mark_run_starts(list_indices[starts_group])
    steps_above = steps_before - steps_before[starts_list][np.cumsum(starts_list) - 1]
    return (ranks - steps_above[group_by_hit])[~is_removed].astype(ranks.dtype)


def mark_run_starts(*columns: np.ndarray) -> np.ndarray:
    """Return a mask that is True for the first row, and for each row that differs in any column from the row before.

    Example:
        >>> mark_run_starts(np.array([7, 7, 8, 7])).tolist()
        [True, False, True, True]
    """
    changed = np.ones(len(columns[0]), bool)
    np.not_equal(columns[0][1:], columns[0][:-1], out=changed[1:])
    for column in columns[1:]:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def split_into_batches(lengths: np.ndarray, size: int = BATCH_HITS) -> Iterator[tuple[int, int]]:
    """Group consecutive lists into batches of at most `size` items. A longer list gets a batch of its own.

    Yields:
        The index of a batch's first list, and the index after its last one.

    Example:
        >>> list(split_into_batches(np.array([2, 2, 9, 1]), size=5))
        [(0, 2), (2, 3), (3, 4)]
    """
    offsets = compute_offsets(lengths)
    start = 0
    while start < len(lengths):
        stop_that_fits = int(np.searchsorted(offsets, offsets[start] + size, "right")) - 1
        stop = max(start + 1, stop_that_fits)
        yield start, stop
        start = stop


def choose_hits_per_batch(id_bytes: int, lengths: np.ndarray) -> int:
    """Return how many hits a batch should hold, which is `BATCH_HITS` unless the ids are long.

    Args:
        id_bytes: The total number of bytes in the ids of all the lists.
        lengths: The number of hits in each list.
    """
    hits_that_fit = int(_BATCH_BYTES * lengths.sum() / max(id_bytes, 1))
    return max(1, min(BATCH_HITS, hits_that_fit))


def stable_argsort(keys: np.ndarray) -> np.ndarray:
    """Return the indices that sort non-negative integers, keeping equal ones in their original order.

    NumPy has a fast radix sort for keys of up to 16 bits. For larger ones, it sorts values much faster than it does a
    stable argsort. So each such key is tagged with its index in the low bits, the tagged keys are sorted, and the tags
    are read back.
    """
    if len(keys) < _MIN_KEYS_TO_TAG:
        return keys.argsort(kind="stable")
    key_bits = int(keys.max()).bit_length()
    if key_bits <= 16:
        return keys.astype(np.uint8 if key_bits <= 8 else np.uint16).argsort(kind="stable")
    index_bits = (len(keys) - 1).bit_length()
    total_bits = key_bits + index_bits
    if total_bits > 64:
        return np.argsort(keys, kind="stable")
    tagged: np.ndarray = keys.astype(np.uint32 if total_bits <= 32 else np.uint64)
    tagged <<= index_bits
    tagged |= np.arange(len(keys), dtype=tagged.dtype)
    tagged.sort()
    tagged &= (1 << index_bits) - 1
    return tagged.astype(np.intp)


def factorize_strings(texts: pa.Array) -> np.ndarray:
    """Number the distinct strings from 0 in order of first appearance, and return each string's number."""
    return texts.dictionary_encode().indices.to_numpy()


def factorize_strings_sorted(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct strings in byte order, and the index of each input string among them.

    Example:
        >>> distinct, indices = factorize_strings_sorted(pa.array(["q2", "q1", "q2"]))
        >>> distinct.to_pylist(), indices.tolist()
        (['q1', 'q2'], [1, 0, 1])
    """
    if len(texts) < 2:
        return texts, np.zeros(len(texts), np.int64)
    encoded = texts.dictionary_encode()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    sorted_index_by_code = np.empty(len(order), np.int64)
    sorted_index_by_code[order] = np.arange(len(order))
    return encoded.dictionary.take(order), sorted_index_by_code[encoded.indices.to_numpy()]


def get_string_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of a string or binary array without copying them, and the offsets of its values in them.

    The offsets start at 0 even if the array is a slice. The array must have 32-bit offsets, unlike `large_string`.

    Example:
        >>> data, offsets = get_string_buffers(pa.array(["skipped", "ab", "c"])[1:])
        >>> data.tobytes(), offsets.tolist()
        (b'abc', [0, 2, 3])
    """
    if not len(texts):
        return np.zeros(0, np.uint8), np.zeros(1, np.int32)
    _, offset_buffer, data_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, count=len(texts) + 1, offset=4 * texts.offset)
    first_byte = offsets[0]
    data = np.frombuffer(data_buffer or b"", np.uint8)[first_byte : offsets[-1]]
    if first_byte:
        offsets = offsets - first_byte
    return data, offsets


def to_numpy_mask(flags: pa.Array) -> np.ndarray:
    """Convert Arrow booleans to a NumPy mask, in which a null is False."""
    if flags.null_count:
        flags = flags.fill_null(False)
    return flags.to_numpy(zero_copy_only=False)


_STRINGS_PER_SAMPLE = 8


class SortedStringIndex:
    """Finds a string by binary search, which avoids the time and memory that building a dict would take.

    Args:
        texts: The strings to search, sorted by their UTF-8 bytes.
    """

    def __init__(self, texts: pa.Array) -> None:
        data, offsets = get_string_buffers(texts)
        self._data = data.tobytes()
        # Indexing a memoryview gives plain ints, which is faster than indexing the NumPy array.
        self._offsets = offsets.data
        self._positions = range(len(texts))
        # A search among these samples runs in C, and leaves only a few strings to look at.
        self._samples = list(map(self._get_bytes, self._positions[::_STRINGS_PER_SAMPLE]))

    def find_position(self, text: str) -> int | None:
        """Return the index of the first string that equals `text`, or None if there is none."""
        # Text that is not valid Unicode must simply not be found, instead of raising an error.
        wanted = text.encode(errors="surrogatepass")
        end = bisect_left(self._samples, wanted) * _STRINGS_PER_SAMPLE
        start = max(end - _STRINGS_PER_SAMPLE + 1, 0)
        stop = min(end + 1, len(self._positions))
        # The few strings from `start` to `stop` are searched as one, so a match may also be a part of another string.
        offsets = self._offsets
        match = self._data.find(wanted, offsets[start], offsets[stop])
        if match < 0:
            return None
        for position in range(bisect_left(offsets, match, start, stop), stop):
            if self._data[offsets[position] : offsets[position + 1]] == wanted:
                return position
        return None

    def has_at(self, position: int, text: str) -> bool:
        """Return whether there is a string at this index, and it equals `text`."""
        return position < len(self._positions) and self._get_bytes(position) == text.encode(errors="surrogatepass")

    def _get_bytes(self, position: int) -> bytes:
        return self._data[self._offsets[position] : self._offsets[position + 1]]


def concat_batches(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Join one or more batches of the same schema, as `pa.concat_batches` does from PyArrow 19 on."""
    rows = pa.concat_arrays([batch.to_struct_array() for batch in batches])
    return pa.RecordBatch.from_struct_array(rows).replace_schema_metadata(batches[0].schema.metadata)


def serialize_batch(batch: pa.RecordBatch, compression: str | None = None) -> pa.Buffer:
    """Encode a record batch as an Arrow IPC stream, optionally compressed with "lz4" or "zstd"."""
    output = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(output, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return output.getvalue()


def deserialize_batch(stream: pa.Buffer | pa.NativeFile) -> pa.RecordBatch:
    """Decode a record batch that `serialize_batch` encoded."""
    return pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False)).read_next_batch()


def map_in_threads(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Call a function that mostly decodes files on a few items at a time, and return the results in order."""
    with ThreadPoolExecutor(_DECODING_THREADS) as pool:
        return list(pool.map(function, items))


def prevent_pandas_import() -> None:
    """Stop Arrow from importing pandas, since that import can take longer than a whole small job.

    Arrow looks for pandas once and remembers the answer, so pandas is hidden during that one look. This affects the
    whole process. Call it only in nightfuse's own processes, and never in a user's program.
    """

    class PandasHider:
        @staticmethod
        def find_spec(name: str, *_: object) -> None:
            if name == "pandas":
                raise ModuleNotFoundError("No module named 'pandas'", name=name)

    hider: Any = PandasHider()
    sys.meta_path.insert(0, hider)
    try:
        # Building any array makes Arrow look for pandas.
        pa.array([0])
    finally:
        sys.meta_path.remove(hider)


def keep_freed_memory() -> None:
    """Make glibc reuse the memory of freed arrays, instead of returning it to the operating system after every batch.

    This affects the whole process. Call it only in nightfuse's own processes, and never in a user's program.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # The heap keeps 32 MiB in reserve, and serves every array below 16 MiB, which covers those of a batch.
        libc.mallopt(_M_TOP_PAD, 32 << 20)
        libc.mallopt(_M_MMAP_THRESHOLD, 16 << 20)
