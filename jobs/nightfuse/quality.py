"""`evaluate` and `tune`, for results and judgements in files, dicts or DataFrames. They need no config and no store.

To evaluate or tune a published night, use `Project.evaluate` and `Project.tune`.
"""

from collections.abc import Mapping
from typing import Any, Literal, Never

from nightfuse.internal.analysis.evaluate import Evaluation, evaluate_lists
from nightfuse.internal.analysis.tune import TuningResult, tune_dumps
from nightfuse.internal.config.keywords import FusionMethodName
from nightfuse.internal.config.ranking import Normalization, ScoreDirection
from nightfuse.internal.operations.evaluation_inputs import QrelsInput, RunInput, load_inputs

__all__ = ["evaluate", "tune"]


def evaluate(
    runs: Mapping[str, RunInput],
    qrels: QrelsInput,
    *,
    cutoff: int = 10,
    threshold: int = 1,
    ignore_own_id: bool = False,
    reading: Mapping[str, Mapping[str, Any]] | None = None,
    weights: Mapping[str, float] | None = None,
    depth: int | Mapping[str, int] | None = None,
    scores: Mapping[str, ScoreDirection] | None = None,
    method: FusionMethodName = "rrf",
    k: float = 60.0,
    phi: float = 0.9,
    normalize: Normalization | None = None,
    negatives: Literal["shift", "keep"] = "shift",
    top_k: int | None = None,
    score_details: bool = False,
    document: str | None = None,
    max_chunks: int | None = None,
    merge_chunks: bool = False,
    **unknown_settings: Never,
) -> Evaluation:
    """Measure each model and their fusion, and say whether the fusion beats the best single model.

    Args:
        runs: Each model's results, by the model's name. Give the path of a dump, a pandas or Polars DataFrame, or a
            dict from query id to a ranking in any form that `nightfuse.fuse` takes.
        qrels: The judgements. Give a path, a DataFrame, or a dict from query id to either its documents' grades or a
            list of its relevant ids.
        cutoff: How many hits count: the k of nDCG@k, P@k and R@k.
        threshold: The lowest grade that counts as relevant. nDCG uses the grades themselves.
        ignore_own_id: Leave out a hit whose id is the same as the query's, as BEIR does.
        reading: By model name, the read options that a dump can have in the config, such as
            `{"e5": {"columns": {"doc_id": "sku"}}}`.
        weights: Weights by model name. The default is 1. A model with the weight 0 is measured but not fused, and the
            result says what it would add.
        depth: Fuse only the hits down to this rank. Give one number for all models, or numbers by model name.
        scores: By model name, `"distance"` if its lowest score is best, or `"similarity"` if its highest is.
        method: The fusion method. `rrf`, `isr`, `rbc` and `borda` use ranks. `sum`, `sum_rrf`, `avg`, `max` and `mnz`
            use scores.
        k: The constant of `rrf`, in which a hit scores weight / (k + rank).
        phi: The constant of `rbc`, in which each rank is worth phi times as much as the rank above it.
        normalize: How a method that uses scores puts each list on a common scale. The default is `minmax`.
        negatives: What such a method does with negative scores. `shift` raises a list until its lowest score is 0.
        top_k: How many hits of every list and of the fused ranking count. The default is the length of the longest
            list, or the cutoff if that is more.
        score_details: Has no effect. It is accepted so that the settings of a call to `fuse` can be reused.
        document: A regular expression whose match in a chunk's id is the id of its document, such as `^[^#]+`. With
            it, the judgements may name documents.
        max_chunks: Keep at most this many chunks of one document. It needs `document`.
        merge_chunks: Fuse whole documents, each at the place of its best chunk. It needs `document`.
        **unknown_settings: Any other keyword is refused, with an error that suggests the closest setting.

    Returns:
        The measures of each model and of the system `"fused"`, and the verdict. Its `findings` put them in words.

    Raises:
        DumpError: A model's results or the judgements are invalid.
        NightfuseError: A setting is unknown or invalid, or the judgements' ids match no model's.

    Example:
        >>> runs = {"bm25": {"q1": ["a", "b"]}, "e5": {"q1": {"c": 0.9, "b": 0.7}}}
        >>> evaluation = nightfuse.evaluate(runs, {"q1": {"b": 1}})
        >>> {system: measures["MRR"] for system, measures in evaluation.systems.items()}
        {'bm25': 0.5, 'e5': 0.5, 'fused': 1.0}
        >>> evaluation.verdict.verdict  # One query proves nothing.
        'no evidence'
    """
    query_lists, evaluator = load_inputs(**locals())
    return evaluate_lists(query_lists, evaluator)


