"""Vectorised steps on NumPy and Arrow arrays that reading and fusing share."""

import ctypes
import platform
import sys
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# At this size the fixed cost of each call, and of handing over the GIL, is small beside its work.
BATCH_HITS, _BATCH_BYTES = 1 << 18, 8 << 20


def prevent_pandas_import() -> None:
    """For a process of our own. Where pandas is installed, Arrow imports it, which takes longer than a small job."""

    class Absent:
        @staticmethod
        def find_spec(name: str, *_: object) -> None:
            if name == "pandas":
                raise ModuleNotFoundError("No module named 'pandas'", name=name)

    finder: Any = Absent()
    sys.meta_path.insert(0, finder)
    try:
        pa.array([0])  # Arrow looks for pandas once, and remembers the answer
    finally:
        sys.meta_path.remove(finder)


def keep_freed_memory() -> None:
    """For a process of our own. Otherwise glibc returns NumPy's arrays to the kernel after every batch."""
    if platform.libc_ver()[0] == "glibc":
        top_pad, mmap_threshold = -2, -3
        for option, size in ((top_pad, 32 << 20), (mmap_threshold, 8 << 20)):
            ctypes.CDLL(None).mallopt(option, size)


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def compute_list_indices(lengths: np.ndarray) -> np.ndarray:
    """For lists laid end to end, the list that each item belongs to."""
    return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)


def compute_positions(lengths: np.ndarray) -> np.ndarray:
    """For lists laid end to end, each item's position in its list, from 1."""
    offsets = compute_offsets(lengths).astype(np.int32)
    return np.arange(1, offsets[-1] + 1, dtype=np.int32) - np.repeat(offsets[:-1], lengths)


def mark_run_starts(*columns: np.ndarray) -> np.ndarray:
    """True for the first row, and for each row that differs from the one before it."""
    changed = np.ones(len(columns[0]), bool)
    np.not_equal(columns[0][1:], columns[0][:-1], out=changed[1:])
    for column in columns[1:]:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def split_into_batches(lengths: np.ndarray, size: int = BATCH_HITS) -> Iterator[tuple[int, int]]:
    """Ranges of whole lists that hold at most `size` items, or one list that is longer."""
    offsets = compute_offsets(lengths)
    start = 0
    while start < len(lengths):
        stop = max(start + 1, int(np.searchsorted(offsets, offsets[start] + size, "right")) - 1)
        yield start, stop
        start = stop


def choose_hits_per_batch(size: int, lengths: np.ndarray) -> int:
    """Fewer where ids are long, for lists of `size` bytes in all."""
    return max(1, min(BATCH_HITS, int(_BATCH_BYTES * lengths.sum() / max(size, 1))))


def stable_argsort(keys: np.ndarray) -> np.ndarray:
    """A stable argsort of non-negative integers. Sorting keys with their positions attached is much faster."""
    if len(keys) < 64:
        return keys.argsort(kind="stable")
    shift = (len(keys) - 1).bit_length()
    bits = int(keys.max()).bit_length() + shift
    if bits > 64:
        return np.argsort(keys, kind="stable")
    packed: np.ndarray = keys.astype(np.uint32 if bits <= 32 else np.uint64)
    packed <<= shift
    packed |= np.arange(len(keys), dtype=packed.dtype)
    packed.sort()
    packed &= (1 << shift) - 1
    return packed.astype(np.intp)


def factorize_strings(texts: pa.Array) -> np.ndarray:
    """A small integer for each text, equal where the texts are."""
    return texts.dictionary_encode().indices.to_numpy()


def factorize_strings_sorted(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct texts in byte order, and each text's place among them."""
    if len(texts) < 2:
        return texts, np.zeros(len(texts), np.int64)
    encoded = texts.dictionary_encode()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    place = np.empty(len(order), np.int64)
    place[order] = np.arange(len(order))
    return encoded.dictionary.take(order), place[encoded.indices.to_numpy()]


def get_string_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """A string array's bytes, and the offsets of its texts in them."""
    if not len(texts):
        return np.zeros(0, np.uint8), np.zeros(1, np.int32)
    _, offset_buffer, data = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(texts) + 1, 4 * texts.offset)
    first = offsets[0]
    return np.frombuffer(data or b"", np.uint8)[first : offsets[-1]], offsets - first if first else offsets


def to_numpy_mask(flags: pa.Array) -> np.ndarray:
    """Arrow booleans as NumPy's, with null as false."""
    return (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)


class SortedStringIndex:
    """Finds one text among many that are in byte order, with no index to build."""

    def __init__(self, texts: pa.Array) -> None:
        data, offsets = get_string_buffers(texts)
        self._content, self._starts, self._places = data.tobytes(), offsets.data, range(len(texts))

    def _at(self, place: int) -> bytes:
        return self._content[self._starts[place] : self._starts[place + 1]]

    def find_position(self, text: str) -> int | None:
        """Its first place."""
        wanted = text.encode(errors="surrogatepass")
        place = bisect_left(self._places, wanted, key=self._at)
        return place if place < len(self._places) and self._at(place) == wanted else None


def serialize_batch(batch: pa.RecordBatch, compression: str | None = None) -> pa.Buffer:
    output, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(output, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return output.getvalue()


def deserialize_batch(stream: pa.Buffer | pa.NativeFile) -> pa.RecordBatch:
    return pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False)).read_next_batch()
