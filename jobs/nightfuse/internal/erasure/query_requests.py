"""Work out which queries a user means by some questions and query ids, and build their entries for the erasure list.

An erasure cannot be undone, so a name that could mean two things is refused, and so is one that just misses a query.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import chain, groupby
from operator import itemgetter

from nightfuse.errors import NightfuseError
from nightfuse.internal.erasure.erasure_list import ErasureList, digest_id, digest_question
from nightfuse.internal.erasure.queries import read_query_ids
from nightfuse.internal.erasure.sweep import Sweep
from nightfuse.internal.store import miss_files
from nightfuse.internal.store.records import now
from nightfuse.internal.texts.question_matching import fold_question, is_same_question

_LOOKALIKES_IN_MESSAGE = 3

# A query's id, and its question if it has one.
Query = tuple[str, str | None]


@dataclass
class QueryRequest:
    """What some names stand for.

    Attributes:
        entries: What to add to the erasure list.
        queries: The stored queries that go.
        nights: The nights that have any of them.
        missed: The names that match nothing, and erased nothing earlier either.
    """

    entries: ErasureList
    queries: set[Query]
    nights: set[date]
    missed: list[str]


def request_queries(sweep: Sweep, names: list[str]) -> QueryRequest:
    """Return what erases some queries, each given by its question or by its id. `sweep` has the earlier erasures.

    Raises:
        NightfuseError: A name is ambiguous, or matches nothing although a similar query is stored.
    """
    earlier = sweep.erasures
    nights = sorted({*sweep.store.nights(), *sweep.store.nights_with_data()})
    question_by_id = _find_questions_of_ids(sweep, nights, names)
    # An id that has a question stands for that question, so that a later night may use the id for another one.
    wanted = {name: question_by_id.get(name, name) for name in names}
    matches = _find_same_questions(sweep, nights, {*names, *wanted.values()})
    for query_id, question in question_by_id.items():
        _require_one_meaning(query_id, question, matches[query_id] - matches[question])

    # An id whose question has gone with an earlier erasure is not a question itself.
    done = {name for name in names if not matches[wanted[name]] and digest_id(name) in sweep.queries_of_any_night.ids}
    digests_by_name = {
        name: {digest_question(question), *(digest_question(stored) for _, stored in matches[question])}
        for name, question in wanted.items()
        if name not in done
    }
    entries = ErasureList(erased_at=now(), questions=sorted(set().union(*digests_by_name.values())))
    ids_by_night = {night: set(map(digest_id, question_by_id)) for night in nights}
    erased = entries.filter_queries()
    for sharing_nights, questions in _read_distinct_questions(sweep, nights):
        id_digests = set(map(digest_id, erased.find_query_ids(questions)))
        for night in sharing_nights:
            ids_by_night[night] |= id_digests
    entries = entries.model_copy(
        update={"query_ids_by_night": {night: sorted(ids) for night, ids in ids_by_night.items() if ids}}
    )

    queries, nights_with_queries = _find_covered_queries(Sweep(sweep.store, sweep.config, entries), nights)
    found = {digest_question(query_id if question is None else question) for query_id, question in queries}
    found |= set(map(digest_question, _read_recorded_misses(sweep)))
    found |= set(earlier.questions) - set(earlier.never_found)
    missed = [name for name, digests in digests_by_name.items() if found.isdisjoint(digests)]
    if missed:
        _require_no_lookalike(sweep, nights, missed, queries)
    entries = entries.model_copy(update={"never_found": sorted(map(digest_question, missed))})
    return QueryRequest(entries, queries, nights_with_queries, missed)


def _read_questions(sweep: Sweep, nights: list[date]) -> Iterator[tuple[date, dict[str, str]]]:
    """Yield each night with each of its sets of questions by id that can be read."""
    for night in nights:
        with suppress(NightfuseError):  # The sweep reports a damaged file, and a producer's file may be long gone.
            for questions in sweep.read_questions(night):
                yield night, questions


def _read_distinct_questions(sweep: Sweep, nights: list[date]) -> Iterator[tuple[list[date], dict[str, str]]]:
    """Yield the questions only once for consecutive nights that share them, because comparing questions is slow."""
    for questions, group in groupby(_read_questions(sweep, nights), key=itemgetter(1)):
        yield [night for night, _ in group], questions


def _read_queries(sweep: Sweep, night: date) -> set[Query]:
    """Return a night's queries, including those that have only a question or only hits."""
    with_question = {query for _, questions in _read_questions(sweep, [night]) for query in questions.items()}
    other_ids = read_query_ids(sweep.store, night) - {query_id for query_id, _ in with_question}
    return {*with_question, *((query_id, None) for query_id in other_ids)}


