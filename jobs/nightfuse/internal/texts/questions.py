"""Finds the query that a question belongs to, even if the question is typed a little differently.

A question is the text of a query. A release (one published version of a night's rankings) stores a `QuestionIndex`, so
that a ranking can be looked up by its question. The index is sorted by the questions' *folded* form, and
`question_matching` decides which of the questions with that form really are the same.

A question may have a scope (see `scopes`). The scope is then part of the folded form, so a lookup never comes across
another scope's questions. Neither does an earlier version of nightfuse, which knows nothing of scopes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import AmbiguousQuestionError
from nightfuse.internal.arrays import SortedStringIndex, deserialize_batch, serialize_batch
from nightfuse.internal.config.texts import TextFiles
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts.question_matching import FOLDED_VARIANTS, fold_question, is_same_question
from nightfuse.internal.texts.text_files import collapse_whitespace, read_questions_and_scopes
from nightfuse.internal.texts.word_search import select_rows_with_words

# A function that returns the ids of a query's hits in their order, or None if the night's dumps did not have the query.
HitsReader = Callable[[str], list[str] | None]

# A scope or None, and a question. Two queries stand for the same search only if both parts are equal.
ScopedQuestion = tuple[str | None, str]

_SCHEMA = pa.schema({"folded": pa.string(), "query_id": pa.string(), "question": pa.string()})

# No folded question has a tab, because its words are joined by spaces.
_BEFORE_SCOPE = "\t"

# This bounds the memory that comparing the hits of repeated questions takes.
_QUESTIONS_PER_READ = 10_000


class QuestionIndex:
    """The questions of a release, indexed by their folded form.

    Attributes:
        rows: The columns `folded`, `query_id` and `question`, sorted by `folded`. If some questions have a scope, there
            is also the column `scope`.

    Example:
        >>> index = QuestionIndex.from_mapping({"q1": "How do I reset it?", "q2": "Where is my invoice?"})
        >>> index.find_query_id("how do i RESET it", read_hits={"q1": ["d7"]}.get)
        'q1'
        >>> index.search_by_words("invoice where")["query_id"].to_pylist()
        ['q2']
    """

    def __init__(self, rows: pa.RecordBatch) -> None:
        self.rows = rows
        self._folded_index = SortedStringIndex(rows["folded"])
        self._query_ids = rows["query_id"]
        self._questions = rows["question"]

    @classmethod
    def from_mapping(cls, questions: Mapping[str, str], scopes: Mapping[str, str] | None = None) -> "QuestionIndex":
        """Build the index from the questions by query id, in the order of their file, and any scopes by query id."""
        row_scopes = list(map((scopes or {}).get, questions))
        folded = list(map(_add_scope, map(fold_question, questions.values()), row_scopes))
        rows = pa.record_batch([folded, list(questions), list(questions.values())], schema=_SCHEMA)
        if scopes:
            rows = rows.append_column("scope", pa.array(row_scopes, pa.string()))
        return cls(rows.sort_by("folded"))

    @classmethod
    def from_files(cls, files: TextFiles) -> "QuestionIndex":
        """Build the index from the user's files, or raise a NightfuseError if they cannot be read."""
        return cls.from_mapping(*read_questions_and_scopes(files))

    @classmethod
    def load(cls, store: Store, file: StoredFile) -> "QuestionIndex":
        """Read an index that `save` wrote."""
        with store.open(file, whole=True) as opened:
            return cls(_fold_variants(deserialize_batch(opened)))

    def save(self, store: Store) -> StoredFile:
        """Write the index to the store, and return its file. Releases with the same questions share that file."""
        return store.write_texts(serialize_batch(self.rows, "zstd"), ".questions")

    @cached_property
    def by_id(self) -> dict[str, str]:
        """The questions as they were written, by query id."""
        return dict(zip(self.rows["query_id"].to_pylist(), self.rows["question"].to_pylist(), strict=True))

    @property
    def has_scopes(self) -> bool:
        """Whether `rows` has the column `scope`."""
        return "scope" in self.rows.schema.names

    @cached_property
    def scope_by_id(self) -> dict[str, str]:
        """The scopes of the queries that have one."""
        if not self.has_scopes:
            return {}
        rows = self.rows.filter(self.rows["scope"].is_valid())
        return dict(zip(rows["query_id"].to_pylist(), rows["scope"].to_pylist(), strict=True))

    def without(self, query_ids: Iterable[str]) -> "QuestionIndex":
        """Return the index without these queries."""
        is_dropped = pc.is_in(self.rows["query_id"], pa.array(query_ids, pa.string()))
        return QuestionIndex(self.rows.filter(pc.invert(is_dropped))) if is_dropped.true_count else self

    def _find_matches(self, question: str, scope: str | None) -> tuple[list[str], list[str]]:
        """Return the ids of the queries whose question is this one apart from spacing, and of the other matches."""
        folded = fold_question(question)
        if not folded:
            return [], []
        folded = _add_scope(folded, scope)
        position = self._folded_index.find_position(folded)
        if position is None:
            return [], []
        as_typed = collapse_whitespace(question)
        exact_ids = []
        other_ids = []
        while self._folded_index.has_at(position, folded):
            stored = self._questions[position].as_py()
            if collapse_whitespace(stored) == as_typed:
                exact_ids.append(self._query_ids[position].as_py())
            elif is_same_question(question, stored):
                other_ids.append(self._query_ids[position].as_py())
            position += 1
        return exact_ids, other_ids

    def find_query_id(self, question: str, read_hits: HitsReader, scope: str | None = None) -> str | None:
        """Return the id of the query that answers a question, or None if no query has the question.

        A question that is typed exactly as it was stored, apart from spacing, takes precedence over other matches.

        Args:
            question: The question as it was typed.
            read_hits: Gives a query's hits. It is called only if several queries have the question.
            scope: The scope that the question must have. With None, it must have none.

        Raises:
            AmbiguousQuestionError: The queries that match best have different hits.
        """
        exact_ids, other_ids = self._find_matches(question, scope)
        if len(exact_ids) + len(other_ids) <= 1:
            return next(iter(exact_ids + other_ids), None)
        for query_ids in (exact_ids, other_ids):
            query_id = _choose_query_id(question, query_ids, read_hits)
            if query_id is not None:
                return query_id
        return (exact_ids + other_ids)[0]

    def select_unambiguous(self, read_many_hits: Callable[[list[str]], dict[str, list[str]]]) -> pa.RecordBatch:
        """Return the rows for a system that looks a question up by its exact text, such as PostgreSQL.

        Each text then leads to one query in each scope. An ambiguous question is left out, and so is not found there.

        Args:
            read_many_hits: Gives the hits of several queries, as a `HitsReader` does for one.
        """
        repeats = self._group_repeated_questions()
        dropped_ids = {query_id for group in repeats for query_id in group}
        for start in range(0, len(repeats), _QUESTIONS_PER_READ):
            groups = repeats[start : start + _QUESTIONS_PER_READ]
            hits_by_id = read_many_hits([query_id for group in groups for query_id in group])
            for group in groups:
                known_ids = [query_id for query_id in group if query_id in hits_by_id]
                if all(hits_by_id[query_id] == hits_by_id[known_ids[0]] for query_id in known_ids):
                    first_id_by_text = {group[query_id]: query_id for query_id in reversed(known_ids)}
                    dropped_ids.difference_update(first_id_by_text.values())
        return self.without(dropped_ids).rows

    def _group_repeated_questions(self) -> list[dict[str, str]]:
        """Return the questions by id of each group of queries with one scope and, but for spacing, one question."""
        counts = self.rows["folded"].value_counts()
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        groups: dict[ScopedQuestion, dict[str, str]] = defaultdict(dict)
        for row in self.rows.filter(pc.is_in(self.rows["folded"], repeated)).to_pylist():
            groups[row.get("scope"), collapse_whitespace(row["question"])][row["query_id"]] = row["question"]
        return [group for group in groups.values() if len(group) > 1]

    def search_by_words(self, words: str) -> pa.RecordBatch:
        """Return the rows that have each of these words in the question, the scope or the id. See `word_search`."""
        return select_rows_with_words(self.rows, words)


