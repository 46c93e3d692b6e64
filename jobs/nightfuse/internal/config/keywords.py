"""The keyword arguments that several public functions share, spelled out for editors and type checkers.

These classes only give the keywords' types. `config.ranking.Fusion` and `config.schema.EvaluationSettings` validate the
values, and describe them in full.
"""

from collections.abc import Mapping
from typing import Literal, TypedDict

from nightfuse.internal.config.ranking import Normalization

FusionMethodName = Literal["rrf", "isr", "rbc", "borda", "sum", "sum_rrf", "avg", "max", "mnz"]


class FusionKeywords(TypedDict, total=False):
    """How lists are fused.

    Attributes:
        weights: The factor on each model's contributions, by model name.
        depth: How many hits of each input list are used: one number for all models, or numbers by model name.
        method: The fusion method.
        k: The constant of `rrf`, in which a hit scores weight / (k + rank).
        phi: The constant of `rbc`, in which each rank is worth phi times as much as the rank above it.
        normalize: How a method that uses scores puts each list on a common scale.
        negatives: Whether such a method shifts a list that has negative scores up to 0, or keeps them.
        top_k: How many fused hits are kept for each query.
        score_details: Whether each hit also says what every model contributed.
        document: A regular expression that extracts the document's id from a chunk's id.
        max_chunks: The most chunks of one document that a ranking may hold.
        merge_chunks: Whether to rank whole documents instead of chunks.
    """

    weights: Mapping[str, float] | None
    depth: int | Mapping[str, int] | None
    method: FusionMethodName
    k: float
    phi: float
    normalize: Normalization | None
    negatives: Literal["shift", "keep"]
    top_k: int
    score_details: bool
    document: str | None
    max_chunks: int | None
    merge_chunks: bool


class EvaluationKeywords(FusionKeywords, total=False):
    """How lists are fused, and how the result is measured.

    Attributes:
        cutoff: The k of nDCG@k, P@k and R@k.
        threshold: The lowest grade in the judgements that counts as relevant.
        ignore_own_id: Whether to skip a hit whose document id equals the query's id, as BEIR does.
    """

    cutoff: int
    threshold: int
    ignore_own_id: bool