def _read_recorded_misses(sweep: Sweep) -> set[str]:
    """Return the questions that servers have recorded because the table did not have them."""
    store = sweep.store
    names = store.list_files(store.misses_folder())
    return {miss.question for name in names for miss in miss_files.read(store, name) or []}


def _find_questions_of_ids(sweep: Sweep, nights: list[date], names: list[str]) -> dict[str, str]:
    """Return the question of each name that is a query's id. Refuse an id that may have been several people's."""
    questions_by_id = defaultdict[str, set[str]](set)
    for _, questions in _read_questions(sweep, nights):
        for query_id in questions.keys() & names:
            questions_by_id[query_id].add(questions[query_id])
    for query_id, spellings in questions_by_id.items():
        count = len(set(map(digest_question, spellings)))
        if count > 1:
            raise NightfuseError(
                f"The id {query_id!r} has stood for {count} different questions, so nothing was erased. "
                "Give the question itself."
            )
    return {query_id: min(spellings) for query_id, spellings in questions_by_id.items()}


def _find_same_questions(sweep: Sweep, nights: list[date], texts: set[str]) -> dict[str, set[tuple[str, str]]]:
    """Return, for each text, the id and the question of each query that a lookup of that text would find."""
    texts_by_folded = defaultdict[str, list[str]](list)
    for text in texts:
        texts_by_folded[fold_question(text)].append(text)
    matches: dict[str, set[tuple[str, str]]] = {text: set() for text in texts}
    for _, questions in _read_distinct_questions(sweep, nights):
        for query_id, question in questions.items():
            for text in texts_by_folded.get(fold_question(question), []):
                if is_same_question(text, question):
                    matches[text].add((query_id, question))
    return matches


def _require_one_meaning(name: str, question: str, other_queries: set[tuple[str, str]]) -> None:
    """Refuse a name that is the id of a query with this question, and also the question of other queries."""
    if other_queries:
        other_id = min(other_queries)[0]
        raise NightfuseError(
            f"{name!r} is the id of one query and the question of another, so nothing was erased. To erase the first, "
            f"give its question, {question!r}. To erase the second, give its id, {other_id!r}."
        )


def _find_covered_queries(sweep: Sweep, nights: list[date]) -> tuple[set[Query], set[date]]:
    """Return the stored queries that a sweep erases, and the nights that have them."""
    covered_by_night = {}
    for night in nights:
        erased = sweep.find_erased_queries(night)
        covered_by_night[night] = {query for query in _read_queries(sweep, night) if query[0] in erased}
    return set().union(*covered_by_night.values()), {night for night in nights if covered_by_night[night]}


def _require_no_lookalike(sweep: Sweep, nights: list[date], missed: list[str], covered: set[Query]) -> None:
    """Refuse a name that matches nothing, if a question or an id that would stay has the same letters and digits."""
    name_by_key = {_keep_letters_and_digits(name): name for name in missed}
    name_by_key.pop("", None)
    lookalikes = defaultdict[str, set[str]](set)
    stored = (text for night in nights for query in _read_queries(sweep, night) - covered for text in query if text)
    for text in chain(stored, _read_recorded_misses(sweep)):
        name = name_by_key.get(_keep_letters_and_digits(text))
        if name:
            lookalikes[name].add(text)
    lines = [
        f"No query matches {name!r}, but the store has "
        + ", ".join(f"`{text}`" for text in sorted(texts)[:_LOOKALIKES_IN_MESSAGE])
        for name, texts in sorted(lookalikes.items())
    ]
    if lines:
        raise NightfuseError(
            "Nothing was erased. If you meant one of these queries, give it as it is shown here.\n  "
            + "\n  ".join(lines)
        )


def _keep_letters_and_digits(text: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", text).casefold())
