"""Parse JSON Lines that differ only in their values, which is how a program usually writes hits.

`lines` tries this before Arrow's general parser, which takes several times as long. The first line is the template:

    {"query_id": "q1", "rank": 1}
                  ^^           ^     The values. The *gaps* around them must be the same in every line.

Only texts without escapes and plain numbers count as values. If any line departs from the template, nothing is parsed
here. So this module never has to judge a line or to explain an error.
"""

import re

import numpy as np
import pyarrow as pa

from nightfuse.internal.compiled import Int32Array, UInt8Array, compiled_helper, compiled_loop
from nightfuse.internal.compiled.id_operations import measure_common_prefix
from nightfuse.internal.compiled.strings import take_strings
from nightfuse.internal.dumps.formats.source import Chunk

# A member is a key and its value. The first group matches a text, and the second a number.
_MEMBER = re.compile(rb'\s*[{,]\s*"[^"\\]*"\s*:\s*(?:"([^"\\]*)"|([-+.\deE]+))')
_QUOTE, _BACKSLASH, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _SMALL_E, _CAPITAL_E = b'"\\ +-.09eE'


def parse_uniform_lines(chunk: Chunk, schema: pa.Schema) -> pa.RecordBatch | None:
    r"""Return a row for each line, or None unless all lines fit the template.

    Args:
        chunk: The lines. The first must be a valid JSON object.
        schema: The fields and types of the first line.

    Raises:
        pyarrow.ArrowInvalid: A number does not fit its field's type.

    Example:
        >>> chunk = Chunk(b'{"id": "a", "rank": 1}\n{"id": "b", "rank": 20}\n', 1, False, int)
        >>> parse_uniform_lines(chunk, pa.schema({"id": pa.string(), "rank": pa.int64()})).to_pydict()
        {'id': ['a', 'b'], 'rank': [1, 20]}
    """
    template = _find_gaps(chunk.data[: chunk.data.index(b"\n") + 1])
    if template is None or len(template) != len(schema) + 1:
        return None
    if chunk.line_count * len(schema) > len(chunk.data):
        return None  # The lines are too short for so many values, and their offsets could take a lot of memory.

    # The chunk is seen as one array of strings, in which values alternate with the text between them.
    piece_count = 2 * len(schema) * chunk.line_count
    piece_offsets = np.zeros(piece_count + 1, np.int32)
    gaps = np.array(template, np.int32).ravel()
    is_text = np.array([field.type == pa.string() for field in schema], np.uint8)
    data = np.frombuffer(chunk.data, np.uint8)
    if not _match_lines(data, len(data), chunk.line_count, len(schema), is_text, gaps, piece_offsets):
        return None
    pieces = pa.StringArray.from_buffers(piece_count, pa.py_buffer(piece_offsets), pa.py_buffer(chunk.data))
    columns = []
    for number, field in enumerate(schema):
        values = take_strings(pieces, np.arange(2 * number + 1, piece_count, 2 * len(schema)))
        columns.append(values.cast(field.type))
    return pa.record_batch(columns, schema=schema)


def _find_gaps(line: bytes) -> list[tuple[int, int]] | None:
    """Return the start and the size of each gap, or None if the line has another kind of value."""
    gaps = []
    gap_start = 0
    position = 0
    while member := _MEMBER.match(line, position):
        value_start, value_stop = member.span(1 if member[1] is not None else 2)
        gaps.append((gap_start, value_start - gap_start))
        gap_start = value_stop
        position = member.end()
    if line[position:].strip() != b"}":
        return None
    return [*gaps, (gap_start, len(line) - gap_start)]


@compiled_loop
def _match_lines(
    data: UInt8Array,
    data_size: int,
    line_count: int,
    field_count: int,
    is_text: UInt8Array,
    gaps: Int32Array,
    piece_offsets: Int32Array,
) -> int:
    """Write where each value starts and stops to `piece_offsets`, and return 1 if all lines fit, or else 0.

    Every line ends in a line feed, which matches only the last byte of the last gap. So no scan leaves its line.
    """
    position = 0
    piece = 1
    for _ in range(line_count):
        for field in range(field_count + 1):
            gap_size = gaps[2 * field + 1]
            if measure_common_prefix(data, gaps[2 * field], position, min(gap_size, data_size - position)) < gap_size:
                return 0
            position += gap_size
            if field == field_count:
                break
            piece_offsets[piece] = position
            position = _skip_text(data, position) if is_text[field] else _skip_number(data, position)
            if position < 0:
                return 0
            piece_offsets[piece + 1] = position
            piece += 2
    return 1


@compiled_helper
def _skip_text(data: UInt8Array, position: int) -> int:
    """Return the position of the next quote, backslash or control character."""
    while data[position] >= _SPACE and data[position] != _QUOTE and data[position] != _BACKSLASH:
        position += 1
    return position


@compiled_helper
def _skip_number(data: UInt8Array, position: int) -> int:
    """Return the position after a number as JSON defines it, or -1 if there is none."""
    if data[position] == _MINUS:
        position += 1
    position = position + 1 if data[position] == _ZERO else _skip_digits(data, position)
    if position >= 0 and data[position] == _POINT:
        position = _skip_digits(data, position + 1)
    if position >= 0 and (data[position] == _SMALL_E or data[position] == _CAPITAL_E):
        has_sign = data[position + 1] == _PLUS or data[position + 1] == _MINUS
        position = _skip_digits(data, position + 2 if has_sign else position + 1)
    return position


@compiled_helper
def _skip_digits(data: UInt8Array, start: int) -> int:
    """Return the position after one or more digits, or -1 if there is none."""
    position = start
    while _ZERO <= data[position] <= _NINE:
        position += 1
    return position if position > start else -1
