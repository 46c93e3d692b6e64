"""Send a method's requests several at a time."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from nightfuse.errors import TransientError
from nightfuse.models.endpoint import Endpoint

T = TypeVar("T")
R = TypeVar("R")


def each(endpoint: Endpoint, ask: Callable[[T], R], items: Sequence[T]) -> list[R | str]:
    """Each item's answer, or why there is none."""

    def attempt(item: T) -> R | str:
        try:
            return ask(item)
        except TransientError as error:
            return str(error)

    # An endpoint's very first request goes alone, so that a wrong key is sent once.
    first = [attempt(item) for item in items[: 0 if endpoint.has_answered else 1]]
    with ThreadPoolExecutor(endpoint.settings.concurrency) as pool:
        return [*first, *pool.map(attempt, items[len(first) :])]
