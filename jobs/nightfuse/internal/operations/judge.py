"""Have a chat model write judgements for a release, and compare them with real ones, for `nightfuse judge`.

Judgements are relevance grades (qrels), and a release is one version of a night's rankings. `analysis.llm_judge`
samples the questions and asks the model. This module checks everything that can be checked before a request is paid
for, and writes the file. Each judgement in the file is tagged as model-labelled, so that no later evaluation can
present it as a person's.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np

from nightfuse.errors import NightfuseError
from nightfuse.internal import files
from nightfuse.internal.analysis import llm_judge
from nightfuse.internal.analysis.evaluate import evaluate_lists
from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.analysis.qrels import MODEL_LABELLED_TAG, Qrels, is_model_labelled
from nightfuse.internal.analysis.query_lists import QueryLists
from nightfuse.internal.config.loading import absolute_location
from nightfuse.internal.config.schema import Config
from nightfuse.internal.operations.quality import list_unweighted_models, load_evaluator
from nightfuse.internal.release import catalog
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.store.table_name import open_store

_COLUMNS = ("query_id", "doc_id", "relevance", "origin")
_DELIMITER_BY_ENDING = {".tsv": "\t", ".csv": ","}
_TREC_ENDINGS = ("", ".txt", ".trec", ".qrels")
# A spreadsheet runs a cell that starts with one of these signs, unless it is a negative number.
_SPREADSHEET_FORMULA = r"^(?!-\d+$)[=+\-@]"


@dataclass(frozen=True)
class JudgingEstimate:
    """What grading will cost.

    Attributes:
        queries: How many questions were sampled.
        cached: How many pairs of a question and a document already have a grade from an earlier call.
        requests: How many requests have to be sent to the chat model.
    """

    queries: int
    cached: int
    requests: int


@dataclass(frozen=True)
class Agreement:
    """How well the chat model's judgements agree with real ones.

    Attributes:
        pairs: How many pairs of a question and a document were compared.
        share: The share of those pairs on whose relevance the chat model and the real judgements agree.
        kappa: Cohen's kappa, which is that agreement corrected for chance.
        found: The share of the really relevant pairs that the chat model calls relevant.
        queries: How many questions are in both sets of judgements.
        kendall_tau: The rank correlation between the systems' nDCG under the two sets of judgements. It is None if one
            set gives all systems the same nDCG.
        verdict: Whether fusion beats the best single model, by the chat model's judgements.
        real_verdict: The same, by the real judgements.
    """

    pairs: int
    share: float
    kappa: float
    found: float
    queries: int
    kendall_tau: float | None
    verdict: str
    real_verdict: str


@dataclass(frozen=True)
class JudgementComparison:
    """The agreement in figures, and a sentence for each set of judgements on whether fusion beats the best model."""

    agreement: Agreement
    real_finding: str
    model_finding: str


@dataclass(frozen=True)
class JudgingResult:
    """What was written.

    Attributes:
        location: The file of judgements.
        queries: How many questions it covers.
        pairs: How many judgements it holds.
        comparison: How they compare with real judgements, or None if there are none.
    """

    location: str
    queries: int
    pairs: int
    comparison: JudgementComparison | None


class JudgingJob:
    """A sample of a release's hits, ready to be graded. No request is sent until `run` is called.

    Args:
        config: The project's settings, whose `judge` section names the chat model.
        file: The file to write. Its ending chooses the format.
        night: A night, or the id of a release. None means the live release.
        queries: How many questions to sample.
        depth: How many of each model's top hits to grade for each question.
        qrels: A file of real judgements to compare with, in place of the config's.

    Attributes:
        estimate: What `run` will cost.
        judge_also_reranked: Whether the same chat model reranked the release, which biases its judgements.

    Raises:
        NightfuseError: There is no chat model, the release has no texts, or the file cannot safely be written.
    """

    def __init__(
        self, config: Config, file: str, night: str | None, queries: int, depth: int, qrels: str | None
    ) -> None:
        self._location = absolute_location(file)
        if config.judge is None:
            raise NightfuseError(
                "This needs a chat model. Add `judge: {endpoint: ADDRESS, model: NAME}` to the config."
            )
        if files.exists(self._location) and not _is_written_by_judge(self._location):
            raise NightfuseError(f"{file} was not written by `judge`, and is left as it is. Name another file with -o.")
        self._real_evaluator = _load_real_judgements(config, qrels, self._location)

        snapshot = Snapshot(open_store(config))
        self._store = snapshot.store
        self._release = catalog.find_release(snapshot, night)
        self._unweighted_models = list_unweighted_models(config)
        pool = llm_judge.build_pool(snapshot, self._release, self._unweighted_models, queries, depth)
        # A trial with dummy grades finds an unknown ending or an unsafe id before any request is paid for.
        _format_judgements(self._location, {query: dict.fromkeys(docs, 0) for query, docs in pool.hits.items()})

        self._grader = llm_judge.PoolGrader(snapshot, self._release, pool, config.judge)
        self.estimate = JudgingEstimate(len(pool.hits), self._grader.cached_pairs, self._grader.requests_needed)
        rerank = self._release.rerank
        self.judge_also_reranked = rerank is not None and rerank.model == config.judge.model

    def run(self, on_progress: Callable[[int, int], None]) -> JudgingResult:
        """Grade the sample, write the file, and compare it with any real judgements.

        Args:
            on_progress: Is called with the number of requests sent and the total number of requests.

        Raises:
            NightfuseError: The requests would exceed `judge.max_requests`, too many failed, or all grades are equal.
        """
        grades = self._grader.grade_pool(on_progress)
        files.write(self._location, _format_judgements(self._location, grades).encode())
        comparison = None
        if self._real_evaluator:
            lists = QueryLists.from_release(self._store, self._release, grades, self._unweighted_models)
            comparison = _compare_judgements(grades, self._real_evaluator, lists)
        return JudgingResult(self._location, len(grades), sum(map(len, grades.values())), comparison)


def _is_written_by_judge(location: str) -> bool:
    return files.info(location).is_file and is_model_labelled(location)


def _load_real_judgements(config: Config, qrels: str | None, output_location: str) -> Evaluator | None:
    """Return an evaluator with people's judgements, or None if there are none."""
    if not qrels:
        # The config may well name the file that is about to be written, or one that does not exist yet.
        configured = config.evaluation.qrels if config.evaluation else None
        if configured is None or configured == output_location or not files.exists(configured):
            return None
    evaluator = load_evaluator(config.evaluation, {"qrels": qrels})
    return None if evaluator.model_labelled else evaluator


