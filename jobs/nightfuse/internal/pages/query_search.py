"""Find the query that a user has asked for, and gather what the query page shows for it.

The explanation comes from `Project.explain`. This module adds the question, each hit's text, metadata and grade, and
the ranking in another release. The user's search may be a query's id, a whole question or a few words. For words, the
result lists the questions that have them.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import pyarrow.compute as pc

from nightfuse.errors import AmbiguousQuestionError, DamagedError, NightfuseError, UnknownQueryError
from nightfuse.internal.fusion.chunks import extract_document_id
from nightfuse.internal.pages.pinned_project import PinnedProject
from nightfuse.internal.release import catalog
from nightfuse.internal.release.text_reader import ReleaseTexts
from nightfuse.internal.takedowns import reading
from nightfuse.internal.texts.questions import QuestionIndex
from nightfuse.internal.texts.stored_texts import decode_metadata, decode_text
from nightfuse.results import HitExplanation, Manifest, QueryExplanation, ReleaseInfo

_MAX_MATCHES = 50
# If a release lacks a query, this many earlier nights are searched for its last ranking.
_NIGHTS_TO_LOOK_BACK = 14


@dataclass(frozen=True)
class QueryForm:
    """What the user has entered on the page. A field that was left blank is an empty string.

    Attributes:
        search: A query's id, a question, or some words of a question.
        doc_id: One document to explain, whether or not it is in the ranking.
        release: A key from `SiteLinks.release_key`, a night or a release's id. The default is the live release.
        against: A release to compare with, named in the same way.
        top: How many hits to show.
    """

    search: str
    doc_id: str
    release: str
    against: str
    top: int


@dataclass(frozen=True)
class ExplainedHit:
    """A hit's explanation, with its text, its metadata and its relevance grade if those are known."""

    explanation: HitExplanation
    text: str | None
    metadata: dict[str, Any]
    grade: int | None

    @property
    def bar_length(self) -> float:
        """The length of the hit's bar, in which a negative contribution takes as much room as a positive one."""
        return sum(abs(part.contribution) for part in self.explanation.parts)

    @property
    def has_negative_part(self) -> bool:
        """Whether any model lowers the hit's score."""
        return any(part.contribution < 0 for part in self.explanation.parts)


@dataclass(frozen=True)
class ComparedHit:
    """A hit in one of two releases that are shown side by side. `other_rank` is None if the other does not have it."""

    doc_id: str
    rank: int
    other_rank: int | None
    grade: int | None


@dataclass(frozen=True)
class ComparedRanking:
    """A query's ranking in one of two releases that are shown side by side.

    Attributes:
        release_info: The release.
        has_query: Whether the release has the query at all.
        question: The query's question in this release, which may have given the same id to another one.
        hits: The whole ranking.
    """

    release_info: ReleaseInfo
    has_query: bool
    question: str | None
    hits: list[ComparedHit]


@dataclass(frozen=True)
class SearchResult:
    """What a search found. At most one of `explanation`, `matches` and `problem` is set.

    Attributes:
        explanation: The explained ranking, if the search names one query.
        explained: The release that `explanation` is about. It is another than the chosen one if that lacks the query.
        question: That query's text, if the release has questions.
        scope: The scope of that question, if it has one.
        hits: The documents of `explanation`, with their texts and grades.
        sides: If two releases are compared, the older one's ranking and then the newer one's.
        matches: Otherwise, the `query_id`, `question` and any `scope` of the first questions with the search's words.
        match_count: The total number of such questions.
        problem: The message to show if the query is unknown or cannot be explained.
    """

    explanation: QueryExplanation | None = None
    explained: ReleaseInfo | None = None
    question: str | None = None
    scope: str | None = None
    hits: list[ExplainedHit] = field(default_factory=list)
    sides: list[ComparedRanking] | None = None
    matches: list[dict[str, str]] | None = None
    match_count: int = 0
    problem: str | None = None


