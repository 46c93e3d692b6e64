"""The `llm` reranker, in which a chat model behind an OpenAI-compatible endpoint rates each pair from 0 to 10.

A pair is a question and a document's text. `rerank.scoring` loads this module and calls `score`.
"""

from collections.abc import Sequence

from nightfuse.internal.models.endpoint import Endpoint
from nightfuse.internal.models.grading import GradingScale
from nightfuse.internal.rerank import concurrent_requests
from nightfuse.internal.rerank.scoring import Pair, SaveScores, ScoreOrFailure

# This text is part of the prompt. If it changes, the reranker's `version` must be raised so that cached scores expire.
SCALE = GradingScale(
    10, "0: unrelated. 3: the same topic, but no answer. 6: answers it in part. 10: answers it fully and directly."
)


def score(
    endpoint: Endpoint, pairs: Sequence[Pair], save_scores: SaveScores, scale: GradingScale = SCALE
) -> list[ScoreOrFailure]:
    """Have the chat model grade each pair, in a request of its own.

    Args:
        endpoint: The client for the chat model.
        pairs: The pairs of a question and a document's text.
        save_scores: A function that is called with each grade as it arrives.
        scale: The grades to choose from. `nightfuse judge` passes a scale of its own.

    Returns:
        Each pair's grade, or the reason why it has none.
    """

    def request_scores(question: str, texts: list[str]) -> list[float | None]:
        return [scale.grade_pair(endpoint, question, text) for text in texts]

    return concurrent_requests.score_groups(endpoint, request_scores, [[pair] for pair in pairs], save_scores)
