"""Ids that follow from all that decides a release's rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps import READER_VERSION
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.fusion import KERNEL_VERSION
from nightfuse.internal.store.history import RollbackExclusion
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.records import digest
from nightfuse.internal.store.runs import Run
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
    format_1_id: str
    format_1_lineage: str
    """What format 1 called this release, and held its rollbacks by. Both follow from files' sizes and times."""

    def with_texts(self, contents: list[str | None]) -> "ReleaseIdentity":
        return replace(self, release_id=digest([self.ranking_id, contents])) if any(contents) else self

    def matches(self, release_id: str) -> bool:
        return release_id in (self.release_id, self.format_1_id)

    def is_excluded_by(self, hold: RollbackExclusion) -> bool:
        # Other settings may read other lists from the very files that were rolled back.
        untouched = [name for name, files in hold.fingerprints.items() if self.fingerprints.get(name) == files]
        dumps = self.dumps | {name: hold.dumps[name] for name in untouched if name in hold.dumps}
        is_named = self.matches(hold.release_id) or hold.release_id == self.ranking_id
        return is_named or hold.lineage == self.format_1_lineage or hold.excludes(dumps)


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
    rerank = run.rerank and run.rerank.model_dump(include={"method", "model", "endpoint", "top_n", "keep"})
    texts = [text_files.find_text_files(path) for _, path in run.texts] if run.rerank else []

    def with_reranker(versions: list[str], method_version: int) -> list[object]:
        return [run.rerank.identity, versions, method_version] if run.rerank else []

    version = run.rerank.method_info.version if run.rerank else 0
    weightings = {name: non_neutral_settings(model.weighting) for name, model in models.items()}
    contents = [text_files.hash_text_files(tuple(found)) for found in texts]
    release_id = digest(
        [
            run.night,
            weightings,
            non_neutral_settings(run.fusion),
            rerank,
            dumps,
            KERNEL_VERSION,
            with_reranker(contents, version),
        ]
    )

    read = {name: [weightings[name], effective_read_options(model.read_options)] for name, model in models.items()}
    settings = [run.night, read, non_neutral_settings(run.fusion), rerank]
    exact = [
        {name: digest([lists.inputs.fingerprint, read[name][1], 1]) for name, lists in fused_lists.items()},
        KERNEL_VERSION,
        *with_reranker([*map(fingerprint, texts)], 1),
    ]
    written = {name: lists.inputs.as_written for name, lists in fused_lists.items()}
    prints = {name: lists.inputs.fingerprint for name, lists in fused_lists.items()}
    return ReleaseIdentity(
        release_id, release_id, dumps, prints, digest([settings, exact]), digest([settings, written])
    )
