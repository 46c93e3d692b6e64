"""Check that the corpus and the questions use the same ids as the dumps, which are the models' files of hits.

The check runs on the `draft`, a release that has been fused but not yet published.
"""

from collections.abc import Iterator
from contextlib import suppress

from nightfuse.errors import DamagedError
from nightfuse.internal.config.audit import Audit
from nightfuse.internal.release import catalog
from nightfuse.internal.store.manifest import CheckResult, Draft, StoredQuestions
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.texts.questions import QuestionIndex


def check(draft: Draft, limits: Audit, snapshot: Snapshot) -> Iterator[CheckResult]:
    """Fail a release if the corpus has none of its documents, or if its questions were renumbered without its dumps."""
    yield from _check_corpus(draft)
    # Damage to an earlier release must not hold a new one.
    with suppress(DamagedError):
        yield from _check_question_ids(draft, snapshot)


def _check_corpus(draft: Draft) -> Iterator[CheckResult]:
    corpus = draft.corpus
    if corpus is None:
        return
    # Both fields are counts: of the ranked documents that have a text, and of those that have none.
    document_count = corpus.texts + corpus.lacking
    finding = f"The corpus has a text for {corpus.texts:,} of the {document_count:,} documents in the rankings."
    if not corpus.texts:
        finding += f" Check that {draft.texts.corpus} uses the dumps' ids, such as {corpus.example_lacking!r}."
    yield CheckResult(name="texts", passed=corpus.texts > 0, finding=finding)


def _check_question_ids(draft: Draft, snapshot: Snapshot) -> Iterator[CheckResult]:
    """Fail if a question has a new id while some model's dump is unchanged, and so still uses the old ids."""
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
    if not unchanged_models:
        return

    old_pairs = _read_question_id_pairs(snapshot.store, previous.questions)
    new_pairs = _read_question_id_pairs(snapshot.store, draft.questions)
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


def _read_question_id_pairs(store: Store, questions: StoredQuestions) -> set[tuple[str, str]]:
    """Return each question, in the normalized form by which it is looked up, together with its query id."""
    rows = QuestionIndex.load(store, questions.file).rows
    normalized_questions = rows[0].to_pylist()
    query_ids = rows[1].to_pylist()
    return set(zip(normalized_questions, query_ids, strict=True))
