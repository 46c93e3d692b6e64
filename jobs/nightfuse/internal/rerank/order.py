"""From the scores of a query's candidates to their new order."""

from collections.abc import Sequence

import numpy as np

from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.config.ranking import Fusion


def reorder_candidates(
    fused: np.ndarray, scores: Sequence[float], rerank: Rerank, fusion: Fusion
) -> tuple[np.ndarray, np.ndarray]:
    """The candidates' new order, and their rerank scores in that order. Equal scores keep the fused order."""
    final = np.array(scores, float)
    if rerank.method_info.is_bonus:
        # A raw RRF score would be swamped by the bonuses. Other methods' scores can be 0 or below.
        low = fused.min() if fusion.method_info.needs_scores else 0
        final += ((fused - low) / (fused.max() - low) if fused.max() > low else 1) / 2
    order, scored = np.arange(len(final)), np.flatnonzero(~np.isnan(final))  # a flagged hit keeps its place
    order[scored] = scored[np.argsort(-final[scored], kind="stable")]
    return order, final[order]
