"""Find out which queries and documents a night has, so that an incremental model carries over only those.

A *question* is the text of a query. The choice between the configured files and what the night's release has stored is
the one that `release.texts` makes for the release itself.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa

from nightfuse.errors import DamagedError, TransientError
from nightfuse.internal.config.texts import TextFiles, Texts
from nightfuse.internal.dumps.compaction import task_planning
from nightfuse.internal.dumps.compaction.partial_lists import FileSlice
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.release import catalog, texts
from nightfuse.internal.release.texts import TextSource
from nightfuse.internal.store.list_keys import NO_KEYS, KnownDocuments, compute_keys
from nightfuse.internal.store.manifest import StoredQuestions
from nightfuse.internal.store.records import Record, StoredFile
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.texts import text_files
from nightfuse.internal.texts.questions import QuestionIndex, ScopedQuestion, list_scoped_questions

_READING_TASK_BYTES = 32 << 20
# Without a limit, a new model's first night would read the manifest of every night in the table.
_NIGHTS_TO_SEARCH = 30

# The keys of the corpus that was read last, by its digest. All the models of a night need the same ones.
_last_corpus_keys: dict[str, np.ndarray] = {}


class TextVersion(Record):
    """One version of a night's questions or of its corpus.

    Attributes:
        content_digest: A digest of the files of texts.
        stored: A file of the store that is read in place of those files, or None. It holds a `QuestionIndex` for the
            questions, and `KnownDocuments` for the corpus.
    """

    content_digest: str
    stored: StoredFile | None = None


def read_questions(store: Store, version: TextVersion, settings: Texts) -> QuestionIndex:
    """Return a night's questions.

    Raises:
        NightfuseError: The questions cannot be read, or are no longer of this version.
    """
    assert settings.queries
    stored = StoredQuestions(content_digest=version.content_digest, file=version.stored) if version.stored else None
    source = TextSource(settings.queries, texts.list_files_if_present(settings.queries.path), stored)
    questions = texts.load_questions(store, source)
    assert questions
    if not stored:
        _require_version(settings.queries, version)
    return questions


def read_corpus_keys(engine: Engine, store: Store, version: TextVersion, settings: Texts) -> np.ndarray:
    """Return the sorted keys (`store.list_keys`) of the documents in a night's corpus.

    Raises:
        NightfuseError: The corpus cannot be read, or is no longer of this version.
    """
    if version.stored:
        return KnownDocuments.load(store, version.stored).present
    assert settings.corpus
    keys = _last_corpus_keys.get(version.content_digest)
    if keys is None:
        files = text_files.find_text_files(settings.corpus.path)
        slices_by_task = task_planning.assign_files_to_tasks(files, _READING_TASK_BYTES)
        parts = engine.map([partial(_read_keys, settings.corpus, slices) for slices in slices_by_task])
        _require_version(settings.corpus, version)
        keys = np.unique(np.concatenate([NO_KEYS, *parts]))
        _last_corpus_keys.clear()
        _last_corpus_keys[version.content_digest] = keys
    return keys


def find_known_documents(snapshot: Snapshot, night: date, model: str) -> StoredFile | None:
    """Return the file of `KnownDocuments` that a model's full dump continues from, or None if there is none.

    It is that of the last earlier night which has one intact. A full dump is the way to recover from gaps and damage,
    so those are passed over. A night that has had documents removed falls back on its own file, which outlasts vacuum.
    """
    earlier_nights = sorted((other for other in snapshot.files_by_night if other < night), reverse=True)
    for other in [*earlier_nights[:_NIGHTS_TO_SEARCH], night]:
        with suppress(DamagedError):
            release = catalog.find_intact_current(snapshot, other)
            lists_record = release.find_lists(model) if release else None
            if lists_record and lists_record.documents_file and (other < night or lists_record.shortened):
                snapshot.store.require_intact([lists_record.documents_file])
                return lists_record.documents_file
    return None


def find_questions_before(snapshot: Snapshot, night: date) -> StoredQuestions | None:
    """Return the questions of the last published night before this one, or None if it has none."""
    release = catalog.find_previous_night_release(snapshot, night)
    return release.questions if release else None


def find_departed_ids(store: Store, earlier: StoredQuestions | None, later: StoredQuestions | None) -> set[str]:
    """Return the query ids that have a question on the earlier of two nights, but not on the later one.

    A producer that started with the earlier questions still delivers lists for them. The later night publishes those,
    as it does every list of a dump, but they must not be carried on for ever.
    """
    if not (earlier and later) or earlier.content_digest == later.content_digest:
        return set()
    later_ids = QuestionIndex.load(store, later.file).by_id.keys()
    # Damage to a night that is not even the base must not stop the chain.
    with suppress(DamagedError):
        return QuestionIndex.load(store, earlier.file).by_id.keys() - later_ids
    return set()


def find_new_ids(earlier_questions: QuestionIndex, tonights_questions: QuestionIndex) -> dict[str, str | None]:
    """Return what becomes of the lists of those query ids that no longer stand for the same question.

    A list follows its question to a new id only if that question has one id on both nights. Queries with the same words
    may rightly have different hits, as for two customers. A question in another scope is another question.

    Args:
        earlier_questions: The questions of the night before.
        tonights_questions: Tonight's questions.

    Returns:
        For each such id, the id that its list moves to, or None if the list is dropped.

    Example:
        >>> earlier = QuestionIndex.from_mapping({"1": "Tides", "2": "Moon", "3": "Sun"})
        >>> find_new_ids(earlier, QuestionIndex.from_mapping({"1": "Moon", "3": "Sun"}))
        {'2': '1', '1': None}
    """
    earlier = _list_without_spacing(earlier_questions)
    tonight = _list_without_spacing(tonights_questions)
    earlier_ids = _group_ids_by_question(earlier)
    tonights_ids = _group_ids_by_question(tonight)
    # An id that has only now been given a question may have a list too, and nobody knows what that one answers.
    new_ids: dict[str, str | None] = {query_id: None for query_id in tonight if query_id not in earlier}
    for query_id, question in earlier.items():
        if tonight.get(query_id) != question:
            is_unambiguous = len(earlier_ids[question]) == len(tonights_ids[question]) == 1
            new_ids[query_id] = tonights_ids[question][0] if is_unambiguous else None
    return new_ids


def _list_without_spacing(questions: QuestionIndex) -> dict[str, ScopedQuestion]:
    pairs = list_scoped_questions(questions.rows).items()
    return {query_id: (scope, text_files.collapse_whitespace(question)) for query_id, (scope, question) in pairs}


def _group_ids_by_question(questions: Mapping[str, ScopedQuestion]) -> defaultdict[ScopedQuestion, list[str]]:
    ids_by_question = defaultdict(list)
    for query_id, question in questions.items():
        ids_by_question[question].append(query_id)
    return ids_by_question


def _read_keys(corpus: TextFiles, slices: list[FileSlice]) -> np.ndarray:
    parts = [NO_KEYS]
    for file_slice in slices:
        for batch in text_files.read_file_batches(
            corpus, file_slice.file, file_slice.slice_index, file_slice.slice_count
        ):
            parts.append(compute_keys(pa.array(batch.ids, pa.string())))
    return np.concatenate(parts)


def _require_version(settings: TextFiles, version: TextVersion) -> None:
    if (
        text_files.compute_content_digest(settings, texts.list_files_if_present(settings.path))
        != version.content_digest
    ):
        raise TransientError(f"{settings.path} changed while it was read. Run again when it is complete.")
