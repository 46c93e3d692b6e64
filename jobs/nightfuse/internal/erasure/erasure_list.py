"""The erasure list, which names the documents and queries whose text must never be stored again.

A document is listed as it is in the block list. A query is listed only by digests, because its id may be the user's
question. As in a lookup, a question's spacing makes no difference, and neither does the case of its ordinary words.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property

import numpy as np
import pyarrow as pa

from nightfuse.internal.store.folder import RecordFile
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns.block_filter import BlockFilter
from nightfuse.internal.takedowns.block_list import BlockEntry, BlockList
from nightfuse.internal.texts.question_matching import identify_question

PLACEHOLDER = "[erased]"
"""What stands in a report or a message where an erased text was quoted."""


@dataclass(frozen=True)
class QueryFilter:
    """Recognises erased questions and query ids by their digests. It is false if there are none.

    Attributes:
        questions: The results of `digest_question`. They also match an id that is such a question.
        ids: The results of `digest_id`, for ids that match only as they are spelled.
        spared_ids: The ids that do not match after all, because they have another question of their own.

    Example:
        >>> erased = QueryFilter(frozenset({digest_question("Is the shop open?")}))
        >>> "is the shop open" in erased, "q1" in erased
        (True, False)
    """

    questions: frozenset[str] = frozenset()
    ids: frozenset[str] = frozenset()
    spared_ids: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.questions)

    def __contains__(self, name: str) -> bool:
        if not self or name in self.spared_ids:
            return False
        return self.has_question(name) or digest_id(name) in self.ids

    def has_question(self, question: str) -> bool:
        """Return whether a question is erased."""
        return bool(self) and digest_question(question) in self.questions

    def match(self, query_ids: pa.Array) -> np.ndarray:
        """Return a boolean for each id, which is True if its query is erased."""
        encoded = query_ids.cast(pa.string()).fill_null("").dictionary_encode()
        is_erased = np.array([query_id in self for query_id in encoded.dictionary.to_pylist()], bool)
        return is_erased[encoded.indices.to_numpy()]

    def remove_rows(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Return lists or rankings without those whose `query_id` is erased."""
        return rows.filter(~self.match(rows["query_id"])) if self else rows

    def find_query_ids(self, questions: Mapping[str, str]) -> set[str]:
        """Return the ids of the erased queries among these questions by id."""
        if not self:
            return set()
        return {query_id for query_id, question in questions.items() if self.has_question(question)}

    def remove_questions(self, questions: Mapping[str, str]) -> dict[str, str]:
        """Return questions by id, without the erased ones."""
        erased_ids = self.find_query_ids(questions)
        return {query_id: question for query_id, question in questions.items() if query_id not in erased_ids}


NO_QUERIES = QueryFilter()


class ErasureList(Record):
    """Everything that was erased from a store, or that one request adds to it.

    Attributes:
        erased_at: When the last request was made, or None if there was none.
        documents: The erased documents and prefixes.
        questions: The digests of the erased questions.
        query_ids_by_night: The digests of the ids that those questions had. On another night, such an id is erased
            only if it does not stand for someone else's question.
        never_found: The digests of the questions and the documents' ids that the store did not have when they were
            requested. Repeating such a request must not report that they were erased.
    """

    erased_at: datetime | None = None
    documents: list[BlockEntry] = []
    questions: list[str] = []
    query_ids_by_night: dict[date, list[str]] = {}
    never_found: list[str] = []

    def with_request(self, request: "ErasureList") -> "ErasureList":
        """Return the list with the entries of a new request."""
        documents = {(entry.doc_id, entry.is_prefix, entry.document): entry for entry in self.documents}
        documents |= {(entry.doc_id, entry.is_prefix, entry.document): entry for entry in request.documents}
        ids_by_night = dict(self.query_ids_by_night)
        for night, digests in request.query_ids_by_night.items():
            ids_by_night[night] = sorted({*ids_by_night.get(night, []), *digests})
        fields = {
            "erased_at": request.erased_at,
            "documents": list(documents.values()),
            "questions": sorted({*self.questions, *request.questions}),
            "query_ids_by_night": ids_by_night,
            "never_found": sorted({*self.never_found, *request.never_found}),
        }
        return self.model_copy(update=fields)

    def filter_documents(self, document: str | None) -> BlockFilter:
        """Return the filter of the erased documents, for ids that were fused with this `fusion.document`."""
        return self._blocks.build_filter(document)

    def remove_documents(self, texts: dict[str, str], document: str | None) -> dict[str, str]:
        """Return texts by id without the erased documents. `document` is the setting `fusion.document`."""
        erased = self.filter_documents(document)
        return {doc_id: texts[doc_id] for doc_id in erased.keep_allowed(texts)} if erased else texts

    def filter_queries(self, *nights: date) -> QueryFilter:
        """Return the filter of the erased questions, and of the ids that they had on these nights."""
        ids = frozenset(digest for night in nights for digest in self.query_ids_by_night.get(night, []))
        return QueryFilter(frozenset(self.questions), ids)

    def filter_night(self, night: date, question_sets: Iterable[Mapping[str, str]]) -> QueryFilter:
        """Return the filter of the query ids that a night must not have, given its questions by id.

        An id is judged by its question. Without one, it is erased if it has ever had an erased question, or is one.
        """
        suspects = self.filter_queries(*self.query_ids_by_night)
        erased_ids = set(self.query_ids_by_night.get(night, []))
        ids_of_others = set()
        for questions in question_sets:
            for query_id, question in questions.items():
                if suspects.has_question(question):
                    erased_ids.add(digest_id(query_id))
                elif query_id in suspects:
                    ids_of_others.add(query_id)
        spared_ids = frozenset(query_id for query_id in ids_of_others if digest_id(query_id) not in erased_ids)
        return QueryFilter(suspects.questions, suspects.ids | erased_ids, spared_ids)

    @cached_property
    def _blocks(self) -> BlockList:
        return BlockList(entries=self.documents)


def digest_question(question: str) -> str:
    """Return the digest by which the list names a question, however it is typed."""
    return digest_id(identify_question(question))


def digest_id(query_id: str) -> str:
    """Return the digest by which the list names a query id."""
    return hashlib.sha256(query_id.encode(errors="replace")).hexdigest()


def erasure_list_file(store: Store) -> RecordFile[ErasureList]:
    """Return the file of the store's erasure list, which exists only once something has been erased."""
    return RecordFile(store, store.erasure_list(), ErasureList, has_backup=True)


def load_erasures(store: Store) -> ErasureList:
    """Return the store's erasure list, or raise a DamagedError if neither of its copies is intact."""
    return erasure_list_file(store).find() or ErasureList()
