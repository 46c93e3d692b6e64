"""The compiled ways to gather strings and lists must agree with Arrow's `take`."""

import numpy as np
import pyarrow as pa
import pytest

from nightfuse.internal.compiled.checks import InvalidArraysError
from nightfuse.internal.compiled.strings import take_strings
from nightfuse.internal.lists import flat, packed

TEXTS = pa.array(["abcdéfghijklmnopqrs"[:size] for size in range(20)])


@pytest.mark.parametrize("count", [0, 1, 200])
def test_strings_are_taken_from_a_slice_as_arrow_takes_them(count):
    indices = np.random.default_rng(0).integers(17, size=count)
    assert take_strings(TEXTS[3:], indices) == TEXTS[3:].take(indices)


@pytest.mark.parametrize("index", [-1, len(TEXTS)])
def test_an_index_out_of_range_is_refused(index):
    with pytest.raises(InvalidArraysError):
        take_strings(TEXTS, np.array([index]))


@pytest.mark.parametrize("lengths", [[1] * 20, [3, 0, 1, 2, 0, 14], [1, 0, 2, 1, 1, 15]])
def test_lists_are_taken_from_a_slice_as_arrow_takes_them(lengths):
    lists = packed.pack_lists(TEXTS[: len(lengths)], np.array(lengths), TEXTS, np.arange(20), np.arange(20) / 7)
    lists = lists.append_column("label", pa.nulls(len(lists), pa.string()))
    lists = lists.append_column("file_number", pa.array(range(len(lists))))[1:]
    indices = np.array([3, 0, 2, 1])
    assert flat.take_lists(lists, indices) == lists.take(indices)
    assert flat.concat_lists([flat.to_flat(lists), lists]) == packed.concat_lists([lists, lists])
