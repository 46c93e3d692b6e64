"""One release, as it is served: its rankings, texts and questions, without what is blocked."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from numbers import Integral
from typing import Any, Protocol

import pyarrow as pa

from nightfuse.config.ranking import require_known
from nightfuse.errors import NightfuseError, UnknownQueryError
from nightfuse.release import catalog
from nightfuse.serving.hit import Hit, hits_of
from nightfuse.store import outside
from nightfuse.store.blocks import Blocks
from nightfuse.store.manifest import Manifest
from nightfuse.store.records import Record
from nightfuse.store.store import Store
from nightfuse.store.table import Snapshot
from nightfuse.texts import text_files
from nightfuse.texts.corpus import Corpus
from nightfuse.texts.kept import KeptTexts
from nightfuse.texts.questions import Questions


class Served(Record):
    """All that decides what a reader answers."""

    manifest: Manifest
    published_at: datetime
    blocks: Blocks
    table_version: int | None
    """Where another writer has changed the night's rows."""

    @property
    def rows_id(self) -> tuple[Manifest, int | None]:
        return self.manifest, self.table_version


def served(snapshot: Snapshot, name: str | None) -> tuple[Served, outside.PublishedRankings]:
    """The live release, a night's, or the one with this id."""
    release = catalog.find(snapshot, name)
    rankings = outside.rankings_of(snapshot, release)
    is_altered = isinstance(rankings.source, outside.TableRankings)
    version = snapshot.delta.version() if is_altered and snapshot.delta else None
    published_at = snapshot.published_at(release)
    return Served(manifest=release, published_at=published_at, blocks=snapshot.blocks, table_version=version), rankings


class Rankings(Protocol):
    def get(self, query_ids: Iterable[str]) -> dict[str, pa.RecordBatch]: ...


class Texts:
    """A release's own, or for one that keeps none, those of the files that it names."""

    def __init__(self, store: Store, release: Manifest, corpus: str | None = None) -> None:
        self._store, self._release, self._corpus = store, release, corpus

    @cached_property
    def questions(self) -> Questions | None:
        kept, location = self._release.questions, self._release.texts.queries
        if kept:
            return Questions.load(self._store, kept.file)
        return Questions.of(text_files.read_all(location)) if location else None

    @cached_property
    def passages(self) -> KeptTexts | Corpus:
        if self._release.corpus and not self._corpus:
            return KeptTexts(self._store, self._release.corpus)
        if location := self._corpus or self._release.texts.corpus:
            return Corpus(location)
        raise NightfuseError(
            "This release names no corpus. Set `texts.corpus` and run the night again, or in Python give one: "
            "nightfuse.open(store, corpus=PATH)."
        )

    def added_to(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """With the columns `question` and `text`."""
        ids, by_id = (
            rows[self._release.fusion.passage_column].to_pylist(),
            self.questions.by_id if self.questions else {},
        )
        questions, texts = map(by_id.get, rows["query_id"].to_pylist()), map(self.passages.get(set(ids)).get, ids)
        rows = rows.append_column("question", pa.array(questions, pa.string()))
        return rows.append_column("text", pa.array(texts, pa.string()))


class Release:
    """It never changes, so whatever is asked of one agrees with the rest."""

    def __init__(self, served: Served, rankings: Rankings, asked: Callable[[set[str]], set[str]], texts: Texts) -> None:
        self.served, self.manifest, self.texts = served, served.manifest, texts
        self._rankings, self._asked = rankings, asked
        self._under_other_blocks: Release | None = None
        self.blocked = served.blocks.blocked(served.manifest.fusion.document)
        release = served.manifest
        self.about = {"night": str(release.night), "release_id": release.release_id, "degraded": release.degraded}

    def under(self, blocks: Blocks) -> "Release":
        """Return the same release with another block list. The last result is cached, since each lookup asks."""
        if blocks.marker == self.served.blocks.marker:
            return self
        other = self._under_other_blocks
        if other is None or other.served.blocks.marker != blocks.marker:
            other = Release(self.served.model_copy(update={"blocks": blocks}), self._rankings, self._asked, self.texts)
            self._under_other_blocks = other
        return other

    def top_k(self, query_id: str | int, k: int = 10, texts: bool = False) -> list[Hit]:
        hits = self.top_k_many([query_id], k, texts).get(query_id)
        if hits is None:
            raise UnknownQueryError(f"The query {query_id!r} is not in the night {self.manifest.night}.")
        return hits

    def top_k_many(self, query_ids: Iterable[Any], k: int = 10, texts: bool = False) -> dict[Any, list[Hit]]:
        if not isinstance(k, int | Integral) or k < 1 or isinstance(query_ids, str):
            raise NightfuseError("Give a list of query ids, and a k of at least 1.")
        keys = {given: str(given).strip() for given in query_ids}
        try:
            rows = self._rankings.get(keys.values())
        except UnicodeError:
            raise NightfuseError("A query id is not valid Unicode.") from None
        empty = self._asked(set(keys.values()) - rows.keys())
        found = {
            given: self._best(rows[key], k) if key in rows else []
            for given, key in keys.items()
            if key in rows or key in empty
        }
        return dict(zip(found, self.with_texts(*found.values()), strict=True)) if texts else found

    def _best(self, rows: pa.RecordBatch, k: int) -> list[Hit]:
        hits, blocked = hits_of(rows[:k]), self.blocked
        if blocked and any(hit.doc_id in blocked or (hit.chunk_id and hit.chunk_id in blocked) for hit in hits):
            return hits_of(blocked.removed_from(rows)[:k])
        return hits

    def with_texts(self, *rankings: list[Hit]) -> list[list[Hit]]:
        known = self.texts.passages.get({hit.passage_id for hits in rankings for hit in hits})
        return [[replace(hit, text=known.get(hit.passage_id)) for hit in hits] for hits in rankings]

    def query_id_of(self, question: str) -> str:
        if self.texts.questions is None:
            raise UnknownQueryError("This release has no questions. Ask by query id, or set `texts.queries`.")
        ids = self.texts.questions.ids_of(question) if isinstance(question, str) else []
        if not ids:
            raise UnknownQueryError(f"The question {question!r} is not in the night {self.manifest.night}.")
        return next(iter(self.top_k_many(ids, 1)), ids[0]) if len(ids) > 1 else ids[0]

    def fuse(self, rankings: Mapping[str, Any], k: int = 10, **fusion: Any) -> list[Hit]:
        """Live lists, with this release's settings and blocks. A model that it does not know is refused."""
        from nightfuse.serving import live

        release = self.manifest
        require_known(rankings, release.models, "rankings")
        settings = release.fusion.settings.changed({"top_k": k} | fusion)
        nightly = {name: lists.summary.scores for name, lists in release.voters.items()}
        return live.fuse_with(rankings, release.votes, settings, live.directions(rankings, nightly), self.blocked)
