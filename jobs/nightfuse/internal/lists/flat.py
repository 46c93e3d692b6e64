"""Convert between packed lists and flat lists, the layout in which lists are shuffled and stored.

Both layouts are Arrow record batches with one row for each query. Packed lists have list columns of doc ids, ranks
and scores. In flat lists, each *part* of a list is a single byte string. Moving a row then takes six copies instead of
one for each hit, and whatever can be inferred is left out.

This is the flat form of the hits "doc_7" and "doc_12", with the ranks 1 and 2 and the scores 0.5 and 0.25:

| Part      | Example   | Content                                                                           |
|-----------|-----------|-----------------------------------------------------------------------------------|
| `prefix`  | "doc_"    | The bytes that all of the list's ids start with.                                  |
| `rests`   | "712"     | The rest of each id after the prefix, end to end.                                 |
| `sizes`   | 1, 2      | The number of bytes in each rest, as uint16.                                      |
| `ranks`   | empty     | The ranks as int32. It is empty if they are simply 1, 2, 3 and so on.             |
| `singles` | 0.5, 0.25 | The scores as float32, if that type holds all of them exactly.                    |
| `doubles` | empty     | The scores as float64 otherwise. Both score parts are empty if no hit has a score. |

The conversions and the counting functions accept either layout, and the conversions keep any further columns.
"""

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import get_string_buffers
from nightfuse.internal.compiled import (
    Float32Array,
    Float64Array,
    Int32Array,
    Int64Array,
    UInt8Array,
    UInt16Array,
    compiled_helper,
    compiled_loop,
)
from nightfuse.internal.compiled.checks import InvalidArraysError, compute_checked_offsets, get_checked_string_buffers
from nightfuse.internal.compiled.id_operations import append_bytes, copy_bytes, measure_common_prefix
from nightfuse.internal.compiled.strings import allocate_string_bytes, take_strings
from nightfuse.internal.lists import packed

_PART_DTYPES = {
    "prefix": np.uint8,
    "rests": np.uint8,
    "sizes": np.uint16,
    "ranks": np.int32,
    "singles": np.float32,
    "doubles": np.float64,
}
_PART_TYPE = pa.binary()
SCHEMA = pa.schema({"query_id": pa.string()} | dict.fromkeys(_PART_DTYPES, _PART_TYPE))

# The compiled loops see each part as one array that covers all lists. A table called `part_offsets` says where each
# list starts in each array, counted in items. It has a row for each list, a last row for the ends, and these columns.
# A loop only takes one-dimensional arrays, so it finds a cell at `list_index * _PART_COUNT + column`.
_PREFIX, _RESTS, _SIZES, _RANKS, _SINGLES, _DOUBLES = range(6)
_PART_COUNT = len(_PART_DTYPES)

# The part `sizes` holds uint16 values.
_MAX_REST_BYTES = 0xFFFF


def count_hits_per_list(lists: pa.RecordBatch) -> np.ndarray:
    """Return the length of each flat or packed list."""
    if _is_packed(lists):
        return packed.count_hits_per_list(lists)
    # Each hit takes two bytes in `sizes`.
    return _count_bytes_per_row(lists["sizes"]) // 2


def count_id_bytes(lists: pa.RecordBatch) -> int:
    """Return the total size of the doc ids in flat or packed lists, with each id counted in full."""
    if _is_packed(lists):
        id_data, _ = get_string_buffers(lists["doc_ids"].flatten())
        return len(id_data)
    prefix_bytes = int(_count_bytes_per_row(lists["prefix"]) @ count_hits_per_list(lists))
    return prefix_bytes + lists["rests"].total_values_length


