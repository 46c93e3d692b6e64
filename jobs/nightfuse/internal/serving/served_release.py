"""One release, as it is served: its rankings, texts and questions, without what is blocked."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from numbers import Integral
from typing import Any, Protocol

import pyarrow as pa

from nightfuse.errors import NightfuseError, UnknownQueryError
from nightfuse.internal.config.ranking import require_known_models
from nightfuse.internal.release import catalog
from nightfuse.internal.release.text_reader import ReleaseTexts
from nightfuse.internal.serving.hit import Hit, hits_from_rows
from nightfuse.internal.store.lookup import FileRankings
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.other_writers import NightInTable, TableRankings
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.block_list import BlockList


class ServedState(Record):
    """All that decides what a reader answers."""

    manifest: Manifest
    published_at: datetime
    blocks: BlockList
    table_version: int | None
    """Where another writer has changed the night's rows."""

    @property
    def rows_id(self) -> tuple[Manifest, int | None]:
        return self.manifest, self.table_version


def load_served_state(snapshot: Snapshot, name: str | None) -> tuple[ServedState, FileRankings | TableRankings]:
    """Find the live release, a night's, or the one with this id, and open its rankings for a `ServedRelease`.

    The rankings are not filtered yet, because the blocks can change while they are served.
    """
    release = catalog.find_release(snapshot, name)
    rankings = NightInTable(snapshot, release.night).open_unfiltered_rankings(release)
    served = ServedState(
        manifest=release,
        published_at=snapshot.published_at(release),
        blocks=snapshot.block_list,
        table_version=rankings.table_version,
    )
    return served, rankings


class Rankings(Protocol):
    def get(self, query_ids: Iterable[str]) -> dict[str, pa.RecordBatch]: ...


class ServedRelease:
    """It never changes, so whatever is asked of one agrees with the rest."""

    def __init__(
        self, served: ServedState, rankings: Rankings, asked: Callable[[set[str]], set[str]], texts: ReleaseTexts
    ) -> None:
        self.served, self.manifest, self.texts = served, served.manifest, texts
        self._rankings, self._asked = rankings, asked
        self._under_other_blocks: ServedRelease | None = None
        self.blocked = served.blocks.filter_for(served.manifest)
        release = served.manifest
        self.metadata = {"night": str(release.night), "release_id": release.release_id, "degraded": release.degraded}

    def with_block_list(self, blocks: BlockList) -> "ServedRelease":
        """Return the same release with another block list. The last result is cached, since each lookup asks."""
        if blocks.marker == self.served.blocks.marker:
            return self
        other = self._under_other_blocks
        if other is None or other.served.blocks.marker != blocks.marker:
            other = ServedRelease(
                self.served.model_copy(update={"blocks": blocks}), self._rankings, self._asked, self.texts
            )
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
            given: hits_from_rows(self.blocked.take_best_allowed(rows[key], k)) if key in rows else []
            for given, key in keys.items()
            if key in rows or key in empty
        }
        return dict(zip(found, self.with_texts(*found.values()), strict=True)) if texts else found

    def with_texts(self, *rankings: list[Hit]) -> list[list[Hit]]:
        known = self.texts.passages.get({hit.passage_id for hits in rankings for hit in hits})
        return [[replace(hit, text=known.get(hit.passage_id)) for hit in hits] for hits in rankings]

    def query_id_of(self, question: str) -> str:
        if self.texts.questions is None:
            raise UnknownQueryError("This release has no questions. Ask by query id, or set `texts.queries`.")
        ids = self.texts.questions.find_query_ids(question) if isinstance(question, str) else []
        if not ids:
            raise UnknownQueryError(f"The question {question!r} is not in the night {self.manifest.night}.")
        return next(iter(self.top_k_many(ids, 1)), ids[0]) if len(ids) > 1 else ids[0]

    def fuse(self, rankings: Mapping[str, Any], k: int = 10, **fusion: Any) -> list[Hit]:
        """Live lists, with this release's settings and blocks. A model that it does not know is refused."""
        from nightfuse.internal.serving import live

        release = self.manifest
        require_known_models(rankings, release.models, "rankings")
        settings = release.fusion.settings.with_changes({"top_k": k} | fusion)
        nightly = {name: lists.summary.scores for name, lists in release.fused_lists.items()}
        return live.fuse_rankings(
            rankings, release.weightings, settings, live.choose_score_directions(rankings, nightly), self.blocked
        )
