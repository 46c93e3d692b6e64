"""The compiled loops. Each test also runs them as plain Python, where NumPy checks the bounds that they do not."""

import random
from math import inf, nan

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightfuse.internal.dumps.validation import score_direction
from nightfuse.internal.fusion import candidates, top_hits
from nightfuse.internal.lists import content_digest, flat, packed

IDS = st.tuples(st.sampled_from(["", "doc_", "https://example.org/文档/"]), st.text("ab\0é", max_size=9)).map("".join)
SCORES = st.sampled_from([0.0, -0.0, 0.5, 0.1, 5e-324, 1.7e308, -1.7e308]) | st.floats(-1e9, 1e9)


@pytest.fixture(params=["compiled", "checked"], autouse=True)
def each_way(request, monkeypatch):
    loops = {
        candidates: "hash_ids _match_hits",
        top_hits: "_rank_lists",
        flat: "_flatten _unflatten",
        score_direction: "_count_steps",
    }
    for module, names in loops.items() if request.param == "checked" else []:
        for name in names.split():
            monkeypatch.setattr(module, name, getattr(module, name).__wrapped__)
    with np.errstate(all="ignore"):
        yield


def sliced(ids):
    return pa.array(["sliced off", *ids], pa.string())[1:]


def lengths(lists):
    return np.array([len(hits) for hits in lists], int)


@given(st.lists(st.tuples(st.integers(0, 2), st.lists(IDS, max_size=12)), max_size=6))
def test_hits_match_exactly_when_query_and_id_do(lists):
    hits = [(query, doc) for query, docs in lists for doc in docs]
    queries = np.array([query for query, _ in lists], int)
    found = candidates.find_candidates(sliced(doc for _, doc in hits), lengths(docs for _, docs in lists), queries)
    distinct = [hits[at] for at in found.first_hit_by_candidate]
    assert [distinct[number] for number in found.candidate_index_by_hit] == hits and len(distinct) == len(set(hits))
    assert found.hits_per_candidate.tolist() == list(map(hits.count, distinct))
    assert np.repeat(np.arange(len(found.lengths)), found.lengths).tolist() == [query for query, _ in distinct]


def test_the_ids_decide_and_not_their_hashes(monkeypatch):
    monkeypatch.setattr(candidates, "hash_ids", lambda data, starts, count, hashes: hashes.fill(7))
    ids = ["a" * size + odd + "a" * rest for size in range(20) for odd in "bc" for rest in (0, 1, 5, 9)]
    assert (
        candidates.find_candidates(sliced(ids * 2), np.array([320])).candidate_index_by_hit.tolist()
        == list(range(160)) * 2
    )


def require_best_first(lists, top_k):
    hits = [hit for each in lists for hit in each.items()]
    scores, ids = np.array([score for _, score in hits], float), sliced(doc for doc, _ in hits)
    chosen, kept = top_hits.select_top_hits(lengths(lists), scores, ids, np.arange(len(hits)), top_k)
    expected = [sorted(each.items(), key=lambda hit: (-hit[1], hit[0].encode()))[:top_k] for each in lists]
    assert [hits[at] for at in chosen] == [hit for each in expected for hit in each]
    assert kept.tolist() == list(map(len, expected))


@given(st.lists(st.dictionaries(IDS, SCORES, max_size=30), max_size=4), st.integers(1, 20))
def test_the_best_come_first_and_ties_go_by_bytes(lists, top_k):
    require_best_first(lists, top_k)


def test_a_long_list_with_one_outlier_and_many_ties_is_sorted():
    chance = random.Random(0)
    require_best_first([{str(chance.random()): chance.randrange(9) for _ in range(3000)} | {"far": 1e300}], 2000)


HIT = st.tuples(IDS, st.integers(0, 3), SCORES | st.just(nan))


def pack(lists):
    hits = [hit for each in lists for hit in each]
    ranks, scores = (np.array([hit[part] for hit in hits], kind) for part, kind in ((1, np.int32), (2, float)))
    names = pa.array([repr(each) for each in lists], pa.string())
    return packed.pack_lists(names, lengths(lists), sliced(hit[0] for hit in hits), ranks, scores)


@given(st.lists(st.lists(HIT, max_size=4), max_size=5), st.randoms(use_true_random=False))
def test_flat_lists_give_back_every_bit(lists, chance):
    rows = np.array(chance.sample(range(len(lists)), len(lists)), int)
    back = flat.to_packed(flat.to_flat(pack([[], *lists])[1:]).take(rows)[1:])
    expected = pack([lists[row] for row in rows[1:]])
    assert repr(back.to_pylist()) == repr(expected.to_pylist())
    assert flat.count_id_bytes(flat.to_flat(back)) == flat.count_id_bytes(expected)


def test_flat_lists_whose_sizes_overrun_are_refused():
    lists = flat.to_flat(pack([[("a", 1, 0), ("b", 2, 0)]]))
    with pytest.raises(ValueError, match="not flat"):
        flat.to_packed(lists.set_column(3, "sizes", pa.array([b"\xff\xff\1\0"])))


def test_steps_are_counted_within_lists():
    ranks, scores = np.array([1, 2, 3, 2, 1], np.int32), np.array([3, 2, nan, inf, 1])
    assert score_direction.count_score_steps(np.array([3, 0, 2]), ranks, scores) == (
        score_direction.ScoreSteps(2, 0),
        score_direction.ScoreSteps(1, 1),
    )


def test_the_digest_is_pinned_and_sees_every_part():
    def digest(hits, query="q"):
        return content_digest.format_content_digest(
            content_digest.sum_list_hashes(pack([hits]).set_column(0, "query_id", pa.array([query]))), None
        )

    a, b = ("a" * 21, 1, 0.5), ("b", 2, 0.25)
    others = [[b, a], [a], [a, ("c", 2, 0.25)], [a, ("b", 3, 0.25)], [a, ("b", 2, 0.3)], [("a" * 20, 1, 0.5), b]]
    assert len({digest([a, b]), digest([a, b], "r"), *map(digest, others)}) == 8
    assert digest([a, b]) == "115720a7c4b2fb74"
