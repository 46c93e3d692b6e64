"""One document in a fused ranking."""

from dataclasses import dataclass
from itertools import repeat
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
    chunk_id: str | None = None
    """With `merge_chunks`: the document's best chunk, whose text is the one served."""

    @property
    def passage_id(self) -> str:
        return self.chunk_id or self.doc_id


def hits_from_rows(rows: pa.RecordBatch) -> list[Hit]:
    columns = dict(zip(rows.schema.names, rows.columns, strict=True))
    return list(map(Hit, *(columns[name].to_pylist() if name in columns else repeat(None) for name in Hit.__slots__)))
