"""The /rerank protocol that Cohere, Jina and vLLM share: one request for a query and its documents."""

from collections.abc import Sequence
from math import isfinite

from nightfuse.errors import TransientError
from nightfuse.models.endpoint import Endpoint
from nightfuse.rerank.methods import remote


def score(endpoint: Endpoint, pairs: Sequence[tuple[str, str]]) -> list[float | str]:
    texts: dict[str, list[str]] = {}
    for query, text in pairs:
        texts.setdefault(query, []).append(text)

    def ask(query: str) -> dict[str, float]:
        documents = texts[query]
        reply = endpoint.post("/rerank", {"query": query, "documents": documents, "top_n": len(documents)})
        try:
            # The results come sorted by score, so only their indexes say which is which.
            scores = {result["index"]: float(result["relevance_score"]) for result in reply["results"]}
            if len(reply["results"]) == len(documents) and all(map(isfinite, scores.values())):
                return {text: scores[index] for index, text in enumerate(documents)}
        except (LookupError, TypeError, ValueError):
            pass
        raise TransientError("the reply does not hold one score for each document")

    answers = dict(zip(texts, remote.each(endpoint, ask, list(texts)), strict=True))
    return [answer if isinstance(answer := answers[query], str) else answer[text] for query, text in pairs]
