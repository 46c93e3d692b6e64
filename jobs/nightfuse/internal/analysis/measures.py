"""The measures, as trec_eval defines them, for each judged query. A query without a ranking scores 0."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from operator import itemgetter

import numpy as np

from nightfuse.errors import NightfuseError
from nightfuse.internal.analysis import significance
from nightfuse.internal.analysis.qrels import Qrels, is_model_labelled, read
from nightfuse.internal.analysis.significance import PairedComparison
from nightfuse.internal.arrays import compute_list_indices, compute_offsets, compute_positions
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.config.schema import EvaluationSettings
from nightfuse.internal.fusion.chunks import extract_document_id

Rankings = Mapping[str, Sequence[str]]


@dataclass
class Evaluator:
    qrels: Qrels
    cutoff: int
    threshold: int
    ignore_own_id: bool = False
    model_labelled: bool = False
    to_document_id: Callable[[str], str] | None = None
    """Gives a hit's document, where documents are judged. One counts once, at its best chunk."""

    def __post_init__(self) -> None:
        self.queries, self.main_measure = sorted(self.qrels), f"nDCG@{self.cutoff}"
        judged = [sorted(self.qrels[query].values(), reverse=True) for query in self.queries]
        self._ideal = np.array([_dcg(grades[: self.cutoff]) for grades in judged])
        self._relevant = np.array([sum(grade >= self.threshold for grade in grades) for grades in judged])
        if not self._relevant.any():
            raise NightfuseError(f"No judgement has a grade of {self.threshold} or more. Lower the threshold.")

    @classmethod
    def from_settings(cls, settings: EvaluationSettings) -> "Evaluator":
        graded, is_models = read(settings.qrels), is_model_labelled(settings.qrels)
        return cls(graded, settings.cutoff, settings.threshold, settings.ignore_own_id, is_models)

    @classmethod
    def from_settings_or_none(cls, settings: EvaluationSettings | None) -> "Evaluator | None":
        """For a page, which does without judgements that cannot be read."""
        with suppress(NightfuseError, OSError):
            return cls.from_settings(settings) if settings else None
        return None

    def compare(self, ours: np.ndarray, theirs: np.ndarray, against: str) -> PairedComparison:
        return significance.compare(ours, theirs, self.queries, against, self.main_measure, self.model_labelled)

    def fitted(self, hits: set[str], fusion: Fusion) -> "Evaluator":
        """A judge of documents if the fusion gives those, or if the judgements name those of these hits."""
        if not fusion.document or self.to_document_id:
            return self
        pattern, judged = fusion.document, {doc for grades in self.qrels.values() for doc in grades}
        documents = {extract_document_id(hit, pattern) for hit in hits}
        if not fusion.merge_chunks and judged.isdisjoint(documents - hits):
            return self

        @cache
        def unit(name: str) -> str:
            return name if name in documents else extract_document_id(name, pattern)

        qrels = {
            query: {unit(doc): grade for doc, grade in sorted(grades.items(), key=itemgetter(1))}
            for query, grades in self.qrels.items()
        }
        return replace(self, qrels=qrels, to_document_id=unit)

    def units(self, query: str, ranking: Sequence[str]) -> Sequence[str]:
        """What is measured of a query's ranking."""
        ranking = list(dict.fromkeys(map(self.to_document_id, ranking))) if self.to_document_id else ranking
        return [doc for doc in ranking if doc != query] if self.ignore_own_id else ranking

    def judged_share(self, rankings: Rankings) -> float:
        """Of the hits down to the cutoff. Those that are not judged count as not relevant."""
        tops = ((query, self.units(query, rankings.get(query, ()))[: self.cutoff]) for query in self.queries)
        known = [doc in self.qrels[query] for query, docs in tops for doc in docs]
        return sum(known) / max(len(known), 1)

    def measure(self, rankings: Rankings, depth: int) -> dict[str, np.ndarray]:
        """Each ranking counts down to `depth`, so that a longer list is not better for its length alone."""
        lists = [self.units(query, rankings.get(query, ()))[:depth] for query in self.queries]
        lengths = np.array([len(docs) for docs in lists])
        judged = (self.qrels[query] for query in self.queries)
        grades = np.array([graded.get(doc, 0) for graded, docs in zip(judged, lists, strict=True) for doc in docs], int)
        query, rank = compute_list_indices(lengths), compute_positions(lengths)
        top, relevant = rank <= self.cutoff, grades >= self.threshold
        so_far = compute_offsets(relevant)
        found = so_far[1:] - so_far[compute_offsets(lengths)[:-1]][query]

        def total(values: np.ndarray, over: np.ndarray | int = 1) -> np.ndarray:
            sums = np.bincount(query, values, len(lists))
            return np.divide(sums, over, out=np.zeros(len(lists)), where=np.asarray(over) > 0)

        return {
            self.main_measure: total(top * np.maximum(grades, 0) / np.log2(rank + 1), self._ideal),
            "MAP": total(relevant * found / rank, self._relevant),
            "MRR": total((relevant & (found == 1)) / rank),
            f"P@{self.cutoff}": total(relevant & top, self.cutoff),
            f"R@{self.cutoff}": total(relevant & top, self._relevant),
            **({f"R@{depth}": total(relevant, self._relevant)} if depth > self.cutoff else {}),
        }


def _dcg(grades: list[int]) -> float:
    return float(np.sum(np.maximum(grades, 0) / np.log2(np.arange(len(grades)) + 2)))
