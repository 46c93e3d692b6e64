"""How two releases differ: their settings, their inputs and their rankings."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from heapq import nsmallest
from math import fsum
from typing import Any, NamedTuple

import pyarrow.compute as pc

from nightfuse.analysis import evaluate
from nightfuse.analysis.measures import Judge, Rankings
from nightfuse.analysis.paired import Verdict
from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.lists.buckets import bucket_of
from nightfuse.release import identity
from nightfuse.store import table_files
from nightfuse.store.lookup import FileRankings
from nightfuse.store.manifest import Draft
from nightfuse.store.store import Store

TOP = 10
_ROWS_TO_COMPARE_WHOLE, _ROW_GROUPS = 2_000_000, 5


class Side(NamedTuple):
    store: Store
    release: Draft


@dataclass(frozen=True)
class Moved:
    query_id: str
    churn: float
    """The share of the top 10 that is new."""
    displacement: int
    """How many places its documents moved in all. Outside the top 10 counts as 11th."""


@dataclass(frozen=True)
class Churn:
    common_queries: int
    queries_added: int
    queries_removed: int
    queries_changed: int
    mean_churn: float | None
    new_top_hit: int
    moved_most: list[Moved]
    added: list[str]
    removed: list[str]
    """The first few."""
    is_sample: bool = False


def settings_of(release: Draft) -> dict[str, Any]:
    found = {f"fusion.{name}": value for name, value in release.fusion.model_dump().items()}
    if release.rerank:
        found |= {f"rerank.{name}": getattr(release.rerank, name) for name in ("method", "model", "top_n", "keep")}
    for name, member in release.models.items():
        settings = member.vote.model_dump() | (identity.reading_of(member.lists.reading) if member.lists else {})
        found |= {f"{name}.{setting}": value for setting, value in settings.items()}
    return found


def inputs_of(release: Draft) -> dict[str, Any]:
    kept = {"questions": release.questions, "corpus": release.corpus}
    texts = {f"texts: {name}": f"fingerprint {one.content[:8]}" for name, one in kept.items() if one}
    return texts | {
        name: "absent"
        if member.lists is None
        else f"files: {member.lists.inputs.files:,}, hits: {member.lists.summary.rows_kept:,}, "
        f"fingerprint: {(member.lists.content or member.lists.inputs.fingerprint)[:8]}"
        for name, member in release.models.items()
    }


def changed(old: dict[str, Any], new: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {name: (old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)}


def quality(old: Side, new: Side, judge: Judge) -> Verdict:
    """Of the rows as they were published."""
    before, after = (evaluate.of_rows(*side, judge) for side in (old, new))
    if not (before.any() or after.any()):
        raise NightfuseError("No hit of either release is relevant by these judgements. Do they use the same ids?")
    return judge.compare(after, before, "the old one")


def churn(old: Side, new: Side) -> Churn:
    """Compare the top 10s of all queries, a bucket at a time."""
    buckets = max(len(old.release.files), len(new.release.files))
    return churn_of((_tops(*old, bucket, buckets), _tops(*new, bucket, buckets)) for bucket in range(buckets))


def quick_churn(store: Store, old: Draft, new: Draft) -> Churn | None:
    """The same as `churn`, but on a large night from a sample. None if either is damaged."""
    with suppress(DamagedError):
        if max(old.rows, new.rows) <= _ROWS_TO_COMPARE_WHOLE:
            return churn(Side(store, old), Side(store, new))
        both = [FileRankings(store, release) for release in (old, new)]
        sample = [query for each in both for query in each.sample(_ROW_GROUPS)]
        before, after = (
            {query: rows["doc_id"][:TOP].to_pylist() for query, rows in each.get(sample).items()} for each in both
        )
        return replace(churn_of([(before, after)]), is_sample=True)
    return None


def churn_of(parts: Iterable[tuple[Rankings, Rankings]]) -> Churn:
    common = added = removed = differing = new_first = 0
    total = 0.0
    most: list[Moved] = []
    came, went = list[str](), list[str]()
    for before, after in parts:
        came, went = (
            nsmallest(TOP, [*came, *after.keys() - before.keys()]),
            nsmallest(TOP, [*went, *before.keys() - after.keys()]),
        )
        both = before.keys() & after.keys()
        common, added, removed = common + len(both), added + len(after) - len(both), removed + len(before) - len(both)
        moved = [
            _moved(query, before[query], after[query]) for query in both if before[query][:TOP] != after[query][:TOP]
        ]
        differing += len(moved)
        total += fsum(query.churn for query in moved)
        new_first += sum(before[query][0] != after[query][0] for query in both)
        most = nsmallest(TOP, most + moved, key=lambda query: (-query.displacement, query.query_id))
    return Churn(common, added, removed, differing, total / common if common else None, new_first, most, came, went)


def _moved(query_id: str, before: Sequence[str], after: Sequence[str]) -> Moved:
    was, now = ({doc: place for place, doc in enumerate(docs[:TOP])} for docs in (before, after))
    places = sum(abs(was.get(doc, TOP) - now.get(doc, TOP)) for doc in was | now)
    return Moved(query_id, len(now.keys() - was.keys()) / len(now), places)


def _tops(store: Store, release: Draft, bucket: int, buckets: int) -> Rankings:
    tops: dict[str, list[str]] = {}
    for rows in table_files.read(store, release.files[bucket % len(release.files)], ["query_id", "doc_id", "rank"]):
        top = rows.filter(pc.less_equal(rows["rank"], TOP))
        if buckets > len(release.files):
            top = top.filter(bucket_of(top["query_id"], buckets) == bucket)
        for query_id, doc_id in zip(top["query_id"].to_pylist(), top["doc_id"].to_pylist(), strict=True):
            tops.setdefault(query_id, []).append(doc_id)
    return tops
