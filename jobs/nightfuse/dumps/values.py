"""Columns of any type as ids, which are text, and as numbers."""

from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.arrays import mask, text_bytes
from nightfuse.dumps import limits
from nightfuse.errors import DumpError

# The byte-order mark is here because joining files leaves it at the start of a cell.
SPACES = " \t\r\n\xa0\u2007\u202f\u3000\ufeff"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view(), pa.null())


def fractional_ids(column: str) -> DumpError:
    return DumpError(
        f"the column {column!r} holds floating-point numbers, which lose the digits of long ids. "
        "Save ids as text or as integers."
    )


def ids(values: pa.Array, column: str) -> tuple[pa.Array, dict[str, np.ndarray]]:
    """The ids as trimmed text, and the rows that hold no valid id, by what is wrong with them."""
    texts = _as_text(values, column)
    data, offsets = text_bytes(texts)
    faults = {}
    if len(data) and (data.min() <= 0x20 or data.max() >= 0x80):
        try:
            texts.validate(full=True)
        except pa.ArrowInvalid:
            raise DumpError(f"the column {column!r} is not UTF-8 text.") from None
        texts = pc.utf8_trim(texts, SPACES)
        data, offsets = text_bytes(texts)
        if len(data) and data.min() < 0x20:
            breaks = pc.match_substring_regex(texts, r"[\x00\r\n]")
            faults[f"{column} holds a line break or a zero byte; is a quote left open?"] = mask(breaks)
    lengths = np.diff(offsets)
    if lengths.max(initial=0) > limits.ID_BYTES:
        raise DumpError(
            f"the column {column!r} holds an id of {lengths.max():,} bytes, past the limit of {limits.ID_BYTES:,}. "
            "If it holds texts, name the ids' column with `columns`."
        )
    if lengths.min(initial=1) == 0:
        faults[f"{column} is empty"] = lengths == 0
    return texts, faults


def _as_text(values: pa.Array, column: str) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    if pa.types.is_floating(kind):
        raise fractional_ids(column)
    if isinstance(kind, pa.UuidType):
        values = pa.array([raw and str(UUID(bytes=raw)) for raw in values.storage.to_pylist()], pa.string())
    elif kind in _TEXT or pa.types.is_fixed_size_binary(kind):
        values = values.cast(options=pc.CastOptions(pa.string(), allow_invalid_utf8=True))
    elif pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0):
        values = values.cast(pa.string())
    else:
        raise DumpError(f"the column {column!r} has the type {kind}. Save ids as text or as integers.")
    return values.fill_null("") if values.null_count else values


def numbers(values: pa.Array, column: str) -> np.ndarray:
    """Integers as they are where all are there; otherwise doubles, with NaN for what is missing or no number."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    if pa.types.is_integer(kind) and not values.null_count:
        return values.to_numpy()
    if kind in _TEXT:
        try:
            values = values.cast(pa.float64())
        except pa.ArrowInvalid:
            texts = pc.utf8_trim(values.cast(pa.string()), SPACES)
            values = pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None)
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)):
        raise DumpError(f"the column {column!r} has the type {kind}, where numbers are needed.")
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
