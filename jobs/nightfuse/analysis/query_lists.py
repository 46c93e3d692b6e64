"""Some queries' lists from every model, ready to be fused in any way."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.analysis.measures import Rankings
from nightfuse.config.ranking import Fusion, Vote
from nightfuse.engine.local import Compacted
from nightfuse.fusion import kernel
from nightfuse.lists import packed
from nightfuse.store import lists as stored
from nightfuse.store import lookup
from nightfuse.store.manifest import Manifest
from nightfuse.store.records import DumpSummary, with_distances


@dataclass(frozen=True)
class QueryLists:
    lists: dict[str, pa.RecordBatch]
    summaries: dict[str, DumpSummary]
    votes: Mapping[str, Vote]
    fusion: Fusion

    @classmethod
    def of_release(cls, store: str, release: Manifest, query_ids: Iterable[str]) -> "QueryLists":
        wanted, known = list(query_ids), {}
        for name, member in release.models.items():
            # A model of weight 0 is no part of the release, and may have arrived after it.
            late = [] if member.lists or member.vote.weight else stored.kept(store, release.night, name)
            if model_lists := member.lists or next(iter(late), None):
                known[name] = model_lists
        found = {name: lookup.lists_for(store, model_lists, wanted) for name, model_lists in known.items()}
        return cls(
            found, {name: model_lists.summary for name, model_lists in known.items()}, release.votes, release.fusion
        )

    @classmethod
    def of_dumps(
        cls, dumps: Mapping[str, Compacted], votes: Mapping[str, Vote], fusion: Fusion, query_ids: Iterable[str]
    ) -> "QueryLists":
        wanted = pa.array(list(query_ids), pa.string())
        found = {
            name: packed.joined(
                [
                    model_lists.filter(pc.is_in(model_lists["query_id"], wanted))
                    for model_lists in map(dump.lists, range(dump.buckets))
                ]
            ).sort_by("query_id")
            for name, dump in dumps.items()
        }
        return cls(found, {name: dump.summary for name, dump in dumps.items()}, votes, fusion)

    def rows(self, votes: Mapping[str, Vote], fusion: Fusion) -> pa.Table:
        batches = [fused.rows for fused in kernel.fuse(self.lists, votes, fusion, with_distances(self.summaries))]
        return pa.Table.from_batches(batches, kernel.schema(fusion))

    def fused(self, votes: Mapping[str, Vote], fusion: Fusion) -> Rankings:
        rows = self.rows(votes, fusion.model_copy(update={"score_details": False}))
        rankings: dict[str, list[str]] = {}
        for query_id, doc_id in zip(rows["query_id"].to_pylist(), rows["doc_id"].to_pylist(), strict=True):
            rankings.setdefault(query_id, []).append(doc_id)
        return rankings

    def alone(self, model: str) -> Rankings:
        model_lists = self.lists[model]
        return dict(zip(model_lists["query_id"].to_pylist(), model_lists["doc_ids"].to_pylist(), strict=True))
