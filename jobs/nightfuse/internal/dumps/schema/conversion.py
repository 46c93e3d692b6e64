"""Columns of any type as ids, which are text, and as numbers."""

from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import DumpError, Remedy
from nightfuse.internal.arrays import get_string_buffers, to_numpy_mask
from nightfuse.internal.dumps import limits

# The byte-order mark is here because joining files leaves it at the start of a cell.
WHITESPACE = " \t\r\n\xa0\u2007\u202f\u3000\ufeff"
NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_TEXT = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), pa.null())
_FLOAT_LIMITS = (3.4028235e38, 1.7976931348623157e308)
# -1 in an unsigned type, or a type's highest number.
_PADDING = ["-1", *(str(2**bits - 1) for bits in (31, 32, 63, 64))]


def build_float_ids_error(column: str, example: object = None) -> DumpError:
    shown = "" if example is None else f", such as {example}"
    fault = f"the column {column!r} holds floating-point numbers{shown}, which lose the digits of long ids. "
    keep = () if example is None else (", or as it stands with ", Remedy("float_ids", "keep"))
    advice = "Save ids as text or as integers, or read 70.0 as 70 with "
    return DumpError(fault, advice, Remedy("float_ids", "whole"), *keep, ".")


def _without_floats(texts: pa.Array, column: str, float_ids: str, has_plus: bool) -> pa.Array:
    """Ids that a spreadsheet has rounded, or that pandas has given a decimal point."""
    if has_plus and len(rounded := texts.filter(pc.match_substring_regex(texts, r"^-?\d(?:[.,]\d+)?[eE]\+\d+$"))):
        fault = (
            f"the column {column!r} holds {rounded[0]}, a long id that has lost digits by being rounded as a number. "
        )
        raise DumpError(
            fault, "Export it again with ids as text. If it is meant, set ", Remedy("float_ids", "keep"), "."
        )
    if float_ids == "whole":
        if pc.match_substring_regex(texts, r"^-?\d{16,}\.0+$").true_count:
            raise DumpError(f"the column {column!r} holds floating-point ids too long to be exact. Save ids as text.")
        return pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$", r"\1")
    if (
        len(texts)
        and texts[0].as_py().endswith(".0")
        and not pc.match_substring_regex(texts, r"^(-?\d+\.0)?$").false_count
    ):
        raise build_float_ids_error(column, texts[0].as_py())
    return texts


def padding(doc_ids: pa.Array, filler: str | None) -> np.ndarray:
    data, offsets = get_string_buffers(doc_ids)
    if filler != "-1" or not len(data):
        return to_numpy_mask(pc.equal(doc_ids, filler)) if filler else np.zeros(len(doc_ids), bool)
    if data.take(offsets[:-1], mode="clip").min() > ord("9"):
        return np.zeros(len(doc_ids), bool)
    return to_numpy_mask(pc.is_in(doc_ids, pa.array(_PADDING)))


def at_the_limit(scores: np.ndarray) -> np.ndarray:
    sizes = np.abs(scores)
    return np.any([np.abs(sizes / limit - 1) < 1e-3 for limit in _FLOAT_LIMITS], axis=0)


def parse_ids(values: pa.Array, column: str, float_ids: str = "refuse") -> tuple[pa.Array, dict[str, np.ndarray]]:
    """The ids as trimmed text, and the rows that hold no valid id, by what is wrong with them."""
    texts = _as_text(values, column, float_ids)
    data = get_string_buffers(texts)[0]
    lowest = data.min(initial=0x7F)
    faults = {}
    if len(data) and (lowest <= 0x20 or data.max() >= 0x80):
        try:
            texts.validate(full=True)
        except pa.ArrowInvalid:
            raise DumpError(f"the column {column!r} is not UTF-8 text.") from None
        texts = pc.utf8_trim(texts, WHITESPACE)
        data = get_string_buffers(texts)[0]
        if len(data) and data.min() < 0x20:
            breaks = pc.match_substring_regex(texts, r"[\x00\r\n]")
            faults[f"{column} holds a line break or a zero byte; is a quote left open?"] = to_numpy_mask(breaks)
    if float_ids != "keep":
        texts = _without_floats(texts, column, float_ids, lowest <= ord("+"))
    lengths = np.diff(get_string_buffers(texts)[1])
    if lengths.max(initial=0) > limits.MAX_ID_BYTES:
        raise DumpError(
            f"the column {column!r} holds an id of {lengths.max():,} bytes, past the limit of {limits.MAX_ID_BYTES:,}. "
            "If it holds texts, name the ids' column with `columns`."
        )
    if lengths.min(initial=3) < 3:
        faults[f"{column} is empty"] = lengths == 0
        faults[f"{column} is \\N, a database's null"] = to_numpy_mask(pc.equal(texts, "\\N"))
    return texts, faults


def _as_text(values: pa.Array, column: str, float_ids: str) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    if pa.types.is_floating(kind):
        numbers = values.to_numpy(zero_copy_only=False)
        is_exact = np.isnan(numbers) | (
            (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0 ** np.finfo(numbers.dtype).nmant)
        )
        if float_ids != "whole":
            raise build_float_ids_error(column)
        if not is_exact.all():
            raise DumpError(f"the column {column!r} holds floating-point ids that are not exact. Save ids as text.")
        values = pa.array(np.nan_to_num(numbers).astype(np.int64), mask=np.isnan(numbers)).cast(pa.string())
    elif isinstance(kind, pa.UuidType):
        values = pa.array([raw and str(UUID(bytes=raw)) for raw in values.storage.to_pylist()], pa.string())
    elif kind in _TEXT or pa.types.is_fixed_size_binary(kind):
        values = values.cast(options=pc.CastOptions(pa.string(), allow_invalid_utf8=True))
    elif pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0):
        values = values.cast(pa.string())
    else:
        raise DumpError(f"the column {column!r} has the type {kind}. Save ids as text or as integers.")
    return values.fill_null("") if values.null_count else values


def parse_numbers(values: pa.Array, column: str) -> np.ndarray:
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
            texts = pc.utf8_trim(values.cast(pa.string()), WHITESPACE)
            values = pc.if_else(pc.match_substring_regex(texts, NUMBER_PATTERN), texts, None)
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)):
        raise DumpError(f"the column {column!r} has the type {kind}, where numbers are needed.")
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
