"""Choose where a model's lists come from: its dump alone, or its dump on top of the night before.

`ingest` calls this for each complete dump. The package `sources` has the two kinds of source, and `chain` finds the
night before.
"""

from dataclasses import dataclass
from functools import cached_property

from nightfuse.errors import DumpError, NightfuseError
from nightfuse.internal import files
from nightfuse.internal.config.texts import TextFiles
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.release import catalog, identity, texts
from nightfuse.internal.sources.full_dump import FullDump
from nightfuse.internal.sources.incremental import IncrementalDump, PublishedDump
from nightfuse.internal.sources.night_texts import TextVersion, find_known_documents, find_questions_before
from nightfuse.internal.stages import chain
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.texts import text_files


def choose_source(run: Run, name: str, dump: list[DumpFile]) -> FullDump | IncrementalDump | CompactedLists:
    """Return the source of the named model's lists.

    Returns:
        The source. If the night has published this incremental dump before and its files or its base are gone, there
        is nothing to make the lists from, and the result is the record of the published ones.

    Raises:
        DumpError: The dump is incremental, and cannot be laid over the night before.
        DamagedError: A record of the night before is damaged.
    """
    if not run.models[name].incremental:
        return FullDump()
    snapshot = run.open_snapshot()
    night = _Night(run, name, dump, snapshot)
    if night.current_lists and night.has_lost_its_files():
        return night.current_lists
    published = night.lists_from_same_dump
    # A dump from before the model became incremental has no marker, and must not turn into an incremental one.
    was_published_as_full = published is not None and published.carried is None and not run.republish
    if was_published_as_full or chain.is_full_dump(run, name, snapshot):
        corpus = night.choose_corpus(is_needed=False)
        return FullDump(corpus=corpus, known=find_known_documents(snapshot, run.night, name) if corpus else None)

    try:
        base = chain.find_base(run, name, snapshot)
    except chain.NoBaseError:
        if published:
            return published
        raise
    if run.texts.queries and not base.questions:
        raise DumpError(
            f"The release of {base.night} has no questions, so nothing shows that its query ids mean the same as "
            f"tonight's. Republish {base.night} with its questions first, or deliver a full dump."
        )
    return IncrementalDump(
        night=run.night,
        base=base,
        questions=night.choose_questions(),
        corpus=night.choose_corpus(is_needed=True),
        questions_before_base=find_questions_before(snapshot, base.night),
        published=night.describe_published_dump(),
    )


@dataclass(frozen=True)
class _Night:
    """One incremental model's night, and what its current release can supply."""

    run: Run
    name: str
    dump: list[DumpFile]
    snapshot: Snapshot

    @cached_property
    def current(self) -> Manifest | None:
        """The night's current release, if it has one."""
        return catalog.find_intact_current(self.snapshot, self.run.night)

    @property
    def current_lists(self) -> CompactedLists | None:
        """The model's lists in the current release, if it has any."""
        return self.current.find_lists(self.name) if self.current else None

    def has_lost_its_files(self) -> bool:
        """Return whether a published dump was deleted except for its marker, so that it only looks empty."""
        lists_record = self.current_lists
        if self.dump or lists_record is None or not lists_record.inputs.files:
            return False
        model = self.run.models[self.name]
        marker = files.info(f"{model.path_for(self.run.night)}/{model.marker}")
        return marker.is_file and marker.mtime < lists_record.created_at

    @cached_property
    def lists_from_same_dump(self) -> CompactedLists | None:
        """The model's lists in the current release, if they were read from these files in the same way."""
        lists_record = self.current_lists
        if lists_record is None or lists_record.inputs.as_written != identity.fingerprint_without_ctime(self.dump):
            return None
        read_options = identity.effective_read_options(self.run.models[self.name].read_options_for(self.run.night))
        return lists_record if identity.effective_read_options(lists_record.read_options) == read_options else None

    def describe_published_dump(self) -> PublishedDump | None:
        """Return what the current release has made the model's lists from, or None if it has no such lists."""
        lists_record = self.current_lists
        if self.current is None or lists_record is None:
            return None
        stays_full = lists_record.carried is None and not self.run.republish
        return PublishedDump(
            content_digest=lists_record.dump_digest, stays_full=stays_full, questions=self.current.questions
        )

    def choose_questions(self) -> TextVersion | None:
        """Return the version of the questions to go by, or raise a DumpError if they are configured but missing."""
        settings = self.run.texts.queries
        if settings is None:
            return None
        stored, _ = texts.find_inheritable_texts(self.run, self.current)
        if stored and self._inherits(settings):
            return TextVersion(content_digest=stored.content_digest, stored=stored.file)
        return _describe_files(settings)

    def choose_corpus(self, is_needed: bool) -> TextVersion | None:
        """Return the version of the corpus to go by. If it is missing and `is_needed`, raise a DumpError."""
        settings = self.run.texts.corpus
        if settings is None:
            return None
        _, stored = texts.find_inheritable_texts(self.run, self.current)
        lists_record = self.current_lists
        if stored and self._inherits(settings):
            if lists_record and lists_record.documents_file:
                return TextVersion(content_digest=stored.content_digest, stored=lists_record.documents_file)
            if not is_needed:
                return None
        return _describe_files(settings) if is_needed or texts.list_files_if_present(settings.path) else None

    def _inherits(self, settings: TextFiles) -> bool:
        prefers_inherited = self.lists_from_same_dump and texts.may_prefer_inherited(self.run, self.snapshot)
        return bool(prefers_inherited) or not texts.list_files_if_present(settings.path)


def _describe_files(settings: TextFiles) -> TextVersion:
    try:
        found_files = text_files.find_text_files(settings.path)
    except NightfuseError as error:
        raise DumpError(*error.args) from None
    return TextVersion(content_digest=text_files.compute_content_digest(settings, found_files))
