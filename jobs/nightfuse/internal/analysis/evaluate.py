"""Each model and the fusion over the same judged queries, and the verdict."""

from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field

from nightfuse.errors import NightfuseError
from nightfuse.internal.analysis.measures import Evaluator, Rankings
from nightfuse.internal.analysis.query_lists import QueryLists
from nightfuse.internal.analysis.significance import PairedComparison
from nightfuse.internal.store.lookup import FileRankings
from nightfuse.internal.store.manifest import Draft
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.block_filter import NOTHING_BLOCKED, BlockFilter

FUSED_SYSTEM, RERANKED_SYSTEM = "fused", "fused+rerank"


class RerankedRankings(NamedTuple):
    rankings: Rankings
    keep: int | None
    blocked: BlockFilter


class Evaluation(Record):
    judged_queries: int
    unanswered: dict[str, int]
    systems: dict[str, dict[str, float]]
    verdict: PairedComparison
    """The fusion against the best single model."""
    leave_one_out: dict[str, PairedComparison]
    """For each model, the fusion against the fusion without it."""
    rerank: PairedComparison | None = None
    """The reranked order against the fused one."""
    unmatched: list[str] = []
    """The models of which no hit is a judged document."""
    would_add: dict[str, PairedComparison] = {}
    """For each model of weight 0, the fusion with it, at the others' mean weight, against the fusion."""
    judged_share: dict[str, float] = {}
    """Of each system's hits down to the cutoff."""
    model_labelled: bool = False
    short: int | None = None
    """The published lists' length, if that is less than the cutoff."""
    per_query: dict[str, dict[str, dict[str, float]]] = Field(default={}, exclude=True, repr=False)
    """By system, measure and query."""

    @property
    def published_score(self) -> float:
        return self.systems[RERANKED_SYSTEM if self.rerank else FUSED_SYSTEM][self.verdict.measure]

    @property
    def per_query_rows(self) -> pa.RecordBatch:
        """A row for each system and query."""
        return pa.RecordBatch.from_pylist(
            [
                {"query_id": query, "system": name}
                | {measure: values[query] for measure, values in measures.items()}
                | {"model_labelled": self.model_labelled}
                for name, measures in self.per_query.items()
                for query in measures[self.verdict.measure]
            ]
        )

    @property
    def findings(self) -> list[str]:
        found = [self.verdict.sentence("Fusion")]
        if self.rerank:
            hurts = "Reranking hurts. " if self.rerank.verdict == "worse" else ""
            found.append(hurts + self.rerank.sentence("Reranking"))
        if self.short:
            found.append(f"Lists end at {self.short} hits, which lowers their {self.verdict.measure}.")
        if self.unmatched:
            found.append(
                f"No hit of {' or '.join(self.unmatched)} is a judged document. Do the ids match the judgements'?"
            )
        if idle := [name for name, verdict in self.leave_one_out.items() if verdict.difference <= 0]:
            found.append(f"Adds nothing: {', '.join(idle)}. Left out one at a time, the fusion is no worse.")
        return found + [verdict.sentence(f"The fusion with {name}") for name, verdict in self.would_add.items()]


def require_overlap(query_lists: QueryLists, judge: Evaluator) -> list[str]:
    """Ids that do not match would give zeros that look like a result. Returns such models, unless all are."""
    unmatched = [
        model
        for model in query_lists.lists
        if not any(
            doc in judge.qrels[query]
            for query, docs in query_lists.alone(model).items()
            for doc in judge.units(query, docs)
        )
    ]
    if len(unmatched) < len(query_lists.lists):
        return unmatched
    query = judge.queries[0]
    what = (
        "No hit is a judged document"
        if any(map(len, query_lists.lists.values()))
        else "No judged query is in the dumps"
    )
    raise NightfuseError(
        f"{what}. Do the judgements use the same ids? They have {query!r} with {next(iter(judge.qrels[query]))!r}."
    )


