"""Count the questions and documents that have one and the same text, such as "undefined" or an error page.

`checks.texts` compares the counts with the usual ones.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.store.manifest import RepeatedText, StoredCorpus
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts.questions import QuestionIndex, list_scoped_questions
from nightfuse.internal.texts.stored_texts import StoredTextReader

_MAX_DOCUMENTS = 2000
_HITS_PER_LIST = 5


def count_repeated_question(sample: pa.RecordBatch, questions: QuestionIndex) -> RepeatedText | None:
    """Count the sampled queries that have the same question and scope, and yet each another first hit.

    A question that many people really asked gets the same hits each time, and so counts once.
    """
    rows = questions.rows.filter(pc.is_in(questions.rows["query_id"], sample["query_id"]))
    question_by_id = list_scoped_questions(rows)
    first_hits = pc.list_element(sample["doc_ids"], 0).to_pylist()
    id_by_search = {}
    for query_id, first_hit in zip(sample["query_id"].to_pylist(), first_hits, strict=True):
        if query_id in question_by_id:
            id_by_search[question_by_id[query_id], first_hit] = query_id
    distinct = {query_id: question_by_id[query_id] for query_id in id_by_search.values()}
    return _count_commonest(distinct, total=len(question_by_id))


def count_repeated_document(sample: pa.RecordBatch, store: Store, corpus: StoredCorpus) -> RepeatedText | None:
    """Count the documents among the sample's top hits that have the same text."""
    top_hits = pc.list_slice(sample["doc_ids"], 0, _HITS_PER_LIST).flatten().unique()
    checksums = StoredTextReader(store, corpus).get_checksums(top_hits[:_MAX_DOCUMENTS].to_pylist())
    return _count_commonest(checksums, total=len(checksums))


def _count_commonest(text_by_id: Mapping[str, Hashable], total: int) -> RepeatedText | None:
    ids_by_text = defaultdict[Hashable, list[str]](list)
    for text_id, text in text_by_id.items():
        ids_by_text[text].append(text_id)
    if not ids_by_text:
        return None
    ids = max(ids_by_text.values(), key=len)
    return RepeatedText(repeats=len(ids) - 1, total=total, example=min(ids))
