"""Judgements from a chat model, for a sample of a night's questions and the pool of all its models' best hits."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from math import isnan

import numpy as np
from xxhash import xxh3_64_intdigest

from nightfuse.analysis.qrels import Qrels
from nightfuse.analysis.query_lists import QueryLists
from nightfuse.config.models import Grader
from nightfuse.errors import NightfuseError, TransientError
from nightfuse.release import catalog
from nightfuse.rerank import budget, scoring
from nightfuse.rerank.bucket import Bucket
from nightfuse.rerank.cache import Cache
from nightfuse.store import outside
from nightfuse.store.manifest import Manifest
from nightfuse.store.table import Snapshot
from nightfuse.texts import text_files
from nightfuse.texts.kept import KeptTexts
from nightfuse.texts.questions import Questions

log = logging.getLogger("nightfuse.judge")
_MEANINGS = "0: unrelated. 1: the same topic, but no answer. 2: answers it in part. 3: answers it fully and directly."
_VERSION, _MOST_FAILED = 1, 0.1


@dataclass(frozen=True)
class Pool:
    questions: dict[str, str]
    hits: dict[str, list[str]]
    texts: dict[str, str]


def pool(snapshot: Snapshot, release: Manifest, idle: list[str], count: int, depth: int) -> Pool:
    """The questions go by their own hash, so the next sample is the same but for those that came or went."""
    store, located = snapshot.store, release.texts
    if not (located.queries and located.corpus):
        raise NightfuseError(
            "`judge` needs a release with `texts: {queries: FILE, corpus: FILE}`. Set them, and run the night."
        )
    known = (
        Questions.load(store, release.questions.file).by_id
        if release.questions
        else text_files.read_all(located.queries)
    )
    rankings, sample = outside.rankings_of(snapshot, release), list[str]()
    order = sorted(filter(known.get, known), key=lambda query: (xxh3_64_intdigest(known[query].encode()), query))
    for start in range(0, len(order), count):
        answered = rankings.get(some := order[start : start + count])
        if len(sample := sample + [query for query in some if query in answered]) >= count:
            break
    if not (sample := sample[:count]):
        raise NightfuseError(f"No question in {located.queries} has the id of one of the night's queries.")

    lists, hits = QueryLists.of_release(store, release, sample, idle), {query: set[str]() for query in sample}
    for query, docs in (item for model in lists.lists for item in lists.alone(model).items()):
        hits[query].update(docs[:depth])
    # What is published, and what it replaced, so that `evaluate` and `diff` meet no hit that is not judged.
    for each in filter(None, [release, catalog.predecessor(snapshot, release)]):
        for query, rows in outside.rankings_of(snapshot, each).get(sample).items():
            hits[query].update(rows[each.fusion.passage_column][:depth].to_pylist())
    wanted = {doc for docs in hits.values() for doc in docs if doc not in rankings.blocked}
    texts = KeptTexts(store, release.corpus).get(wanted) if release.corpus else {}
    for file in text_files.files_of(located.corpus) if wanted - texts.keys() else []:
        texts = {doc: text for doc, text in text_files.read(file) if doc in wanted} | texts
    if lacking := wanted - texts.keys():
        log.warning("%s pooled documents have no text and stay unjudged, such as %r", f"{len(lacking):,}", min(lacking))
    return Pool(
        {query: known[query] for query in sample},
        {query: sorted(hits[query] & texts.keys()) for query in sample},
        texts,
    )


class Grading:
    def __init__(self, snapshot: Snapshot, release: Manifest, pooled: Pool, settings: Grader) -> None:
        self._store, self._night, self._pool, self._settings = snapshot.store, release.night, pooled, settings
        self._cache = Cache(self._store, settings, "judge", _VERSION)
        self._bucket = Bucket.of(pooled.hits, pooled.questions, pooled.texts)
        self._bucket.load(self._cache)
        self.cached, self.needed = len(self._bucket.scores), len(self._bucket.unscored(list(pooled.hits)))

    def grades(self, progress: Callable[[int, int], None]) -> Qrels:
        """A query with a pair that failed is left out whole, since a gap would count as not relevant."""
        from nightfuse.models.grading import Scale
        from nightfuse.rerank.methods import llm

        bucket, allowed = self._bucket, int(_MOST_FAILED * len(self._pool.hits))
        advice = "Raise `judge.max_requests`, or lower --queries or --depth."
        method = partial(llm.score, scale=Scale(3, _MEANINGS))
        reserving = budget.reserve(
            self._store, f"judge-{self._night}", self._night, [self.needed], self._settings.max_requests, advice
        )
        try:
            with reserving as (grant,), closing(budget.Spending(grant)) as spending:

                def before_request() -> None:
                    spending.before_request()
                    progress(spending.sent, self.needed)

                with scoring.remote(self._settings, method, before_request) as scorer:
                    bucket.score(scorer, self._cache, allowed)
        finally:
            self._cache.merge()
        failed, reasons = bucket.failures.total(), "; ".join(reason for reason, _ in bucket.failures.most_common(3))
        if failed > allowed:
            raise TransientError(
                f"At least {failed:,} questions could not be graded: {reasons}. The answers so far are kept."
            )
        if failed:
            log.warning("%s questions are left out, and are tried again next time: %s", f"{failed:,}", reasons)
        if bucket.counts["cut"] or bucket.counts["flagged"]:
            log.warning(
                "%d texts were cut to fit, and %d were flagged and stay unjudged",
                bucket.counts["cut"],
                bucket.counts["flagged"],
            )
        graded = {
            query: {
                doc: round(bucket.scores[pair])
                for doc, pair in zip(self._pool.hits[query], pairs, strict=True)
                if not isnan(bucket.scores[pair])
            }
            for query, pairs in sorted(bucket.pairs.items())
            if pairs and not bucket.unscored([query])
        }
        if len(spread := Counter(grade for grades in graded.values() for grade in grades.values())) < 2:
            raise NightfuseError(
                f"The model gave every pair the grade {min(spread, default=0)}, which judges nothing. Try another."
            )
        return graded


@dataclass(frozen=True)
class Agreement:
    """On whether a pair is relevant. One that the real judgements lack, for a query that they have, is not."""

    pairs: int
    share: float
    kappa: float
    found: float
    """The share of the really relevant pairs that the model calls relevant."""


def agreement(
    models: Qrels, real: Mapping[str, Mapping[str, int]], threshold: int, unit: Callable[[str], str]
) -> Agreement:
    pairs = [
        (grade >= 2, real[query].get(unit(doc), 0) >= threshold)
        for query in models.keys() & real.keys()
        for doc, grade in models[query].items()
    ]
    if not pairs:
        raise NightfuseError("The real judgements have none of the sampled questions, so they cannot be compared.")
    said, true = np.array(pairs).T
    share, by_chance = (said == true).mean(), said.mean() * true.mean() + (1 - said.mean()) * (1 - true.mean())
    kappa = (share - by_chance) / (1 - by_chance) if by_chance < 1 else 0
    return Agreement(len(pairs), float(share), float(kappa), float((said & true).sum() / max(true.sum(), 1)))
