"""The `api` reranker, which speaks the `/rerank` protocol of Cohere, Jina, Voyage, vLLM, llama.cpp and TEI.

One request holds a question and all its documents. The servers differ in the names of a few fields, and this module
accepts all the variants.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from math import isfinite
from typing import Any

from nightfuse.errors import TransientError
from nightfuse.internal.models.batching import send_in_batches
from nightfuse.internal.models.endpoint import Endpoint, RequestRefusedError
from nightfuse.internal.rerank import concurrent_requests
from nightfuse.internal.rerank.scoring import Pair, SaveScores, ScoreOrFailure

# TEI, Hugging Face's Text Embeddings Inference, wants the documents in a field `texts`, and says so in these words.
_NEEDS_TEXTS_FIELD_PATTERN = r"(missing|required)\b.{0,40}\btexts|\btexts\b.{0,40}required"


def score(endpoint: Endpoint, pairs: Sequence[Pair], save_scores: SaveScores) -> list[ScoreOrFailure]:
    """Score the pairs with one request for each question, or with more if the server limits the size of a batch.

    Args:
        endpoint: The client for the reranking model.
        pairs: The pairs of a question and a document's text.
        save_scores: A function that is called with each question's scores as they arrive.

    Returns:
        Each pair's score, or the reason why it has none.
    """
    pairs_by_question: dict[str, list[Pair]] = {}
    for question, text in pairs:
        pairs_by_question.setdefault(question, []).append((question, text))
    groups = list(pairs_by_question.values())

    def request_scores(question: str, texts: list[str]) -> list[float | None]:
        return send_in_batches(endpoint, partial(_score_batch, endpoint, question), texts, len(texts))

    scores = concurrent_requests.score_groups(endpoint, request_scores, groups, save_scores)
    score_by_pair = dict(zip(chain.from_iterable(groups), scores, strict=True))
    return [score_by_pair[pair] for pair in pairs]


def _score_batch(endpoint: Endpoint, question: str, texts: list[str]) -> list[float]:
    documents_field = endpoint.quirks.documents_field
    try:
        response = endpoint.post("/rerank", {"query": question, documents_field: texts})
    except RequestRefusedError as refusal:
        if documents_field == "texts" or not refusal.mentions(_NEEDS_TEXTS_FIELD_PATTERN):
            raise
        endpoint.quirks.documents_field = "texts"
        return _score_batch(endpoint, question, texts)
    return _parse_scores(response, len(texts))


def _parse_scores(response: Any, document_count: int) -> list[float]:
    """Return a response's scores in the order of the request's documents."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        # TEI answers with a bare list. Voyage puts the list under `data`, and the others put it under `results`.
        results = response
        if not isinstance(response, list):
            results = response.get("results") or response["data"]
        # The results are sorted by score, so only their indexes say which document each belongs to.
        score_by_index = {}
        for result in results:
            score_field = "relevance_score" if "relevance_score" in result else "score"
            score_by_index[result["index"]] = float(result[score_field])
        if len(results) == document_count and all(map(isfinite, score_by_index.values())):
            return [score_by_index[index] for index in range(document_count)]
    raise TransientError("the reply does not hold one score for each document")
