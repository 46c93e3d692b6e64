"""Check that the questions and the corpus belong to the dumps, which are the models' files of hits."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from nightfuse.errors import DamagedError
from nightfuse.internal.audit.check_input import NightCheckInput, build_result
from nightfuse.internal.release import catalog
from nightfuse.internal.store.manifest import CheckResult, Draft, RepeatedText
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.texts.questions import QuestionIndex

_MAX_MISSING_SHARE_AT_FIRST = 0.5
# Fewer missing texts than this fail the check only if no text was found at all.
_MIN_MISSING_TEXTS = 10
# In a smaller sample, a repeated text proves nothing.
_MIN_TEXTS_FOR_REPEATS = 30


class _Missing(NamedTuple):
    """How many of a release's queries or documents have no text of their own."""

    missing: int
    total: int

    @property
    def share(self) -> float:
        return self.missing / self.total


def check(night: NightCheckInput) -> Iterator[CheckResult]:
    """Fail a release if unusually many queries or documents lack their own text, or questions were renumbered."""
    draft = night.draft
    if draft.question_match:
        advice = f"Check that {draft.texts.queries} is complete, and uses the dumps' query ids."
        example = draft.question_match.example_without_question
        yield from _check_missing(night, _count_missing_questions, "queries have no question", example, advice)
    if draft.corpus:
        advice = (
            f"Check that {draft.texts.corpus} is complete, and uses the dumps' ids, such as "
            f"{draft.corpus.example_lacking!r}."
        )
        yield from _check_missing(night, _count_missing_documents, "ranked documents have no text", None, advice)
    if draft.repeated_question:
        statement = "queries have one and the same question, but different hits"
        advice = f"Check whether {draft.texts.queries} has a placeholder in place of the questions."
        example = draft.repeated_question.example
        yield from _check_missing(night, _count_repeated_questions, statement, example, advice)
    if draft.repeated_document:
        statement = "top-ranked documents have one and the same text"
        advice = (
            f"Check whether {draft.texts.corpus} has an error page or a placeholder for documents such as "
            f"{draft.repeated_document.example!r}."
        )
        yield from _check_missing(night, _count_repeated_documents, statement, None, advice)
    # Damage to an earlier release must not hold a new one.
    with suppress(DamagedError):
        yield from _check_question_ids(draft, night.snapshot)


def _count_missing_questions(release: Draft) -> _Missing | None:
    match = release.question_match
    return _Missing(match.without_question, match.sampled_queries) if match and match.sampled_queries else None


def _count_missing_documents(release: Draft) -> _Missing | None:
    corpus = release.corpus
    return _Missing(corpus.lacking, corpus.texts + corpus.lacking) if corpus and release.rows else None


def _count_repeated_questions(release: Draft) -> _Missing | None:
    return _count_repeats(release.repeated_question)


def _count_repeated_documents(release: Draft) -> _Missing | None:
    return _count_repeats(release.repeated_document)


def _count_repeats(text: RepeatedText | None) -> _Missing | None:
    return _Missing(text.repeats, text.total) if text and text.total >= _MIN_TEXTS_FOR_REPEATS else None


def _check_missing(
    night: NightCheckInput,
    count_missing: Callable[[Draft], _Missing | None],
    statement: str,
    example: str | None,
    advice: str,
) -> Iterator[CheckResult]:
    tonight = count_missing(night.draft)
    if tonight is None:
        return
    earlier_counts = [(release, count_missing(release)) for release in night.baseline.releases]
    usual = night.baseline.compute_usual(
        (release, counts.share, counts.total) for release, counts in earlier_counts if counts
    )
    finding = f"{tonight.share:.0%} of the {statement}"
    max_rise = night.limits.max_missing_text_rise
    if usual:
        is_unusual = tonight.share > usual.value + max_rise and usual.differs_beyond_chance(
            tonight.share, tonight.total
        )
        finding += f", compared with {usual.value:.0%} {usual.when}"
    else:
        is_unusual = tonight.share > max(_MAX_MISSING_SHARE_AT_FIRST, max_rise)
    is_all_missing = tonight.missing == tonight.total
    passed = not (is_all_missing or (is_unusual and tonight.missing >= _MIN_MISSING_TEXTS))
    setting = None if is_all_missing else "max_missing_text_rise"
    yield build_result("texts", night.limits, passed, f"{finding}.", example, advice, setting)


def _check_question_ids(draft: Draft, snapshot: Snapshot) -> Iterator[CheckResult]:
    """Fail if a question has a new id while some model's dump is unchanged, and so still uses the old ids.

    If the previous release had scopes, this also checks those.
    """
    if draft.questions is None:
        return
    previous = catalog.find_predecessor(snapshot, draft)
    if previous is None or previous.questions is None or previous.questions.file == draft.questions.file:
        return
    previous_digests = previous.dump_digests or {}
    unchanged_models = [
        name
        for name, lists_record in draft.input_lists.items()
        if lists_record.content_digest == previous_digests.get(name)
    ]
    old_questions = QuestionIndex.load(snapshot.store, previous.questions.file)
    if not (unchanged_models or old_questions.has_scopes):
        return
    new_questions = QuestionIndex.load(snapshot.store, draft.questions.file)
    if old_questions.has_scopes:
        yield _check_scopes(old_questions, new_questions, unchanged_models)
    if not unchanged_models:
        return

    old_pairs = _list_question_id_pairs(old_questions)
    new_pairs = _list_question_id_pairs(new_questions)
    # A question can have several ids. It counts as renumbered only if it has both lost one and gained one.
    lost_an_id = {question for question, _ in old_pairs - new_pairs}
    gained_an_id = {question for question, _ in new_pairs - old_pairs}
    renumbered = lost_an_id & gained_an_id
    if renumbered:
        finding = (
            f"{len(renumbered):,} questions, such as {min(renumbered)!r}, have a different id than in release "
            f"{previous.release_id}, but the dump of {unchanged_models[0]} has not changed. They would get other "
            "questions' hits. Restore the old ids, or produce the dumps again with the new ones."
        )
    else:
        finding = "No question's id has changed since the previous release."
    yield CheckResult(name="questions", passed=not renumbered, finding=finding)


def _check_scopes(old: QuestionIndex, new: QuestionIndex, unchanged_models: list[str]) -> CheckResult:
    """Fail if hits that were found for one scope would be served outside it."""
    moved_ids = [
        query_id
        for query_id, scope in old.scope_by_id.items()
        if query_id in new.by_id and new.scope_by_id.get(query_id) != scope
    ]
    if old.scope_by_id and not new.scope_by_id:
        finding = (
            "The previous release's questions had scopes, but tonight's have none, so anybody could look them up. "
            "Check that the file of questions still has its column of scopes."
        )
    elif moved_ids and unchanged_models:
        finding = (
            f"{len(moved_ids):,} queries, such as {min(moved_ids)!r}, have left their scope, but the dump of "
            f"{unchanged_models[0]} has not changed. They would show that scope's documents to others. Restore the "
            "scopes, or produce the dumps again."
        )
    else:
        return CheckResult(name="scopes", passed=True, finding="The questions still have scopes.")
    return CheckResult(name="scopes", passed=False, finding=finding)


def _list_question_id_pairs(questions: QuestionIndex) -> set[tuple[str, str]]:
    """Return each question, in the normalized form by which it is looked up, together with its query id."""
    rows = questions.rows
    normalized_questions = rows[0].to_pylist()
    query_ids = rows[1].to_pylist()
    return set(zip(normalized_questions, query_ids, strict=True))
