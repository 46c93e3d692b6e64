"""What a fusion method is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nightfuse.internal.config.ranking import Weighting


@dataclass(frozen=True)
class ModelHits:
    """One model's hits, within its depth, for the queries of a batch."""

    model: str
    weighting: Weighting
    distances: bool
    lengths: np.ndarray
    doc_ids: pa.Array
    ranks: np.ndarray
    scores: np.ndarray
    chunk_ids: pa.Array | None = None
    """With `merge_chunks`, each document's best chunk."""


@dataclass(frozen=True)
class Candidates:
    """The distinct documents of each query, query after query. Hits are numbered through the models in turn."""

    candidate_index_by_hit: np.ndarray
    hit: np.ndarray
    listings: np.ndarray
    """For each candidate, its first hit, and how many it has."""
    lengths: np.ndarray
    """How many each query has."""


@dataclass(frozen=True)
class FusedScores:
    scores: np.ndarray
    """For each candidate."""
    contributions: Callable[[], np.ndarray]
    """For each hit. Those of a candidate add up to its score."""
    of_each_model: np.ndarray | None = None
    """The contributions by candidate and model, for a method in which a model adds also to what it has not listed."""
