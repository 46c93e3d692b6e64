"""Convert columns of any Arrow type to ids, which are always text, and to numbers.

Fusion matches hits by comparing their ids, so 42 in one model's dump has to equal "42" in another's. The main danger is
an id that has passed through a float: pandas turns 70 into 70.0, and a spreadsheet rounds a long id to 1.2E+17. Such
ids would silently match nothing, so they are refused unless the `float_ids` setting says how to read them.

A problem with a whole column raises a `DumpError`. A problem with single rows is returned as a mask, so that the
caller, such as `validation.row_checks`, can decide whether to set those rows aside.
"""

import re
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import DumpError, Remedy
from nightfuse.internal.arrays import get_string_buffers, to_numpy_mask
from nightfuse.internal.dumps import limits

# These characters are trimmed from cells. The byte-order mark is among them, because concatenating files leaves it at
# the start of a cell.
WHITESPACE = " \t\r\n\xa0\u2007\u202f\u3000\ufeff"
NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), pa.null())
_LAST_ASCII_BYTE = 0x7F
# This matches an id such as "70.0", and its group is the whole number.
WHOLE_FLOAT_ID = r"^(-?\d+)\.0+$"
DATABASE_NULL = "\\N"


def parse_ids(values: pa.Array, column: str, float_ids: str = "refuse") -> tuple[pa.Array, dict[str, np.ndarray]]:
    """Convert a column to ids.

    Args:
        values: The column's values.
        column: The column's name, for messages.
        float_ids: What to do with ids that look like floats: `refuse` them, read 70.0 as 70 (`whole`), or `keep` text
            as it is.

    Returns:
        The ids as trimmed strings without nulls, and a dict from the description of a problem to a mask of the rows
        that have it. A mask may be all false.

    Raises:
        DumpError: The column's type cannot hold ids, or its ids are floats, too long or not UTF-8.

    Example:
        >>> ids, problems = parse_ids(pa.array([" d7 ", None]), "docno")
        >>> ids.to_pylist(), problems["docno is empty"].tolist()
        (['d7', ''], [False, True])
    """
    ids = _cast_ids_to_text(values, column, float_ids)
    problems = {}

    # Most ids are printable ASCII. The lowest and the highest byte show that cheaply, and spare the slower checks.
    id_bytes = get_string_buffers(ids)[0]
    lowest_byte = id_bytes.min(initial=_LAST_ASCII_BYTE)
    if len(id_bytes) and (lowest_byte <= ord(" ") or id_bytes.max() > _LAST_ASCII_BYTE):
        try:
            ids.validate(full=True)
        except pa.ArrowInvalid:
            raise DumpError(f"the column {column!r} is not UTF-8 text.") from None
        ids = pc.utf8_trim(ids, WHITESPACE)
        id_bytes = get_string_buffers(ids)[0]
        if len(id_bytes) and id_bytes.min() < ord(" "):
            has_line_break = to_numpy_mask(pc.match_substring_regex(ids, r"[\x00\r\n]"))
            problem = f"{column} holds a line break or a zero byte (in CSV, a quote may be left open)"
            problems[problem] = has_line_break

    if float_ids != "keep":
        # A rounded id such as 1.2E+17 contains "+", so the regex is skipped if every byte is above "+".
        if lowest_byte <= ord("+"):
            _refuse_rounded_ids(ids, column)
        if float_ids == "whole":
            ids = _remove_decimal_zeros(ids, column)
        else:
            _refuse_floats_as_text(ids, column)

    lengths = np.diff(get_string_buffers(ids)[1])
    if lengths.max(initial=0) > limits.MAX_ID_BYTES:
        raise DumpError(
            f"the column {column!r} holds an id of {lengths.max():,} bytes, past the limit of {limits.MAX_ID_BYTES:,}. "
            "If this column holds texts, name the column of the ids with `columns`."
        )
    if len(lengths) and lengths.min() <= len(DATABASE_NULL):
        problems[f"{column} is empty"] = lengths == 0
        problems[f"{column} is {DATABASE_NULL}, a database's null"] = to_numpy_mask(pc.equal(ids, DATABASE_NULL))
    return ids, problems


