"""Gather strings from an Arrow array. For values as short as ids, this is faster than Arrow's `take`."""

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import get_string_buffers
from nightfuse.internal.compiled import Int32Array, Int64Array, UInt8Array, compiled_loop
from nightfuse.internal.compiled.checks import InvalidArraysError
from nightfuse.internal.compiled.id_operations import append_bytes

# An Arrow string array has int32 offsets.
_MAX_STRING_ARRAY_BYTES = (1 << 31) - 1


def allocate_string_bytes(size: int) -> np.ndarray:
    """Return room for the bytes of a string array, or raise `pyarrow.ArrowCapacityError` if none can be so large."""
    if size > _MAX_STRING_ARRAY_BYTES:
        # These are Arrow's own words for the problem, which the engine recognises as a task that was too large.
        raise pa.ArrowCapacityError("offset overflow")
    return np.empty(size, np.uint8)


def take_strings(texts: pa.Array, indices: np.ndarray) -> pa.Array:
    """Return the values at these indices of a string array without nulls.

    Raises:
        InvalidArraysError: The array is of another kind, or an index or an offset is out of range.

    Example:
        >>> take_strings(pa.array(["a", "bc"]), np.array([1, 1, 0])).to_pylist()
        ['bc', 'bc', 'a']
    """
    if texts.type != pa.string() or texts.null_count:
        raise InvalidArraysError.because("a column of ids has nulls, or is not of the type string")
    data, offsets = get_string_buffers(texts)
    starts = np.empty(len(indices), np.int32)
    new_offsets = np.empty(len(indices) + 1, np.int32)
    indices = np.ascontiguousarray(indices, np.int64)
    size = _locate_strings(offsets, len(texts), len(data), indices, len(indices), starts, new_offsets)
    if size < 0:
        raise InvalidArraysError.because("an index or an offset is out of range")
    new_data = allocate_string_bytes(size)
    _copy_strings(data, len(data), starts, len(indices), new_offsets, new_data)
    return pa.StringArray.from_buffers(len(indices), pa.py_buffer(new_offsets), pa.py_buffer(new_data))


@compiled_loop
def _locate_strings(
    offsets: Int32Array,
    text_count: int,
    data_size: int,
    indices: Int64Array,
    count: int,
    starts: Int32Array,
    new_offsets: Int32Array,
) -> int:
    """Fill the last two arrays, and return the total size of the chosen strings, or -1 if one is out of range.

    This loop checks its own bounds, because a caller may take a few strings at a time from a large array.
    """
    size = 0
    new_offsets[0] = 0
    for position in range(count):
        index = indices[position]
        if not (0 <= index < text_count and 0 <= offsets[index] <= offsets[index + 1] <= data_size):
            return -1
        starts[position] = offsets[index]
        size += offsets[index + 1] - offsets[index]
        new_offsets[position + 1] = size
    return size


@compiled_loop
def _copy_strings(
    data: UInt8Array, data_size: int, starts: Int32Array, count: int, new_offsets: Int32Array, new_data: UInt8Array
) -> int:
    for position in range(count):
        start = starts[position]
        new_start = new_offsets[position]
        size = new_offsets[position + 1] - new_start
        room = min(data_size - start, new_offsets[count] - new_start)
        append_bytes(data, start, size, new_data, new_start, room)
    return count
