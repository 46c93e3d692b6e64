"""Some queries' lists from every model, ready to be fused in any way."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import NightfuseError, errors_about
from nightfuse.internal.analysis.measures import Evaluator, Rankings
from nightfuse.internal.config.ranking import Fusion, Weighting, require_known_models
from nightfuse.internal.fusion import kernel
from nightfuse.internal.lists.packed import count_hits_per_list
from nightfuse.internal.store import lookup
from nightfuse.internal.store.lists import CompactionResult, DumpSummary, models_with_distances
from nightfuse.internal.store.manifest import Draft
from nightfuse.internal.store.store import Store


@dataclass(frozen=True)
class QueryLists:
    lists: dict[str, pa.RecordBatch]
    summaries: dict[str, DumpSummary]
    weightings: Mapping[str, Weighting]
    fusion: Fusion

    @classmethod
    def from_compacted(
        cls,
        store: Store,
        lists: Mapping[str, CompactionResult],
        weightings: Mapping[str, Weighting],
        fusion: Fusion,
        query_ids: list[str],
    ) -> "QueryLists":
        found = {name: lookup.read_lists_for(store, compacted, query_ids) for name, compacted in lists.items()}
        return cls(found, {name: compacted.summary for name, compacted in lists.items()}, weightings, fusion)

    @classmethod
    def from_release(
        cls, store: Store, release: Draft, query_ids: Iterable[str], idle: Iterable[str] = ()
    ) -> "QueryLists":
        """A model of weight 0 is no part of a release. It may have come later, or as `idle` been added since."""
        weightings = release.weightings | {name: Weighting(weight=0) for name in idle if name not in release.models}
        known = {name: member.lists for name, member in release.models.items() if member.lists}
        for name in (name for name, weighting in weightings.items() if not weighting.weight and name not in known):
            if late := store.load_compacted_lists(release.night, name):
                known[name] = late[0]
        known = {name: known[name] for name in weightings if name in known}
        return cls.from_compacted(store, known, weightings, release.fusion.settings, list(query_ids))

    def with_settings(
        self, fusion: Mapping[str, Any], weights: Mapping[str, Any], depths: Mapping[str, Any]
    ) -> "QueryLists":
        """The same lists under other settings."""
        settings, weightings = self.fusion.with_changes(fusion), {}
        require_known_models(weights, self.weightings, "weight")
        require_known_models(depths, self.weightings, "depth")
        for name, weighting in self.weightings.items():
            own = weighting.normalize if settings.method_info.needs_scores and "normalize" not in fusion else None
            given = {
                "weight": weights.get(name, weighting.weight),
                "depth": depths.get(name, weighting.depth),
                "normalize": own,
            }
            weightings[name] = Weighting.parse(given, name)
            if weightings[name].weight and name in self.summaries:
                with errors_about(name):
                    self.summaries[name].require_usable_for(settings)
        if not any(weightings[name].weight for name in self.lists):
            raise NightfuseError("There is nothing to fuse: at least one model needs a weight above 0.")
        return replace(self, weightings=weightings, fusion=settings)

    def select_queries(self, query_ids: list[str]) -> "QueryLists":
        wanted = pa.array(query_ids, pa.string())
        lists = {name: each.filter(pc.is_in(each["query_id"], wanted)) for name, each in self.lists.items()}
        return replace(self, lists=lists)

    def fuse_rows(
        self, weightings: Mapping[str, Weighting], fusion: Fusion, exclude: kernel.IdFilter | None = None
    ) -> pa.Table:
        batches = kernel.fuse(self.lists, weightings, fusion, models_with_distances(self.summaries), exclude=exclude)
        return pa.Table.from_batches(batches, kernel.build_ranking_schema(fusion))

    def fused(self, weightings: Mapping[str, Weighting], fusion: Fusion) -> Rankings:
        rows = self.fuse_rows(weightings, fusion.model_copy(update={"score_details": False}))
        rankings: dict[str, list[str]] = {}
        for query_id, doc_id in zip(rows["query_id"].to_pylist(), rows["doc_id"].to_pylist(), strict=True):
            rankings.setdefault(query_id, []).append(doc_id)
        return rankings

    def with_full_depth(self, least: int) -> "QueryLists":
        """For files, which have no `top_k`."""
        longest = max(int(count_hits_per_list(lists).max(initial=least)) for lists in self.lists.values())
        return replace(self, fusion=self.fusion.model_copy(update={"top_k": longest}))

    def adapt_evaluator(self, judge: Evaluator) -> Evaluator:
        hits = (lists["doc_ids"].flatten().unique().to_pylist() for lists in self.lists.values())
        return judge.fitted(set().union(*hits), self.fusion) if self.fusion.document else judge

    def alone(self, model: str) -> Rankings:
        model_lists = self.lists[model]
        return dict(zip(model_lists["query_id"].to_pylist(), model_lists["doc_ids"].to_pylist(), strict=True))