def _format_judgements(location: str, grades: Qrels) -> str:
    """Return the content of a file of judgements, in the format that its ending names."""
    rows = [
        (query_id, doc_id, grade, MODEL_LABELLED_TAG)
        for query_id, grade_by_doc in grades.items()
        for doc_id, grade in grade_by_doc.items()
    ]
    ending = PurePosixPath(location.lower()).suffix
    if ending == ".jsonl":
        return "".join(json.dumps(dict(zip(_COLUMNS, row, strict=True))) + "\n" for row in rows)
    if ending in _DELIMITER_BY_ENDING:
        _refuse_ids_that_match(_SPREADSHEET_FORMULA, grades)
        text = io.StringIO()
        csv.writer(text, delimiter=_DELIMITER_BY_ENDING[ending], lineterminator="\n").writerows([_COLUMNS, *rows])
        return text.getvalue()
    if ending in _TREC_ENDINGS:
        _refuse_ids_that_match(r"\s", grades)
        # Tools ignore the second field of TREC's format, so it can carry the tag.
        return "".join(f"{query_id} {tag} {doc_id} {grade}\n" for query_id, doc_id, grade, tag in rows)
    raise NightfuseError("Name a file that ends in .tsv, .csv or .jsonl, or in .txt for TREC's format.")


def _refuse_ids_that_match(unsafe_pattern: str, grades: Qrels) -> None:
    for query_id, grade_by_doc in grades.items():
        for doc_id in grade_by_doc:
            for identifier in (query_id, doc_id):
                if re.search(unsafe_pattern, identifier):
                    raise NightfuseError(
                        f"The id {identifier!r} cannot safely be written in that format. "
                        "Name a file that ends in .jsonl."
                    )


def _compare_judgements(grades: Qrels, real: Evaluator, lists: QueryLists) -> JudgementComparison:
    """Compare the chat model's grades with real judgements, pair by pair and by the evaluations that they give."""
    real = lists.adapt_evaluator(real)
    by_pair = llm_judge.measure_agreement(grades, real.qrels, real.threshold, real.to_document_id or str)

    shared_queries = sorted(grades.keys() & real.qrels.keys())
    shared_lists = lists.select_queries(shared_queries)
    real_evaluator = replace(real, qrels={query: real.qrels[query] for query in shared_queries})
    model_evaluator = replace(
        real,
        qrels={query: grades[query] for query in shared_queries},
        threshold=1,
        model_labelled=True,
        to_document_id=None,  # The chat model graded the hits themselves, even if they are chunks.
    )
    by_real = evaluate_lists(shared_lists, real_evaluator)
    by_model = evaluate_lists(shared_lists, model_evaluator)

    real_scores = [measures[real.main_measure] for measures in by_real.systems.values()]
    model_scores = [measures[real.main_measure] for measures in by_model.systems.values()]
    agreement = Agreement(
        **vars(by_pair),
        queries=len(shared_queries),
        kendall_tau=compute_kendall_tau(real_scores, model_scores),
        verdict=by_model.verdict.verdict,
        real_verdict=by_real.verdict.verdict,
    )
    return JudgementComparison(agreement, real_finding=by_real.findings[0], model_finding=by_model.findings[0])


def compute_kendall_tau(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Return Kendall's tau-b of two sets of scores for the same items, or None if either set is all ties.

    Tau-b is the correlation between the signs of all pairwise differences. It is 1 for the same order, and -1 for the
    reverse order.

    Example:
        >>> round(compute_kendall_tau([0.1, 0.2, 0.3], [0.5, 0.7, 0.6]), 2)
        0.33
    """
    first_signs = np.sign(np.subtract.outer(first, first)).ravel()
    second_signs = np.sign(np.subtract.outer(second, second)).ravel()
    if not (first_signs.any() and second_signs.any()):
        return None
    return float(np.corrcoef(first_signs, second_signs)[0, 1])
