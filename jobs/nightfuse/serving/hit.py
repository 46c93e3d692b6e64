"""One document in a fused ranking."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa


@dataclass(frozen=True, slots=True)
class Hit:
    doc_id: str
    rank: int
    score: float
    details: list[dict[str, Any]] | None = None
    """With `score_details`: each model's name, rank, raw score, weight and contribution."""
    fused_rank: int | None = None
    rerank_score: float | None = None
    """Where the hit was reranked."""
    text: str | None = None


def hits_of(rows: pa.RecordBatch | pa.Table) -> list[Hit]:
    return [
        Hit(**row) for row in rows.select([name for name in Hit.__slots__ if name in rows.schema.names]).to_pylist()
    ]
