"""Measure rankings against judgements: nDCG, MAP, MRR, precision and recall, as trec_eval defines them.

`analysis.evaluate`, `analysis.tune` and `analysis.diff` all measure through an `Evaluator`. Every judged query counts,
so a query without a ranking scores 0. A hit without a judgement is not relevant.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from nightfuse.errors import NightfuseError
from nightfuse.internal.analysis import qrels as qrels_files
from nightfuse.internal.analysis import significance
from nightfuse.internal.analysis.judgement_bias import JudgedTop, describe_bias
from nightfuse.internal.analysis.qrels import Qrels
from nightfuse.internal.analysis.significance import PairedComparison
from nightfuse.internal.arrays import compute_list_indices, compute_offsets, compute_positions
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.config.schema import EvaluationSettings
from nightfuse.internal.fusion.chunks import extract_document_id

Rankings = Mapping[str, Sequence[str]]
"""One system's document ids by query id, best first."""

# A few clicks lie further down than the page reached, because the rankings have changed since they were logged.
_SHARE_OF_CLICKS_ON_PAGE = 0.95


class MeasuredSystem(NamedTuple):
    """One system's rankings as `Evaluator.compare_systems` needs them.

    Attributes:
        ndcg: The main measure for every judged query.
        top: How well the judgements cover the top of the rankings.
        rankings: The ids that were measured, for each judged query.
    """

    ndcg: np.ndarray
    top: JudgedTop
    rankings: list[Sequence[str]]


