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

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.internal.analysis.qrels import Qrels
from nightfuse.internal.analysis.query_lists import QueryLists
from nightfuse.internal.config.endpoints import JudgeModel
from nightfuse.internal.release import catalog
from nightfuse.internal.rerank import budget, scoring
from nightfuse.internal.rerank.cache import ScoreCache
from nightfuse.internal.rerank.candidates import RerankCandidates
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import reading
from nightfuse.internal.texts import text_files
from nightfuse.internal.texts.questions import QuestionIndex
from nightfuse.internal.texts.stored_texts import StoredTextReader

log = logging.getLogger("nightfuse.judge")
_MEANINGS = "0: unrelated. 1: the same topic, but no answer. 2: answers it in part. 3: answers it fully and directly."
_VERSION, _MOST_FAILED = 1, 0.1


@dataclass(frozen=True)
class JudgementPool:
    questions: dict[str, str]
    hits: dict[str, list[str]]
    texts: dict[str, str]


def build_pool(snapshot: Snapshot, release: Manifest, idle: list[str], count: int, depth: int) -> JudgementPool:
    """The questions go by their own hash, so the next sample is the same but for those that came or went."""
    store, located = snapshot.store, release.texts
    if not (located.queries and located.corpus):
        raise NightfuseError(
            "`judge` needs a release with `texts: {queries: FILE, corpus: FILE}`. Set them, and run the night."
        )
    known = (
        QuestionIndex.load(store, release.questions.file).by_id
        if release.questions
        else text_files.read_texts_by_id(located.queries)
    )
    rankings, sample = reading.open_rankings(snapshot, release), list[str]()
    order = sorted(filter(known.get, known), key=lambda query: (xxh3_64_intdigest(known[query].encode()), query))
    for start in range(0, len(order), count):
        answered = rankings.get(some := order[start : start + count])
        if len(sample := sample + [query for query in some if query in answered]) >= count:
            break
    if not (sample := sample[:count]):
        raise NightfuseError(f"No question in {located.queries} has the id of one of the night's queries.")

    lists, hits = QueryLists.from_release(store, release, sample, idle), {query: set[str]() for query in sample}
    for query, docs in (item for model in lists.lists for item in lists.alone(model).items()):
        hits[query].update(docs[:depth])
    # What is published, and what it replaced, so that `evaluate` and `diff` meet no hit that is not judged.
    for each in filter(None, [release, catalog.find_predecessor(snapshot, release)]):
        for query, rows in reading.open_rankings(snapshot, each).get(sample).items():
            hits[query].update(rows[each.fusion.passage_column][:depth].to_pylist())
    wanted = reading.list_allowed_text_ids(snapshot, release, ((doc, None) for docs in hits.values() for doc in docs))
    texts = StoredTextReader(store, release.corpus).get(wanted) if release.corpus else {}
    for file in text_files.find_text_files(located.corpus) if wanted - texts.keys() else []:
        texts = {doc: text for doc, text in text_files.read_text_file(file) if doc in wanted} | texts
    if lacking := wanted - texts.keys():
        log.warning("%s pooled documents have no text and stay unjudged, such as %r", f"{len(lacking):,}", min(lacking))
    return JudgementPool(
        {query: known[query] for query in sample},
        {query: sorted(hits[query] & texts.keys()) for query in sample},
        texts,
    )


class PoolGrader:
    def __init__(self, snapshot: Snapshot, release: Manifest, pooled: JudgementPool, settings: JudgeModel) -> None:
        self._store, self._night, self._pool, self._settings = snapshot.store, release.night, pooled, settings
        self._cache = ScoreCache(self._store, settings, "judge", _VERSION)
        self._bucket = RerankCandidates.from_texts(pooled.hits, pooled.questions, pooled.texts)
        self._bucket.load_cached_scores(self._cache)
        self.cached_pairs, self.requests_needed = (
            len(self._bucket.scores),
            len(self._bucket.find_unscored_pairs(list(pooled.hits))),
        )

    def grade_pool(self, progress: Callable[[int, int], None]) -> Qrels:
        """A query with a pair that failed is left out whole, since a gap would count as not relevant."""
        from nightfuse.internal.models.grading import GradingScale
        from nightfuse.internal.rerank.methods import llm

        bucket, allowed = self._bucket, int(_MOST_FAILED * len(self._pool.hits))
        advice = "Raise `judge.max_requests`, or lower --queries or --depth."
        method = partial(llm.score, scale=GradingScale(3, _MEANINGS))
        reserving = budget.reserve_requests(
            self._store,
            f"judge-{self._night}",
            self._night,
            [self.requests_needed],
            self._settings.max_requests,
            advice,
        )
        try:
            with reserving as (grant,), closing(budget.QuotaTracker(grant)) as spending:

                def before_request() -> None:
                    spending.charge_request()
                    progress(spending.requests_sent, self.requests_needed)

                with scoring.open_remote_scorer(self._settings, method, before_request) as scorer:
                    bucket.score_pairs(scorer, self._cache, allowed)
        finally:
            self._cache.merge_small_files()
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
            if pairs and not bucket.find_unscored_pairs([query])
        }
        if len(spread := Counter(grade for grades in graded.values() for grade in grades.values())) < 2:
            raise NightfuseError(
                f"The model gave every pair the grade {min(spread, default=0)}, which judges nothing. Try another."
            )
        return graded


@dataclass(frozen=True)
class JudgementAgreement:
    """On whether a pair is relevant. One that the real judgements lack, for a query that they have, is not."""

    pairs: int
    share: float
    kappa: float
    found: float
    """The share of the really relevant pairs that the model calls relevant."""


def measure_agreement(
    models: Qrels, real: Mapping[str, Mapping[str, int]], threshold: int, unit: Callable[[str], str]
) -> JudgementAgreement:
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
    return JudgementAgreement(len(pairs), float(share), float(kappa), float((said & true).sum() / max(true.sum(), 1)))
