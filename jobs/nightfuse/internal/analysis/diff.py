"""How two releases differ: their settings, their inputs and their rankings."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from heapq import nsmallest
from math import fsum
from typing import Any, NamedTuple

import pyarrow.compute as pc

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.analysis import evaluate
from nightfuse.internal.analysis.measures import Evaluator, Rankings
from nightfuse.internal.analysis.significance import PairedComparison
from nightfuse.internal.lists.buckets import compute_buckets
from nightfuse.internal.release import identity
from nightfuse.internal.store import table_files
from nightfuse.internal.store.lookup import FileRankings
from nightfuse.internal.store.manifest import Draft
from nightfuse.internal.store.store import Store

TOP_DEPTH = 10
_ROWS_TO_COMPARE_WHOLE, _ROW_GROUPS = 2_000_000, 5


class ReleaseInStore(NamedTuple):
    store: Store
    release: Draft


@dataclass(frozen=True)
class QueryChurn:
    query_id: str
    churn: float
    """The share of the top 10 that is new."""
    displacement: int
    """How many places its documents moved in all. Outside the top 10 counts as 11th."""


@dataclass(frozen=True)
class RankingChurn:
    common_queries: int
    queries_added: int
    queries_removed: int
    queries_changed: int
    mean_churn: float | None
    new_top_hit: int
    moved_most: list[QueryChurn]
    added: list[str]
    removed: list[str]
    """The first few."""
    is_sample: bool = False


def describe_settings(release: Draft) -> dict[str, Any]:
    found = {f"fusion.{name}": value for name, value in release.fusion.model_dump().items()}
    if release.rerank:
        found |= {f"rerank.{name}": getattr(release.rerank, name) for name in ("method", "model", "top_n", "keep")}
    for name, member in release.models.items():
        settings = member.weighting.model_dump() | (
            identity.effective_read_options(member.lists.read_options) if member.lists else {}
        )
        found |= {f"{name}.{setting}": value for setting, value in settings.items()}
    return found


def describe_inputs(release: Draft) -> dict[str, Any]:
    kept = {"questions": release.questions, "corpus": release.corpus}
    texts = {f"texts: {name}": f"fingerprint {one.content[:8]}" for name, one in kept.items() if one}
    return texts | {
        name: "absent"
        if member.lists is None
        else f"files: {member.lists.inputs.files:,}, hits: {member.lists.summary.rows_kept:,}, "
        f"fingerprint: {(member.lists.content or member.lists.inputs.fingerprint)[:8]}"
        for name, member in release.models.items()
    }


def find_changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {name: (old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)}


def compare_quality(old: ReleaseInStore, new: ReleaseInStore, judge: Evaluator) -> PairedComparison:
    """Of the rows as they were published."""
    before, after = (evaluate.measure_published_rankings(*side, judge) for side in (old, new))
    if not (before.any() or after.any()):
        raise NightfuseError("No hit of either release is relevant by these judgements. Do they use the same ids?")
    return judge.compare(after, before, "the old one")


def measure_churn(old: ReleaseInStore, new: ReleaseInStore) -> RankingChurn:
    """Compare the top 10s of all queries, a bucket at a time."""
    buckets = max(len(old.release.files), len(new.release.files))
    return churn_of((_tops(*old, bucket, buckets), _tops(*new, bucket, buckets)) for bucket in range(buckets))


def estimate_churn(store: Store, old: Draft, new: Draft) -> RankingChurn | None:
    """The same as `churn`, but on a large night from a sample. None if either is damaged."""
    with suppress(DamagedError):
        if max(old.rows, new.rows) <= _ROWS_TO_COMPARE_WHOLE:
            return measure_churn(ReleaseInStore(store, old), ReleaseInStore(store, new))
        both = [FileRankings(store, release) for release in (old, new)]
        sample = [query for each in both for query in each.sample_query_ids(_ROW_GROUPS)]
        before, after = (
            {query: rows["doc_id"][:TOP_DEPTH].to_pylist() for query, rows in each.get(sample).items()} for each in both
        )
        return replace(churn_of([(before, after)]), is_sample=True)
    return None


def churn_of(parts: Iterable[tuple[Rankings, Rankings]]) -> RankingChurn:
    common = added = removed = differing = new_first = 0
    total = 0.0
    most: list[QueryChurn] = []
    came, went = list[str](), list[str]()
    for before, after in parts:
        came, went = (
            nsmallest(TOP_DEPTH, [*came, *after.keys() - before.keys()]),
            nsmallest(TOP_DEPTH, [*went, *before.keys() - after.keys()]),
        )
        both = before.keys() & after.keys()
        common, added, removed = common + len(both), added + len(after) - len(both), removed + len(before) - len(both)
        moved = [
            _moved(query, before[query], after[query])
            for query in both
            if before[query][:TOP_DEPTH] != after[query][:TOP_DEPTH]
        ]
        differing += len(moved)
        total += fsum(query.churn for query in moved)
        new_first += sum(before[query][0] != after[query][0] for query in both)
        most = nsmallest(TOP_DEPTH, most + moved, key=lambda query: (-query.displacement, query.query_id))
    return RankingChurn(
        common, added, removed, differing, total / common if common else None, new_first, most, came, went
    )


def _moved(query_id: str, before: Sequence[str], after: Sequence[str]) -> QueryChurn:
    was, now = ({doc: place for place, doc in enumerate(docs[:TOP_DEPTH])} for docs in (before, after))
    places = sum(abs(was.get(doc, TOP_DEPTH) - now.get(doc, TOP_DEPTH)) for doc in was | now)
    return QueryChurn(query_id, len(now.keys() - was.keys()) / len(now), places)


def _tops(store: Store, release: Draft, bucket: int, buckets: int) -> Rankings:
    tops: dict[str, list[str]] = {}
    for rows in table_files.read(store, release.files[bucket % len(release.files)], ["query_id", "doc_id", "rank"]):
        top = rows.filter(pc.less_equal(rows["rank"], TOP_DEPTH))
        if buckets > len(release.files):
            top = top.filter(compute_buckets(top["query_id"], buckets) == bucket)
        for query_id, doc_id in zip(top["query_id"].to_pylist(), top["doc_id"].to_pylist(), strict=True):
            tops.setdefault(query_id, []).append(doc_id)
    return tops
