"""Open the configured reranker."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from math import isfinite
from typing import Any

from nightfuse.internal.config.endpoints import ModelEndpoint, Rerank

Pair = tuple[str, str]
Keep = Callable[[Mapping[Pair, float]], None]
"""Takes scores as soon as they have been had."""


@dataclass(frozen=True)
class Scorer:
    """Scores (query, text) pairs. A pair that was flagged gets NaN, and one that failed the reason."""

    method: Callable[[Any, Sequence[Pair], Keep], Sequence[float | str]]
    model: Any
    counts: Counter[str] = field(default_factory=Counter)
    """The texts that were `cut` or `flagged`."""

    def __call__(self, pairs: Sequence[Pair], keep: Keep = lambda scores: None) -> Sequence[float | str]:
        return self.method(self.model, pairs, keep)


@contextmanager
def open_remote_scorer(
    settings: ModelEndpoint, method: Callable, before_request: Callable[[], None]
) -> Iterator[Scorer]:
    from nightfuse.internal.models.endpoint import Endpoint

    with Endpoint(settings, before_request) as endpoint:
        yield Scorer(method, endpoint, endpoint.text_counts)


def open_scorer(settings: Rerank, before_request: Callable[[], None] = lambda: None) -> AbstractContextManager[Scorer]:
    """The method's module, with its heavy imports, is loaded only here."""
    score = import_module(f"nightfuse.internal.rerank.methods.{settings.method_info.module}").score
    if settings.endpoint:
        return open_remote_scorer(settings, score, before_request)

    def here(model: Any, pairs: Sequence[Pair], keep: Keep) -> list[float | str]:
        scores = dict(zip(pairs, score(model, pairs), strict=True))
        keep({pair: value for pair, value in scores.items() if isfinite(value)})
        return [scores[pair] if isfinite(scores[pair]) else "the score is not a number" for pair in pairs]

    return nullcontext(Scorer(here, settings.model))
