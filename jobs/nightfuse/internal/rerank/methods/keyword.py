"""The `keyword` reranker, which gives a bonus to a document that has the question's words. It needs no model.

A word earns 0.1 for being in the text, 0.1 more for first appearing in the text's first quarter, and 0.05 for each
occurrence, up to 0.2. A document's bonus is the mean over the question's distinct words, without stop words.
`ordering.order_hits` then adds the bonus to the scaled fused score.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import ceil

from nightfuse.internal.texts.tokenizer import tokenize

# Bonuses are counted in whole points of 0.05. Equal bonuses then add up to exactly equal scores, and so keep the fused
# order, which rounding errors in a sum of floats would upset.
_POINTS_PER_UNIT = 20
_PRESENCE_POINTS = 2
_EARLY_POINTS = 2
_MAX_OCCURRENCE_POINTS = 4


def score(model: None, pairs: Sequence[tuple[str, str]]) -> list[float]:
    """Return the bonus, from 0 to 0.4, for each pair of a question and a document's text.

    Example:
        >>> score(None, [("the GPU", "GPU prices are high"), ("the GPU", "Buy a new GPU"), ("the GPU", "A CPU")])
        [0.25, 0.15, 0.0]
    """
    bonuses = []
    for question, text in pairs:
        question_words = _compute_word_points(question).keys()
        points_by_word = _compute_word_points(text)
        points = sum(points_by_word.get(word, 0) for word in question_words)
        bonuses.append(points / (_POINTS_PER_UNIT * len(question_words)) if question_words else 0.0)
    return bonuses


@lru_cache(maxsize=4096)
def _compute_word_points(text: str) -> dict[str, int]:
    """Return the points that each word of a text earns. The result is cached, since a text occurs in many pairs."""
    words = tokenize(text)
    early_words = set(words[: ceil(len(words) / 4)])
    points_by_word = {}
    for word, occurrences in Counter(words).items():
        if word:
            early_points = _EARLY_POINTS if word in early_words else 0
            points_by_word[word] = _PRESENCE_POINTS + early_points + min(occurrences, _MAX_OCCURRENCE_POINTS)
    return points_by_word