def concat_lists(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Join batches of flat or packed lists. The result is flat only if all of them are."""
    if any(map(_is_packed, batches)):
        batches = [to_packed(batch) for batch in batches]
    return packed.concat_lists(batches)


def take_lists(lists: pa.RecordBatch, indices: np.ndarray) -> pa.RecordBatch:
    """Return the flat or packed lists at these indices, as `lists.take` does, but faster for short packed lists."""
    if not _is_packed(lists):
        return lists.take(indices)
    offsets = lists["doc_ids"].offsets.to_numpy()
    starts = offsets.take(indices)
    lengths = offsets[1:].take(indices) - starts
    hits = np.empty(lengths.sum(dtype=np.int64), np.int64)
    _expand_ranges(starts, lengths, len(lengths), hits, len(hits))
    doc_ids = take_strings(lists["doc_ids"].values, hits)
    ranks = lists["ranks"].values.to_numpy().take(hits)
    scores = lists["scores"].values.to_numpy().take(hits)
    taken = packed.pack_lists(take_strings(lists["query_id"], indices), lengths, doc_ids, ranks, scores)
    further_columns = [
        pa.nulls(len(indices), column.type) if column.null_count == len(column) else column.take(indices)
        for column in lists.columns[len(packed.SCHEMA) :]
    ]
    return pa.RecordBatch.from_arrays([*taken.columns, *further_columns], schema=lists.schema)


def add_empty_scores(lists: pa.RecordBatch) -> pa.RecordBatch:
    """Complete flat lists that were read without the columns `singles` and `doubles`. No hit then has a score."""
    empty_part = pa.repeat(b"", len(lists))
    return pa.RecordBatch.from_arrays([*lists.columns, empty_part, empty_part], schema=SCHEMA)


def to_flat(lists: pa.RecordBatch) -> pa.RecordBatch:
    """Convert packed lists to flat lists. Flat lists are returned as they are.

    Raises:
        InvalidArraysError: The columns are inconsistent, or an id is too long.

    Example:
        >>> row = {"query_id": "q1", "doc_ids": ["doc_7", "doc_12"], "ranks": [1, 2], "scores": [0.5, 0.25]}
        >>> flat_lists = to_flat(pa.RecordBatch.from_pylist([row], packed.SCHEMA))
        >>> flat_lists.select(["prefix", "rests", "ranks"]).to_pylist()
        [{'prefix': b'doc_', 'rests': b'712', 'ranks': b''}]
        >>> to_packed(flat_lists).to_pylist() == [row]
        True
    """
    if not _is_packed(lists):
        return lists
    doc_ids, ranks, scores = packed.unpack_hits(lists)
    list_offsets = compute_checked_offsets(packed.count_hits_per_list(lists), doc_ids, ranks, scores)
    id_data, id_offsets = get_checked_string_buffers(doc_ids)

    # Each part gets room for its worst case, which is every byte of the ids or one number for each hit.
    parts = [np.empty(len(id_data) if dtype is np.uint8 else len(doc_ids), dtype) for dtype in _PART_DTYPES.values()]
    part_offsets = np.zeros((len(lists) + 1, _PART_COUNT), np.int64)
    converted = _flatten(len(lists), list_offsets, id_data, id_offsets, ranks, scores, part_offsets.ravel(), *parts)
    if converted < len(lists):
        raise InvalidArraysError.because(f"a document id is longer than {_MAX_REST_BYTES:,} bytes")

    # Arrow needs a contiguous array of offsets for each part, counted in bytes.
    item_sizes = [part.itemsize for part in parts]
    byte_offsets_by_part = np.array((part_offsets * item_sizes).T, np.int32, order="C")
    columns = [lists.column(0)]
    for part, byte_offsets, used_items in zip(parts, byte_offsets_by_part, part_offsets[-1].tolist(), strict=True):
        buffers = [None, pa.py_buffer(byte_offsets), pa.py_buffer(part[:used_items])]
        columns.append(pa.Array.from_buffers(_PART_TYPE, len(lists), buffers))
    return _replace_layout(lists, packed.SCHEMA, SCHEMA, columns)


def to_packed(lists: pa.RecordBatch) -> pa.RecordBatch:
    """Convert flat lists to packed lists. Packed lists are returned as they are.

    Raises:
        InvalidArraysError: The parts of a list are inconsistent, as after damage to a file.
        pyarrow.ArrowCapacityError: The ids take 2 GiB or more.
    """
    if _is_packed(lists):
        return lists
    parts, part_offsets = _view_parts(lists)
    part_lengths = np.diff(part_offsets, axis=0)
    lengths = part_lengths[:, _SIZES]
    id_bytes = int(part_lengths[:, _PREFIX] @ lengths) + len(parts[_RESTS])

    hit_count = len(parts[_SIZES])
    id_data = allocate_string_bytes(id_bytes)
    id_offsets = np.empty(hit_count + 1, np.int32)
    ranks = np.empty(hit_count, np.int32)
    scores = np.empty(hit_count)
    outputs = (id_data, id_offsets, ranks, scores)
    converted = _unflatten(len(lists), part_offsets.ravel(), *(*parts, *outputs))
    if converted < len(lists):
        raise InvalidArraysError.because("they are not flat lists, since the parts of one list differ in length")

    doc_ids = pa.StringArray.from_buffers(hit_count, pa.py_buffer(id_offsets), pa.py_buffer(id_data))
    packed_lists = packed.pack_lists(lists["query_id"], lengths, doc_ids, ranks, scores)
    if lists.num_columns == len(SCHEMA):
        return packed_lists
    return _replace_layout(lists, SCHEMA, packed.SCHEMA, packed_lists.columns)


def _is_packed(lists: pa.RecordBatch) -> bool:
    return lists.schema.field(1).name == "doc_ids"


def _count_bytes_per_row(column: pa.Array) -> np.ndarray:
    _, offsets = get_string_buffers(column)
    return np.diff(offsets).astype(np.int64)


def _view_parts(lists: pa.RecordBatch) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each part of flat lists as an array of its own dtype, and the table `part_offsets`."""
    parts = []
    part_offsets = np.empty((len(lists) + 1, _PART_COUNT), np.int64)
    for part_index, dtype in enumerate(_PART_DTYPES.values()):
        data, byte_offsets = get_checked_string_buffers(lists.column(part_index + 1))
        part: np.ndarray = data.view(dtype)
        parts.append(part)
        part_offsets[:, part_index] = byte_offsets // part.itemsize
    return parts, part_offsets


def _replace_layout(
    lists: pa.RecordBatch, old_schema: pa.Schema, new_schema: pa.Schema, new_columns: list[pa.Array]
) -> pa.RecordBatch:
    """Replace the columns of the old layout by those of the new one, and keep any columns that follow them."""
    extra_columns = lists.columns[len(old_schema) :]
    extra_names = lists.schema.names[len(old_schema) :]
    return pa.RecordBatch.from_arrays([*new_columns, *extra_columns], [*new_schema.names, *extra_names])


@compiled_loop
def _expand_ranges(starts: Int32Array, lengths: Int32Array, count: int, items: Int64Array, item_count: int) -> int:
    """Write the numbers in each range to `items`. The starts 7, 2 with the lengths 2, 3 give 7, 8, 2, 3, 4."""
    position = 0
    for index in range(count):
        for step in range(min(lengths[index], item_count - position)):
            items[position] = starts[index] + step
            position += 1
    return position


@compiled_loop
def _flatten(
    list_count: int,
    list_offsets: Int64Array,
    id_data: UInt8Array,
    id_offsets: Int32Array,
    hit_ranks: Int32Array,
    hit_scores: Float64Array,
    part_offsets: Int64Array,
    prefix: UInt8Array,
    rests: UInt8Array,
    sizes: UInt16Array,
    ranks: Int32Array,
    singles: Float32Array,
    doubles: Float64Array,
) -> int:
    """Fill `part_offsets` and the six parts that follow it from the hits of packed lists.

    Returns:
        The number of lists that were converted, which is less than `list_count` if an id is too long.
    """
    id_bytes = id_offsets[list_offsets[list_count]]
    for list_index in range(list_count):
        start = list_offsets[list_index]
        stop = list_offsets[list_index + 1]
        row = list_index * _PART_COUNT
        next_row = row + _PART_COUNT

        prefix_size = _measure_list_prefix(id_data, id_offsets, start, stop)
        copy_bytes(id_data, id_offsets[start], prefix_size, prefix, part_offsets[row + _PREFIX])
        rest_position = part_offsets[row + _RESTS]
        for hit in range(start, stop):
            rest_size = id_offsets[hit + 1] - id_offsets[hit] - prefix_size
            if rest_size > _MAX_REST_BYTES:
                return list_index
            sizes[hit] = rest_size
            # `rests` is as large as `id_data` and fills up more slowly, so it has at least as much room.
            rest_start = id_offsets[hit] + prefix_size
            append_bytes(id_data, rest_start, rest_size, rests, rest_position, id_bytes - rest_start)
            rest_position += rest_size
        part_offsets[next_row + _PREFIX] = part_offsets[row + _PREFIX] + prefix_size
        part_offsets[next_row + _RESTS] = rest_position
        part_offsets[next_row + _SIZES] = stop

        rank_count, single_count, double_count = _count_numbers_to_store(hit_ranks, hit_scores, start, stop)
        part_offsets[next_row + _RANKS] = _copy_items(hit_ranks, start, rank_count, ranks, part_offsets[row + _RANKS])
        part_offsets[next_row + _SINGLES] = _copy_items(
            hit_scores, start, single_count, singles, part_offsets[row + _SINGLES]
        )
        part_offsets[next_row + _DOUBLES] = _copy_items(
            hit_scores, start, double_count, doubles, part_offsets[row + _DOUBLES]
        )
    return list_count


@compiled_helper
def _measure_list_prefix(id_data: UInt8Array, id_offsets: Int32Array, start: int, stop: int) -> int:
    """Return the size of the prefix that the ids from `start` to `stop` share, or 0 if there are fewer than two."""
    prefix_size = id_offsets[start + 1] - id_offsets[start] if stop > start + 1 else 0
    for hit in range(start + 1, stop):
        limit = min(prefix_size, id_offsets[hit + 1] - id_offsets[hit])
        prefix_size = measure_common_prefix(id_data, id_offsets[start], id_offsets[hit], limit)
    return prefix_size


@compiled_helper
def _count_numbers_to_store(ranks: Int32Array, scores: Float64Array, start: int, stop: int) -> tuple[int, int, int]:
    """Return how many items one list needs in `ranks`, `singles` and `doubles`. Each count is its length or 0."""
    needs_ranks = False
    needs_doubles = False
    has_scores = False
    for hit in range(start, stop):
        needs_ranks |= ranks[hit] != hit - start + 1
        # A missing score is NaN, which equals nothing. So it counts as needing a double, but not as a score.
        needs_doubles |= np.float32(scores[hit]) != scores[hit]
        has_scores |= scores[hit] == scores[hit]
    length = stop - start
    rank_count = length if needs_ranks else 0
    single_count = 0 if needs_doubles else length
    double_count = length if has_scores and needs_doubles else 0
    return rank_count, single_count, double_count


@compiled_loop
def _unflatten(
    list_count: int,
    part_offsets: Int64Array,
    prefix: UInt8Array,
    rests: UInt8Array,
    sizes: UInt16Array,
    ranks: Int32Array,
    singles: Float32Array,
    doubles: Float64Array,
    id_data: UInt8Array,
    id_offsets: Int32Array,
    hit_ranks: Int32Array,
    hit_scores: Float64Array,
) -> int:
    """Fill the last four arrays with the hits of flat lists.

    Returns:
        The number of lists that were converted, which is less than `list_count` if a list's parts are inconsistent.
    """
    id_offsets[0] = 0
    id_position = 0
    last_row = list_count * _PART_COUNT
    rest_bytes = part_offsets[last_row + _RESTS]
    for list_index in range(list_count):
        row = list_index * _PART_COUNT
        next_row = (list_index + 1) * _PART_COUNT
        start = part_offsets[row + _SIZES]
        stop = part_offsets[next_row + _SIZES]
        rest_position = part_offsets[row + _RESTS]
        prefix_start = part_offsets[row + _PREFIX]
        prefix_size = part_offsets[next_row + _PREFIX] - prefix_start
        prefix_room = part_offsets[last_row + _PREFIX] - prefix_start
        rests_end = part_offsets[next_row + _RESTS]

        for hit in range(start, stop):
            rest_size = sizes[hit]
            if rest_position + rest_size > rests_end:
                return list_index
            # All the remaining rests are still to go into `id_data`, so it has at least as much room as `rests`.
            room = rest_bytes - rest_position
            append_bytes(prefix, prefix_start, prefix_size, id_data, id_position, min(room, prefix_room))
            append_bytes(rests, rest_position, rest_size, id_data, id_position + prefix_size, room)
            rest_position += rest_size
            id_position = id_position + prefix_size + rest_size
            id_offsets[hit + 1] = id_position
            # These defaults are overwritten below if the list stores ranks or scores.
            hit_ranks[hit] = hit - start + 1
            hit_scores[hit] = np.nan
        if rest_position != rests_end:
            return list_index

        length = stop - start
        for column in range(_RANKS, _PART_COUNT):
            count = part_offsets[next_row + column] - part_offsets[row + column]
            if count != 0 and count != length:
                return list_index
        if part_offsets[next_row + _RANKS] - part_offsets[row + _RANKS] == length:
            _copy_items(ranks, part_offsets[row + _RANKS], length, hit_ranks, start)
        if part_offsets[next_row + _SINGLES] - part_offsets[row + _SINGLES] == length:
            _copy_items(singles, part_offsets[row + _SINGLES], length, hit_scores, start)
        if part_offsets[next_row + _DOUBLES] - part_offsets[row + _DOUBLES] == length:
            _copy_items(doubles, part_offsets[row + _DOUBLES], length, hit_scores, start)
    return list_count


@compiled_helper
def _copy_items(source: np.ndarray, source_start: int, count: int, target: np.ndarray, target_start: int) -> int:
    """Copy `count` numbers, converting them to the target's dtype, and return the position after the last copy."""
    for index in range(count):
        target[target_start + index] = source[source_start + index]
    return target_start + count
