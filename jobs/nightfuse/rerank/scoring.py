"""Open the configured reranker."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module

from nightfuse.config.models import Rerank

Scorer = Callable[[Sequence[tuple[str, str]]], Sequence[float | str]]
"""Scores (query, text) pairs. In place of a score that could not be had, it gives the reason."""

# Part of a reranked release's id and of the cache's keys. Raise it when a method would give other scores.
RERANK_VERSION = 1


@contextmanager
def scorer(settings: Rerank, before_request: Callable[[], None] = lambda: None) -> Iterator[Scorer]:
    """The method's module, with its heavy imports, is loaded only here."""
    score = import_module(f"nightfuse.rerank.methods.{settings.traits.module}").score
    with ExitStack() as stack:
        model: object = settings.model
        if settings.endpoint:
            from nightfuse.models.endpoint import Endpoint

            model = stack.enter_context(Endpoint(settings, before_request))
        yield lambda pairs: score(model, pairs)