def list_scoped_questions(rows: pa.RecordBatch) -> dict[str, ScopedQuestion]:
    """Return the scope and the question by query id, for some of an index's rows."""
    scopes = rows["scope"].to_pylist() if "scope" in rows.schema.names else [None] * len(rows)
    pairs = zip(scopes, rows["question"].to_pylist(), strict=True)
    return dict(zip(rows["query_id"].to_pylist(), pairs, strict=True))


def _add_scope(folded: str, scope: str | None) -> str:
    return folded if scope is None else f"{folded}{_BEFORE_SCOPE}{scope}"


def _choose_query_id(question: str, query_ids: list[str], read_hits: HitsReader) -> str | None:
    """Return the first of a question's queries that was in the night's dumps, or None if none was.

    Raises:
        AmbiguousQuestionError: Two of the queries have different hits. The message leaves out their ids, which may be
            another customer's.
    """
    first_id = first_hits = None
    for query_id in query_ids:
        hits = read_hits(query_id)
        if hits is None:
            continue
        if first_id is None:
            first_id, first_hits = query_id, hits
        elif hits != first_hits:
            raise AmbiguousQuestionError(
                f"The question {question!r} is ambiguous, because several queries have it and their hits differ. "
                "Ask by query id."
            )
    return first_id


def _fold_variants(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Bring the folded questions up to date in an index that version 0.2.0 wrote, without `FOLDED_VARIANTS`."""
    folded = rows["folded"]
    if "scope" in rows.schema.names or not pc.any(pc.match_substring_regex(folded, "|".join(FOLDED_VARIANTS))).as_py():
        return rows
    for variant, plain in FOLDED_VARIANTS.items():
        folded = pc.replace_substring(folded, variant, plain)
    return rows.set_column(0, "folded", folded).sort_by("folded")
