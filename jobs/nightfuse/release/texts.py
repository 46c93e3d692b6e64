"""Which texts a new release gets: those of the files, or those that its night has already."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from nightfuse.dumps.listing import DumpFile
from nightfuse.engine.keeping import Keeping
from nightfuse.engine.protocol import Engine
from nightfuse.errors import DamagedError, NightfuseError, TransientError
from nightfuse.release import catalog
from nightfuse.store.manifest import Draft, KeptCorpus, KeptQuestions
from nightfuse.store.records import StoredFile
from nightfuse.store.runs import Run
from nightfuse.store.store import Store
from nightfuse.store.table import Snapshot
from nightfuse.texts import text_files
from nightfuse.texts.questions import Questions

log = logging.getLogger("nightfuse.texts")
D = TypeVar("D", bound=Draft)
K = TypeVar("K", KeptQuestions, KeptCorpus)


@dataclass(frozen=True)
class Source(Generic[K]):
    location: str
    files: list[DumpFile]
    inherited: K | None

    @property
    def content(self) -> str:
        return self.inherited.content if self.inherited else text_files.content_of(tuple(self.files))


@dataclass(frozen=True)
class Sources:
    questions: Source[KeptQuestions] | None
    corpus: Source[KeptCorpus] | None
    earlier: list[KeptCorpus]

    @property
    def contents(self) -> list[str | None]:
        return [source.content if source else None for source in (self.questions, self.corpus)]

    def require(self) -> None:
        for source in (self.questions, self.corpus):
            if source and not source.inherited:
                text_files.files_of(source.location)


def _files_at(location: str) -> list[DumpFile]:
    with suppress(NightfuseError):
        return text_files.files_of(location)
    return []


def sources(run: Run, snapshot: Snapshot, dumps: Mapping[str, str]) -> Sources:
    """Files change with time. So a past night's dumps keep their texts, and any night does whose files are gone."""
    if not (run.texts.queries or run.texts.corpus):
        return Sources(None, None, [])
    current = catalog.sound_current(snapshot, run.night)
    is_past = run.night < (snapshot.live_night or run.night)
    stays = bool(current and is_past and current.dumps == dumps and not (run.republish or run.rerank))

    def source(location: str | None, before: str | None, kept: K | None) -> Source[K] | None:
        found = _files_at(location) if location else []
        inherits = before == location and (stays or not found)
        return Source(location, found, kept if inherits else None) if location else None

    later = min((night for night in snapshot.files if night > run.night), default=None)
    near = [current, catalog.of_night_before(snapshot, run.night), later and catalog.sound_current(snapshot, later)]
    return Sources(
        source(run.texts.queries, current.texts.queries if current else None, current.questions if current else None),
        source(run.texts.corpus, current.texts.corpus if current else None, current.corpus if current else None),
        [release.corpus for release in near if release and release.corpus],
    )


def kept_by(draft: Draft, store: Store, given: Sources, engine: Engine) -> Draft:
    questions = corpus = None
    if asked := given.questions:
        questions = asked.inherited or KeptQuestions(content=asked.content, file=_questions(store, asked.location))
    if source := given.corpus:
        job = Keeping(store, source.location, given.earlier, source.inherited)
        corpus = job.keep(engine, draft, source.files, source.content)
        if corpus.lacking:
            message = "%s has no text for %s of the hits' documents, such as %r"
            log.warning(message, source.location, f"{corpus.lacking:,}", corpus.example_lacking)
    for read in (given.questions, given.corpus):
        if read and _files_at(read.location) != read.files:
            raise TransientError(f"{read.location} changed while it was read. Run again when it is complete.")
    draft = draft.model_copy(update={"questions": questions, "corpus": corpus})
    store.require_visible(draft.text_files)
    return draft


def _questions(store: Store, location: str) -> StoredFile:
    return Questions.of(text_files.read_all(location)).save(store)


def completed(release: D, store: Store, engine: Engine) -> D:
    """With texts for hits that it has gained, from its corpus as that is now."""
    if not (release.corpus and release.texts.corpus):
        return release
    job = Keeping(store, release.texts.corpus, [release.corpus], release.corpus)
    corpus = job.keep(engine, release, _files_at(release.texts.corpus), release.corpus.content)
    if (gained := corpus.lacking - release.corpus.lacking) > 0:
        message = "%s has no text for %s documents that are back in %s. Once it has, run the night with --republish."
        log.warning(message, release.texts.corpus, f"{gained:,}", release.night)
    return release.model_copy(update={"corpus": corpus})


def mended(release: D, store: Store, engine: Engine) -> D:
    """With its damaged texts made again, if their files still hold the same."""

    def source(location: str | None, kept: K | None, stored: list[StoredFile]) -> Source[K] | None:
        with suppress(DamagedError):
            store.require_sound(stored)
            return None
        assert location and kept
        found = Source[K](location, _files_at(location), None)
        if found.content != kept.content:
            raise NightfuseError(
                f"Its texts cannot be made again, since {location} is gone or has changed. "
                f"`nightfuse run --night {release.night} --republish` takes them as they are now."
            )
        return found

    questions, corpus = release.questions, release.corpus
    given = Sources(
        source(release.texts.queries, questions, [questions.file] if questions else []),
        source(release.texts.corpus, corpus, corpus.files if corpus else []),
        [corpus] if corpus else [],
    )
    fresh = kept_by(release.as_made, store, given, engine)
    return release.model_copy(update={"questions": fresh.questions or questions, "corpus": fresh.corpus or corpus})
