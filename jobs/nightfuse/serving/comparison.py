"""How two releases differ: their settings, their inputs and their rankings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.fusion.buckets import bucket_of
from nightfuse.store import data
from nightfuse.store.manifest import Manifest

TOP = 10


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


def settings_of(release: Manifest) -> dict[str, Any]:
    found = {f"fusion.{name}": value for name, value in release.fusion.model_dump().items()}
    for name, member in release.models.items():
        own = member.vote.model_dump() | (
            member.lists.reading.model_dump(exclude_defaults=True) if member.lists else {}
        )
        found |= {f"{name}.{setting}": value for setting, value in own.items()}
    return found


def inputs_of(release: Manifest) -> dict[str, Any]:
    return {
        name: "absent"
        if member.lists is None
        else f"{member.lists.inputs.files:,} files, {member.lists.summary.rows_kept:,} hits, "
        f"fingerprint {member.lists.inputs.fingerprint[:8]}"
        for name, member in release.models.items()
    }


def changed(old: dict[str, Any], new: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {name: (old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)}


def churn(store: str, old: Manifest, new: Manifest, most_buckets: int | None = None) -> Churn:
    """Compare the top 10s a bucket at a time. With `most_buckets`, only so many: a fair sample of the queries."""
    buckets = max(len(old.files), len(new.files))
    counts, total, moved = np.zeros(5, np.int64), 0.0, []
    for bucket in range(min(buckets, most_buckets or buckets)):
        before, after = (_top(store, release, bucket, buckets) for release in (old, new))
        both = before.join(after, ["query_id", "doc_id"], join_type="full outer", left_suffix="0", right_suffix="1")
        was, now = (both[name].fill_null(TOP + 1).to_numpy() for name in ("rank0", "rank1"))
        marks = {
            "was": was <= TOP,
            "now": now <= TOP,
            "new": was > TOP,
            "moves": abs(was - now),
            "first": (now == 1) & (was != 1),
        }
        sums = (
            pa.table({"query_id": both["query_id"], **marks})
            .group_by("query_id")
            .aggregate([(m, "sum") for m in marks])
        )
        had, has, new_hits, moves, first = (sums[f"{mark}_sum"].to_numpy().astype(np.int64) for mark in marks)
        common = (had > 0) & (has > 0)
        shares = new_hits / np.maximum(has, 1)
        counts += [flags.sum() for flags in (common, had == 0, has == 0, common & (moves > 0), common & (first > 0))]
        total += shares[common].sum()
        rows = pa.table({"query_id": sums["query_id"], "churn": shares, "displacement": moves}).filter(
            common & (moves > 0)
        )
        moved += [
            Moved(**row)
            for row in rows.sort_by([("displacement", "descending"), ("query_id", "ascending")])[:TOP].to_pylist()
        ]
    shared, added, removed, differing, new_first = counts.tolist()
    moved.sort(key=lambda query: (-query.displacement, query.query_id))
    return Churn(shared, added, removed, differing, total / shared if shared else None, new_first, moved[:TOP])


def _top(store: str, release: Manifest, bucket: int, buckets: int) -> pa.Table:
    path = release.files[bucket % len(release.files)].path
    tops = [
        rows.filter(pc.less_equal(rows["rank"], TOP)) for rows in data.read(store, path, ["query_id", "doc_id", "rank"])
    ]
    if len(release.files) < buckets:
        tops = [rows.filter(bucket_of(rows["query_id"], buckets) == bucket) for rows in tops]
    return pa.Table.from_batches(tops, pa.schema([data.SCHEMA.field(name) for name in ("query_id", "doc_id", "rank")]))
