"""A chat model behind an OpenAI-compatible endpoint scores each pair from 0 to 10."""

from collections.abc import Sequence

from nightfuse.models.endpoint import Endpoint
from nightfuse.models.grading import Scale
from nightfuse.rerank.methods import remote
from nightfuse.rerank.scoring import Keep, Pair

SCALE = Scale(
    10, "0: unrelated. 3: the same topic, but no answer. 6: answers it in part. 10: answers it fully and directly."
)


def score(endpoint: Endpoint, pairs: Sequence[Pair], keep: Keep, scale: Scale = SCALE) -> list[float | str]:
    return remote.each(
        endpoint, lambda query, texts: [scale.grade(endpoint, query, *texts)], [[pair] for pair in pairs], keep
    )