def tune(
    runs: Mapping[str, RunInput],
    qrels: QrelsInput,
    *,
    cutoff: int = 10,
    threshold: int = 1,
    ignore_own_id: bool = False,
    reading: Mapping[str, Mapping[str, Any]] | None = None,
    weights: Mapping[str, float] | None = None,
    depth: int | Mapping[str, int] | None = None,
    scores: Mapping[str, ScoreDirection] | None = None,
    method: FusionMethodName = "rrf",
    k: float = 60.0,
    phi: float = 0.9,
    normalize: Normalization | None = None,
    negatives: Literal["shift", "keep"] = "shift",
    top_k: int | None = None,
    score_details: bool = False,
    document: str | None = None,
    max_chunks: int | None = None,
    merge_chunks: bool = False,
    **unknown_settings: Never,
) -> TuningResult:
    """Learn the models' weights and depth, and compare them with the current settings on held-out queries.

    The weights are learned for the method `sum_rrf`, or for RRF if a model has hits without scores. The arguments are
    the same as for `evaluate`. Those about fusion describe the current settings, which the weights have to beat.

    Args:
        runs: The results of at least two models, by name. Each is a path, a DataFrame, or a dict of rankings.
        qrels: The judgements of at least ten queries, as a path, a DataFrame or a dict.
        cutoff: The k of nDCG@k, by which settings are compared.
        threshold: The lowest grade that counts as relevant. At least one judgement must reach it.
        ignore_own_id: Leave out a hit whose id is the same as the query's.
        reading: Read options by model name.
        weights: The current weights, by model name. The default is 1.
        depth: Fuse only the hits down to this rank, with both the current and the learned weights. By default, the
            current settings use all hits, and a depth is learned.
        scores: By model name, whether its scores are distances or similarities.
        method: The current fusion method.
        k: The current constant of `rrf`.
        phi: The current constant of `rbc`.
        normalize: The current normalization, for a method that uses scores.
        negatives: The current treatment of negative scores, for such a method.
        top_k: How many fused hits are kept. The default is the length of the longest list, or the cutoff if that is
            more.
        score_details: Has no effect.
        document: A regular expression that finds the document in a chunk's id.
        max_chunks: Keep at most this many chunks of one document.
        merge_chunks: Fuse whole documents in place of chunks.
        **unknown_settings: Any other keyword is refused, with an error that suggests the closest setting.

    Returns:
        The result, whose `chosen` holds the settings to use. They are the current ones unless a change is advised.

    Raises:
        DumpError: A model's results or the judgements are invalid.
        NightfuseError: A setting is unknown or invalid, there are too few models or judged queries, or the judgements'
            ids match no model's.

    Example:
        >>> queries = [f"q{number}" for number in range(20)]
        >>> runs = {
        ...     "bm25": {query: {"a": 9.0, "b": 5.0, "c": 1.0} for query in queries},
        ...     "e5": {query: {"c": 0.9, "a": 0.5, "b": 0.1} for query in queries},
        ... }
        >>> result = nightfuse.tune(runs, {query: ["c"] for query in queries})
        >>> result.advises_change, result.chosen.weights
        (True, {'bm25': 0.0, 'e5': 1.0})
    """
    query_lists, evaluator = load_inputs(**locals())
    return tune_dumps(query_lists, evaluator)
