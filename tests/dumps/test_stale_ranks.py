"""Ranks that contradict the scores are refused, and ranks that differ from them only a little are read."""

import random
from contextlib import nullcontext

import pandas
import pytest

import nightfuse
from nightfuse.errors import DumpError
from tests.support import formats
from tests.support.reading import read


def scores_of(change, depth, changed_queries=40):
    """Return 40 queries' scores in rank order, with `change` applied to the first queries."""
    chance, lists = random.Random(1), {}
    for query in range(40):
        scores = [100.0 - place for place in range(depth)]
        lists[f"q{query}"] = change(scores, chance) if query < changed_queries else scores
    return lists


def shuffled(scores, chance):
    return chance.sample(scores, len(scores))


def shuffled_top_ten(scores, chance):
    return shuffled(scores[:10], chance) + scores[10:]


def swapped_neighbours(scores, chance):
    place = chance.randrange(len(scores) - 1)
    scores[place], scores[place + 1] = scores[place + 1], scores[place]
    return scores


def one_promoted_hit(scores, _):
    return [scores[-1], *scores[:-1]]


def noisy_ties(scores, chance):
    return [score // 10 + chance.random() * 1e-7 for score in scores]


STALE = {
    "every list": scores_of(shuffled, 20),
    "short lists": scores_of(shuffled, 3),
    "a tenth of the queries": scores_of(shuffled, 20, changed_queries=4),
    "the top of deep lists": scores_of(shuffled_top_ten, 500),
    "some lists reversed": scores_of(lambda scores, _: scores[::-1], 20, changed_queries=10),
}
SOUND = {
    "swapped neighbours": scores_of(swapped_neighbours, 10),
    "one promoted hit": scores_of(one_promoted_hit, 20),
    "rounded ties": scores_of(lambda scores, _: [score // 5 for score in scores], 20),
    "noisy ties": scores_of(noisy_ties, 30),
}
LAYOUTS = ["by rank", "by score", "shuffled", "nested"]


def rows_of(lists):
    return [
        {"query_id": query, "doc_id": f"d{rank}", "rank": rank, "score": score}
        for query, scores in lists.items()
        for rank, score in enumerate(scores, 1)
    ]


def records_of(lists, layout):
    rows = rows_of(lists)
    if layout == "by score":
        rows.sort(key=lambda row: (row["query_id"], -row["score"]))
    if layout == "shuffled":
        random.Random(2).shuffle(rows)
    if layout != "nested":
        return rows
    hits = {query: [] for query in lists}
    for row in rows:
        hits[row.pop("query_id")].append(row)
    return [{"query_id": query, "hits": found} for query, found in hits.items()]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", STALE)
def test_stale_ranks_are_refused_until_the_order_is_declared(name, layout, tmp_path):
    (tmp_path / "a.parquet").write_bytes(formats.parquet(records_of(STALE[name], layout)))
    with pytest.raises(DumpError, match=r"order: score.*order: rank"):
        read(tmp_path)
    scores = STALE[name]["q0"]
    best = f"d{scores.index(max(scores)) + 1}"
    assert read(tmp_path, order="rank")[0]["q0"]["d1"] == 1
    assert read(tmp_path, order="score")[0]["q0"][best] == 1


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", SOUND)
def test_a_few_inversions_are_read_by_rank(name, layout, tmp_path):
    (tmp_path / "a.parquet").write_bytes(formats.parquet(records_of(SOUND[name], layout)))
    run, _ = read(tmp_path)
    assert [len(hits) for hits in run.values()] == [len(scores) for scores in SOUND[name].values()]
    assert all(doc == f"d{rank}" for hits in run.values() for doc, rank in hits.items())


def test_public_runs_are_read_by_rank(data):
    runs = [*data.glob("*/runs/*"), *data.glob("trec_eval/results.*")]
    assert {read(path)[1].order for path in runs} == {"rank"}


def test_a_frame_with_stale_ranks_is_told_which_column_to_drop():
    frame = pandas.DataFrame(rows_of(STALE["every list"]))
    with pytest.raises(DumpError, match=r"no rank column.*no score column"):
        nightfuse.fuse({"a": frame})
    best = frame[frame.query_id == "q0"].nlargest(1, "score").doc_id.item()
    assert nightfuse.fuse({"a": frame.drop(columns="rank")}).doc_id[0] == best
    assert nightfuse.fuse({"a": frame.drop(columns="score")}).doc_id[0] == "d1"


@pytest.mark.parametrize(("lists", "is_stale"), [(STALE["every list"], True), (SOUND["swapped neighbours"], False)])
def test_lists_scattered_over_many_files_get_the_same_verdict(lists, is_stale, tmp_path):
    rows = records_of(lists, "shuffled")
    for number in range(50):
        (tmp_path / f"{number}.parquet").write_bytes(formats.parquet(rows[number::50]))
    with pytest.raises(DumpError, match="contradict") if is_stale else nullcontext():
        assert read(tmp_path)[1].order == "rank"
