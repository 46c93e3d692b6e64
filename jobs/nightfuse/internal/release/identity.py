"""Compute the ids of releases and of compacted lists, by which a run recognises work that is already done.

A release is one version of a night's rankings. Compacted lists (`store.lists`) are the checked copy of a *dump*, which
is one model's files of hits for the night. A release's id is a digest of everything that decides its rows: the night,
the content of the fused models' lists, the settings, the version of the fusion code and the texts. So a copied or
reformatted dump gives the same release.

Two kinds of digest describe a dump. Its fingerprint covers the files' names, sizes and times, and only decides whether
they have to be read again. Its content digest covers the lists that were read, and goes into the release's id.

Ids are stored. Changing any value that is digested here would make every published night look out of date.
"""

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

# A setting is left out of an id while it has its neutral value. Add each new setting here with the value at which it
# has no effect, so that existing ids stay the same. Never change a value: these are separate from the config's defaults
# so that a changed default gives new ids.
_NEUTRAL_VALUES: dict[str, Any] = {
    # A model's weighting
    "weight": 1.0,
    "depth": None,
    "normalize": None,
    # The fusion
    "method": "rrf",
    "negatives": "shift",
    "k": 60.0,
    "phi": 0.9,
    "top_k": 100,
    "score_details": False,
    "document": None,
    "max_chunks": None,
    "merge_chunks": False,
    # A model's read options
    "format": None,
    "columns": {},
    "scores": None,
    "order": None,
    "filler": "-1",
    "max_bad_rows": 0,
    "require_scores": False,
    "first_rank": None,
    "where": {},
    "float_ids": "refuse",
}
_NEUTRAL_RERANK_WEIGHT = 1.0
# This gives a reranked release another id than version 0.2.0 did, which wrote the same order with other scores.
_FINAL_SCORES = "final scores"


@dataclass(frozen=True)
class ReleaseIdentity:
    """The ids of the release that a run would make, which are known before anything is fused.

    Attributes:
        release_id: The release's id. It covers the stored texts once `with_texts` has added them.
        ranking_id: The id without the stored texts. Releases that share it have the same rankings.
        dumps: The content digest of each fused model's lists.
        fingerprints: The fingerprint of each fused model's dump files.
        old_ids: The ids under which version 0.1.0 may have published the release, or rolled it back.
        order_id: The ranking id without regard to the scores after reranking. Version 0.2.0 used it as the ranking id,
            so its rollbacks name it.
    """

    release_id: str
    ranking_id: str
    dumps: dict[str, str]
    fingerprints: dict[str, str]
    old_ids: OldIds
    order_id: str

    def with_texts(self, text_digests: list[str | None]) -> "ReleaseIdentity":
        """Return the identity of the same rankings with texts, given the digests of the questions and the corpus."""
        if not any(text_digests):
            return self
        return replace(self, release_id=digest([self.ranking_id, text_digests]))

    def matches(self, release_id: str) -> bool:
        """Return whether a stored id is this release's, as either this version or version 0.1.0 computes it."""
        return release_id in (self.release_id, self.old_ids.release_id)

    def is_fulfilled_by(self, store: Store, release: Manifest, republish: bool) -> bool:
        """Return whether a release whose id `matches` really is this one, so that the run need not make it.

        An id from version 0.1.0 does not cover the content of the lists, so that has to be compared. Such a release
        also stores no texts, which a run adds only if it is asked to `republish`.
        """
        if release.release_id == self.release_id:
            return True
        has_texts = self.release_id != self.ranking_id
        return was_fused_from(store, release, self.dumps) and not (republish and has_texts)

    def is_excluded_by(self, exclusion: RollbackExclusion) -> bool:
        """Return whether a rollback forbids publishing this release, because of its id or because of its dumps."""
        own_ids = (self.release_id, self.ranking_id, self.order_id)
        if exclusion.release_id in own_ids or self.old_ids.is_excluded_by(exclusion):
            return True
        # Other read options can get different lists out of the very files that were rolled back. That does not fix the
        # dump, so untouched files count as having the content that was excluded.
        dumps = dict(self.dumps)
        for model, excluded_fingerprint in exclusion.fingerprints.items():
            if self.fingerprints.get(model) == excluded_fingerprint and model in exclusion.dumps:
                dumps[model] = exclusion.dumps[model]
        return exclusion.excludes(dumps)


