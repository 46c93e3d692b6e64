"""Which texts a new release gets: those of the files, or those that its night has already."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.engine.jobs.store_texts import StoreTextsJob
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.release import catalog
from nightfuse.internal.store.manifest import Draft, StoredCorpus, StoredQuestions
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.texts import text_files
from nightfuse.internal.texts.questions import QuestionIndex

log = logging.getLogger("nightfuse.texts")
D = TypeVar("D", bound=Draft)
K = TypeVar("K", StoredQuestions, StoredCorpus)


@dataclass(frozen=True)
class TextSource(Generic[K]):
    location: str
    files: list[DumpFile]
    inherited: K | None

    @property
    def content(self) -> str:
        return self.inherited.content if self.inherited else text_files.hash_text_files(tuple(self.files))


@dataclass(frozen=True)
class TextSources:
    questions: TextSource[StoredQuestions] | None
    corpus: TextSource[StoredCorpus] | None
    earlier: list[StoredCorpus]

    @property
    def contents(self) -> list[str | None]:
        return [source.content if source else None for source in (self.questions, self.corpus)]

    def require(self) -> None:
        for source in (self.questions, self.corpus):
            if source and not source.inherited:
                text_files.find_text_files(source.location)


def list_files_if_present(location: str) -> list[DumpFile]:
    with suppress(NightfuseError):
        return text_files.find_text_files(location)
    return []


def choose_text_sources(run: Run, snapshot: Snapshot, dumps: Mapping[str, str]) -> TextSources:
    """Files change with time. So a past night's dumps keep their texts, and any night does whose files are gone."""
    if not (run.texts.queries or run.texts.corpus):
        return TextSources(None, None, [])
    current = catalog.find_intact_current(snapshot, run.night)
    is_past = run.night < (snapshot.live_night or run.night)
    stays = bool(current and is_past and current.dump_digests == dumps and not (run.republish or run.rerank))

    def source(location: str | None, before: str | None, kept: K | None) -> TextSource[K] | None:
        found = list_files_if_present(location) if location else []
        inherits = before == location and (stays or not found)
        return TextSource(location, found, kept if inherits else None) if location else None

    later = min((night for night in snapshot.files if night > run.night), default=None)
    near = [
        current,
        catalog.find_previous_night_release(snapshot, run.night),
        later and catalog.find_intact_current(snapshot, later),
    ]
    return TextSources(
        source(run.texts.queries, current.texts.queries if current else None, current.questions if current else None),
        source(run.texts.corpus, current.texts.corpus if current else None, current.corpus if current else None),
        [release.corpus for release in near if release and release.corpus],
    )


def store_texts(draft: Draft, store: Store, given: TextSources, engine: Engine) -> Draft:
    questions = corpus = None
    if asked := given.questions:
        questions = asked.inherited or StoredQuestions(content=asked.content, file=_questions(store, asked.location))
    if source := given.corpus:
        job = StoreTextsJob(store, source.location, given.earlier, source.inherited)
        corpus = job.run(engine, draft, source.files, source.content)
        if corpus.lacking:
            message = "%s has no text for %s of the hits' documents, such as %r"
            log.warning(message, source.location, f"{corpus.lacking:,}", corpus.example_lacking)
    for read in (given.questions, given.corpus):
        if read and list_files_if_present(read.location) != read.files:
            raise TransientError(f"{read.location} changed while it was read. Run again when it is complete.")
    draft = draft.model_copy(update={"questions": questions, "corpus": corpus})
    store.require_visible(draft.text_files)
    return draft


def _questions(store: Store, location: str) -> StoredFile:
    return QuestionIndex.from_mapping(text_files.read_texts_by_id(location)).save(store)


def add_missing_texts(release: D, store: Store, engine: Engine) -> D:
    """With texts for hits that it has gained, from its corpus as that is now."""
    if not (release.corpus and release.texts.corpus):
        return release
    job = StoreTextsJob(store, release.texts.corpus, [release.corpus], release.corpus)
    corpus = job.run(engine, release, list_files_if_present(release.texts.corpus), release.corpus.content)
    if (gained := corpus.lacking - release.corpus.lacking) > 0:
        message = "%s has no text for %s documents that are back in %s. Once it has, run the night with --republish."
        log.warning(message, release.texts.corpus, f"{gained:,}", release.night)
    return release.model_copy(update={"corpus": corpus})
