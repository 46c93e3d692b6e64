"""The page that finds a query and explains its ranking, alone or side by side with another release's.

`nightfuse_airflow.web` serves it in Airflow's UI. A release is one version of a night's rankings. The explanation comes
from `Project.explain`. This module adds the question, and each hit's text and grade. The user's search may be a query's
id, a whole question or a few words. For words, the page lists the questions that have them.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from nightfuse.errors import AmbiguousQuestionError, DamagedError, NightfuseError, TransientError, UnknownQueryError
from nightfuse.internal.config.loading import parse_night
from nightfuse.internal.fusion.chunks import extract_document_id
from nightfuse.internal.pages.pinned_project import PinnedProject
from nightfuse.internal.pages.site import SiteLinks, render_page
from nightfuse.internal.release.text_reader import ReleaseTexts
from nightfuse.internal.takedowns import reading
from nightfuse.results import HitExplanation, Manifest, QueryExplanation, ReleaseInfo

# These limits keep the page, its list of questions and its menus of releases small on a table of any size.
MAX_HITS = 1000
_MAX_MATCHES = 50
_NIGHTS_IN_MENU = 14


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
    """A hit's explanation, with its text and its relevance grade if those are known."""

    explanation: HitExplanation
    text: str | None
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
class SearchResult:
    """What a search found. At most one of `explanation`, `matches` and `problem` is set.

    Attributes:
        explanation: The explained ranking, if the search names one query.
        question: That query's text, if the release has questions.
        hits: The documents of `explanation`, with their texts and grades.
        sides: If two releases are compared, the other release's ranking and then this one's.
        matches: Otherwise, the `query_id` and `question` of the first questions that have the search's words.
        match_count: The total number of such questions.
        problem: The message to show if the query is unknown or cannot be explained.
    """

    explanation: QueryExplanation | None = None
    question: str | None = None
    hits: list[ExplainedHit] = field(default_factory=list)
    sides: list[list[ComparedHit]] | None = None
    matches: list[dict[str, str]] | None = None
    match_count: int = 0
    problem: str | None = None


class QueryPage(NamedTuple):
    """The page's HTML, and whether the search failed or matched nothing."""

    html: str
    found_nothing: bool


def render_query_page(project: PinnedProject, site: SiteLinks, form: QueryForm) -> QueryPage:
    """Run the user's search and render the page. A blank search shows only the form.

    Raises:
        NightfuseError: The form names a release that does not exist, or the store cannot be read.
    """
    release_info = _find_release(project, form.release)
    other_info = _find_release(project, form.against) if form.against else None
    searcher = _QuerySearcher(project, release_info)
    result = SearchResult()
    if form.search.strip():
        try:
            result = searcher.search(form, other_info.manifest if other_info else None)
        except (DamagedError, TransientError):
            raise
        except NightfuseError as error:
            # The message goes below the form, so that the user can correct the search.
            result = SearchResult(problem=str(error))
    html = render_page(
        "query.html",
        site,
        form=form,
        result=result,
        release_info=release_info,
        other_info=other_info,
        menu=_list_menu_releases(project, [release_info, other_info] if other_info else [release_info]),
        texts_error=searcher.texts_error,
        model_labelled=searcher.has_model_labelled_grades,
        max_hits=MAX_HITS,
    )
    return QueryPage(html, found_nothing=result.problem is not None or result.matches == [])


def _find_release(project: PinnedProject, key: str) -> ReleaseInfo:
    """Return the release that a field of the form names. `QueryForm.release` lists the ways to name one."""
    # `report_name` is the name that a release's HTML report is filed under. A block or a repair does not change it.
    night, slash, report_name = key.partition("/")
    if slash:
        return project.find_by_report_name(parse_night(night), report_name)
    release = project.manifest(key.strip())
    return project.find_by_report_name(release.night, release.report_name)


def _list_menu_releases(project: PinnedProject, shown_releases: list[ReleaseInfo]) -> list[ReleaseInfo]:
    """List the releases of the last 14 nights, of each shown night and of the night before it, newest first."""
    nights = project.nights()
    menu_nights = set(nights[-_NIGHTS_IN_MENU:])
    for shown in shown_releases:
        nights_up_to_shown = [night for night in nights if night <= shown.night]
        menu_nights.update(nights_up_to_shown[-2:])
    releases = [release for night in sorted(menu_nights, reverse=True) for release in project.releases(night)]
    return [release for release in releases if release.manifest]


