"""The interface of a fusion method such as RRF, which gives each document one score from several models' hits.

The methods are in `fusion.methods`. `fusion.kernel`, which batches the queries and sorts the results, calls a method
once for each batch, with these arguments:

- `model_hits`: A `ModelHits` for each model, in the order of the models' names.
- `candidates`: The distinct documents of each query, and which hits belong to each.
- `fusion`: The settings, such as RRF's `k`.
- `weights`: The positive weights of all configured models in ascending order, even of those that have no lists.
  They do not line up with `model_hits`, so take a model's own weight from its `ModelHits.weighting`. Methods use only
  their count and their sum, and the sorting makes that floating-point sum independent of the order of the models.

An array with a value "for each hit" covers all hits of the first model, then all hits of the second, and so on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nightfuse.internal.config.ranking import Fusion, Weighting
from nightfuse.internal.fusion.candidates import Candidates


class ModelHits(NamedTuple):
    """One model's lists for a batch of queries, cut at its `depth` setting and concatenated into flat arrays.

    Attributes:
        model: The model's name.
        weighting: The model's weight, depth and normalization.
        scores_are_distances: Whether a lower score is better.
        lengths: The number of hits for each query of the batch. It is 0 where the model has no list.
        doc_ids: The id of each hit. `kernel.fuse` has them in an Arrow array, and `kernel.fuse_query` in a list.
        ranks: The rank of each hit, counted from 1. Ranks may have ties and gaps.
        scores: The score of each hit, or NaN if it has none.
        chunk_ids: With `merge_chunks`, the id of each document's best chunk. Otherwise None.
    """

    model: str
    weighting: Weighting
    scores_are_distances: bool
    lengths: np.ndarray
    doc_ids: pa.Array | Sequence[str]
    ranks: np.ndarray
    scores: np.ndarray
    chunk_ids: pa.Array | None = None


@dataclass(frozen=True)
class FusedScores:
    """The result of a fusion method for a batch of queries.

    Attributes:
        scores: The fused score of each candidate. Higher is better.
        compute_contributions: Returns, for each hit, how much it adds to its candidate's score. It is a function
            because only two settings need the result. `score_details` publishes it, and `merge_chunks` uses it to
            represent each document by the chunk from the model that contributed most.
        contribution_matrix: The contributions with a row for each candidate and a column for each model. It is only
            set by a method such as Borda, in which a model also adds to documents that it does not list. For other
            methods, the contributions of a candidate's hits add up to its score.
    """

    scores: np.ndarray
    compute_contributions: Callable[[], np.ndarray]
    contribution_matrix: np.ndarray | None = None


ScoreFunction = Callable[[list[ModelHits], Candidates, Fusion, list[float]], FusedScores]
