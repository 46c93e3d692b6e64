"""Keep the *misses*, the questions that the server did not find in the table, for a limited time.

Each server counts an hour's misses in memory, and every few seconds writes them to a file of its own in the store. So
servers need no lock, and a request never waits for the store. Questions are personal data. A file's name says when it
expires, and an erased question is never written.
"""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import timedelta
from threading import Event, Lock, Thread
from typing import Self

from nightfuse.errors import AmbiguousQuestionError, NightfuseError, UnknownQueryError
from nightfuse.internal.erasure.erasure_list import load_erasures
from nightfuse.internal.serving.served_release import ServedRelease
from nightfuse.internal.store import miss_files
from nightfuse.internal.store.miss_files import Miss
from nightfuse.internal.store.records import digest, now
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table_name import require_store_exists
from nightfuse.internal.texts.question_matching import fold_question, is_same_question
from nightfuse.internal.texts.text_files import collapse_whitespace

log = logging.getLogger("nightfuse.serve")

_SAVE_EVERY_SECONDS = 10
# These limits bound a server's memory, and the size of its files.
MAX_QUESTIONS_PER_FILE = 10_000
MAX_CHARACTERS = 1000


class MissRecorder:
    """Counts missed questions, and saves them in the background while it is open as a context manager.

    Args:
        store: The store to save them in.
        keep: How long a question may be kept.
    """

    def __init__(self, store: Store, keep: timedelta) -> None:
        self._store = store
        self._keep = keep
        self._lock = Lock()
        self._counts = Counter[tuple[str, str | None]]()
        self._has_unsaved = False
        self._file: str | None = None
        self._file_started_at = now()
        self._stopped = Event()
        self._thread = Thread(target=self._save_regularly, name="nightfuse-misses", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join(_SAVE_EVERY_SECONDS)

    def record(self, question: str, scope: str | None) -> None:
        """Count one miss, unless its question is blank or too long."""
        if not question.strip() or len(question) + len(scope or "") > MAX_CHARACTERS:
            return
        key = (collapse_whitespace(question), scope)
        with self._lock:
            if key in self._counts or len(self._counts) < MAX_QUESTIONS_PER_FILE:
                self._counts[key] += 1
                self._has_unsaved = True

    def save(self) -> None:
        """Write the counts if they have changed. Start a new file if this one is full or an hour old."""
        name = self._file or miss_files.name_new_file(self._store, self._file_started_at + self._keep)
        with self._lock:
            counts = self._counts.copy()
            has_unsaved = self._has_unsaved
            self._has_unsaved = False
            is_finished = len(counts) >= MAX_QUESTIONS_PER_FILE or now() - self._file_started_at > timedelta(hours=1)
            if is_finished:
                self._counts.clear()
                self._file_started_at = now()
        self._file = None if is_finished else name
        try:
            if has_unsaved:
                self._write(name, [Miss(question, scope, count) for (question, scope), count in counts.items()])
        except BaseException:
            self._has_unsaved = True
            raise
        if is_finished:
            for expired in miss_files.list_expired(self._store):
                self._store.delete(expired)

    def _write(self, name: str, misses: list[Miss]) -> None:
        # A store that is not mounted would have no erasure list, and an erasure would never find the file.
        require_store_exists(self._store)
        erased = load_erasures(self._store).filter_queries()
        miss_files.write(self._store, name, [miss for miss in misses if miss.question not in erased])
        # An erasure is listed before it sweeps. So it has either seen this file, or is on the list by now.
        if load_erasures(self._store).filter_queries() != erased:
            self._write(name, misses)

    def _save_regularly(self) -> None:
        is_failing = is_last_time = False
        while not is_last_time:
            is_last_time = self._stopped.wait(_SAVE_EVERY_SECONDS)
            try:
                self.save()
                is_failing = False
            except (NightfuseError, OSError) as error:
                if not is_failing:
                    log.warning("The missed questions cannot be saved in the store: %s", error)
                is_failing = True


@dataclass(frozen=True)
class MissedQuestion:
    """A question that the table did not have. The fields are the columns of a questions file.

    Attributes:
        query_id: An id for the question, which is the same whenever this spelling is listed with this scope.
        question: The question, in its most common spelling.
        scope: The scope that it was asked with, or None.
        count: How often it was missed, in any spelling that a lookup treats as the same.
    """

    query_id: str
    question: str
    scope: str | None
    count: int


def find_frequent_misses(store: Store, release: ServedRelease | None, min_count: int) -> list[MissedQuestion]:
    """Return the questions that were missed at least `min_count` times and that the release lacks, commonest first."""
    counts = Counter[tuple[str, str | None]]()
    for name in store.list_files(store.misses_folder()).keys() - miss_files.list_expired(store).keys():
        for miss in miss_files.read(store, name) or []:
            counts[miss.question, miss.scope] += miss.times

    erased = load_erasures(store).filter_queries()
    frequent = []
    for (question, scope), count in _merge_spellings(counts).items():
        if count >= min_count and question not in erased and not _is_in_release(release, question, scope):
            frequent.append(MissedQuestion(f"miss-{digest([scope, question])}", question, scope, count))
    return sorted(frequent, key=lambda missed: (-missed.count, missed.question, missed.scope or ""))


def _merge_spellings(counts: Counter[tuple[str, str | None]]) -> Counter[tuple[str, str | None]]:
    """Add the count of each spelling of a question to that of its most common one."""
    merged = Counter[tuple[str, str | None]]()
    spellings = defaultdict[tuple[str, str | None], list[str]](list)
    for (question, scope), count in sorted(counts.items(), key=lambda item: (-item[1], item[0][0])):
        known = spellings[fold_question(question), scope]
        spelling = next((other for other in known if is_same_question(question, other)), question)
        if spelling == question:
            known.append(question)
        merged[spelling, scope] += count
    return merged


def _is_in_release(release: ServedRelease | None, question: str, scope: str | None) -> bool:
    if release is None:
        return False
    try:
        release.top_k(release.query_id_of(question, scope), k=1, texts=False)
    except UnknownQueryError as error:
        return isinstance(error, AmbiguousQuestionError)
    return True
