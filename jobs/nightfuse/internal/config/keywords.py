"""The keyword arguments that several public functions share, spelled out for editors and type checkers.

`Fusion` and `EvaluationSettings` describe and validate the same settings.
"""

from collections.abc import Mapping
from typing import Literal, TypedDict

from nightfuse.internal.config.ranking import Normalization

FusionMethodName = Literal["rrf", "isr", "rbc", "borda", "sum", "avg", "max", "mnz"]


class FusionKeywords(TypedDict, total=False):
    """The models' weightings, and the settings of the config's `fusion` section."""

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
    """`FusionKeywords`, and the settings of the config's `evaluation` section."""

    cutoff: int
    threshold: int
    ignore_own_id: bool
