"""The mean bonus of the query's distinct words. `order` adds half the base score to it."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from nightfuse.internal.texts.tokenizer import tokenize


def score(_: None, pairs: Sequence[tuple[str, str]]) -> list[float]:
    means = []
    for query, text in pairs:
        wanted, bonuses = _twentieths(query), _twentieths(text)
        means.append(sum(bonuses.get(word, 0) for word in wanted) / (20 * len(wanted) or 1))
    return means


@lru_cache(maxsize=4096)
def _twentieths(text: str) -> dict[str, int]:
    """Each word's bonus, in whole twentieths so that equal bonuses add up to equal scores.

    0.1 for being there, 0.1 for first appearing in the first quarter, and 0.05 an occurrence up to 0.2.
    """
    found = tokenize(text)
    early = set(found[: -(-len(found) // 4)])
    return {word: 2 + 2 * (word in early) + min(count, 4) for word, count in Counter(found).items() if word}