class _QuerySearcher:
    """Finds a query in one release, and gathers what the page shows for it.

    Attributes:
        texts_error: Why the questions or the hits' texts could not be read. The page then does without them.
        has_model_labelled_grades: Whether a model wrote the judgements that the grades come from.
    """

    def __init__(self, project: PinnedProject, release_info: ReleaseInfo) -> None:
        assert release_info.manifest
        self._project = project
        self._release_info = release_info
        self._release = release_info.manifest
        evaluator = project.load_evaluator()
        self._qrels = evaluator.qrels if evaluator else {}
        self.has_model_labelled_grades = evaluator is not None and evaluator.model_labelled
        self._texts = ReleaseTexts(project.snapshot.store, self._release)
        self._questions = None
        self.texts_error: str | None = None
        try:
            self._questions = self._texts.questions
        except NightfuseError as error:
            self.texts_error = str(error)

    def search(self, form: QueryForm, other_release: Manifest | None) -> SearchResult:
        """Try the search as a query's id, then as a whole question, and then as words of questions.

        Raises:
            UnknownQueryError: No dump had the query, and either there are no questions to search or the search is the
                id of one of them.
        """
        for query_id in [form.search, *self._find_query_with_question(form.search)]:
            try:
                explanation = self._project.explain(query_id, form.doc_id, night=self._release_info, top_k=form.top)
            except UnknownQueryError:
                continue
            return SearchResult(
                explanation=explanation,
                question=self._questions.by_id.get(explanation.query_id) if self._questions else None,
                hits=self._add_texts_and_grades(explanation),
                sides=self._compare_rankings(explanation.query_id, other_release) if other_release else None,
            )
        if self._questions is None or form.search in self._questions.by_id:
            raise UnknownQueryError(f"The query {form.search!r} is not in the night {self._release.night}.")
        matches = self._questions.search_by_words(form.search)
        return SearchResult(matches=matches[:_MAX_MATCHES].to_pylist(), match_count=len(matches))

    def _find_query_with_question(self, question: str) -> list[str]:
        """Return the id of the query for a question. An ambiguous one gives none, so its queries are listed."""

        def read_hits(query_id: str) -> list[str] | None:
            rankings = reading.open_rankings(self._project.snapshot, self._release)
            return rankings.read_passage_ids([query_id]).get(query_id)

        try:
            query_id = self._questions.find_query_id(question, read_hits) if self._questions else None
        except AmbiguousQuestionError:
            return []
        return [] if query_id is None else [query_id]

    def _add_texts_and_grades(self, explanation: QueryExplanation) -> list[ExplainedHit]:
        text_by_id = self._read_texts(explanation.documents)
        hits = []
        for hit in explanation.documents:
            text = text_by_id.get(hit.chunk_id or hit.doc_id)
            hits.append(ExplainedHit(hit, text, self._find_grade(explanation.query_id, hit.doc_id)))
        return hits

    def _read_texts(self, hits: list[HitExplanation]) -> dict[str, str]:
        """Return the hits' texts by chunk or document id. A blocked document can be explained, but has no text."""
        # Unless the release stores its texts, a lookup would have to read the whole corpus file.
        if not self._release.corpus:
            return {}
        hit_ids = [(hit.doc_id, hit.chunk_id) for hit in hits]
        text_ids = reading.list_allowed_text_ids(self._project.snapshot, self._release, hit_ids)
        try:
            return self._texts.passages.get(text_ids)
        except NightfuseError as error:
            self.texts_error = str(error)
            return {}

    def _find_grade(self, query_id: str, doc_id: str) -> int | None:
        """Return a hit's relevance grade. A chunk that has no grade of its own gets that of its document."""
        grades = self._qrels.get(query_id, {})
        if doc_id in grades:
            return grades[doc_id]
        document_pattern = self._release.fusion.document
        return grades.get(extract_document_id(doc_id, document_pattern)) if document_pattern else None

    def _compare_rankings(self, query_id: str, other_release: Manifest) -> list[list[ComparedHit]]:
        """Return the query's whole ranking in the other release, and then in this one."""
        other_ranks = self._read_ranks(other_release, query_id)
        these_ranks = self._read_ranks(self._release, query_id)

        def build_side(ranks: dict[str, int], opposite_ranks: dict[str, int]) -> list[ComparedHit]:
            return [
                ComparedHit(doc_id, rank, opposite_ranks.get(doc_id), self._find_grade(query_id, doc_id))
                for doc_id, rank in ranks.items()
            ]

        return [build_side(other_ranks, these_ranks), build_side(these_ranks, other_ranks)]

    def _read_ranks(self, release: Manifest, query_id: str) -> dict[str, int]:
        """Return the rank of each of the query's hits by its id, best first and without blocked documents."""
        rows = reading.open_rankings(self._project.snapshot, release).get([query_id]).get(query_id)
        if not rows:
            return {}
        return dict(zip(rows["doc_id"].to_pylist(), rows["rank"].to_pylist(), strict=True))
