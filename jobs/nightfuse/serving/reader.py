"""Look up fused rankings in the published table."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from functools import cached_property
from pathlib import Path

from nightfuse.config.loading import absolute, parse_night
from nightfuse.errors import NightfuseError, UnknownQueryError
from nightfuse.serving.hit import Hit, hits_of
from nightfuse.store.lookup import Asked, PublishedRankings
from nightfuse.store.manifest import Manifest
from nightfuse.store.records import now
from nightfuse.store.store import Store
from nightfuse.store.table import Snapshot
from nightfuse.texts import text_files as text_files
from nightfuse.texts.corpus import Corpus


@dataclass
class _Release:
    """All that belongs to one release, so that `refresh` swaps it in one step under other threads' feet."""

    store: Store
    manifest: Manifest
    published_at: datetime
    corpus_location: str | None
    rankings: PublishedRankings = field(init=False)
    asked: Asked = field(init=False)

    def __post_init__(self) -> None:
        self.rankings, self.asked = PublishedRankings(self.store, self.manifest), Asked(self.store, self.manifest)

    @cached_property
    def corpus(self) -> Corpus:
        location = self.corpus_location or self.manifest.texts.corpus
        if location is None:
            raise NightfuseError("This release names no corpus. Give one: nightfuse.open(store, corpus=PATH).")
        return Corpus(location)

    @cached_property
    def ids_by_question(self) -> dict[str, str]:
        location = self.manifest.texts.queries
        questions = text_files.read_all(location) if location else {}
        return {text_files.one_line(text).casefold(): query_id for query_id, text in reversed(questions.items())}


class Reader:
    """Stays on one release until `refresh` is called. Threads may share it."""

    def __init__(self, store: Store, night: date | None, corpus: str | None) -> None:
        self._store, self._night, self._corpus = store, night, corpus
        self._release = self._current()

    def _current(self) -> _Release:
        snapshot = Snapshot(self._store)
        manifest = snapshot.release(self._night)
        entry = snapshot.history(manifest.night).current
        return _Release(self._store, manifest, entry.published_at if entry else manifest.created_at, self._corpus)

    def refresh(self) -> bool:
        """Move to the release that is current now. Returns whether that is another one."""
        current = self._current()
        moved = current.manifest.name != self.manifest.name
        if moved:
            self._release = current
        return moved

    @property
    def manifest(self) -> Manifest:
        return self._release.manifest

    @property
    def night(self) -> date:
        return self.manifest.night

    @property
    def release_id(self) -> str:
        return self.manifest.release_id

    @property
    def degraded(self) -> bool:
        """Whether an optional model was left out."""
        return self.manifest.degraded

    @property
    def age(self) -> timedelta:
        """The time since the release was first published."""
        return now() - self._release.published_at

    def top_k(self, query_id: str | int, k: int = 10, texts: bool = False) -> list[Hit]:
        """The query's best hits. Empty if it was asked but has none; `UnknownQueryError` if it was not asked."""
        hits = self.top_k_many([query_id], k, texts).get(query_id)
        if hits is None:
            raise UnknownQueryError(f"The query {query_id!r} is not in the night {self.night}.")
        return hits

    def top_k_many(
        self, query_ids: Iterable[str | int], k: int = 10, texts: bool = False
    ) -> dict[str | int, list[Hit]]:
        """The hits of each query that the release knows. Unknown queries are left out."""
        if k < 1 or isinstance(query_ids, str):
            raise NightfuseError("Give a list of query ids, and a k of at least 1.")
        release, keys = self._release, {given: str(given).strip() for given in query_ids}
        try:
            rows = release.rankings.get(keys.values())
            empty = release.asked.among(set(keys.values()) - rows.keys())
        except FileNotFoundError:
            raise NightfuseError(
                f"The files of release {release.manifest.release_id} are gone. Call refresh()."
            ) from None
        found = {
            given: hits_of(rows[key][:k]) if key in rows else []
            for given, key in keys.items()
            if key in rows or key in empty
        }
        if not texts:
            return found
        return {
            given: [replace(hit, text=release.corpus.get(hit.doc_id)) for hit in hits] for given, hits in found.items()
        }

    def query_id_of(self, question: str) -> str:
        """The id that `texts.queries` has for a question, whatever its case and spacing; else the question itself."""
        line = text_files.one_line(question)
        return self._release.ids_by_question.get(line.casefold(), line)


def open(store: str | Path, night: date | str | None = None, corpus: str | Path | None = None) -> Reader:
    """The live release, or a night's current one. `corpus` replaces the one that the release names, for texts."""
    return Reader(Store(absolute(store)), parse_night(night) if night else None, absolute(corpus) if corpus else None)
