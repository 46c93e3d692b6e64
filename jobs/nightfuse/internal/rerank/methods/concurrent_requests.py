"""Send a method's requests several at a time."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import nan

from nightfuse.errors import TransientError
from nightfuse.internal.models.endpoint import Endpoint
from nightfuse.internal.rerank.scoring import Keep, Pair


def each(
    endpoint: Endpoint, ask: Callable[[str, list[str]], list[float | None]], groups: Sequence[list[Pair]], keep: Keep
) -> list[float | str]:
    """Each pair's score, or why there is none, group after group. A group has one query, and is one call of `ask`."""

    def attempt(group: list[Pair]) -> Sequence[float | str]:
        try:
            scores = [nan if score is None else score for score in ask(group[0][0], [text for _, text in group])]
        except TransientError as error:
            return [str(error)] * len(group)
        endpoint.has_scored = True
        keep(dict(zip(group, scores, strict=True)))
        return scores

    # Until the endpoint has given a score, requests go alone, and a query is given up at its first failure. So a
    # wrong setting costs a request for each query, and not for each pair.
    answers, failed = list[Sequence[float | str]](), dict[str, str]()
    while len(answers) < len(groups) and not endpoint.has_scored:
        query = (group := groups[len(answers)])[0][0]
        answers.append([failed[query]] * len(group) if query in failed else attempt(group))
        if isinstance(answers[-1][0], str):
            failed[query] = answers[-1][0]
    with ThreadPoolExecutor(endpoint.settings.concurrency) as pool:
        try:
            answers += pool.map(attempt, groups[len(answers) :])
        except KeyboardInterrupt:
            endpoint.stop("It was interrupted.")
            raise
    return [score for scores in answers for score in scores]
