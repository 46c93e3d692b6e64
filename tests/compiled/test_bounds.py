"""Arrays that do not fit together are refused before a compiled loop reads past their ends."""

import numpy as np
import pyarrow as pa
import pytest

from nightfuse import NightfuseError
from nightfuse.internal.config.ranking import Fusion, Weighting
from nightfuse.internal.dumps.validation.score_direction import count_score_steps
from nightfuse.internal.fusion.candidates import Candidates, find_candidates
from nightfuse.internal.fusion.method_types import ModelHits
from nightfuse.internal.fusion.methods import rrf
from nightfuse.internal.fusion.top_hits import select_top_hits
from nightfuse.internal.lists import content_digest, flat, packed

IDS = pa.array(["a", "b", "c"])
SCORES = np.array([3.0, 2.0, 1.0])
RANKS = np.array([1, 3, 5], np.int32)


def refused():
    return pytest.raises(NightfuseError, match="damaged")


def with_offsets(column, *offsets):
    """Return a copy of a string or binary column whose offsets were overwritten after Arrow checked them."""
    stored = np.zeros(len(column) + 1, np.int32)
    damaged = pa.Array.from_buffers(column.type, len(column), [None, pa.py_buffer(stored), column.buffers()[2]])
    stored[:] = offsets
    return damaged


def one_list(doc_ids=IDS, ranks=RANKS, scores=SCORES):
    columns = [pa.ListArray.from_arrays([0, len(items)], items) for items in (doc_ids, ranks, scores)]
    return pa.record_batch([pa.array(["q"]), *columns], schema=packed.SCHEMA)


USES_OF_IDS = {
    "match": lambda ids: find_candidates(ids, np.array([3])),
    "sort": lambda ids: select_top_hits(np.array([3]), np.zeros(3), ids, np.arange(3), 3),
    "flatten": lambda ids: flat.to_flat(one_list(ids)),
    "digest": lambda ids: content_digest.sum_list_hashes(one_list(ids)),
}


@pytest.mark.parametrize("use", USES_OF_IDS)
@pytest.mark.parametrize("offsets", [(0, 1 << 30, 2, 3), (0, -(1 << 30), 2, 3)])
def test_id_offsets_outside_the_data_are_refused(use, offsets):
    with refused():
        USES_OF_IDS[use](with_offsets(IDS, *offsets))


@pytest.mark.parametrize("use", ["match", "sort"])
def test_ids_with_64_bit_offsets_are_refused(use):
    with refused():
        USES_OF_IDS[use](IDS.cast(pa.large_string()))


@pytest.mark.parametrize("lengths", [[2], [4], [5, -2]])
def test_list_lengths_must_add_up_to_the_hits(lengths):
    with refused():
        find_candidates(IDS, np.array(lengths))
    with refused():
        select_top_hits(np.array(lengths), SCORES, IDS, np.arange(3), 3)
    with refused():
        count_score_steps(np.array(lengths), RANKS, SCORES)


@pytest.mark.parametrize(
    ("doc_of", "top_k"), [([0, 1, 3], 3), ([0, 1, -1], 3), ([0, 1, 1 << 32], 3), ([0, 1], 3), ([0, 1, 2], 0)]
)
def test_sorting_needs_an_id_for_each_score_and_a_positive_cut(doc_of, top_k):
    with refused():
        select_top_hits(np.array([3]), SCORES, IDS, np.array(doc_of), top_k)


@pytest.mark.parametrize("use", [flat.to_flat, content_digest.sum_list_hashes])
@pytest.mark.parametrize("short", [{"ranks": RANKS[:2]}, {"scores": SCORES[:2]}])
def test_each_hit_needs_a_rank_and_a_score(use, short):
    with refused():
        use(one_list(**short))


def test_an_id_too_long_for_a_flat_list_is_refused():
    with refused():
        flat.to_flat(one_list(pa.array(["a" * 70_000, "b", "c"])))


@pytest.mark.parametrize("column", ["prefix", "rests", "sizes", "ranks", "singles"])
def test_flat_lists_with_an_offset_outside_the_data_are_refused(column):
    lists = flat.to_flat(packed.concat_lists([one_list(), one_list()]))
    damaged = with_offsets(lists[column], 0, 1 << 20, lists[column].total_values_length)
    with refused():
        flat.to_packed(lists.set_column(lists.schema.get_field_index(column), column, damaged))


@pytest.mark.parametrize(("column", "size"), [("rests", 4), ("ranks", 8), ("singles", 8), ("doubles", 8)])
def test_flat_lists_with_a_part_of_the_wrong_size_are_refused(column, size):
    lists = flat.to_flat(one_list())
    with refused():
        flat.to_packed(lists.set_column(lists.schema.get_field_index(column), column, pa.array([bytes(size)])))


@pytest.mark.parametrize(("ranks", "of_hit"), [([1, 2, -9], [0, 1, 2]), ([1, 2, 3], [0, 1, 3]), ([1, 2, 3], [0, 1])])
def test_rrf_needs_a_valid_rank_and_candidate_for_each_hit(ranks, of_hit):
    hits = ModelHits("m", Weighting(), False, np.array([3]), IDS, np.array(ranks, np.int32), SCORES)
    candidates = Candidates(np.array(of_hit, np.int32), np.arange(3), np.ones(3), np.array([3]))
    with refused():
        rrf.score_rrf([hits], candidates, Fusion(), [1.0])
