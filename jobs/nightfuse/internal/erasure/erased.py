"""The erasure list, which names the documents and queries whose text must never be stored again.

A document is listed by its id, as in the block list. A query is listed only by a digest, because its id may be the
user's question. Questions are folded before they are digested, so case and spacing make no difference.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime

import numpy as np
import pyarrow as pa

from nightfuse.internal.store.folder import RecordFile
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns.block_filter import BlockFilter
from nightfuse.internal.texts.question_matching import fold_question

PLACEHOLDER = "[erased]"
"""What stands in a report or a message where an erased text was quoted."""


class Erasure(Record):
    """One request to erase documents or queries.

    Attributes:
        at: When it was made.
        reason: The note that was given with it.
        doc_ids: The ids of the erased documents.
        prefixes: The prefixes of the erased documents' ids.
        document: The setting `fusion.document` at the time, which finds a document's id in a chunk's id.
        queries: The digests of the erased questions and query ids.
        query_ids_by_night: The digests of the ids that those questions had. They count only for their night, because
            on another night the same id may stand for someone else's question.
    """

    at: datetime
    reason: str | None = None
    doc_ids: list[str] = []
    prefixes: list[str] = []
    document: str | None = None
    queries: list[str] = []
    query_ids_by_night: dict[date, list[str]] = {}


@dataclass(frozen=True)
class QueryFilter:
    """Recognises erased questions and query ids by their digests. It is false if there are none.

    Example:
        >>> erased = QueryFilter().with_names(["Is Ann Lee ill?"])
        >>> "is ann lee ill" in erased, "q1" in erased
        (True, False)
    """

    digests: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.digests)

    def __contains__(self, name: str) -> bool:
        return bool(self.digests) and digest_query(name) in self.digests

    def with_names(self, names: Iterable[str]) -> "QueryFilter":
        """Return a filter that also recognises these questions or ids."""
        return QueryFilter(self.digests.union(map(digest_query, names)))

    def match(self, names: pa.Array) -> np.ndarray:
        """Return a boolean for each question or id, which is True if it is erased."""
        encoded = names.dictionary_encode()
        is_erased = np.array([name in self for name in encoded.dictionary.to_pylist()], bool)
        return is_erased[encoded.indices.to_numpy()]

    def remove_rows(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Return lists or rankings without those whose `query_id` is erased."""
        return rows.filter(~self.match(rows["query_id"])) if self else rows

    def find_query_ids(self, questions: Mapping[str, str]) -> set[str]:
        """Return the ids of the erased queries among these questions by id."""
        if not self:
            return set()
        return {query_id for query_id, question in questions.items() if query_id in self or question in self}

    def remove_questions(self, questions: Mapping[str, str]) -> dict[str, str]:
        """Return questions by id, without the erased ones."""
        erased_ids = self.find_query_ids(questions)
        return {query_id: question for query_id, question in questions.items() if query_id not in erased_ids}


class ErasureList(Record):
    """Every erasure that was made in a store.

    Attributes:
        entries: The erasures, oldest first.
    """

    entries: list[Erasure] = []

    def filter_documents(self, document: str | None) -> BlockFilter:
        """Return the filter of the erased documents, for ids that were fused with this `fusion.document`."""
        patterns = [document, *(erasure.document for erasure in self.entries)]
        return BlockFilter(
            ids=frozenset(doc_id for erasure in self.entries for doc_id in erasure.doc_ids),
            prefixes=frozenset(prefix for erasure in self.entries for prefix in erasure.prefixes),
            patterns=frozenset(pattern for pattern in patterns if pattern),
        )

    def filter_queries(self, night: date | None = None) -> QueryFilter:
        """Return the filter of the erased queries. With a night, it includes the ids that they had on that night."""
        digests: set[str] = set()
        for erasure in self.entries:
            digests.update(erasure.queries)
            if night:
                digests.update(erasure.query_ids_by_night.get(night, []))
        return QueryFilter(frozenset(digests))


def digest_query(name: str) -> str:
    """Return the digest by which the list names a question or a query id."""
    return hashlib.sha256(fold_question(name).encode(errors="replace")).hexdigest()


def erasure_list_file(store: Store) -> RecordFile[ErasureList]:
    """Return the file of the store's erasure list, which exists only once something has been erased."""
    return RecordFile(store, store.erasure_list(), ErasureList, has_backup=True)


def load_erasures(store: Store) -> ErasureList:
    """Return the store's erasure list, or raise a DamagedError if neither of its copies is intact."""
    return erasure_list_file(store).find() or ErasureList()
