"""The rerankers, with one module for each. The docstring of the `rerank` package explains how to add one.

The config reads `RERANKERS` while Airflow parses the DAG, so the modules are named here but must not be imported.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class RerankerTraits:
    """What the rest of nightfuse needs to know about a reranker without importing it.

    Attributes:
        module: The name of the module in this package that has the reranker's code.
        version: A number that is part of a reranked release's id and of the score cache's key. Raise it when a change
            gives other scores, or the old ones will be reused.
        needs_model: Whether the config must set `rerank.model`. Scores are cached only for a reranker with a model,
            and for the user's own.
        one_request_per: What one request scores, if the model is remote. The config must then set `rerank.endpoint`,
            and the number of requests is estimated from this. It is None for a reranker that runs in this process.
        is_bonus: Whether the score is added to the fused score, scaled to at most 0.5, instead of replacing it.
        memory_mib: The memory that a task needs for one bucket's texts and for any local model.
        buckets_per_core: The fewest buckets to make for each core. Without it, a small night fits in one bucket, and a
            slow reranker would work for hours on one core.
    """

    module: str
    version: int = 1
    needs_model: bool = True
    one_request_per: Literal["pair", "query"] | None = None
    is_bonus: bool = False
    memory_mib: int = 300
    buckets_per_core: int = 0


RERANKERS = {
    "keyword": RerankerTraits("keyword", version=2, needs_model=False, is_bonus=True),
    # This memory is enough for a model of about 100 million parameters.
    "cross-encoder": RerankerTraits("cross_encoder", memory_mib=1600, buckets_per_core=4),
    "llm": RerankerTraits("llm", version=2, one_request_per="pair"),
    "api": RerankerTraits("api", one_request_per="query"),
    # The user's code may be as large and as slow as a cross-encoder.
    "custom": RerankerTraits("custom", needs_model=False, memory_mib=1600, buckets_per_core=4),
}