def identify_release(run: Run, input_lists: Mapping[str, CompactedLists]) -> ReleaseIdentity:
    """Compute the identity of a run's release, so far without its stored texts.

    Args:
        run: The run, whose settings go into the ids.
        input_lists: The record of the compacted lists of each model that has a weight above 0 and a usable dump.
    """
    dumps = {name: str(lists_record.content_digest) for name, lists_record in input_lists.items()}
    models = {name: model for name, model in run.models.items() if model.weight}
    weightings = {name: non_neutral_settings(model.weighting) for name, model in models.items()}
    fusion_settings = non_neutral_settings(run.fusion)

    rerank_settings = None
    rerank_inputs = []
    text_fingerprints = []
    if run.rerank:
        rerank_settings = run.rerank.model_dump(include={"method", "model", "endpoint", "top_n", "keep"})
        if run.rerank.weight != _NEUTRAL_RERANK_WEIGHT:
            rerank_settings["weight"] = run.rerank.weight
        # A reranker reads the questions and the corpus, so these then decide the rankings too.
        files_of_texts = [text_files.find_text_files(source.path) for source in run.texts.configured]
        text_digests = list(map(text_files.compute_content_digest, run.texts.configured, files_of_texts))
        rerank_inputs = [run.rerank.identity, text_digests, run.rerank.method_info.version]
        text_fingerprints = [compute_fingerprint(files) for files in files_of_texts]
    order_id = digest([run.night, weightings, fusion_settings, rerank_settings, dumps, KERNEL_VERSION, rerank_inputs])
    ranking_id = digest([order_id, _FINAL_SCORES]) if run.rerank else order_id

    model_settings = {
        name: (weightings[name], effective_read_options(model.read_options)) for name, model in models.items()
    }
    return ReleaseIdentity(
        release_id=ranking_id,
        ranking_id=ranking_id,
        dumps=dumps,
        fingerprints={name: lists_record.inputs.fingerprint for name, lists_record in input_lists.items()},
        old_ids=compute_old_ids(run, input_lists, model_settings, fusion_settings, rerank_settings, text_fingerprints),
        order_id=order_id,
    )


def compute_lists_id(dump: list[DumpFile], read_options: ReadOptions) -> str:
    """Return the id under which a dump's compacted lists are stored. Computing it reads none of the files."""
    return digest([compute_fingerprint(dump), non_neutral_settings(read_options), READER_VERSION])


def compute_fingerprint(dump: list[DumpFile]) -> str:
    """Return a digest of the files' names, sizes, modification times and status change times (ctime)."""
    return digest([(file.name, file.size, file.modified_ns, file.changed_ns) for file in dump])


def fingerprint_without_ctime(dump: list[DumpFile]) -> str:
    """Return a fingerprint that survives a `chmod`, or a copy that preserves the modification times."""
    return digest([(file.name, file.size, file.modified_ns) for file in dump])


def non_neutral_settings(settings: BaseModel) -> dict[str, Any]:
    """Return the settings that go into an id, which are all that do not have their neutral value.

    Example:
        >>> from nightfuse.internal.config.ranking import Fusion
        >>> non_neutral_settings(Fusion(k=20, top_k=100))
        {'k': 20.0}
    """
    return {
        name: value
        for name, value in settings.model_dump().items()
        if name not in _NEUTRAL_VALUES or value != _NEUTRAL_VALUES[name]
    }


def effective_read_options(read_options: BaseModel) -> dict[str, Any]:
    """Return the read options that can change the lists that are read from a dump."""
    options = non_neutral_settings(read_options)
    # `order: rank` only accepts dumps that would otherwise be refused. It reads the others just as before.
    if options.get("order") == "rank":
        del options["order"]
    return options
