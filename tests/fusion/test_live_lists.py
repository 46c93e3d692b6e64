"""One live query gives the same hits and the same errors as the code for dumps, whichever way its lists take."""

import random

import numpy as np
import pyarrow.compute as pc

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.ranking import Fusion, Weighting
from nightfuse.internal.engine.in_memory_fusion import merge_and_check
from nightfuse.internal.fusion import kernel
from nightfuse.internal.fusion.methods import METHODS
from nightfuse.internal.serving import frames, live
from nightfuse.internal.serving.hit import hits_from_rows
from nightfuse.internal.serving.plain_lists import LiveList, read_if_plain

IDS = [*(f"d{document}#{chunk}" for document in range(5) for chunk in range(3)), 7, "8", "é", "a b", "7.0", "a|b"]
ODD_IDS = ["d0#0", "7", " d1#0", "d1#0 ", "d1#1\t", "\ufeffd2#0", "é\xa0", "\ufeff", "a\nb", "a\0", "\\N", "[a, b]"]
ODD_IDS += [-1, 2**32 - 1, "x" * 4097, "\U0001f600" * 1025]
ODD_SCORES = [None, float("nan"), float("inf"), 3.4028235e38, -3.4028235e38, 1e300, -0.0, 3, np.float32(0.1)]
CHUNK_SETTINGS = [{}, {}, {"document": "^[^#]+", "merge_chunks": True}, {"document": "^[^#]+", "max_chunks": 1}]


class BlockFirstDocument:
    def match_ids(self, doc_ids):
        return pc.starts_with(doc_ids, pattern="d0").to_numpy(zero_copy_only=False)


def draw_ranking(rng):
    doc_ids = rng.sample(IDS, rng.choice([0, 1, 2, 3, 8, 15]))
    if rng.random() < 0.25:
        doc_ids = rng.choices(doc_ids, k=len(doc_ids))
    scores = [rng.choice([-0.5, -0.0, 0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0]) for _ in doc_ids]
    if rng.random() < 0.7:
        scores.sort(reverse=rng.random() < 0.7)
    if doc_ids and rng.random() < 0.2:
        doc_ids[rng.choice([0, -1])] = rng.choice(ODD_IDS)
    if doc_ids and rng.random() < 0.1:
        scores[rng.choice([0, -1])] = rng.choice(ODD_SCORES)
    pairs = list(zip(doc_ids, scores, strict=True))
    return rng.choice([doc_ids, pairs, pairs, pairs, dict(pairs), dict(pairs)])


def fuse_as_dumps(rankings, weightings, fusion, directions, blocked):
    mergers = {}
    for model, ranking in rankings.items():
        if weightings[model].weight:
            pairs = live.to_id_score_pairs(model, ranking)
            doc_ids, scores = [str(doc_id) for doc_id, _ in pairs], [score for _, score in pairs]
            is_ordered = isinstance(ranking, list)
            mergers[model] = live._read_as_dump(LiveList(model, doc_ids, scores, is_ordered, directions[model]))
    merged = {model: merge_and_check(model, mergers[model], fusion, frames.remedy_as_argument) for model in mergers}
    lists = {model: lists for model, (lists, _) in merged.items()}
    distances = [model for model, (_, summary) in merged.items() if summary.scores == "distance"]
    batches = kernel.fuse(lists, weightings, fusion, distances, exclude=blocked)
    return [hit for batch in batches for hit in hits_from_rows(batch)]


def describe_outcome(fuse, *arguments):
    """Return text, in which the two zeros differ."""
    try:
        return repr(fuse(*arguments))
    except NightfuseError as error:
        return repr(error)


def test_random_lists_give_the_hits_and_errors_of_a_dump():
    for seed in range(700):
        rng = random.Random(seed)
        models = rng.sample("abc", rng.randint(1, 3))
        rankings = {model: draw_ranking(rng) for model in models}
        weightings = {
            model: Weighting(weight=rng.choice([0, 0.3, 1, 1, 2]), depth=rng.choice([None, None, 2, 5]))
            for model in "abc"
        }
        settings = {"method": rng.choice(list(METHODS)), "top_k": rng.choice([3, 100]), **rng.choice(CHUNK_SETTINGS)}
        fusion = Fusion(score_details=rng.random() < 0.5, **settings)
        directions = {model: rng.choice([None, None, "similarity", "distance"]) for model in models}
        arguments = (rankings, weightings, fusion, directions, rng.choice([None, BlockFirstDocument()]))

        assert describe_outcome(live.fuse_rankings, *arguments) == describe_outcome(fuse_as_dumps, *arguments), seed


def test_usual_ids_skip_the_checks_for_dumps():
    doc_ids = ["d1", "Getting started.pdf#2", "größe", "https://example.com/a?b=1"]
    hits = read_if_plain(LiveList("e5", doc_ids, [None] * 4, True, None), Weighting(), Fusion())
    assert hits.doc_ids == doc_ids
