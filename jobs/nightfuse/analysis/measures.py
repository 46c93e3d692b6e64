"""The measures, as trec_eval defines them, for each judged query. A query without a ranking scores 0."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from operator import itemgetter

import numpy as np

from nightfuse.analysis import paired
from nightfuse.analysis.paired import Verdict
from nightfuse.analysis.qrels import Qrels, is_model_labelled, read
from nightfuse.arrays import offsets_of, owners, positions
from nightfuse.config.project import Judgements
from nightfuse.config.ranking import Fusion
from nightfuse.errors import NightfuseError
from nightfuse.fusion.chunks import document_of

Rankings = Mapping[str, Sequence[str]]


@dataclass
class Judge:
    qrels: Qrels
    cutoff: int
    threshold: int
    ignore_own_id: bool = False
    model_labelled: bool = False
    unit: Callable[[str], str] | None = None
    """Gives a hit's document, where documents are judged. One counts once, at its best chunk."""

    def __post_init__(self) -> None:
        self.queries, self.main = sorted(self.qrels), f"nDCG@{self.cutoff}"
        judged = [sorted(self.qrels[query].values(), reverse=True) for query in self.queries]
        self._ideal = np.array([_dcg(grades[: self.cutoff]) for grades in judged])
        self._relevant = np.array([sum(grade >= self.threshold for grade in grades) for grades in judged])
        if not self._relevant.any():
            raise NightfuseError(f"No judgement has a grade of {self.threshold} or more. Lower the threshold.")

    @classmethod
    def of(cls, settings: Judgements) -> "Judge":
        graded, is_models = read(settings.qrels), is_model_labelled(settings.qrels)
        return cls(graded, settings.cutoff, settings.threshold, settings.ignore_own_id, is_models)

    @classmethod
    def if_any(cls, settings: Judgements | None) -> "Judge | None":
        """For a page, which does without judgements that cannot be read."""
        with suppress(NightfuseError, OSError):
            return cls.of(settings) if settings else None
        return None

    def compare(self, ours: np.ndarray, theirs: np.ndarray, against: str) -> Verdict:
        return paired.compare(ours, theirs, self.queries, against, self.main, self.model_labelled)

    def fitted(self, hits: set[str], fusion: Fusion) -> "Judge":
        """A judge of documents if the fusion gives those, or if the judgements name those of these hits."""
        if not fusion.document or self.unit:
            return self
        pattern, judged = fusion.document, {doc for grades in self.qrels.values() for doc in grades}
        documents = {document_of(hit, pattern) for hit in hits}
        if not fusion.merge_chunks and judged.isdisjoint(documents - hits):
            return self

        @cache
        def unit(name: str) -> str:
            return name if name in documents else document_of(name, pattern)

        qrels = {
            query: {unit(doc): grade for doc, grade in sorted(grades.items(), key=itemgetter(1))}
            for query, grades in self.qrels.items()
        }
        return replace(self, qrels=qrels, unit=unit)

    def units(self, query: str, ranking: Sequence[str]) -> Sequence[str]:
        """What is measured of a query's ranking."""
        ranking = list(dict.fromkeys(map(self.unit, ranking))) if self.unit else ranking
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
        query, rank = owners(lengths), positions(lengths)
        top, relevant = rank <= self.cutoff, grades >= self.threshold
        so_far = offsets_of(relevant)
        found = so_far[1:] - so_far[offsets_of(lengths)[:-1]][query]

        def total(values: np.ndarray, over: np.ndarray | int = 1) -> np.ndarray:
            sums = np.bincount(query, values, len(lists))
            return np.divide(sums, over, out=np.zeros(len(lists)), where=np.asarray(over) > 0)

        return {
            self.main: total(top * np.maximum(grades, 0) / np.log2(rank + 1), self._ideal),
            "MAP": total(relevant * found / rank, self._relevant),
            "MRR": total((relevant & (found == 1)) / rank),
            f"P@{self.cutoff}": total(relevant & top, self.cutoff),
            f"R@{self.cutoff}": total(relevant & top, self._relevant),
            **({f"R@{depth}": total(relevant, self._relevant)} if depth > self.cutoff else {}),
        }


def _dcg(grades: list[int]) -> float:
    return float(np.sum(np.maximum(grades, 0) / np.log2(np.arange(len(grades)) + 2)))
