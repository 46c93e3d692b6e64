"""Validate arrays before they are passed to a compiled loop.

A compiled loop (see `nightfuse.internal.compiled`) sees an array as a bare pointer, so a wrong length, offset or index
would crash it or give a wrong result.
"""

import numpy as np
import pyarrow as pa

from nightfuse.errors import NightfuseError
from nightfuse.internal.arrays import compute_offsets, get_string_buffers


class InvalidArraysError(NightfuseError, ValueError):
    """The arrays that hold ranked lists are inconsistent with each other.

    This is also a ValueError, which the store catches in order to name the damaged file that the arrays came from.
    """

    @classmethod
    def because(cls, problem: str) -> "InvalidArraysError":
        """Return the error for a problem such as "an index is out of range"."""
        return cls(
            f"Ranked lists in memory are damaged: {problem}. Run the job again. If it fails the same way, "
            "check the store with `nightfuse verify`, and report a bug if the store is intact."
        )


def get_checked_string_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of a string or binary array, and the validated offsets of its values in them.

    Raises:
        InvalidArraysError: The array has another type, or an offset points outside its bytes.
    """
    if texts.type not in (pa.string(), pa.binary()):
        raise InvalidArraysError.because(f"a column has the type {texts.type} instead of string or binary")
    data, offsets = get_string_buffers(texts)
    _require_offsets(offsets, len(data))
    return data, offsets


def compute_checked_offsets(lengths: np.ndarray, *columns: np.ndarray | pa.Array) -> np.ndarray:
    """Return the validated offsets of lists that are laid end to end, such as [0, 2, 5] for the lengths [2, 3].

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
    # On short arrays, `argmin` and `argmax` take a third of the time of `min` and `max`.
    if len(indices) and (indices[indices.argmin()] < 0 or indices[indices.argmax()] >= size):
        raise InvalidArraysError.because("an index is out of range")


def _require_offsets(offsets: np.ndarray, size: int) -> None:
    """Raise InvalidArraysError unless the offsets never decrease and end at `size`. They always start at 0."""
    if offsets[-1] != size or np.count_nonzero(offsets[1:] < offsets[:-1]):
        raise InvalidArraysError.because("their lengths or offsets do not match their data")
