"""Join columns and constant strings into lines of text, for the formats in `writers`.

Arrow's `binary_join_element_wise` does the same, but takes several times as long for strings as short as these.
"""

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import compute_offsets
from nightfuse.internal.compiled import Int32Array, Int64Array, UInt8Array, compiled_loop
from nightfuse.internal.compiled.checks import InvalidArraysError, get_checked_string_buffers
from nightfuse.internal.compiled.id_operations import append_bytes
from nightfuse.internal.compiled.strings import allocate_string_bytes, take_strings

# `append_bytes` is quickest if both arrays have this much room after every string.
_SPARE_BYTES = 16


def to_strings(column: pa.Array) -> pa.Array:
    """Convert a column to strings. A float gets the fewest digits that read back as the same value.

    Example:
        >>> to_strings(pa.array([0.1, 2.0, None])).to_pylist()
        ['0.1', '2', None]
    """
    if column.type == pa.int32() and len(column) and not column.null_count:
        numbers = column.to_numpy()
        if numbers.min() >= 0 and numbers.max() < len(numbers):
            # Ranks repeat, so each is converted only once.
            return take_strings(pa.array(np.arange(numbers.max() + 1)).cast(pa.string()), numbers)
    return column if column.type == pa.string() else column.cast(pa.string())


def concatenate(*parts: pa.Array | str) -> pa.Array:
    """Join one or more columns and any constant strings, row by row. A null becomes an empty string.

    Example:
        >>> concatenate(pa.array(["a", None]), "=", pa.array([1, 2])).to_pylist()
        ['a=1', '=2']
    """
    row_counts = {len(part) for part in parts if not isinstance(part, str)}
    if len(row_counts) != 1:
        raise InvalidArraysError.because("their columns differ in length")
    (row_count,) = row_counts

    # All parts go into one array. A column moves on by one string for each row, and a constant stays where it is.
    columns = [_prepare_part(part) for part in parts]
    data, offsets = get_checked_string_buffers(pa.concat_arrays([*columns, _prepare_part(" " * _SPARE_BYTES)]))
    first_indices = compute_offsets(np.array([len(column) for column in columns]))
    steps = np.array([0 if isinstance(part, str) else 1 for part in parts], np.int64)

    part_sizes = np.diff(offsets[first_indices]).astype(np.int64)
    size = np.where(steps, part_sizes, part_sizes * row_count).sum()
    new_data = allocate_string_bytes(size + _SPARE_BYTES)
    new_offsets = np.zeros(row_count + 1, np.int32)
    _join_rows(data, offsets, first_indices, steps, len(parts), row_count, new_data, new_offsets)
    return pa.StringArray.from_buffers(row_count, pa.py_buffer(new_offsets), pa.py_buffer(new_data))


def _prepare_part(part: pa.Array | str) -> pa.Array:
    if isinstance(part, str):
        return pa.array([part], pa.string())
    strings = to_strings(part)
    return strings.fill_null("") if strings.null_count else strings


@compiled_loop
def _join_rows(
    data: UInt8Array,
    offsets: Int32Array,
    first_indices: Int64Array,
    steps: Int64Array,
    part_count: int,
    row_count: int,
    new_data: UInt8Array,
    new_offsets: Int32Array,
) -> int:
    """Fill the last two arrays. Both `data` and `new_data` must have `_SPARE_BYTES` at their end."""
    position = 0
    for row in range(row_count):
        for part in range(part_count):
            index = first_indices[part] + row * steps[part]
            start = offsets[index]
            size = offsets[index + 1] - start
            append_bytes(data, start, size, new_data, position, _SPARE_BYTES)
            position += size
        new_offsets[row + 1] = position
    return position
