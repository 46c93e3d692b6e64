import random

import numpy as np
import pyarrow as pa
import pytest

from nightfuse.fusion.matching import representatives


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
