"""The `custom` reranker, which calls the user's own class that the config names as `rerank.custom`."""

from collections.abc import Iterable, Mapping, Sequence, Set
from math import isfinite
from numbers import Real

from nightfuse.errors import NightfuseError
from nightfuse.extensions import Reranker
from nightfuse.internal import user_code
from nightfuse.internal.config.extensions import Extension

_Pair = tuple[str, str]


class UserReranker:
    """An instance of the user's reranker. Each task has its own."""

    def __init__(self, extension: Extension) -> None:
        self._extension = extension
        self._reranker: Reranker = user_code.create_instance(extension, Reranker)

    def score(self, model: str | None, pairs: Sequence[_Pair]) -> list[float]:
        """Return each pair's score, with one call of the user's code for each question. `model` is always None."""
        texts_by_question: dict[str, list[str]] = {}
        for question, text in pairs:
            texts_by_question.setdefault(question, []).append(text)
        score_by_pair = {}
        for question, texts in texts_by_question.items():
            for text, score in zip(texts, self._score_texts(question, texts), strict=True):
                score_by_pair[question, text] = score
        return [score_by_pair[pair] for pair in pairs]

    def _score_texts(self, question: str, texts: list[str]) -> list[float]:
        """Call the user's code, and refuse an answer that is not one finite number for each text."""
        path = self._extension.use
        with user_code.reporting_failures(self._extension):
            # The user's code gets a copy, so that sorting it in place cannot change our list.
            answer: object = self._reranker.score(question, list(texts))
            if not isinstance(answer, Iterable) or isinstance(answer, Mapping | Set):
                raise NightfuseError(f"{path} must return a list of scores, not a {type(answer).__name__}.")
            scores = list(answer)
            if len(scores) != len(texts):
                raise NightfuseError(f"{path} must return one score for each text, not {len(scores)} for {len(texts)}.")
            if not all(isinstance(score, Real) and isfinite(score) for score in scores):
                raise NightfuseError(f"{path} returned a score that is not a finite number, such as NaN or None.")
            return [float(score) for score in scores]
