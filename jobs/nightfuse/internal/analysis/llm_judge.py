"""Have a chat model write relevance judgements for a sample of a night's queries.

Grading every document would cost too much, so the documents are *pooled*, as at TREC: for each sampled query, only the
top hits of every model are graded. `build_pool` collects those, `PoolGrader` has them graded, and `measure_agreement`
compares the grades with real judgements. `nightfuse judge` runs these steps. The grades are cached and the requests are
capped by the same code as for reranking, `rerank.cache` and `rerank.budget`.
"""

import logging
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
from nightfuse.internal.config.texts import CorpusFiles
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

_GRADE_MEANINGS = (
    "0: unrelated. 1: the same topic, but no answer. 2: answers it in part. 3: answers it fully and directly."
)
_TOP_GRADE = 3
# On that scale, a document has to answer the question at least in part to count as relevant.
_LOWEST_RELEVANT_GRADE = 2
# The version is part of the cache's key. Raise it when the prompt or the scale changes, so old grades are not reused.
_PROMPT_VERSION = 1
# If a larger share of the questions cannot be graded, the command fails rather than judge on what is left.
_MAX_FAILED_SHARE = 0.1
_LISTED_FAILURE_REASONS = 3


@dataclass(frozen=True)
class JudgementPool:
    """The pairs of a query and a document that are to be graded.

    Attributes:
        questions: The question of each sampled query, by query id.
        hits: The ids of each query's pooled documents, sorted. Documents without a text are left out.
        texts: The text of each pooled document, by its id.
    """

    questions: dict[str, str]
    hits: dict[str, list[str]]
    texts: dict[str, str]


def build_pool(
    snapshot: Snapshot, release: Manifest, zero_weight_models: list[str], query_count: int, pool_depth: int
) -> JudgementPool:
    """Sample a release's queries, and collect the documents to grade for each.

    Args:
        snapshot: The version of the Delta table of rankings. Documents on its block list (takedowns) are not read.
        release: The release to judge.
        zero_weight_models: The models that have the weight 0 in today's config. Their hits are pooled too.
        query_count: How many queries to sample.
        pool_depth: How many hits to take from each list.

    Raises:
        NightfuseError: The release has no texts, or none of its queries has a question.
    """
    files = release.texts.settings
    if not files.queries or not files.corpus:
        raise NightfuseError(
            "`judge` needs a release with texts. Set `texts: {queries: FILE, corpus: FILE}` in the config, and run the "
            "night again."
        )
    if release.questions:
        questions = QuestionIndex.load(snapshot.store, release.questions.file).by_id
    else:
        questions = text_files.read_texts_by_id(files.queries)
    query_ids = _sample_queries(snapshot, release, questions, query_count)
    if not query_ids:
        raise NightfuseError(f"No question in {files.queries.path} has the id of one of the night's queries.")

    hits = _pool_hits(snapshot, release, zero_weight_models, query_ids, pool_depth)
    texts = _read_texts(snapshot, release, files.corpus, set().union(*hits.values()))
    return JudgementPool(
        questions={query_id: questions[query_id] for query_id in query_ids},
        hits={query_id: sorted(hits[query_id] & texts.keys()) for query_id in query_ids},
        texts=texts,
    )


def _sample_queries(snapshot: Snapshot, release: Manifest, questions: Mapping[str, str], count: int) -> list[str]:
    """Return the ids of up to `count` queries that have a question and are in the release.

    The queries are taken in the order of their questions' hashes. The next night's sample is then the same, apart from
    questions that came or went, so most of its grades are already in the cache.
    """
    ordered_ids = sorted(
        (query_id for query_id, question in questions.items() if question),
        key=lambda query_id: (xxh3_64_intdigest(questions[query_id].encode()), query_id),
    )
    rankings = reading.open_rankings(snapshot, release)
    sample: list[str] = []
    for start in range(0, len(ordered_ids), count):
        batch = ordered_ids[start : start + count]
        answered = rankings.get(batch)
        sample += [query_id for query_id in batch if query_id in answered]
        if len(sample) >= count:
            break
    return sample[:count]


