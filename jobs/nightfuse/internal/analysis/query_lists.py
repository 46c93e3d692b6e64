"""Hold every model's lists for some queries in memory, so that they can be fused again with any settings.

Evaluating, tuning and explaining all start from a `QueryLists`. It is read from the *compacted lists*, the validated
copy of each model's hits for one night that a run keeps in the store.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import NightfuseError, errors_about
from nightfuse.internal.analysis.measures import Evaluator, Rankings
from nightfuse.internal.arrays import map_in_threads
from nightfuse.internal.config.ranking import Fusion, Weighting, require_known_models
from nightfuse.internal.fusion import kernel
from nightfuse.internal.lists.packed import count_hits_per_list
from nightfuse.internal.store import lookup
from nightfuse.internal.store.lists import CompactionResult, DumpSummary, models_with_distances
from nightfuse.internal.store.manifest import Draft
from nightfuse.internal.store.store import Store


@dataclass(frozen=True)
class QueryLists:
    """The models' lists for some queries, and the settings to fuse them with.

    Attributes:
        lists: By model name, a batch with a row for each query that the model answered. A row has the `query_id` and
            the arrays `doc_ids`, `ranks` and `scores`.
        summaries: By model name, what is known about its whole dump, such as whether its scores are distances.
        weightings: How much each model counts. It also has the models that were absent, and so have no lists.
        fusion: The fusion settings.
    """

    lists: dict[str, pa.RecordBatch]
    summaries: dict[str, DumpSummary]
    weightings: Mapping[str, Weighting]
    fusion: Fusion

    @classmethod
    def from_compacted(
        cls,
        store: Store,
        lists_by_model: Mapping[str, CompactionResult],
        weightings: Mapping[str, Weighting],
        fusion: Fusion,
        query_ids: list[str],
    ) -> "QueryLists":
        """Read these queries from each model's compacted lists, whose files `lists_by_model` names."""
        read_lists = partial(lookup.read_lists_for, store, query_ids=query_ids)
        batches = dict(zip(lists_by_model, map_in_threads(read_lists, lists_by_model.values()), strict=True))
        summaries = {model: record.summary for model, record in lists_by_model.items()}
        return cls(batches, summaries, weightings, fusion)

    @classmethod
    def from_release(
        cls, store: Store, release: Draft, query_ids: Iterable[str], zero_weight_models: Iterable[str] = ()
    ) -> "QueryLists":
        """Read these queries from the lists that a release was fused from, and take the release's settings.

        A release does not wait for a model with the weight 0, so that model's dump may have been compacted later. Its
        newest lists for the night are then used.

        Args:
            store: The store that holds the release.
            release: A release, published or not. `Draft` is the base class of a published release's `Manifest`.
            query_ids: The queries to read.
            zero_weight_models: The models that have the weight 0 in today's config. Those that were added after the
                release are included too, if the night has lists for them.
        """
        added_models = {model: Weighting(weight=0) for model in zero_weight_models if model not in release.models}
        weightings = release.weightings | added_models
        lists_by_model = {}
        for model, weighting in weightings.items():
            release_model = release.models.get(model)
            if release_model and release_model.lists:
                lists_by_model[model] = release_model.lists
            elif not weighting.weight:
                newest_first = store.load_compacted_lists(release.night, model)
                if newest_first:
                    lists_by_model[model] = newest_first[0]
        return cls.from_compacted(store, lists_by_model, weightings, release.fusion.settings, list(query_ids))

    def with_settings(
        self, fusion_changes: Mapping[str, Any], weights: Mapping[str, Any], depths: Mapping[str, Any]
    ) -> "QueryLists":
        """Return the same lists with some settings changed.

        Args:
            fusion_changes: The fusion settings to change, such as `{"k": 10}`.
            weights: The weights to change, by model name.
            depths: The depths to change, by model name.

        Raises:
            NightfuseError: A setting is invalid, a model is unknown, the method needs scores that a model does not
                have, or no model with lists has a weight above 0.
        """
        new_fusion = self.fusion.with_changes(fusion_changes)
        require_known_models(weights, self.weightings, "weight")
        require_known_models(depths, self.weightings, "depth")
        # A model's own `normalize` is dropped if the caller sets `normalize`, which it would otherwise override. It is
        # also dropped for a method such as RRF, which uses only ranks.
        keeps_own_normalization = new_fusion.method_info.needs_scores and "normalize" not in fusion_changes

        new_weightings = {}
        for model, weighting in self.weightings.items():
            settings = {
                "weight": weights.get(model, weighting.weight),
                "depth": depths.get(model, weighting.depth),
                "normalize": weighting.normalize if keeps_own_normalization else None,
            }
            new_weightings[model] = Weighting.parse(settings, model)
            if new_weightings[model].weight and model in self.summaries:
                with errors_about(model):
                    self.summaries[model].require_usable_for(new_fusion)
        if not any(new_weightings[model].weight for model in self.lists):
            raise NightfuseError("There is nothing to fuse: at least one model needs a weight above 0.")
        return replace(self, weightings=new_weightings, fusion=new_fusion)

    def with_top_k_of_longest_list(self, minimum: int) -> "QueryLists":
        """Return the same lists with `top_k` set to the longest list's length, or to `minimum` if that is more.

        This is for dumps that belong to no release, and so have no `top_k` of their own.
        """
        longest = max(int(count_hits_per_list(batch).max(initial=minimum)) for batch in self.lists.values())
        return replace(self, fusion=self.fusion.model_copy(update={"top_k": longest}))

    def select_queries(self, query_ids: list[str]) -> "QueryLists":
        """Return the lists of only these queries, with the same settings."""
        wanted_ids = pa.array(query_ids, pa.string())
        lists = {model: batch.filter(pc.is_in(batch["query_id"], wanted_ids)) for model, batch in self.lists.items()}
        return replace(self, lists=lists)

    @cached_property
    def model_rankings(self) -> dict[str, Rankings]:
        """Each model's own lists as rankings, without applying its `depth`."""
        return {
            model: dict(zip(batch["query_id"].to_pylist(), batch["doc_ids"].to_pylist(), strict=True))
            for model, batch in self.lists.items()
        }

    def fuse_rows(
        self, weightings: Mapping[str, Weighting], fusion: Fusion, exclude: kernel.IdFilter | None = None
    ) -> pa.Table:
        """Fuse the lists into a row for each hit, without the documents that `exclude` matches.

        The arguments are used instead of `self.weightings` and `self.fusion`. That lets a caller try a variation, such
        as another `top_k` or one weight set to 0, without building a new object.
        """
        batches = kernel.fuse(self.lists, weightings, fusion, models_with_distances(self.summaries), exclude=exclude)
        return pa.Table.from_batches(batches, kernel.build_ranking_schema(fusion))

    def fuse_rankings(self, weightings: Mapping[str, Weighting], fusion: Fusion) -> Rankings:
        """Fuse the lists with these settings, and return only each query's document ids."""
        rows = self.fuse_rows(weightings, fusion.model_copy(update={"score_details": False}))
        doc_ids = rows["doc_id"].to_pylist()
        return {query_id: doc_ids[ranking] for query_id, ranking in locate_rankings(rows).items()}

    def adapt_evaluator(self, evaluator: Evaluator) -> Evaluator:
        """Return an evaluator that suits these lists, whose hits may be chunks. See `Evaluator.adapt_to_chunks`."""
        if not self.fusion.document:
            return evaluator
        hit_ids: set[str] = set()
        for batch in self.lists.values():
            hit_ids.update(batch["doc_ids"].flatten().unique().to_pylist())
        return evaluator.adapt_to_chunks(hit_ids, self.fusion)


def locate_rankings(rows: pa.Table) -> dict[str, slice]:
    """Return where each query's ranking is among the rows of `QueryLists.fuse_rows`."""
    starts = np.flatnonzero(rows["rank"].to_numpy() == 1)
    query_ids = rows["query_id"].take(starts).to_pylist()
    rankings = starmap(slice, pairwise([*starts.tolist(), len(rows)]))
    return dict(zip(query_ids, rankings, strict=True))
