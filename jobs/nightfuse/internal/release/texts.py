"""Choose the questions and the corpus of a new release, and store them with it.

A *question* is the text of a query, and a release is one version of a night's rankings. A release normally takes its
texts from the files that the config names. Those files change over time, unlike a night's dumps (the models' files of
hits). So in two cases a release inherits the texts that its night's current release has stored:

- A past night is fused again from the same dumps, as in a backfill with new weights.
- The files are gone.

The choice is made before the fusion, because the texts' content is part of the release's id. They are stored after the
fusion, because only the documents that are among the hits need a text.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Generic, TypeVar

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.internal.config.texts import CorpusFiles, TextFiles
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.engine.jobs.store_texts import StoreTextsJob
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.erasure.erasure_list import QueryFilter, load_erasures
from nightfuse.internal.release import catalog
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import Draft, Manifest, StoredCorpus, StoredQuestions
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.texts import text_files
from nightfuse.internal.texts.questions import QuestionIndex

log = logging.getLogger("nightfuse.texts")
DraftT = TypeVar("DraftT", bound=Draft)
StoredT = TypeVar("StoredT", StoredQuestions, StoredCorpus)


@dataclass(frozen=True)
class TextSource(Generic[StoredT]):
    """Where a release's questions, or its corpus, come from.

    Attributes:
        settings: The path that the config gives, and how the files are read.
        files: The files that were at that path when the source was chosen. The list is empty if they are gone.
        inherited: The stored texts that take precedence over the files, if any.
    """

    settings: TextFiles
    files: list[DumpFile]
    inherited: StoredT | None

    @property
    def location(self) -> str:
        """The path that the config gives."""
        return self.settings.path

    @property
    def content_digest(self) -> str:
        """A digest of the texts. Unless they are inherited, this hashes the files."""
        if self.inherited:
            return self.inherited.content_digest
        return text_files.compute_content_digest(self.settings, self.files)


@dataclass(frozen=True)
class TextSources:
    """Everything that is needed to store a release's texts.

    Attributes:
        questions: The source of the questions, or None if there are none to store.
        corpus: The source of the documents' texts, or None if there are none to store.
        earlier: What other releases have stored. A text that one of them has is not stored a second time.
    """

    questions: TextSource[StoredQuestions] | None
    corpus: TextSource[StoredCorpus] | None
    earlier: list[StoredCorpus]

    @property
    def content_digests(self) -> list[str | None]:
        """The digests of the questions and of the corpus, which go into the release's id."""
        return [source.content_digest if source else None for source in (self.questions, self.corpus)]

    def require_files(self) -> None:
        """Raise a NightfuseError if the files of a source are missing and it has no texts to inherit."""
        for source in (self.questions, self.corpus):
            if source and not source.inherited:
                text_files.find_text_files(source.location)


def choose_text_sources(run: Run, snapshot: Snapshot, input_lists: Mapping[str, CompactedLists]) -> TextSources:
    """Decide whether a run takes its texts from the files, or inherits them from the night's current release.

    Missing files are not an error yet, since the run may turn out to have nothing to do.

    Args:
        run: The run.
        snapshot: The version of the table that the run starts from.
        input_lists: The record of each fused model's lists.
    """
    if not (run.texts.queries or run.texts.corpus):
        return TextSources(questions=None, corpus=None, earlier=[])
    current = catalog.find_intact_current(snapshot, run.night)
    has_same_dumps = current is not None and _get_dump_digests(current.input_lists) == _get_dump_digests(input_lists)
    prefers_inherited = has_same_dumps and may_prefer_inherited(run, snapshot)
    stored_questions, stored_corpus = find_inheritable_texts(run, current)
    return TextSources(
        earlier=_find_nearby_corpora(snapshot, run, current),
        questions=_choose_source(run.texts.queries, stored_questions, prefers_inherited),
        corpus=_choose_source(run.texts.corpus, stored_corpus, prefers_inherited),
    )


def may_prefer_inherited(run: Run, snapshot: Snapshot) -> bool:
    """Return whether a run whose dumps are unchanged takes its night's stored texts although the files exist."""
    is_past_night = snapshot.live_night is not None and run.night < snapshot.live_night
    # A reranker reads the files, and the stored texts have to be the ones that it has seen.
    return is_past_night and not (run.republish or run.rerank)


def find_inheritable_texts(run: Run, current: Manifest | None) -> tuple[StoredQuestions | None, StoredCorpus | None]:
    """Return the texts of the night's current release, unless they came from another path or were read differently."""
    if current is None:
        return None, None
    settings = current.texts.settings
    questions = current.questions if settings.queries == run.texts.queries else None
    corpus = current.corpus if settings.corpus == run.texts.corpus else None
    return questions, corpus


def load_questions(store: Store, source: TextSource[StoredQuestions] | None) -> QuestionIndex | None:
    """Return the questions that a release will have, or None if it has none.

    Raises:
        NightfuseError: The files cannot be read.
    """
    if source is None:
        return None
    if source.inherited:
        return QuestionIndex.load(store, source.inherited.file)
    return _read_questions(source.settings, tuple(source.files), load_erasures(store).filter_queries())


