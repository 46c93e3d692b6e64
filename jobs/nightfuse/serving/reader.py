"""Look up fused rankings in the published table."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path

import pyarrow as pa

from nightfuse.config.loading import absolute, parse_night
from nightfuse.errors import DamagedError, NightfuseError, TransientError, UnknownQueryError
from nightfuse.serving.hit import Hit, hits_of
from nightfuse.store import outside
from nightfuse.store.lookup import Asked, FileRankings
from nightfuse.store.manifest import Manifest
from nightfuse.store.records import now
from nightfuse.store.store import Store
from nightfuse.store.table import Snapshot
from nightfuse.texts import text_files as text_files
from nightfuse.texts.corpus import Corpus


@contextmanager
def _only_our_errors() -> Iterator[None]:
    try:
        yield
    except DamagedError as error:
        raise DamagedError(*error.args, " If the release has been superseded since, call refresh().") from None
    except (OSError, pa.ArrowException) as error:
        raise TransientError(f"The store cannot be read just now: {error}") from error


class _Release:
    """All that belongs to one release, so that `refresh` swaps it in one step under other threads' feet."""

    def __init__(self, store: Store, night: date | None, corpus: str | None) -> None:
        snapshot = Snapshot(store)
        self.manifest = release = outside.served(snapshot, night)
        self.published_at = snapshot.published_at(release)
        is_ours = snapshot.shows(release)
        self.rankings = FileRankings(store, release) if is_ours else outside.TableRankings(snapshot, release)
        self.version = release, None if is_ours or not snapshot.delta else snapshot.delta.version()
        self.asked, self.corpus_location = Asked(store, release), corpus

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

    @_only_our_errors()
    def __init__(self, store: Store, night: date | None, corpus: str | None) -> None:
        self._current = partial(_Release, store, night, corpus)
        self._release = self._current()

    @_only_our_errors()
    def refresh(self) -> bool:
        """Move to the rows that the table holds now. Returns whether those may be others."""
        current = self._current()
        moved = current.version != self._release.version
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

    @_only_our_errors()
    def top_k_many(
        self, query_ids: Iterable[str | int], k: int = 10, texts: bool = False
    ) -> dict[str | int, list[Hit]]:
        """The hits of each query that the release knows. Unknown queries are left out."""
        if not isinstance(k, Integral) or k < 1 or isinstance(query_ids, str):
            raise NightfuseError("Give a list of query ids, and a k of at least 1.")
        release, keys = self._release, {given: str(given).strip() for given in query_ids}
        try:
            "".join(keys.values()).encode()
        except UnicodeError:
            raise NightfuseError("A query id is not valid Unicode.") from None
        rows = release.rankings.get(keys.values())
        empty = release.asked.among(set(keys.values()) - rows.keys())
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

    @_only_our_errors()
    def query_id_of(self, question: str) -> str:
        """The id that `texts.queries` has for a question, whatever its case and spacing; else the question itself."""
        line = text_files.one_line(question)
        return self._release.ids_by_question.get(line.casefold(), line)


def open(store: str | Path, night: date | str | None = None, corpus: str | Path | None = None) -> Reader:
    """The live release, or a night's current one. `corpus` replaces the one that the release names, for texts."""
    return Reader(Store(absolute(store)), parse_night(night) if night else None, absolute(corpus) if corpus else None)
