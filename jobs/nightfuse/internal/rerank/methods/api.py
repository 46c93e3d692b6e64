"""The /rerank protocol of Cohere, Jina, Voyage, vLLM, llama.cpp and TEI: one request for a query and its documents."""

from collections.abc import Sequence
from functools import partial
from math import isfinite

from nightfuse.errors import TransientError
from nightfuse.internal.models.batching import send_in_batches
from nightfuse.internal.models.endpoint import Endpoint, RequestRefusedError
from nightfuse.internal.rerank.methods import concurrent_requests
from nightfuse.internal.rerank.scoring import Keep, Pair


def score(endpoint: Endpoint, pairs: Sequence[Pair], keep: Keep) -> list[float | str]:
    by_query: dict[str, list[Pair]] = {}
    for pair in pairs:
        by_query.setdefault(pair[0], []).append(pair)

    def ask(query: str, texts: list[str]) -> list[float | None]:
        return send_in_batches(endpoint, partial(_send, endpoint, query), texts, len(texts))

    grouped = [pair for of_query in by_query.values() for pair in of_query]
    scores = dict(zip(grouped, concurrent_requests.each(endpoint, ask, list(by_query.values()), keep), strict=True))
    return [scores[pair] for pair in pairs]


def _send(endpoint: Endpoint, query: str, texts: list[str]) -> list[float]:
    name = endpoint.server_quirks.get("documents", "documents")
    try:
        reply = endpoint.post("/rerank", {"query": query, name: texts})
    except RequestRefusedError as refusal:
        if name == "texts" or not refusal.mentions(r"(missing|required)\b.{0,40}\btexts|\btexts\b.{0,40}required"):
            raise
        endpoint.server_quirks["documents"] = "texts"  # as TEI calls them
        return _send(endpoint, query, texts)
    try:
        # The results come sorted by score, so only their indexes say which is which.
        results = reply if isinstance(reply, list) else reply.get("results") or reply["data"]
        scores = {
            one["index"]: float(one["relevance_score" if "relevance_score" in one else "score"]) for one in results
        }
        if len(results) == len(texts) and all(map(isfinite, scores.values())):
            return [scores[index] for index in range(len(texts))]
    except (LookupError, TypeError, ValueError, AttributeError):
        pass
    raise TransientError("the reply does not hold one score for each document")
