"""A query's page: its explained hits, the same query in another release, or the questions that match some words."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nightfuse.errors import NightfuseError, UnknownQueryError
from nightfuse.internal.analysis.explain import HitExplanation, explain_query
from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.config.loading import parse_night
from nightfuse.internal.fusion.chunks import extract_document_id
from nightfuse.internal.release import catalog
from nightfuse.internal.release.catalog import ReleaseInfo
from nightfuse.internal.release.text_reader import ReleaseTexts
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import reading

_NIGHTS_IN_MENU, _MOST_MATCHES = 14, 50


@dataclass(frozen=True)
class Shown:
    standing: HitExplanation
    text: str | None
    grade: int | None


@dataclass(frozen=True)
class Placed:
    """A hit of one of two releases."""

    doc_id: str
    rank: int
    other_rank: int | None
    grade: int | None


def find_release(snapshot: Snapshot, key: str) -> ReleaseInfo:
    """By its night and report, by a night or an id, or by default the live one."""
    night, has_name, name = key.partition("/")
    if has_name:
        return catalog.find_by_report_name(snapshot, parse_night(night), name)
    release = catalog.find_release(snapshot, key.strip())
    return catalog.find_by_report_name(snapshot, release.night, release.report_name)


def list_menu_releases(snapshot: Snapshot, *on_screen: ReleaseInfo | None) -> list[ReleaseInfo]:
    """The last nights' releases, and those around the ones on screen."""
    nights = snapshot.store.nights()
    wanted = set(nights[-_NIGHTS_IN_MENU:])
    for one in filter(None, on_screen):
        wanted.update([night for night in nights if night <= one.night][-2:])
    return [one for one in catalog.list_releases_of_nights(snapshot, sorted(wanted)) if one.manifest]


class QueryPage:
    def __init__(self, snapshot: Snapshot, release: Manifest, judge: Evaluator | None) -> None:
        self._snapshot, self._release, self._judge = snapshot, release, judge
        self._texts, self._questions = ReleaseTexts(snapshot.store, release), None
        self.texts_error: str | None = None
        try:
            self._questions = self._texts.questions
        except NightfuseError as error:
            self.texts_error = str(error)

    def build_context(self, asked: str, doc_id: str, top: int, other: Manifest | None) -> dict[str, Any]:
        """`asked` is an id, a question, or some words of questions."""
        for query_id in [asked, *(self._questions.find_query_ids(asked) if self._questions else [])]:
            with suppress(UnknownQueryError):
                told = explain_query(self._snapshot, self._release, query_id, doc_id, top)
                return {
                    "explanation": told,
                    "question": self._questions.by_id.get(told.query_id) if self._questions else None,
                    "hits": self._shown(told.query_id, told.documents),
                    "sides": self._sides(told.query_id, other) if other else None,
                    "model_labelled": bool(self._judge and self._judge.model_labelled),
                }
        if self._questions is None or asked in self._questions.by_id:
            raise UnknownQueryError(f"The query {asked!r} is not in the night {self._release.night}.")
        matches = self._questions.search_by_words(asked)
        return {"matches": matches[:_MOST_MATCHES].to_pylist(), "match_count": len(matches)}

    def _grade(self, query_id: str, doc_id: str) -> int | None:
        grades, pattern = self._judge.qrels.get(query_id, {}) if self._judge else {}, self._release.fusion.document
        return grades.get(doc_id, grades.get(extract_document_id(doc_id, pattern)) if pattern else None)

    def _shown(self, query_id: str, standings: list[HitExplanation]) -> list[Shown]:
        hits = [(one.doc_id, one.chunk_id) for one in standings]
        text_ids = reading.list_allowed_text_ids(self._snapshot, self._release, hits)
        texts = {}
        try:
            if self._release.corpus:  # for any other, the whole corpus would have to be read
                texts = self._texts.passages.get(text_ids)
        except NightfuseError as error:
            self.texts_error = str(error)
        return [
            Shown(one, texts.get(one.chunk_id or one.doc_id), self._grade(query_id, one.doc_id)) for one in standings
        ]

    def _sides(self, query_id: str, other: Manifest) -> list[list[Placed]]:
        """The other release's hits, and then this one's."""
        found = (
            reading.open_rankings(self._snapshot, each).get([query_id]).get(query_id) for each in (other, self._release)
        )
        ranks = [
            dict(zip(rows["doc_id"].to_pylist(), rows["rank"].to_pylist(), strict=True)) if rows else {}
            for rows in found
        ]
        return [
            [Placed(doc, rank, theirs.get(doc), self._grade(query_id, doc)) for doc, rank in ours.items()]
            for ours, theirs in (ranks, ranks[::-1])
        ]
