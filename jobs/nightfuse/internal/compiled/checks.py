"""Checks to make before calling a compiled loop.

A loop sees an array as a bare pointer, so a wrong length, offset or index would crash it or give a wrong result.
"""

import numpy as np
import pyarrow as pa

from nightfuse.errors import NightfuseError
from nightfuse.internal.arrays import compute_offsets, get_string_buffers


class InvalidArraysError(NightfuseError, ValueError):
    """Arrays do not fit together. It is a ValueError so that the store can name the file that they came from."""

    @classmethod
    def because(cls, problem: str) -> "InvalidArraysError":
        """Return the error for a problem such as "an index is out of range"."""
        return cls(
            f"Ranked lists in memory are damaged: {problem}. Run the job again. If it fails the same way, "
            "check the store with `nightfuse verify`, and report a bug if the store is sound."
        )


def checked_text_bytes(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes and offsets of a string or binary array.

    Raises:
        InvalidArraysError: The array has another type, or an offset points outside its bytes.
    """
    if texts.type not in (pa.string(), pa.binary()):
        raise InvalidArraysError.because(f"a column has the type {texts.type} instead of string or binary")
    data, offsets = get_string_buffers(texts)
    _require_offsets(offsets, len(data))
    return data, offsets


def checked_bounds(lengths: np.ndarray, *columns: np.ndarray | pa.Array) -> np.ndarray:
    """Return the offsets of lists that are laid end to end.

    Args:
        lengths: The number of items in each list.
        *columns: Arrays that must each hold one value for every item.

    Raises:
        InvalidArraysError: A length is negative, or a column has too few or too many values.
    """
    if len({len(column) for column in columns}) != 1:
        raise InvalidArraysError.because("their columns differ in length")
    bounds = compute_offsets(lengths)
    _require_offsets(bounds, len(columns[0]))
    return bounds


def require_indices(indices: np.ndarray, size: int) -> None:
    """Raise InvalidArraysError unless every index is valid for an array of `size` items."""
    if len(indices) and (indices.min() < 0 or indices.max() >= size):
        raise InvalidArraysError.because("an index is out of range")


def _require_offsets(offsets: np.ndarray, size: int) -> None:
    """Raise InvalidArraysError unless offsets that start at 0 never fall and end at `size`."""
    if offsets[-1] != size or np.count_nonzero(offsets[1:] < offsets[:-1]):
        raise InvalidArraysError.because("their lengths or offsets do not match their data")
