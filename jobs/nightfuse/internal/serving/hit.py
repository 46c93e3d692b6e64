"""`Hit`, the value that lookups and live fusion return."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import pyarrow as pa


@dataclass(frozen=True, slots=True)
class Hit:
    """One document in a query's fused ranking.

    Attributes:
        doc_id: The document's id.
        rank: The hit's place in the final order, from 1 and without gaps.
        score: The final score, which never rises with `rank`. Without a reranker, it is the fused score.
        details: With the setting `score_details`, how the fused score came about. There is a dict for each fused model,
            with the keys `model`, `rank` (None if the model did not return the document), `score`, `weight` and
            `contribution`.
        fused_rank: The hit's rank before reranking, or None if it was not reranked.
        rerank_score: The reranker's score, or None if the hit was not reranked.
        text: The passage, if texts were asked for and the corpus has this one.
        chunk_id: With the setting `merge_chunks`, the id of the document's best chunk. `text` is then that chunk's.
        fused_score: The score before reranking. It is None if `score` is the fused score, which is so without a
            reranker, and in a release from version 0.2.0 or earlier.
        metadata: If texts were asked for, the passage's value in each column that `texts.corpus.metadata` names.
            Otherwise it is empty.

    Example:
        >>> hit = Hit("manual", rank=1, score=0.03, chunk_id="manual#7")
        >>> hit.doc_id, hit.passage_id
        ('manual', 'manual#7')
    """

    doc_id: str
    rank: int
    score: float
    details: list[dict[str, Any]] | None = None
    fused_rank: int | None = None
    rerank_score: float | None = None
    text: str | None = None
    chunk_id: str | None = None
    fused_score: float | None = None
    metadata: dict[str, Any] = field(default_factory=dict, hash=False)

    @property
    def passage_id(self) -> str:
        """The id under which the corpus has this hit's text: the chunk's id if there is one, or else the document's."""
        return self.chunk_id or self.doc_id


_FIELD_SETTERS = {name: getattr(Hit, name).__set__ for name in Hit.__slots__}


def hits_from_rows(rows: pa.RecordBatch) -> list[Hit]:
    """Convert the rows of a ranking to hits. A field for which the rows have no column is None."""
    columns = zip(rows.schema.names, rows.columns, strict=True)
    return hits_from_columns({name: column.to_pylist() for name, column in columns if name in _FIELD_SETTERS})


def hits_from_columns(columns: Mapping[str, list]) -> list[Hit]:
    """Convert a ranking that has a list of values for each field to hits. A field without a list is None."""
    # Every lookup runs this. Filling in one field at a time is much quicker than calling a frozen class for each row.
    hits = list(map(Hit.__new__, repeat(Hit, len(columns["doc_id"]))))
    for name, set_field in _FIELD_SETTERS.items():
        values: Iterable[Any]
        if name in columns:
            values = columns[name]
        elif name == "metadata":
            values = [{} for _ in hits]
        else:
            values = repeat(None)
        list(map(set_field, hits, values))
    return hits
