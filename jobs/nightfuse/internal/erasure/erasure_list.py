"""The erasure list, which names the documents and queries whose text must never be stored again.

A document is listed as it is in the block list. A query is listed only by digests, because its id may be the user's
question. A question is folded before it is digested, so case and spacing make no difference.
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
from nightfuse.internal.texts.question_matching import fold_question

PLACEHOLDER = "[erased]"
"""What stands in a report or a message where an erased text was quoted."""


@dataclass(frozen=True)
class QueryFilter:
    """Recognises erased questions and query ids by their digests. It is false if there are none.

    Attributes:
        questions: The results of `digest_question`. They also match an id that is such a question.
        ids: The results of `digest_id`, for ids that match only as they are spelled.

    Example:
        >>> erased = QueryFilter(frozenset({digest_question("Is the shop open?")}))
        >>> "is the shop open" in erased, "q1" in erased
        (True, False)
    """

    questions: frozenset[str] = frozenset()
    ids: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.questions)

    def __contains__(self, name: str) -> bool:
        if not self:
            return False
        return digest_question(name) in self.questions or digest_id(name) in self.ids

    def with_ids(self, query_ids: Iterable[str]) -> "QueryFilter":
        """Return a filter that also recognises these ids."""
        return QueryFilter(self.questions, self.ids.union(map(digest_id, query_ids)))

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
        return {query_id for query_id, question in questions.items() if query_id in self or question in self}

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
        query_ids_by_night: The digests of the ids that those questions had. They count only for their night, because
            on another night the same id may stand for someone else's question.
    """

    erased_at: datetime | None = None
    documents: list[BlockEntry] = []
    questions: list[str] = []
    query_ids_by_night: dict[date, list[str]] = {}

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

    @cached_property
    def _blocks(self) -> BlockList:
        return BlockList(entries=self.documents)


def digest_question(question: str) -> str:
    """Return the digest by which the list names a question, however it is typed."""
    return digest_id(fold_question(question))


def digest_id(query_id: str) -> str:
    """Return the digest by which the list names a query id."""
    return hashlib.sha256(query_id.encode(errors="replace")).hexdigest()


def erasure_list_file(store: Store) -> RecordFile[ErasureList]:
    """Return the file of the store's erasure list, which exists only once something has been erased."""
    return RecordFile(store, store.erasure_list(), ErasureList, has_backup=True)


def load_erasures(store: Store) -> ErasureList:
    """Return the store's erasure list, or raise a DamagedError if neither of its copies is intact."""
    return erasure_list_file(store).find() or ErasureList()