@dataclass
class Evaluator:
    """A set of judgements, and the settings with which rankings are measured against them.

    Attributes:
        qrels: The judgements.
        cutoff: The k of nDCG@k, P@k and R@k. MAP and MRR ignore it, and go down to the `depth` passed to `measure`.
        threshold: The lowest grade that counts as relevant. nDCG uses the grades themselves.
        ignore_own_id: Whether to leave out a hit whose id is the query's, as BEIR does.
        model_labelled: Whether a chat model wrote the judgements.
        to_document_id: Maps a chunk's id to its document's. It is set if the hits are chunks but whole documents are
            measured. A document then counts once, at the place of its best chunk.
        queries: The ids of the judged queries, sorted. Every array of per-query values is in this order.
        main_measure: The name of the measure by which `compare` decides which system is better, such as "nDCG@10".

    Raises:
        NightfuseError: No grade reaches the threshold.

    Example:
        >>> evaluator = Evaluator({"q1": {"a": 1}, "q2": {"b": 1}}, cutoff=10, threshold=1)
        >>> evaluator.measure({"q1": ["x", "a"]}, depth=10)["MRR"].tolist()
        [0.5, 0.0]
    """

    qrels: Qrels
    cutoff: int
    threshold: int
    ignore_own_id: bool = False
    model_labelled: bool = False
    to_document_id: Callable[[str], str] | None = None

    def __post_init__(self) -> None:
        self.queries = sorted(self.qrels)
        self.main_measure = f"nDCG@{self.cutoff}"
        ideal_orders = [sorted(self.qrels[query_id].values(), reverse=True) for query_id in self.queries]
        self._ideal_dcgs = np.array([_compute_dcg(grades[: self.cutoff]) for grades in ideal_orders])
        self._relevant_counts = np.array([sum(grade >= self.threshold for grade in grades) for grades in ideal_orders])
        if not self._relevant_counts.any():
            raise NightfuseError(f"No judgement has a grade of {self.threshold} or more. Lower the threshold.")

    @classmethod
    def from_settings(cls, settings: EvaluationSettings) -> "Evaluator":
        """Read the judgements that the settings name.

        Raises:
            NightfuseError: The judgements are missing or invalid.
        """
        return cls(
            qrels=qrels_files.read_qrels(settings.qrels),
            cutoff=settings.cutoff,
            threshold=settings.threshold,
            ignore_own_id=settings.ignore_own_id,
            model_labelled=qrels_files.is_model_labelled(settings.qrels),
        )

    @classmethod
    def from_settings_or_none(cls, settings: EvaluationSettings | None) -> "Evaluator | None":
        """Read the judgements, or return None if there are none or they cannot be read.

        This is for the HTML reports and pages, which are still useful without figures on quality.
        """
        if settings is None:
            return None
        try:
            return cls.from_settings(settings)
        except (NightfuseError, OSError):
            return None

    def adapt_to_chunks(self, hit_ids: set[str], fusion: Fusion) -> "Evaluator":
        """Return an evaluator that measures whole documents where that is needed, and otherwise this one.

        It is needed if the fusion merges chunks, or if a judgement names the document of a chunk among the hits. A
        document then gets the highest grade that it or any of its chunks has.

        Args:
            hit_ids: The ids of all hits that will be measured.
            fusion: The settings, whose `document` pattern finds the document in a chunk's id.
        """
        pattern = fusion.document
        if not pattern or self.to_document_id:
            return self
        judged_ids = {doc_id for grades in self.qrels.values() for doc_id in grades}
        document_ids = {extract_document_id(hit_id, pattern) for hit_id in hit_ids}
        # A hit that is not a chunk is its own document, so only the other ids show that whole documents were judged.
        chunked_document_ids = document_ids - hit_ids
        judges_whole_documents = not judged_ids.isdisjoint(chunked_document_ids)
        if not fusion.merge_chunks and not judges_whole_documents:
            return self

        @cache
        def to_document_id(doc_id: str) -> str:
            # The pattern is meant for chunks, and could shorten an id that already names a document.
            return doc_id if doc_id in document_ids else extract_document_id(doc_id, pattern)

        document_qrels = {}
        for query_id, grades in self.qrels.items():
            # The grades ascend, so a document's highest grade overwrites its others.
            ascending = sorted(grades.items(), key=itemgetter(1))
            document_qrels[query_id] = {to_document_id(doc_id): grade for doc_id, grade in ascending}
        return replace(self, qrels=document_qrels, to_document_id=to_document_id)

    def prepare_ranking(self, query_id: str, ranking: Sequence[str]) -> Sequence[str]:
        """Return the ids that are measured for a ranking, after applying `to_document_id` and `ignore_own_id`."""
        if self.to_document_id:
            ranking = list(dict.fromkeys(map(self.to_document_id, ranking)))
        if self.ignore_own_id:
            ranking = [doc_id for doc_id in ranking if doc_id != query_id]
        return ranking

    def measure(self, rankings: Rankings, depth: int) -> dict[str, np.ndarray]:
        """Compute every measure for every judged query.

        Args:
            rankings: One system's rankings.
            depth: The length to which each ranking is cut before anything is measured, such as 100 where `cutoff` is
                10. It limits MAP and MRR, and adds R@depth if it exceeds `cutoff`. Systems are compared at the same
                depth, so that none wins just by returning longer lists.

        Returns:
            By the measure's name, its values in the order of `queries`.
        """
        lengths, grades = self._look_up_grades(rankings, depth)

        # Each of these arrays has an entry for every hit of every query.
        query_indices = compute_list_indices(lengths)
        ranks = compute_positions(lengths)
        is_in_top = ranks <= self.cutoff
        is_relevant = grades >= self.threshold
        discounted_gains = is_in_top * np.maximum(grades, 0) / np.log2(ranks + 1)

        # `compute_offsets` is a cumulative sum with a leading 0, so on booleans it counts the relevant hits so far.
        # That count runs across all queries. Subtracting its value at a query's start restarts it for that query.
        running_count = compute_offsets(is_relevant)
        count_at_query_start = running_count[compute_offsets(lengths)[:-1]]
        relevant_so_far = running_count[1:] - count_at_query_start[query_indices]

        def sum_by_query(values: np.ndarray, divisor: np.ndarray | int = 1) -> np.ndarray:
            """Sum the hits' values for each query, and divide the sums. A divisor of 0 gives 0."""
            sums = np.bincount(query_indices, values, len(lengths))
            return np.divide(sums, divisor, out=np.zeros(len(lengths)), where=np.asarray(divisor) > 0)

        measures = {
            self.main_measure: sum_by_query(discounted_gains, self._ideal_dcgs),
            "MAP": sum_by_query(is_relevant * relevant_so_far / ranks, self._relevant_counts),
            "MRR": sum_by_query((is_relevant & (relevant_so_far == 1)) / ranks),
            f"P@{self.cutoff}": sum_by_query(is_relevant & is_in_top, self.cutoff),
            f"R@{self.cutoff}": sum_by_query(is_relevant & is_in_top, self._relevant_counts),
        }
        if depth > self.cutoff:
            measures[f"R@{depth}"] = sum_by_query(is_relevant, self._relevant_counts)
        return measures

    def measure_ndcg(self, rankings: Rankings, depth: int | None = None) -> np.ndarray:
        """Return the main measure for every judged query. `depth` is as for `measure`, and defaults to the cutoff."""
        # The hits below the cutoff do not count, so their grades are not looked up.
        return self.measure(rankings, min(depth or self.cutoff, self.cutoff))[self.main_measure]

    def measure_system(self, name: str, rankings: Rankings, depth: int | None = None) -> MeasuredSystem:
        """Measure a system for a comparison. `name` is the system in words, and `depth` is as for `measure_ndcg`."""
        ndcg = self.measure_ndcg(rankings, depth)
        prepared = [self.prepare_ranking(query_id, rankings.get(query_id, ())[:depth]) for query_id in self.queries]
        judged_hits = self._list_judged_hits(prepared)
        top_grades = [grade for rank, grade in judged_hits if rank <= self.cutoff]
        top_lengths = [min(len(ranking), self.cutoff) for ranking in prepared]
        top = JudgedTop(
            name=name,
            hits=sum(top_lengths),
            judged_hits=len(top_grades),
            ndcg=float(ndcg.mean()),
            depth=max(top_lengths),
            irrelevant_hits=sum(grade < self.threshold for grade in top_grades),
            judged_ranks=[rank for rank, _ in judged_hits],
        )
        return MeasuredSystem(ndcg, top, prepared)

    def find_bias(self, first: MeasuredSystem, second: MeasuredSystem) -> str | None:
        """Return how the judgements favour one of two systems, or None if that cannot decide between them."""
        judgement_count = sum(len(grades) for grades in self.qrels.values())
        bias = describe_bias(first.top, second.top, judgement_count)
        loser, winner = sorted([first, second], key=lambda system: system.ndcg.mean())
        if bias and self.compare(self._measure_best_case(loser, winner), winner.ndcg, "").verdict == "worse":
            return None
        return bias

    def compare_systems(self, ours: MeasuredSystem, theirs: MeasuredSystem, against: str) -> PairedComparison:
        """Like `compare`, but give no verdict if the judgements favour one of the systems."""
        return self.compare(ours.ndcg, theirs.ndcg, against).with_bias(self.find_bias(ours, theirs))

    def compare(self, ours: np.ndarray, theirs: np.ndarray, against: str) -> PairedComparison:
        """Compare a system's per-query nDCG, `ours`, with a baseline's. `against` names the baseline in words."""
        return significance.compare(ours, theirs, self.queries, against, self.main_measure, self.model_labelled)

    def _list_judged_hits(self, rankings: list[Sequence[str]]) -> list[tuple[int, int]]:
        """Return the rank and the grade of every hit that has a judgement, given a ranking for each judged query."""
        judged_hits = []
        for query_id, ranking in zip(self.queries, rankings, strict=True):
            grades = self.qrels[query_id]
            judged_hits += [(rank, grades[doc_id]) for rank, doc_id in enumerate(ranking, 1) if doc_id in grades]
        return judged_hits

    def _measure_best_case(self, system: MeasuredSystem, shown: MeasuredSystem) -> np.ndarray:
        """Return a system's nDCG if each of its unjudged hits that users may not have seen had the query's best grade.

        If the judgements are clicks on the rankings of `shown`, users saw those about as far down as the clicks reach.
        A hit on that page had its chance of a click, so a system that only reorders or cuts the page gains nothing.
        """
        judged_ranks = [rank for rank, _ in self._list_judged_hits(shown.rankings)]
        page_length = min(int(np.quantile(judged_ranks or [0], _SHARE_OF_CLICKS_ON_PAGE)), self.cutoff)
        gains = []
        for query_id, ranking, shown_ranking in zip(self.queries, system.rankings, shown.rankings, strict=True):
            grades = self.qrels[query_id]
            seen = {*grades, *shown_ranking[:page_length]}
            best_grade = max(grades.values(), default=0)
            gains.append(_compute_dcg([0 if doc_id in seen else best_grade for doc_id in ranking[: self.cutoff]]))
        return system.ndcg + np.divide(gains, self._ideal_dcgs, out=np.zeros(len(gains)), where=self._ideal_dcgs > 0)

    def _look_up_grades(self, rankings: Rankings, depth: int) -> tuple[np.ndarray, np.ndarray]:
        """Return how many hits count for each judged query, and the grades of all those hits in one array."""
        lengths = []
        hit_grades: list[int] = []
        for query_id in self.queries:
            doc_ids = self.prepare_ranking(query_id, rankings.get(query_id, ()))[:depth]
            grades = self.qrels[query_id]
            lengths.append(len(doc_ids))
            hit_grades += map(grades.get, doc_ids, repeat(0))
        return np.array(lengths), np.array(hit_grades, int)


def _compute_dcg(grades: list[int]) -> float:
    """Return the discounted cumulative gain of a ranking with these grades. A negative grade gains nothing."""
    ranks = np.arange(1, len(grades) + 1)
    return float(np.sum(np.maximum(grades, 0) / np.log2(ranks + 1)))
