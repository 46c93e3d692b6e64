"""Each model and the fusion over the same judged queries, and the verdict."""

from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field

from nightfuse.analysis.measures import Judge, Rankings
from nightfuse.analysis.paired import Verdict
from nightfuse.analysis.query_lists import QueryLists
from nightfuse.errors import NightfuseError
from nightfuse.fusion.blocked import NOTHING, Blocked
from nightfuse.store.lookup import FileRankings
from nightfuse.store.manifest import Draft
from nightfuse.store.records import Record
from nightfuse.store.store import Store
from nightfuse.store.table import Snapshot

FUSED, RERANKED = "fused", "fused+rerank"


class Reranking(NamedTuple):
    rankings: Rankings
    keep: int | None
    blocked: Blocked


class Evaluation(Record):
    judged_queries: int
    unanswered: dict[str, int]
    systems: dict[str, dict[str, float]]
    verdict: Verdict
    """The fusion against the best single model."""
    leave_one_out: dict[str, Verdict]
    """For each model, the fusion against the fusion without it."""
    rerank: Verdict | None = None
    """The reranked order against the fused one."""
    unmatched: list[str] = []
    """The models of which no hit is a judged document."""
    would_add: dict[str, Verdict] = {}
    """For each model of weight 0, the fusion with it, at the others' mean weight, against the fusion."""
    judged_share: dict[str, float] = {}
    """Of each system's hits down to the cutoff."""
    model_labelled: bool = False
    short: int | None = None
    """The published lists' length, if that is less than the cutoff."""
    per_query: dict[str, dict[str, dict[str, float]]] = Field(default={}, exclude=True, repr=False)
    """By system, measure and query."""

    @property
    def published(self) -> float:
        return self.systems[RERANKED if self.rerank else FUSED][self.verdict.measure]

    @property
    def query_rows(self) -> pa.RecordBatch:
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


def require_overlap(query_lists: QueryLists, judge: Judge) -> list[str]:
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


def evaluate(query_lists: QueryLists, judge: Judge, reranking: Reranking | None = None) -> Evaluation:
    reranked, keep, blocked = reranking or (None, None, NOTHING)
    judge = query_lists.judged_by(judge)
    unmatched = require_overlap(query_lists, judge)
    depth, main = query_lists.fusion.top_k, judge.main
    rankings = {model: query_lists.alone(model) for model in query_lists.lists} | {
        FUSED: query_lists.fused(query_lists.votes, query_lists.fusion)
    }
    rankings |= {} if reranked is None else {RERANKED: reranked}
    measured = {name: judge.measure(system, depth) for name, system in rankings.items()}

    def compare(ours: str, theirs: np.ndarray, against: str) -> Verdict:
        return judge.compare(measured[ours][main], theirs, against)

    def weighted(model: str, weight: float) -> np.ndarray:
        votes = {**query_lists.votes, model: query_lists.votes[model].model_copy(update={"weight": weight})}
        return judge.measure(query_lists.fused(votes, query_lists.fusion), depth)[main]

    voters = [model for model in query_lists.lists if query_lists.votes[model].weight]
    best = max(voters, key=lambda model: measured[model][main].mean())
    without = {model: compare(FUSED, weighted(model, 0), f"without {model}") for model in voters if len(voters) > 1}
    usual = fmean(query_lists.votes[model].weight for model in voters)
    would_add = {
        model: judge.compare(weighted(model, usual), measured[FUSED][main], "without it")
        for model, summary in query_lists.summaries.items()
        if model not in voters and (summary.has_all_scores or not query_lists.fusion.traits.needs_scores)
    }
    unranked = {
        query: [doc for doc in rankings[FUSED].get(query, ()) if doc not in blocked][: len(docs)]
        for query, docs in (reranked or {}).items()
    }
    against = f"the first {keep} of the fused order" if keep and keep < judge.cutoff else "the fused order"
    return Evaluation(
        judged_queries=len(judge.queries),
        unanswered={name: sum(not system.get(query) for query in judge.queries) for name, system in rankings.items()},
        systems={
            name: {measure: values.mean() for measure, values in system.items()} for name, system in measured.items()
        },
        verdict=compare(FUSED, measured[best][main], f"the best single model, {best}"),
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
        rerank=None if reranked is None else compare(RERANKED, judge.measure(unranked, depth)[main], against),
        short=short if (short := min(depth, keep or depth)) < judge.cutoff else None,
    )


def published(store: Store, release: Draft, judge: Judge) -> Rankings:
    return {
        query: rows["doc_id"].to_pylist() for query, rows in FileRankings(store, release).get(judge.queries).items()
    }


def reranking_of(store: Store, release: Draft, judge: Judge) -> Reranking | None:
    if not release.rerank:
        return None
    blocked = Snapshot(store).blocks.blocked(release.fusion.document)
    return Reranking(published(store, release, judge), release.rerank.keep, blocked)


def of_rows(store: Store, release: Draft, judge: Judge) -> np.ndarray:
    """Each query's main measure, without the release's lists."""
    rankings = published(store, release, judge)
    judge = judge.fitted(set().union(*rankings.values()), release.fusion.settings)
    return judge.measure(rankings, judge.cutoff)[judge.main]


def of_release(store: Store, release: Draft, judge: Judge, idle: Iterable[str] = ()) -> Evaluation:
    lists = QueryLists.of_release(store, release, judge.queries, idle)
    return evaluate(lists, judge, reranking_of(store, release, judge))
