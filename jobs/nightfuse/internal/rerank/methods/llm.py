"""A chat model behind an OpenAI-compatible endpoint scores each pair from 0 to 10."""

from collections.abc import Sequence

from nightfuse.internal.models.endpoint import Endpoint
from nightfuse.internal.models.grading import GradingScale
from nightfuse.internal.rerank.methods import concurrent_requests
from nightfuse.internal.rerank.scoring import Keep, Pair

SCALE = GradingScale(
    10, "0: unrelated. 3: the same topic, but no answer. 6: answers it in part. 10: answers it fully and directly."
)


def score(endpoint: Endpoint, pairs: Sequence[Pair], keep: Keep, scale: GradingScale = SCALE) -> list[float | str]:
    return concurrent_requests.each(
        endpoint, lambda query, texts: [scale.grade_pair(endpoint, query, *texts)], [[pair] for pair in pairs], keep
    )
