"""The rerankers. A new one is a module here with a function `score`, and a line in `RERANKERS`.

The config reads this table while Airflow parses the DAG, so a reranker's module is named here but not imported.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class RerankerTraits:
    module: str
    version: int = 1
    """Part of a reranked release's id and of the cache's keys. Raise it when the method would give other scores."""
    needs_model: bool = True
    one_request_per: Literal["pair", "query"] | None = None
    """Set where the model is behind an endpoint."""
    is_bonus: bool = False
    """Its score is added to half the scaled fused score."""
    memory_mib: int = 300
    """For a bucket's texts, and a local model of about 100 million parameters."""
    buckets_per_core: int = 0
    """For a method with hours of work in a night that would fit one bucket, and so one core."""


RERANKERS = {
    "keyword": RerankerTraits("keyword", needs_model=False, is_bonus=True),
    "cross-encoder": RerankerTraits("cross_encoder", memory_mib=1600, buckets_per_core=4),
    "llm": RerankerTraits("llm", version=2, one_request_per="pair"),
    "api": RerankerTraits("api", one_request_per="query"),
}