def store_texts(
    draft: Draft, store: Store, sources: TextSources, engine: Engine, watched: Mapping[str, int]
) -> tuple[Draft, list[str]]:
    """Store the questions and the texts of a release's hits.

    Args:
        draft: The release before its audit. Its files of rankings have been written.
        store: The store to write to.
        sources: Where the texts come from.
        engine: Runs the job that picks the hits' texts out of the corpus.
        watched: Documents to look for in the corpus, each with the checksum of its text.

    Returns:
        The release with the records of its texts, and those of the watched documents that the corpus has unchanged.

    Raises:
        TransientError: The files have changed since the sources were chosen, so the release's id would be wrong.
        NightfuseError: The files cannot be read.
    """
    questions = _store_questions(store, sources.questions) if sources.questions else None
    corpus = None
    unchanged_ids: list[str] = []
    if sources.corpus:
        assert isinstance(sources.corpus.settings, CorpusFiles)
        job = StoreTextsJob(store, sources.corpus.settings, sources.earlier, sources.corpus.inherited, watched)
        corpus, unchanged_ids = job.run(engine, draft, sources.corpus.files, sources.corpus.content_digest)
        if corpus.lacking:
            message = "%s has no text for %s of the hits' documents, such as %r"
            log.warning(message, sources.corpus.location, f"{corpus.lacking:,}", corpus.example_lacking)

    for source in (sources.questions, sources.corpus):
        if source and list_files_if_present(source.location) != source.files:
            raise TransientError(f"{source.location} changed while it was read. Run again when it is complete.")
    draft = draft.model_copy(update={"questions": questions, "corpus": corpus})
    store.require_visible_to_driver(draft.text_files)
    return draft, unchanged_ids


def add_missing_texts(release: DraftT, snapshot: Snapshot, engine: Engine) -> DraftT:
    """Return a release with texts for the hits that it has gained since a takedown's block was lifted.

    The new texts come from the corpus that the release was made with, because a later edit does not belong to that
    night. If its files have changed, they come from earlier releases of the same corpus. The texts that the release has
    already stay as they are.
    """
    settings = release.texts.settings.corpus
    if not (release.corpus and settings):
        return release
    location = settings.path
    corpus_files = list_files_if_present(location)
    fallbacks = []
    if text_files.compute_content_digest(settings, corpus_files) != release.corpus.content_digest:
        corpus_files = []
        fallbacks = _find_texts_of_same_corpus(snapshot, release, release.corpus.content_digest)
    job = StoreTextsJob(snapshot.store, settings, [release.corpus, *fallbacks], release.corpus, fallbacks=fallbacks)
    corpus, _ = job.run(engine, release, corpus_files, release.corpus.content_digest)
    newly_missing = corpus.lacking - release.corpus.lacking
    if newly_missing > 0:
        message = (
            "%s of the documents that are back in %s have no text, because %s has changed since that night or does not "
            "have them. To take the texts as they are now, run the night with --republish."
        )
        log.warning(message, f"{newly_missing:,}", release.night, location)
    return release.model_copy(update={"corpus": corpus})


def find_erased_queries(store: Store, night: date, questions: TextFiles | None) -> QueryFilter:
    """Return the queries to leave out of a night's lists, including those that its questions give another id."""
    erasures = load_erasures(store)
    if not erasures.questions or (questions and not list_files_if_present(questions.path)):
        return erasures.filter_queries(night)
    return erasures.filter_night(night, [text_files.read_texts_by_id(questions)] if questions else [])


def list_files_if_present(location: str) -> list[DumpFile]:
    """Return the files of texts at a location, or an empty list if there are none."""
    try:
        return text_files.find_text_files(location)
    except NightfuseError:
        return []


def _get_dump_digests(input_lists: Mapping[str, CompactedLists]) -> dict[str, str | None]:
    return {name: lists_record.dump_digest for name, lists_record in input_lists.items()}


def _choose_source(
    settings: TextFiles | None, stored: StoredT | None, prefers_inherited: bool
) -> TextSource[StoredT] | None:
    if not settings:
        return None
    files = list_files_if_present(settings.path)
    return TextSource(settings, files, inherited=stored if prefers_inherited or not files else None)


def _find_texts_of_same_corpus(snapshot: Snapshot, release: Draft, content_digest: str) -> list[StoredCorpus]:
    """Return the texts that releases of this night and of earlier ones have stored from a corpus with this digest.

    Only the newest release for each earlier version of the block list counts, since the others lack the same documents.
    """
    entries = [entry for entry in snapshot.effective_history(release.night).entries if not entry.vacuumed]
    same_night = [snapshot.store.manifest_file(release.night, entry.manifest_name).find_intact() for entry in entries]
    corpus_by_block_list: dict[int, StoredCorpus] = {}
    for other in [*reversed(same_night), *catalog.iterate_earlier_releases(snapshot, release.night)]:
        if other is None or other.fusion_block_commit_id >= release.fusion_block_commit_id:
            continue
        if other.corpus and other.corpus.content_digest == content_digest:
            corpus_by_block_list.setdefault(other.fusion_block_commit_id, other.corpus)
    return list(corpus_by_block_list.values())


def _find_nearby_corpora(snapshot: Snapshot, run: Run, current: Manifest | None) -> list[StoredCorpus]:
    """Return the stored texts of the run's night and of its two neighbours, which are likely to share documents."""
    releases = [current, catalog.find_previous_night_release(snapshot, run.night)]
    later_nights = [night for night in snapshot.files_by_night if night > run.night]
    if later_nights:
        releases.append(catalog.find_intact_current(snapshot, min(later_nights)))
    return [release.corpus for release in releases if release and release.corpus]


def _store_questions(store: Store, source: TextSource[StoredQuestions]) -> StoredQuestions:
    if source.inherited:
        return source.inherited
    content_digest = source.content_digest
    index = _read_questions(source.settings, tuple(source.files), load_erasures(store).filter_queries())
    return StoredQuestions(content_digest=content_digest, file=index.save(store))


@lru_cache(maxsize=1)
def _read_questions(settings: TextFiles, files: tuple[DumpFile, ...], erased: QueryFilter) -> QuestionIndex:
    """Read the questions once for both the audit and the store. `files` only tells the cache when they change."""
    questions, scopes = text_files.read_questions_and_scopes(settings)
    return QuestionIndex.from_mapping(erased.remove_questions(questions), scopes)