def _cast_ids_to_text(values: pa.Array, column: str, float_ids: str) -> pa.Array:
    """Return the values as strings, with nulls as empty strings. The strings are not yet known to be valid UTF-8."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    value_type = values.type
    if pa.types.is_floating(value_type):
        if float_ids != "whole":
            raise build_float_ids_error(column)
        values = _cast_floats_to_integers(values, column).cast(pa.string())
    elif isinstance(value_type, pa.UuidType):
        uuids = [None if raw is None else str(UUID(bytes=raw)) for raw in values.storage.to_pylist()]
        values = pa.array(uuids, pa.string())
    elif value_type in _TEXT_TYPES or pa.types.is_fixed_size_binary(value_type):
        values = values.cast(options=pc.CastOptions(pa.string(), allow_invalid_utf8=True))
    elif pa.types.is_integer(value_type) or (pa.types.is_decimal(value_type) and value_type.scale == 0):
        values = values.cast(pa.string())
    else:
        raise DumpError(f"the column {column!r} has the type {value_type}. Save ids as text or as integers.")
    return values.fill_null("") if values.null_count else values


def _cast_floats_to_integers(values: pa.Array, column: str) -> pa.Array:
    """Return float ids as integers, with NaN as null. Refuse a fraction, or a number that may have been rounded."""
    numbers = values.to_numpy(zero_copy_only=False)
    is_missing = np.isnan(numbers)
    exact_limit = 2.0 ** np.finfo(numbers.dtype).nmant
    is_exact = (numbers == np.floor(numbers)) & (np.abs(numbers) < exact_limit)
    if not (is_missing | is_exact).all():
        raise DumpError(f"the column {column!r} holds floating-point ids that are not exact. Save ids as text.")
    return pa.array(np.nan_to_num(numbers).astype(np.int64), mask=is_missing)


def _refuse_rounded_ids(ids: pa.Array, column: str) -> None:
    """Refuse ids such as 1.2E+17, which a spreadsheet has rounded."""
    rounded = ids.filter(pc.match_substring_regex(ids, r"^-?\d(?:[.,]\d+)?[eE]\+\d+$"))
    if len(rounded):
        raise DumpError(
            f"the column {column!r} holds {rounded[0]}, a long id that has lost digits by being rounded as a number. ",
            "Export the dump again with ids as text. If the id is correct, set ",
            Remedy("float_ids", "keep"),
            ".",
        )


def _remove_decimal_zeros(ids: pa.Array, column: str) -> pa.Array:
    """Turn "70.0" into "70". A double is sure to hold only 15 digits, so a longer id is refused."""
    if pc.match_substring_regex(ids, r"^-?\d{16,}\.0+$").true_count:
        raise DumpError(f"the column {column!r} holds floating-point ids too long to be exact. Save ids as text.")
    return pc.replace_substring_regex(ids, WHOLE_FLOAT_ID, r"\1")


def build_float_ids_error(column: str, example: object = None) -> DumpError:
    """Return the error for a column of ids that are floating-point numbers.

    Args:
        column: The column's name.
        example: One of the ids, if they are stored as text. Only then can the message offer to keep them as they are.
    """
    such_as = "" if example is None else f", such as {example}"
    message: list[str | Remedy] = [
        f"the column {column!r} holds floating-point numbers{such_as}, which lose the digits of long ids. ",
        "Save ids as text or as integers, or read 70.0 as 70 with ",
        Remedy("float_ids", "whole"),
    ]
    if example is not None:
        message += [", or keep the text as it is with ", Remedy("float_ids", "keep")]
    return DumpError(*message, ".")


# Two mistakes affect a whole column: floats saved as text, and lists saved as text. The checks for them start from the
# column's first id, so that a correct column costs almost nothing.


def has_suspicious_id(first_ids: pa.Array) -> bool:
    """Tell whether any of several files starts with an unparsed id that looks like a float or a list.

    Such a file has to be checked by itself. If it were appended to another file, its first id would no longer be
    first, and the checks would miss it.

    Example:
        >>> [has_suspicious_id(pa.array(["d1", first])) for first in ("70.0", "['d7', 'd2']", "d7")]
        [True, True, False]
    """
    for value in first_ids.to_pylist():
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        text = text.strip(WHITESPACE)
        if _looks_like_float(text) or _looks_like_list(text):
            return True
    return False


def _looks_like_float(text: str) -> bool:
    return text.endswith(".0")


def _looks_like_list(text: str) -> bool:
    return text.startswith("[") and re.fullmatch(r"\[.+[, ].+\]", text) is not None


def _refuse_floats_as_text(ids: pa.Array, column: str) -> None:
    """Refuse a column in which every id that is not empty is like "70.0", as pandas writes a column with gaps."""
    if not len(ids) or not _looks_like_float(ids[0].as_py()):
        return
    if not pc.match_substring_regex(ids, r"^(-?\d+\.0)?$").false_count:
        raise build_float_ids_error(column, ids[0].as_py())


def refuse_lists_as_text(doc_ids: pa.Array, column: str) -> None:
    """Raise a `DumpError` if parsed doc ids start with a value like "['d7', 'd2']", as pandas writes a list to CSV."""
    if len(doc_ids) and _looks_like_list(doc_ids[0].as_py()):
        raise DumpError(
            f"the column {column!r} holds lists as text. Save the dump as Parquet, or if these values are ids, set ",
            Remedy("columns.doc_id", column),
            ".",
        )


def parse_numbers(values: pa.Array, column: str) -> np.ndarray:
    """Convert a column of ranks, scores or grades to numbers.

    Args:
        values: The column's values, as numbers or as text.
        column: The column's name, for messages.

    Returns:
        The integers as they are, if the column has an integer type and no nulls. Otherwise doubles, with NaN for each
        value that is missing or is not a number.

    Raises:
        DumpError: The column's type is neither numeric nor text.

    Example:
        >>> parse_numbers(pa.array([" 0.5", "n/a"]), "score").tolist()
        [0.5, nan]
    """
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    value_type = values.type
    if pa.types.is_integer(value_type) and not values.null_count:
        return values.to_numpy()
    if value_type in _TEXT_TYPES:
        try:
            values = values.cast(pa.float64())
        except pa.ArrowInvalid:
            # One bad cell fails the whole cast, so each cell that is not a number becomes null first.
            texts = pc.utf8_trim(values.cast(pa.string()), WHITESPACE)
            values = pc.if_else(pc.match_substring_regex(texts, NUMBER_PATTERN), texts, None)
    elif not (pa.types.is_integer(value_type) or pa.types.is_floating(value_type) or pa.types.is_decimal(value_type)):
        raise DumpError(f"the column {column!r} has the type {value_type}, but it has to hold numbers.")
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
