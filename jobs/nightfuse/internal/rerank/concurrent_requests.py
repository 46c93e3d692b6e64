"""Sends a remote reranker's requests several at a time, once the endpoint has shown that it works.

The rerankers `api` and `llm` use it to score pairs of a question and a document's text. Until the first score arrives,
requests go one at a time, and a question is given up at its first failure. A wrong setting therefore costs one request
for each question, and not one for each pair.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from math import nan

from nightfuse.errors import TransientError
from nightfuse.internal.models.endpoint import Endpoint
from nightfuse.internal.rerank.scoring import Pair, SaveScores, ScoreOrFailure


def score_groups(
    endpoint: Endpoint,
    request_scores: Callable[[str, list[str]], list[float | None]],
    groups: Sequence[list[Pair]],
    save_scores: SaveScores,
) -> list[ScoreOrFailure]:
    """Score groups of pairs, with one call of `request_scores` for each group.

    Args:
        endpoint: The client, whose `concurrency` setting limits the calls at a time.
        request_scores: A function that takes a question and texts, and returns a score for each text, or None for a
            text that moderation flagged. If it raises `TransientError`, the pairs of that group fail.
        groups: The pairs to score. All the pairs of a group have the same question.
        save_scores: A function that is called with each group's scores as they arrive, possibly from several threads.

    Returns:
        Each pair's score, or the reason why it has none, in the order of `groups`. A flagged pair's score is NaN.

    Raises:
        NightfuseError: No request can succeed, as with a wrong key.
    """

    def score_group(group: list[Pair]) -> Sequence[ScoreOrFailure]:
        question, _ = group[0]
        try:
            answers = request_scores(question, [text for _, text in group])
        except TransientError as error:
            return [str(error)] * len(group)
        scores = [nan if answer is None else answer for answer in answers]
        endpoint.has_scored = True
        save_scores(dict(zip(group, scores, strict=True)))
        return scores

    results = _score_until_first_success(endpoint, score_group, groups)
    remaining_groups = groups[len(results) :]
    with ThreadPoolExecutor(endpoint.settings.concurrency) as pool:
        try:
            results.extend(pool.map(score_group, remaining_groups))
        except KeyboardInterrupt:
            # The pool waits for its threads when it closes, so they must stop retrying.
            endpoint.stop("Scoring was interrupted.")
            raise
    return list(chain.from_iterable(results))


def _score_until_first_success(
    endpoint: Endpoint, score_group: Callable[[list[Pair]], Sequence[ScoreOrFailure]], groups: Sequence[list[Pair]]
) -> list[Sequence[ScoreOrFailure]]:
    """Score the first groups one at a time until the endpoint has given a score, and return their results."""
    results: list[Sequence[ScoreOrFailure]] = []
    failure_by_question: dict[str, str] = {}
    for group in groups:
        if endpoint.has_scored:
            break
        question, _ = group[0]
        if question in failure_by_question:
            results.append([failure_by_question[question]] * len(group))
            continue
        result = score_group(group)
        results.append(result)
        if isinstance(result[0], str):
            failure_by_question[question] = result[0]
    return results
