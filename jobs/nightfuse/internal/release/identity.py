"""Ids that follow from all that decides a release's rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps import READER_VERSION
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.format_1.releases import OldIds, compute_old_ids, was_fused_from
from nightfuse.internal.fusion import KERNEL_VERSION
from nightfuse.internal.store.history import RollbackExclusion
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.records import digest
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts import text_files

# The value that an id leaves unsaid. These are not the defaults, and never change: if a default does, ids show it.
# A new setting gets the value here at which it has no effect, so that it changes no id of the past.
_UNSAID: dict[str, Any] = {
    **{"weight": 1.0, "depth": None, "normalize": None},
    **{"method": "rrf", "negatives": "shift", "k": 60.0, "phi": 0.9, "top_k": 100, "score_details": False},
    **{"document": None, "max_chunks": None, "merge_chunks": False},
    **{"format": None, "columns": {}, "scores": None, "order": None, "filler": "-1"},
    **{"max_bad_rows": 0, "require_scores": False, "first_rank": None, "where": {}, "float_ids": "refuse"},
}


@dataclass(frozen=True)
class ReleaseIdentity:
    release_id: str
    ranking_id: str
    """The same without the texts that it keeps."""
    dumps: dict[str, str]
    """The content of each voting model's lists."""
    fingerprints: dict[str, str]
    old_ids: OldIds
    """The ids under which an earlier version may have published it, or rolled it back."""

    def with_texts(self, contents: list[str | None]) -> "ReleaseIdentity":
        return replace(self, release_id=digest([self.ranking_id, contents])) if any(contents) else self

    def matches(self, release_id: str) -> bool:
        return release_id in (self.release_id, self.old_ids.release_id)

    def is_fulfilled_by(self, store: Store, release: Manifest, republish: bool) -> bool:
        """Return whether a release whose id `matches` really is this one, so that the run need not make it.

        Under an old id, its lists have to be compared. It also stores no texts, which `republish` adds.
        """
        if release.release_id == self.release_id:
            return True
        has_texts = self.release_id != self.ranking_id
        return was_fused_from(store, release, self.dumps) and not (republish and has_texts)

    def is_excluded_by(self, hold: RollbackExclusion) -> bool:
        # Other settings may read other lists from the very files that were rolled back.
        untouched = [name for name, files in hold.fingerprints.items() if self.fingerprints.get(name) == files]
        dumps = self.dumps | {name: hold.dumps[name] for name in untouched if name in hold.dumps}
        is_named = hold.release_id in (self.release_id, self.ranking_id)
        return is_named or self.old_ids.is_excluded_by(hold) or hold.excludes(dumps)


def non_neutral_settings(settings: BaseModel) -> dict[str, Any]:
    return {name: value for name, value in settings.model_dump().items() if value != _UNSAID.get(name, ...)}


def effective_read_options(read_options: BaseModel) -> dict[str, Any]:
    """What decides the lists. `order: rank` only lets through what would otherwise be refused."""
    return {
        name: value for name, value in non_neutral_settings(read_options).items() if (name, value) != ("order", "rank")
    }


def fingerprint(dump: list[DumpFile]) -> str:
    return digest([(file.name, file.size, file.modified_ns, file.changed_ns) for file in dump])


def fingerprint_without_ctime(dump: list[DumpFile]) -> str:
    return digest([(file.name, file.size, file.modified_ns) for file in dump])


def compute_lists_id(dump: list[DumpFile], read_options: ReadOptions) -> str:
    return digest([fingerprint(dump), non_neutral_settings(read_options), READER_VERSION])


def identify_release(run: Run, fused_lists: Mapping[str, CompactedLists]) -> ReleaseIdentity:
    """`voters` are the voting models that have lists."""
    dumps = {name: str(lists.content) for name, lists in fused_lists.items()}
    models = {name: model for name, model in run.models.items() if model.weight}
    rerank = run.rerank.model_dump(include={"method", "model", "endpoint", "top_n", "keep"}) if run.rerank else None
    texts = [text_files.find_text_files(path) for _, path in run.texts] if run.rerank else []
    weightings = {name: non_neutral_settings(model.weighting) for name, model in models.items()}
    fusion = non_neutral_settings(run.fusion)
    reranker = []
    if run.rerank:
        contents = [text_files.hash_text_files(tuple(found)) for found in texts]
        reranker = [run.rerank.identity, contents, run.rerank.method_info.version]
    release_id = digest([run.night, weightings, fusion, rerank, dumps, KERNEL_VERSION, reranker])

    model_settings = {
        name: (weightings[name], effective_read_options(model.read_options)) for name, model in models.items()
    }
    old_ids = compute_old_ids(run, fused_lists, model_settings, fusion, rerank, list(map(fingerprint, texts)))
    fingerprints = {name: lists.inputs.fingerprint for name, lists in fused_lists.items()}
    return ReleaseIdentity(release_id, release_id, dumps, fingerprints, old_ids)