def _pool_hits(
    snapshot: Snapshot, release: Manifest, zero_weight_models: list[str], query_ids: list[str], pool_depth: int
) -> dict[str, set[str]]:
    """Return the ids of the documents to grade for each query."""
    hits: dict[str, set[str]] = {query_id: set() for query_id in query_ids}
    query_lists = QueryLists.from_release(snapshot.store, release, query_ids, zero_weight_models)
    for model in query_lists.lists:
        for query_id, doc_ids in query_lists.model_rankings[model].items():
            hits[query_id].update(doc_ids[:pool_depth])

    # This release and the one that it replaced are pooled too, so that `evaluate` and `diff` find their hits judged.
    for pooled_release in (release, catalog.find_predecessor(snapshot, release)):
        if pooled_release is None:
            continue
        for query_id, rows in reading.open_rankings(snapshot, pooled_release).get(query_ids).items():
            hits[query_id].update(rows[pooled_release.fusion.passage_column][:pool_depth].to_pylist())
    return hits


def _read_texts(snapshot: Snapshot, release: Manifest, corpus: CorpusFiles, doc_ids: set[str]) -> dict[str, str]:
    """Return the texts of the documents that are not blocked, from the store or else from the corpus's own files."""
    allowed_ids = reading.list_allowed_text_ids(snapshot, release, ((doc_id, None) for doc_id in doc_ids))
    texts = StoredTextReader(snapshot.store, release.corpus).get(allowed_ids) if release.corpus else {}
    if allowed_ids - texts.keys():
        for file in text_files.find_text_files(corpus.path):
            rows = text_files.read_text_file(corpus, file)
            texts_in_file = {doc_id: text for doc_id, text in rows if doc_id in allowed_ids}
            texts = texts_in_file | texts
    missing_ids = allowed_ids - texts.keys()
    if missing_ids:
        log.warning(
            "%s pooled documents have no text and stay unjudged, such as %r", f"{len(missing_ids):,}", min(missing_ids)
        )
    return texts


class PoolGrader:
    """Has a chat model grade a pool. Creating it only reads the cache, so the cost is known before anything is sent.

    Args:
        snapshot: The version of the Delta table, whose store holds the cache and the count of requests.
        release: The release that is judged. Each night has its own cap on requests.
        pool: The pairs to grade.
        settings: The config's `judge` section.

    Attributes:
        cached_pairs: How many pairs already have a grade in the cache.
        requests_needed: How many requests the other pairs take, if none fails.
    """

    def __init__(self, snapshot: Snapshot, release: Manifest, pool: JudgementPool, settings: JudgeModel) -> None:
        self._store = snapshot.store
        self._night = release.night
        self._pool = pool
        self._settings = settings
        self._cache = ScoreCache(self._store, settings, "judge", _PROMPT_VERSION)
        self._candidates = RerankCandidates.from_texts(pool.hits, pool.questions, pool.texts)
        self._candidates.load_cached_scores(self._cache)
        self.cached_pairs = len(self._candidates.scores)
        self.requests_needed = len(self._candidates.find_unscored_pairs(list(pool.hits)))

    def grade_pool(self, progress: Callable[[int, int], None]) -> Qrels:
        """Have the model grade every pair that is not in the cache.

        Args:
            progress: Is called with the number of requests that have been sent, and the number that are needed.

        Returns:
            The grades, from 0 to 3. A query is left out altogether if one of its pairs failed, because a missing grade
            would count as not relevant.

        Raises:
            TransientError: Too many questions failed. The grades so far are in the cache.
            NightfuseError: The pool needs more requests than the cap allows, or all pairs got the same grade.
        """
        max_failures = int(_MAX_FAILED_SHARE * len(self._pool.hits))
        try:
            self._request_grades(max_failures, progress)
        finally:
            self._cache.merge_small_files()
        self._report_problems(max_failures)

        qrels = self._collect_grades()
        distinct_grades = {grade for grades in qrels.values() for grade in grades.values()}
        if len(distinct_grades) < 2:
            raise NightfuseError(
                f"The model gave every pair the grade {min(distinct_grades, default=0)}, which judges nothing. Try "
                "another model."
            )
        return qrels

    def _request_grades(self, max_failures: int, progress: Callable[[int, int], None]) -> None:
        # These are imported late, so that estimating the cost does not need the extra with the HTTP client.
        from nightfuse.internal.models.grading import GradingScale
        from nightfuse.internal.rerank.methods import llm

        grade_pairs = partial(llm.score, scale=GradingScale(_TOP_GRADE, _GRADE_MEANINGS))
        reservation = budget.reserve_requests(
            self._store,
            f"judge-{self._night}",
            self._night,
            [self.requests_needed],
            self._settings.max_requests,
            "Raise `judge.max_requests`, or lower --queries or --depth.",
        )
        with reservation as (quota,), closing(budget.QuotaTracker(quota)) as tracker:

            def before_request() -> None:
                tracker.charge_request()
                progress(tracker.requests_sent, self.requests_needed)

            with scoring.open_remote_scorer(self._settings, grade_pairs, before_request) as scorer:
                self._candidates.score_pairs(scorer, self._cache, max_failures)

    def _report_problems(self, max_failures: int) -> None:
        """Raise an error if more than `max_failures` questions failed, and log any lesser problem."""
        failures = self._candidates.failures
        reasons = "; ".join(reason for reason, _ in failures.most_common(_LISTED_FAILURE_REASONS))
        if failures.total() > max_failures:
            raise TransientError(
                f"At least {failures.total():,} questions could not be graded: {reasons}. The grades so far are "
                "cached, so another attempt continues from here."
            )
        if failures.total():
            log.warning(
                "%s questions could not be graded and are left out. They are tried again next time. The reasons: %s",
                f"{failures.total():,}",
                reasons,
            )
        counts = self._candidates.counts
        if counts["cut"] or counts["flagged"]:
            log.warning(
                "%d texts were cut to fit the model, and %d were flagged by content moderation and stay unjudged",
                counts["cut"],
                counts["flagged"],
            )

    def _collect_grades(self) -> Qrels:
        """Return the grades of the queries for which no pair failed."""
        scores = self._candidates.scores
        qrels = {}
        for query_id, pairs in sorted(self._candidates.pairs.items()):
            if not pairs or self._candidates.find_unscored_pairs([query_id]):
                continue
            # A pair that content moderation flagged has the score NaN, and stays unjudged.
            qrels[query_id] = {
                doc_id: round(scores[pair])
                for doc_id, pair in zip(self._pool.hits[query_id], pairs, strict=True)
                if not isnan(scores[pair])
            }
        return qrels


