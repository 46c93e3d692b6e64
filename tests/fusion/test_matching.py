import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightfuse.fusion.matching import representatives
from nightfuse.lists import packed


# The last ids differ only where the hash does not look.
@pytest.mark.parametrize("pattern", ["{}", "doc_{:08}", "文档{}", "{:036}", "a" * 20 + "{:04}" + "b" * 90])
@pytest.mark.parametrize("size", [0, 100, 20_000])
def test_hits_match_exactly_when_list_and_id_do(pattern, size):
    chance = random.Random(size)
    hits = [(chance.randrange(40), pattern.format(chance.randrange(400))) for _ in range(size)]
    found = representatives(
        pa.array(["sliced off", *(doc for _, doc in hits)])[1:], np.array([own for own, _ in hits], np.int32)
    )
    assert [hits[at] for at in found] == hits
    assert len(set(found.tolist())) == len(set(hits))


@given(st.lists(st.lists(st.text(max_size=3), max_size=3), max_size=6), st.randoms(use_true_random=False))
def test_taking_whole_lists_agrees_with_arrow(lists, chance):
    ids, lengths = [doc for docs in lists for doc in docs], np.array([len(docs) for docs in lists], int)
    numbers = np.arange(len(ids))
    batch = packed.pack(
        pa.array(map(str, lists), pa.string()), lengths, pa.array(ids, pa.string()), numbers, numbers / 3
    )
    for form in (batch[1:], packed.narrowed(batch)):
        rows = np.array(chance.sample(range(len(form)), len(form)), int)
        assert packed.taken(form, rows).equals(form.take(rows))