def evaluate_lists(query_lists: QueryLists, judge: Evaluator, reranking: RerankedRankings | None = None) -> Evaluation:
    reranked, keep, blocked = reranking or (None, None, NOTHING_BLOCKED)
    judge = query_lists.adapt_evaluator(judge)
    unmatched = require_overlap(query_lists, judge)
    depth, main = query_lists.fusion.top_k, judge.main_measure
    rankings = {model: query_lists.alone(model) for model in query_lists.lists} | {
        FUSED_SYSTEM: query_lists.fused(query_lists.weightings, query_lists.fusion)
    }
    rankings |= {} if reranked is None else {RERANKED_SYSTEM: reranked}
    measured = {name: judge.measure(system, depth) for name, system in rankings.items()}

    def compare(ours: str, theirs: np.ndarray, against: str) -> PairedComparison:
        return judge.compare(measured[ours][main], theirs, against)

    def weighted(model: str, weight: float) -> np.ndarray:
        weightings = {
            **query_lists.weightings,
            model: query_lists.weightings[model].model_copy(update={"weight": weight}),
        }
        return judge.measure(query_lists.fused(weightings, query_lists.fusion), depth)[main]

    fused_lists = [model for model in query_lists.lists if query_lists.weightings[model].weight]
    best = max(fused_lists, key=lambda model: measured[model][main].mean())
    without = {
        model: compare(FUSED_SYSTEM, weighted(model, 0), f"without {model}")
        for model in fused_lists
        if len(fused_lists) > 1
    }
    usual = fmean(query_lists.weightings[model].weight for model in fused_lists)
    would_add = {
        model: judge.compare(weighted(model, usual), measured[FUSED_SYSTEM][main], "without it")
        for model, summary in query_lists.summaries.items()
        if model not in fused_lists and (summary.has_all_scores or not query_lists.fusion.method_info.needs_scores)
    }
    unranked = {
        query: blocked.keep_allowed(rankings[FUSED_SYSTEM].get(query, ()))[: len(docs)]
        for query, docs in (reranked or {}).items()
    }
    against = f"the first {keep} of the fused order" if keep and keep < judge.cutoff else "the fused order"
    return Evaluation(
        judged_queries=len(judge.queries),
        unanswered={name: sum(not system.get(query) for query in judge.queries) for name, system in rankings.items()},
        systems={
            name: {measure: values.mean() for measure, values in system.items()} for name, system in measured.items()
        },
        verdict=compare(FUSED_SYSTEM, measured[best][main], f"the best single model, {best}"),
        leave_one_out=without,
        unmatched=unmatched,
        would_add=would_add,
        judged_share={name: judge.judged_share(system) for name, system in rankings.items()},
        model_labelled=judge.model_labelled,
        per_query={
            name: {
                measure: dict(zip(judge.queries, values.tolist(), strict=True)) for measure, values in system.items()
            }
            for name, system in measured.items()
        },
        rerank=None if reranked is None else compare(RERANKED_SYSTEM, judge.measure(unranked, depth)[main], against),
        short=short if (short := min(depth, keep or depth)) < judge.cutoff else None,
    )


def published(store: Store, release: Draft, judge: Evaluator) -> Rankings:
    return {
        query: rows["doc_id"].to_pylist() for query, rows in FileRankings(store, release).get(judge.queries).items()
    }


def read_reranked_rankings(store: Store, release: Draft, judge: Evaluator) -> RerankedRankings | None:
    if not release.rerank:
        return None
    blocked = Snapshot(store).block_list.filter_for(release)
    return RerankedRankings(published(store, release, judge), release.rerank.keep, blocked)


def measure_published_rankings(store: Store, release: Draft, judge: Evaluator) -> np.ndarray:
    """Each query's main measure, without the release's lists."""
    rankings = published(store, release, judge)
    judge = judge.fitted(set().union(*rankings.values()), release.fusion.settings)
    return judge.measure(rankings, judge.cutoff)[judge.main_measure]


def evaluate_release(store: Store, release: Draft, judge: Evaluator, idle: Iterable[str] = ()) -> Evaluation:
    lists = QueryLists.from_release(store, release, judge.queries, idle)
    return evaluate_lists(lists, judge, read_reranked_rankings(store, release, judge))
