"""Some queries' lists from every model, ready to be fused in any way."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.analysis.measures import Judge, Rankings
from nightfuse.config.ranking import Fusion, Vote, require_known
from nightfuse.errors import NightfuseError, about
from nightfuse.fusion import kernel
from nightfuse.fusion.blocked import NOTHING, Blocked
from nightfuse.lists.packed import lengths_of
from nightfuse.store import lookup
from nightfuse.store.lists import Compacted, DumpSummary, with_distances
from nightfuse.store.manifest import Draft
from nightfuse.store.store import Store


@dataclass(frozen=True)
class QueryLists:
    lists: dict[str, pa.RecordBatch]
    summaries: dict[str, DumpSummary]
    votes: Mapping[str, Vote]
    fusion: Fusion

    @classmethod
    def of(
        cls,
        store: Store,
        lists: Mapping[str, Compacted],
        votes: Mapping[str, Vote],
        fusion: Fusion,
        query_ids: list[str],
    ) -> "QueryLists":
        found = {name: lookup.lists_for(store, compacted, query_ids) for name, compacted in lists.items()}
        return cls(found, {name: compacted.summary for name, compacted in lists.items()}, votes, fusion)

    @classmethod
    def of_release(
        cls, store: Store, release: Draft, query_ids: Iterable[str], idle: Iterable[str] = ()
    ) -> "QueryLists":
        """A model of weight 0 is no part of a release. It may have come later, or as `idle` been added since."""
        votes = release.votes | {name: Vote(weight=0) for name in idle if name not in release.models}
        known = {name: member.lists for name, member in release.models.items() if member.lists}
        for name in (name for name, vote in votes.items() if not vote.weight and name not in known):
            if late := store.lists_of(release.night, name):
                known[name] = late[0]
        known = {name: known[name] for name in votes if name in known}
        return cls.of(store, known, votes, release.fusion.settings, list(query_ids))

    def changed(self, fusion: Mapping[str, Any], weights: Mapping[str, Any], depths: Mapping[str, Any]) -> "QueryLists":
        """The same lists under other settings."""
        settings, votes = self.fusion.changed(fusion), {}
        require_known(weights, self.votes, "weight")
        require_known(depths, self.votes, "depth")
        for name, vote in self.votes.items():
            own = vote.normalize if settings.traits.needs_scores and "normalize" not in fusion else None
            given = {"weight": weights.get(name, vote.weight), "depth": depths.get(name, vote.depth), "normalize": own}
            votes[name] = Vote.checked(given, name)
            if votes[name].weight and name in self.summaries:
                with about(name):
                    self.summaries[name].require_fit_for(settings)
        if not any(votes[name].weight for name in self.lists):
            raise NightfuseError("There is nothing to fuse: at least one model needs a weight above 0.")
        return replace(self, votes=votes, fusion=settings)

    def only(self, query_ids: list[str]) -> "QueryLists":
        wanted = pa.array(query_ids, pa.string())
        lists = {name: each.filter(pc.is_in(each["query_id"], wanted)) for name, each in self.lists.items()}
        return replace(self, lists=lists)

    def rows(self, votes: Mapping[str, Vote], fusion: Fusion, blocked: Blocked = NOTHING) -> pa.Table:
        batches = kernel.fuse(self.lists, votes, fusion, with_distances(self.summaries), blocked=blocked)
        return pa.Table.from_batches(batches, kernel.schema(fusion))

    def fused(self, votes: Mapping[str, Vote], fusion: Fusion) -> Rankings:
        rows = self.rows(votes, fusion.model_copy(update={"score_details": False}))
        rankings: dict[str, list[str]] = {}
        for query_id, doc_id in zip(rows["query_id"].to_pylist(), rows["doc_id"].to_pylist(), strict=True):
            rankings.setdefault(query_id, []).append(doc_id)
        return rankings

    def down_to_the_longest(self, least: int) -> "QueryLists":
        """For files, which have no `top_k`."""
        longest = max(int(lengths_of(lists).max(initial=least)) for lists in self.lists.values())
        return replace(self, fusion=self.fusion.model_copy(update={"top_k": longest}))

    def judged_by(self, judge: Judge) -> Judge:
        hits = (lists["doc_ids"].flatten().unique().to_pylist() for lists in self.lists.values())
        return judge.fitted(set().union(*hits), self.fusion) if self.fusion.document else judge

    def alone(self, model: str) -> Rankings:
        model_lists = self.lists[model]
        return dict(zip(model_lists["query_id"].to_pylist(), model_lists["doc_ids"].to_pylist(), strict=True))
