"""Opens the configured reranker as a `Scorer`, which hides whether its model is local or remote.

The reranking job, `nightfuse ask` and `nightfuse doctor` all reach the modules in `rerank.methods` this way.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from math import isfinite

from nightfuse.internal import user_code
from nightfuse.internal.config.endpoints import ModelEndpoint, Rerank
from nightfuse.internal.config.extensions import Extension

Pair = tuple[str, str]
"""A query's question and a document's text."""

ScoreOrFailure = float | str
"""A pair's score, or a message that says why it has none. The score is NaN if content moderation flagged the pair."""

SaveScores = Callable[[Mapping[Pair, float]], None]
"""A function that is given scores as soon as they arrive, so that a later failure loses none that were paid for."""


@dataclass(frozen=True)
class Scorer:
    """An open reranker. Call it with a list of pairs to get each pair's score, or the reason why it has none.

    Attributes:
        score_pairs: The reranker's `score` function, bound to its model or endpoint.
        counts: How many texts so far were `"cut"` to fit a remote model, and how many were `"flagged"` by moderation.
    """

    score_pairs: Callable[[Sequence[Pair], SaveScores], Sequence[ScoreOrFailure]]
    counts: Counter[str] = field(default_factory=Counter)

    def __call__(self, pairs: Sequence[Pair], save_scores: SaveScores | None = None) -> Sequence[ScoreOrFailure]:
        """Score the pairs, and pass the scores to `save_scores` as they arrive."""
        return self.score_pairs(pairs, save_scores or _discard_scores)


def open_scorer(settings: Rerank, before_request: Callable[[], None] = lambda: None) -> AbstractContextManager[Scorer]:
    """Open the reranker that the settings name. Its module, which may have heavy imports, is loaded only now.

    Args:
        settings: The config's `rerank` section.
        before_request: A function that is called before each request to a remote model, and may raise to prevent it.

    Example:
        >>> with open_scorer(Rerank(method="keyword")) as scorer:
        ...     scorer([("password", "Password rules"), ("password", "Invoices")])
        [0.25, 0.0]
    """
    module = import_module(f"nightfuse.internal.rerank.methods.{settings.method_info.module}")
    if settings.custom:
        return _open_user_scorer(settings.custom, module.UserReranker)
    if settings.endpoint:
        return open_remote_scorer(settings, module.score, before_request)
    return nullcontext(Scorer(partial(_score_locally, module.score, settings.model)))


@contextmanager
def open_remote_scorer(
    settings: ModelEndpoint, method: Callable[..., Sequence[ScoreOrFailure]], before_request: Callable[[], None]
) -> Iterator[Scorer]:
    """Open a scorer for a remote model, and close its connections on leaving.

    Args:
        settings: The model and its endpoint.
        method: A remote reranker's `score` function, which takes an `Endpoint`, the pairs and a `SaveScores`.
        before_request: A function that is called before each request, and may raise to prevent it.
    """
    from nightfuse.internal.models.endpoint import Endpoint

    with Endpoint(settings, before_request) as endpoint:
        yield Scorer(partial(method, endpoint), endpoint.text_counts)


def pack_for_executors(settings: Rerank) -> Rerank:
    """Return settings that `open_scorer` can open on another machine, which does not have the config's folder."""
    if settings.custom is None:
        return settings
    return settings.model_copy(update={"custom": user_code.pack(settings.custom)})


@contextmanager
def _open_user_scorer(extension: Extension, adapter_class: type) -> Iterator[Scorer]:
    with user_code.unpacked(extension) as importable:
        yield Scorer(partial(_score_locally, adapter_class(importable).score, None))


def _score_locally(
    method: Callable[[str | None, Sequence[Pair]], Sequence[float]],
    model: str | None,
    pairs: Sequence[Pair],
    save_scores: SaveScores,
) -> list[ScoreOrFailure]:
    """Call a local reranker's `score` function, and treat each score that is not finite as a failure."""
    scores = method(model, pairs)
    finite_scores = {pair: score for pair, score in zip(pairs, scores, strict=True) if isfinite(score)}
    save_scores(finite_scores)
    return [finite_scores.get(pair, "the reranker's score is not a finite number") for pair in pairs]


def _discard_scores(scores: Mapping[Pair, float]) -> None:
    pass