@dataclass(frozen=True)
class JudgementAgreement:
    """How well a chat model's grades agree with real judgements on which pairs are relevant.

    Attributes:
        pairs: The number of pairs that were compared.
        share: The share of those on which both agree.
        kappa: Cohen's kappa, which is 1 for full agreement and 0 for as much as chance would give.
        found: The model's recall, which is the share of the really relevant pairs that it calls relevant.
    """

    pairs: int
    share: float
    kappa: float
    found: float


def measure_agreement(
    model_grades: Qrels, real: Mapping[str, Mapping[str, int]], threshold: int, to_judged_id: Callable[[str], str]
) -> JudgementAgreement:
    """Compare a chat model's grades with real judgements, on the queries that both have.

    Args:
        model_grades: The model's grades, of which 2 and 3 count as relevant.
        real: The real judgements. A pair that they do not have counts as not relevant.
        threshold: The lowest real grade that counts as relevant.
        to_judged_id: Maps a graded hit's id to the id that the real judgements use, such as that of its document.

    Raises:
        NightfuseError: `model_grades` and `real` have no query in common.

    Example:
        >>> measure_agreement({"q": {"a": 3, "b": 2, "c": 1, "d": 0}}, {"q": {"a": 1}}, threshold=1, to_judged_id=str)
        JudgementAgreement(pairs=4, share=0.75, kappa=0.5, found=1.0)
    """
    model_labels = []
    real_labels = []
    for query_id in model_grades.keys() & real.keys():
        for doc_id, grade in model_grades[query_id].items():
            model_labels.append(grade >= _LOWEST_RELEVANT_GRADE)
            real_labels.append(real[query_id].get(to_judged_id(doc_id), 0) >= threshold)
    if not model_labels:
        raise NightfuseError("The real judgements have none of the sampled questions, so they cannot be compared.")

    called_relevant = np.array(model_labels)
    is_relevant = np.array(real_labels)
    agreement = (called_relevant == is_relevant).mean()
    model_rate = called_relevant.mean()
    real_rate = is_relevant.mean()
    chance_agreement = model_rate * real_rate + (1 - model_rate) * (1 - real_rate)
    kappa = (agreement - chance_agreement) / (1 - chance_agreement) if chance_agreement < 1 else 0
    recall = (called_relevant & is_relevant).sum() / max(is_relevant.sum(), 1)
    return JudgementAgreement(pairs=len(model_labels), share=float(agreement), kappa=float(kappa), found=float(recall))
