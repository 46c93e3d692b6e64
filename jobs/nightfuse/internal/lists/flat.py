"""Flat lists, for sending and storing. Each part of a list is one run of bytes, so a list is moved in a few copies.

| Column | Holds |
|---|---|
| `prefix` | The bytes with which all of the list's ids start |
| `rests`, `sizes` | The rest of each id, end to end, and its size as a uint16 |
| `ranks` | int32, or nothing for 1, 2, 3 |
| `singles`, `doubles` | The scores, in the first if float32 holds them exactly. Neither has any if none has a score. |

Further columns pass through. Each function takes flat and packed lists alike.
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
from nightfuse.internal.compiled.checks import InvalidArraysError, checked_bounds, checked_text_bytes
from nightfuse.internal.compiled.id_operations import copy_bytes, measure_common_prefix
from nightfuse.internal.lists import packed

_ITEMS = {"prefix": "u1", "rests": "u1", "sizes": "u2", "ranks": "i4", "singles": "f4", "doubles": "f8"}
_BINARY = pa.binary()
SCHEMA = pa.schema({"query_id": pa.string()} | dict.fromkeys(_ITEMS, _BINARY))
# Where each column's run starts is kept in one table, with a row for each list.
_PREFIX, _RESTS, _SIZES, _RANKS, _SINGLES, _DOUBLES, _PARTS = range(7)
_MAX_REST_BYTES = 0xFFFF  # The column `sizes` holds uint16 values.


def _is_packed(lists: pa.RecordBatch) -> bool:
    return lists.schema.field(1).name == "doc_ids"


def _run_bytes(column: pa.Array) -> np.ndarray:
    return np.diff(get_string_buffers(column)[1]).astype(np.int64)


def count_hits_per_list(lists: pa.RecordBatch) -> np.ndarray:
    return packed.count_hits_per_list(lists) if _is_packed(lists) else _run_bytes(lists["sizes"]) >> 1


def count_id_bytes(lists: pa.RecordBatch) -> int:
    if _is_packed(lists):
        return len(get_string_buffers(lists["doc_ids"].flatten())[0])
    return int(_run_bytes(lists["prefix"]) @ count_hits_per_list(lists)) + lists["rests"].total_values_length


def _with_rest(columns: list[pa.Array], schema: pa.Schema, lists: pa.RecordBatch, own: int) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([*columns, *lists.columns[own:]], [*schema.names, *lists.schema.names[own:]])


def add_empty_scores(lists: pa.RecordBatch) -> pa.RecordBatch:
    """For lists that were read without their last two columns."""
    return pa.RecordBatch.from_arrays([*lists.columns, *[pa.repeat(b"", len(lists))] * 2], schema=SCHEMA)


def to_flat(lists: pa.RecordBatch) -> pa.RecordBatch:
    if not _is_packed(lists):
        return lists
    doc_ids, ranks, scores = packed.unpack_hits(lists)
    bounds = checked_bounds(packed.count_hits_per_list(lists), doc_ids, ranks, scores)
    data, starts = checked_text_bytes(doc_ids)
    runs = [np.empty(len(data) if item == "u1" else len(doc_ids), item) for item in _ITEMS.values()]
    places = np.zeros((len(lists) + 1, _PARTS), np.int64)
    if _flatten(len(lists), bounds, data, starts, ranks, scores, places.ravel(), *runs) < len(lists):
        raise InvalidArraysError.because(f"a document id is longer than {_MAX_REST_BYTES:,} bytes")
    offsets = np.array((places * [run.itemsize for run in runs]).T, np.int32, order="C")
    columns = [
        pa.Array.from_buffers(_BINARY, len(lists), [None, pa.py_buffer(ends), pa.py_buffer(run[:size])])
        for run, ends, size in zip(runs, offsets, places[-1].tolist(), strict=True)
    ]
    return _with_rest([lists.column(0), *columns], SCHEMA, lists, len(packed.SCHEMA))


def to_packed(lists: pa.RecordBatch) -> pa.RecordBatch:
    if _is_packed(lists):
        return lists
    runs, places = [], np.empty((len(lists) + 1, _PARTS), np.int64)
    for part, item in enumerate(_ITEMS.values()):
        run, offsets = checked_text_bytes(lists.column(part + 1))
        runs.append(run.view(item))
        places[:, part] = offsets // runs[-1].itemsize
    counts = np.diff(places, axis=0)
    lengths, size = counts[:, _SIZES], int(counts[:, _PREFIX] @ counts[:, _SIZES]) + len(runs[_RESTS])
    if size >> 31:
        raise pa.ArrowCapacityError("offset overflow")
    hits = len(runs[_SIZES])
    data, starts = np.empty(size, np.uint8), np.empty(hits + 1, np.int32)
    ranks, scores = np.empty(hits, np.int32), np.empty(hits)
    if _unflatten(len(lists), places.ravel(), *[*runs, data, starts, ranks, scores]) < len(lists):
        raise InvalidArraysError.because("they are not flat lists, since the parts of one differ in length")
    doc_ids = pa.StringArray.from_buffers(hits, pa.py_buffer(starts), pa.py_buffer(data))
    found = packed.pack_lists(lists["query_id"], lengths, doc_ids, ranks, scores)
    return found if lists.num_columns == len(SCHEMA) else _with_rest(found.columns, packed.SCHEMA, lists, len(SCHEMA))


@compiled_loop
def _flatten(
    lists: int,
    bounds: Int64Array,
    data: UInt8Array,
    starts: Int32Array,
    all_ranks: Int32Array,
    scores: Float64Array,
    places: Int64Array,
    prefix: UInt8Array,
    rests: UInt8Array,
    sizes: UInt16Array,
    ranks: Int32Array,
    singles: Float32Array,
    doubles: Float64Array,
) -> int:
    """Return the number of lists written, which is less than `lists` if an id is too long."""
    for number in range(lists):
        first, stop, row = bounds[number], bounds[number + 1], number * _PARTS
        shared = starts[first + 1] - starts[first] if stop > first + 1 else 0
        for at in range(first + 1, stop):
            shared = measure_common_prefix(data, starts[first], starts[at], min(shared, starts[at + 1] - starts[at]))
        copy_bytes(data, starts[first], shared, prefix, places[row + _PREFIX])
        done = places[row + _RESTS]
        for at in range(first, stop):
            size = starts[at + 1] - starts[at] - shared
            if size > _MAX_REST_BYTES:
                return number
            sizes[at] = size
            copy_bytes(data, starts[at] + shared, size, rests, done)
            done += size
        has_ranks, is_double, has_scores = False, False, False
        for at in range(first, stop):
            has_ranks |= all_ranks[at] != at - first + 1
            is_double |= np.float32(scores[at]) != scores[at]
            has_scores |= scores[at] == scores[at]
        after = row + _PARTS
        places[after + _PREFIX], places[after + _RESTS], places[after + _SIZES] = places[row] + shared, done, stop
        places[after + _RANKS] = _move(all_ranks, first, (stop - first) * has_ranks, ranks, places[row + _RANKS])
        in_doubles, in_singles = (stop - first) * (has_scores and is_double), (stop - first) * (not is_double)
        places[after + _SINGLES] = _move(scores, first, in_singles, singles, places[row + _SINGLES])
        places[after + _DOUBLES] = _move(scores, first, in_doubles, doubles, places[row + _DOUBLES])
    return lists


@compiled_helper
def _move(source: np.ndarray, start: int, count: int, target: np.ndarray, at: int) -> int:
    for done in range(count):
        target[at + done] = source[start + done]
    return at + count


@compiled_loop
def _unflatten(
    lists: int,
    places: Int64Array,
    prefix: UInt8Array,
    rests: UInt8Array,
    sizes: UInt16Array,
    ranks: Int32Array,
    singles: Float32Array,
    doubles: Float64Array,
    data: UInt8Array,
    starts: Int32Array,
    all_ranks: Int32Array,
    scores: Float64Array,
) -> int:
    """Stops at a list whose parts do not fit together."""
    starts[0] = done = 0
    for number in range(lists):
        row, after = number * _PARTS, (number + 1) * _PARTS
        first, stop, rest = places[row + _SIZES], places[after + _SIZES], places[row + _RESTS]
        start, shared, end = (
            places[row + _PREFIX],
            places[after + _PREFIX] - places[row + _PREFIX],
            places[after + _RESTS],
        )
        for at in range(first, stop):
            size = sizes[at]
            if rest + size > end:
                return number
            copy_bytes(prefix, start, shared, data, done)
            copy_bytes(rests, rest, size, data, done + shared)
            rest, done = rest + size, done + shared + size
            starts[at + 1], all_ranks[at], scores[at] = done, at - first + 1, np.nan
        if rest != end:
            return number
        for part in range(_RANKS, _PARTS):
            count = places[after + part] - places[row + part]
            if count != 0 and count != stop - first:
                return number
        if places[after + _RANKS] - places[row + _RANKS] == stop - first:
            _move(ranks, places[row + _RANKS], stop - first, all_ranks, first)
        if places[after + _SINGLES] - places[row + _SINGLES] == stop - first:
            _move(singles, places[row + _SINGLES], stop - first, scores, first)
        if places[after + _DOUBLES] - places[row + _DOUBLES] == stop - first:
            _move(doubles, places[row + _DOUBLES], stop - first, scores, first)
    return lists