class QuerySearcher:
    """Runs one search of the query page.

    Attributes:
        texts_error: Why the questions or the hits' texts could not be read. The page then does without them.
        has_model_labelled_grades: Whether a model wrote the judgements that the grades come from.
    """

    def __init__(self, project: PinnedProject, form: QueryForm) -> None:
        self._project = project
        self._form = form
        evaluator = project.load_evaluator()
        self._qrels = evaluator.qrels if evaluator else {}
        self.has_model_labelled_grades = evaluator is not None and evaluator.model_labelled
        self._questions_by_release: dict[str, QuestionIndex | None] = {}
        self.texts_error: str | None = None

    def search(self, chosen: ReleaseInfo, other: ReleaseInfo | None) -> SearchResult:
        """Try the search as one query, in the chosen release and then in others, and lastly as words of questions.

        Raises:
            UnknownQueryError: No dump had the query, and either there are no questions to search or the search is the
                id of one of them.
        """
        source = chosen
        explanation = self._explain_search(chosen)
        if explanation is None:
            source = other or self._find_earlier_release_with_query(chosen) or chosen
            explanation = self._explain_search(source) if source is not chosen else None
        if explanation:
            query_id = explanation.query_id
            questions = self._load_questions(source)
            return SearchResult(
                explanation=explanation,
                explained=source,
                question=self._find_question(source, query_id),
                scope=questions.scope_by_id.get(query_id) if questions else None,
                hits=self._add_texts_and_grades(_get_manifest(source), explanation),
                sides=self._compare_rankings(query_id, chosen, other) if other else None,
            )

        return self._search_by_words([chosen, other] if other else [chosen])

    def _search_by_words(self, infos: list[ReleaseInfo]) -> SearchResult:
        """List the questions of these releases that have the search's words. Each query is listed once."""
        search = self._form.search
        indexes = [questions for questions in map(self._load_questions, infos) if questions is not None]
        if not indexes or any(search in questions.by_id for questions in indexes):
            nights = " or ".join(dict.fromkeys(str(info.night) for info in infos))
            raise UnknownQueryError(f"The query {search!r} is not in the night {nights}.")
        found = [questions.search_by_words(search) for questions in indexes]
        if len(found) == 2:
            is_listed = pc.is_in(found[1]["query_id"], found[0]["query_id"])
            found[1] = found[1].filter(pc.invert(is_listed))
        matches = [match for rows in found for match in rows[:_MAX_MATCHES].to_pylist()]
        return SearchResult(matches=matches[:_MAX_MATCHES], match_count=sum(map(len, found)))

    def _explain_search(self, info: ReleaseInfo) -> QueryExplanation | None:
        """Explain the query whose id or whole question the user has entered, or return None if there is none."""
        form = self._form
        for query_id in [form.search, *self._find_query_with_question(info)]:
            with suppress(UnknownQueryError):
                return self._project.explain(query_id, form.doc_id, night=info, top_k=form.top)
        return None

    def _find_earlier_release_with_query(self, chosen: ReleaseInfo) -> ReleaseInfo | None:
        """Return the newest of the releases just before the chosen one in which the search is the id of a ranking."""
        snapshot = self._project.snapshot
        predecessor = catalog.find_predecessor(snapshot, _get_manifest(chosen))
        earlier_nights = islice(catalog.iterate_earlier_releases(snapshot, chosen.night), _NIGHTS_TO_LOOK_BACK)
        for release in [predecessor, *earlier_nights] if predecessor else []:
            with suppress(DamagedError):  # The user did not ask for this release, so its damage must not stop a search.
                if self._read_ranks(release, self._form.search.strip()):
                    return self._project.find_by_report_name(release.night, release.report_name)
        return None

    def _load_questions(self, info: ReleaseInfo) -> QuestionIndex | None:
        release = _get_manifest(info)
        if release.name not in self._questions_by_release:
            questions = None
            try:
                questions = ReleaseTexts(self._project.snapshot.store, release).questions
            except NightfuseError as error:
                self.texts_error = str(error)
            self._questions_by_release[release.name] = questions
        return self._questions_by_release[release.name]

    def _find_question(self, info: ReleaseInfo, query_id: str) -> str | None:
        questions = self._load_questions(info)
        return questions.by_id.get(query_id) if questions else None

    def _find_query_with_question(self, info: ReleaseInfo) -> list[str]:
        """Return the id of the query whose question is the search. An ambiguous one gives none, and so is listed."""

        def read_hits(query_id: str) -> list[str] | None:
            rankings = reading.open_rankings(self._project.snapshot, _get_manifest(info))
            return rankings.read_passage_ids([query_id]).get(query_id)

        questions = self._load_questions(info)
        try:
            query_id = questions.find_query_id(self._form.search, read_hits) if questions else None
        except AmbiguousQuestionError:
            return []
        return [] if query_id is None else [query_id]

    def _add_texts_and_grades(self, release: Manifest, explanation: QueryExplanation) -> list[ExplainedHit]:
        entry_by_id = self._read_entries(release, explanation.documents)
        hits = []
        for hit in explanation.documents:
            entry = entry_by_id.get(hit.chunk_id or hit.doc_id, b"")
            metadata = json.loads(decode_metadata(entry) or "{}")
            grade = self._find_grade(release, explanation.query_id, hit.doc_id)
            hits.append(ExplainedHit(hit, decode_text(entry) or None, metadata, grade))
        return hits

    def _read_entries(self, release: Manifest, hits: list[HitExplanation]) -> dict[str, bytes]:
        """Return the hits' texts with their metadata, by id. A blocked document can be explained, but has neither."""
        # Unless the release stores its texts, a lookup would have to read the whole corpus file.
        if not release.corpus:
            return {}
        hit_ids = [(hit.doc_id, hit.chunk_id) for hit in hits]
        text_ids = reading.list_allowed_text_ids(self._project.snapshot, release, hit_ids)
        try:
            return ReleaseTexts(self._project.snapshot.store, release).passages.read_entries(text_ids)
        except NightfuseError as error:
            self.texts_error = str(error)
            return {}

    def _find_grade(self, release: Manifest, query_id: str, doc_id: str) -> int | None:
        """Return a hit's relevance grade. A chunk that has no grade of its own gets that of its document."""
        grades = self._qrels.get(query_id, {})
        if doc_id in grades:
            return grades[doc_id]
        document_pattern = release.fusion.document
        return grades.get(extract_document_id(doc_id, document_pattern)) if document_pattern else None

    def _compare_rankings(self, query_id: str, chosen: ReleaseInfo, other: ReleaseInfo) -> list[ComparedRanking]:
        """Return the query's whole ranking in the older of two releases, and then in the newer."""
        infos = sorted([other, chosen], key=lambda info: (info.night, info.at))
        ranks_by_side = [self._read_ranks(_get_manifest(info), query_id) for info in infos]
        sides = []
        for info, ranks, opposite_ranks in zip(infos, ranks_by_side, reversed(ranks_by_side), strict=True):
            release = _get_manifest(info)
            hits = [
                ComparedHit(doc_id, rank, opposite_ranks.get(doc_id), self._find_grade(release, query_id, doc_id))
                for doc_id, rank in ranks.items()
            ]
            has_query = bool(hits) or self._is_known(info, query_id)
            sides.append(ComparedRanking(info, has_query, self._find_question(info, query_id), hits))
        return sides

    def _is_known(self, info: ReleaseInfo, query_id: str) -> bool:
        try:
            self._project.explain(query_id, night=info, top_k=1)
        except UnknownQueryError:
            return False
        return True

    def _read_ranks(self, release: Manifest, query_id: str) -> dict[str, int]:
        """Return the rank of each of the query's hits by its id, best first and without blocked documents."""
        rows = reading.open_rankings(self._project.snapshot, release).get([query_id]).get(query_id)
        if not rows:
            return {}
        return dict(zip(rows["doc_id"].to_pylist(), rows["rank"].to_pylist(), strict=True))


def _get_manifest(info: ReleaseInfo) -> Manifest:
    assert info.manifest  # The page shows only releases that have one.
    return info.manifest
