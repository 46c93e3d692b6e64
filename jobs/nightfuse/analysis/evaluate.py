"""Each model and the fusion over the same judged queries, and the verdict."""

from collections.abc import Iterable

import numpy as np

from nightfuse.analysis import paired
from nightfuse.analysis.measures import Judge, Rankings
from nightfuse.analysis.paired import Verdict
from nightfuse.analysis.query_lists import QueryLists
from nightfuse.errors import NightfuseError
from nightfuse.store.lookup import FileRankings
from nightfuse.store.manifest import Draft
from nightfuse.store.records import Record
from nightfuse.store.store import Store

FUSED, RERANKED = "fused", "fused+rerank"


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

    @property
    def published(self) -> float:
        return self.systems[RERANKED if self.rerank else FUSED][self.verdict.measure]

    @property
    def findings(self) -> list[str]:
        found = [self.verdict.sentence("Fusion")]
        if self.rerank:
            hurts = "Reranking hurts. " if self.rerank.verdict == "worse" else ""
            found.append(hurts + self.rerank.sentence("Reranking"))
        if self.unmatched:
            found.append(
                f"No hit of {' or '.join(self.unmatched)} is a judged document. Do the ids match the judgements'?"
            )
        if idle := [name for name, verdict in self.leave_one_out.items() if verdict.difference <= 0]:
            found.append(f"Adds nothing: {', '.join(idle)}. Left out one at a time, the fusion is no worse.")
        return found


def require_overlap(query_lists: QueryLists, judge: Judge) -> list[str]:
    """Ids that do not match would give zeros that look like a result. Returns such models, unless all are."""
    unmatched = [
        model
        for model in query_lists.lists
        if not any(
            doc in judge.qrels[query] for query, docs in query_lists.alone(model).items() for doc in judge.units(docs)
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


def evaluate(query_lists: QueryLists, judge: Judge, reranked: Rankings | None = None) -> Evaluation:
    judge = query_lists.judged_by(judge)
    unmatched = require_overlap(query_lists, judge)
    depth, main = query_lists.fusion.top_k, judge.main
    rankings = {model: query_lists.alone(model) for model in query_lists.lists} | {
        FUSED: query_lists.fused(query_lists.votes, query_lists.fusion)
    }
    rankings |= {} if reranked is None else {RERANKED: reranked}
    measured = {name: judge.measure(system, depth) for name, system in rankings.items()}

    def compare(ours: str, theirs: np.ndarray, against: str) -> Verdict:
        return paired.compare(measured[ours][main], theirs, judge.queries, against, main)

    best = max(query_lists.lists, key=lambda model: measured[model][main].mean())
    voters = [model for model in query_lists.lists if query_lists.votes[model].weight]
    without = {}
    for model in voters if len(voters) > 1 else []:
        votes = {**query_lists.votes, model: query_lists.votes[model].model_copy(update={"weight": 0.0})}
        without[model] = compare(
            FUSED, judge.measure(query_lists.fused(votes, query_lists.fusion), depth)[main], f"without {model}"
        )
    return Evaluation(
        judged_queries=len(judge.queries),
        unanswered={name: sum(not system.get(query) for query in judge.queries) for name, system in rankings.items()},
        systems={
            name: {measure: values.mean() for measure, values in system.items()} for name, system in measured.items()
        },
        verdict=compare(FUSED, measured[best][main], f"the best single model, {best}"),
        leave_one_out=without,
        unmatched=unmatched,
        rerank=None if reranked is None else compare(RERANKED, measured[FUSED][main], "the fused order"),
    )


def published(store: Store, release: Draft, judge: Judge) -> Rankings:
    return {
        query: rows["doc_id"].to_pylist() for query, rows in FileRankings(store, release).get(judge.queries).items()
    }


def of_rows(store: Store, release: Draft, judge: Judge) -> float:
    """The main measure, without the release's lists."""
    rankings = published(store, release, judge)
    judge = judge.fitted(set().union(*rankings.values()), release.fusion.settings)
    return judge.measure(rankings, judge.cutoff)[judge.main].mean()


def of_release(store: Store, release: Draft, judge: Judge, idle: Iterable[str] = ()) -> Evaluation:
    reranked = published(store, release, judge) if release.rerank else None
    return evaluate(QueryLists.of_release(store, release, judge.queries, idle), judge, reranked)
