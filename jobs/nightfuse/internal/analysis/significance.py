"""Decide whether one system is better than another, with a paired t test on their values for the same queries.

A system is anything that ranks, such as one model or the fusion. `measures.Evaluator.compare` passes in each query's
nDCG.
"""

from functools import cache
from typing import Literal

import numpy as np

from nightfuse.internal.store.records import Record

Verdict = Literal["better", "worse", "no evidence", "cannot compare"]

# A two-sided 95% interval leaves this probability on each side.
_TAIL_OF_95_PERCENT_INTERVAL = 0.025
# By chance, five queries all favour the same system one time in 16, which is more often than 5%. The t test would
# still call that significant if the five differences were about equal, so at least six queries must differ.
_MIN_DIFFERING_QUERIES = 6
# A difference beyond this decimal place is a rounding error, so the query counts as a tie.
_SIGNIFICANT_DECIMALS = 12
_LISTED_QUERIES = 5
# The root finder starts from these two values. They are near the usual quantiles, and it converges safely from below.
_QUANTILE_GUESSES = (1.9, 2.0)


class QueryDifference(Record):
    """One query's value of a measure in two systems.

    Attributes:
        query_id: The query.
        ours: The value in the system that is being assessed.
        theirs: The value in the system that it is compared with.
    """

    query_id: str
    ours: float
    theirs: float


class PairedComparison(Record):
    """How one system compares with a baseline, query by query.

    Attributes:
        against: The baseline in words, such as "the best single model, e5".
        measure: The measure that is compared, such as "nDCG@10".
        verdict: "better" or "worse" if the interval excludes 0 and more than five queries differ, and otherwise
            "no evidence". It is "cannot compare" if there is a `bias`.
        difference: The system's mean minus the baseline's mean.
        interval: The 95% paired t interval of the difference, or None if there is only one query.
        wins: The number of queries on which the system scores more than the baseline.
        losses: The number of queries on which it scores less.
        ties: The number of queries on which both score the same.
        worst: Up to five queries that the system lost, the largest loss first.
        best: Up to five queries that the system won, the largest win first.
        model_labelled: Whether a chat model wrote the judgements.
        bias: How the judgements favour one of the two systems, as click logs do, or None if they seem fair.
    """

    against: str
    measure: str
    verdict: Verdict
    difference: float
    interval: tuple[float, float] | None
    wins: int
    losses: int
    ties: int
    worst: list[QueryDifference]
    best: list[QueryDifference] = []
    model_labelled: bool = False
    bias: str | None = None

    def with_bias(self, bias: str | None) -> "PairedComparison":
        """Return the comparison with the verdict "cannot compare" if there is a bias, and otherwise as it is."""
        return self.model_copy(update={"verdict": "cannot compare", "bias": bias}) if bias else self

    def sentence(self, subject: str) -> str:
        """Return the comparison as a sentence. `subject` is the system's name with a capital, such as "Fusion"."""
        lowercase_subject = subject[0].lower() + subject[1:]
        measure = f"model-labelled {self.measure}" if self.model_labelled else self.measure
        if self.bias:
            direction, outcome = ("lower", "worse") if self.difference < 0 else ("higher", "better")
            return (
                f"{subject} scores {direction} than {self.against}: {measure} {self.difference:+.4f}. It may really be "
                f"{outcome}, but these judgements cannot compare the two, because {self.bias}. An unjudged hit counts "
                "as not relevant, which favours the ranking that judgements were collected from, as in a click log. "
                "Judge the top hits of both, for example with `nightfuse judge`."
            )
        if self.verdict == "no evidence":
            finding = f"There is no evidence that {lowercase_subject} is better or worse than {self.against}"
        else:
            finding = f"{subject} is {self.verdict} than {self.against}"
        interval = f", 95% interval {self.interval[0]:+.4f} to {self.interval[1]:+.4f}" if self.interval else ""
        noun = "query" if self.wins == 1 else "queries"
        counts = f"{self.wins:,} {noun} won, {self.losses:,} lost, {self.ties:,} tied"
        return f"{finding}: {measure} {self.difference:+.4f}{interval}; {counts}."


def compare(
    ours: np.ndarray, theirs: np.ndarray, queries: list[str], against: str, measure: str, model_labelled: bool = False
) -> PairedComparison:
    """Compare a system with a baseline on the same queries.

    Args:
        ours: The system's value of the measure for each query.
        theirs: The baseline's value for each query.
        queries: The ids of the queries, in the order of those values.
        against: The baseline in words.
        measure: The measure's name.
        model_labelled: Whether a chat model wrote the judgements.

    Example:
        >>> ours, theirs = np.array([0.9, 0.7, 0.5]), np.array([0.6, 0.7, 0.2])
        >>> comparison = compare(ours, theirs, ["q1", "q2", "q3"], "bm25", "nDCG@10")
        >>> comparison.wins, comparison.ties, comparison.verdict
        (2, 1, 'no evidence')
    """
    differences = np.round(ours - theirs, _SIGNIFICANT_DECIMALS)
    mean = float(differences.mean())
    wins = int((differences > 0).sum())
    losses = int((differences < 0).sum())

    interval = None
    verdict: Verdict = "no evidence"
    if len(queries) > 1:
        margin = compute_margin_of_error(differences, _TAIL_OF_95_PERCENT_INTERVAL)
        interval = (mean - margin, mean + margin)
        if abs(mean) > margin and wins + losses >= _MIN_DIFFERING_QUERIES:
            verdict = "better" if mean > 0 else "worse"

    def list_most_negative(values: np.ndarray) -> list[QueryDifference]:
        lowest = np.argsort(values, kind="stable")[:_LISTED_QUERIES]
        return [
            QueryDifference(query_id=queries[index], ours=ours[index], theirs=theirs[index])
            for index in lowest
            if values[index] < 0
        ]

    return PairedComparison(
        against=against,
        measure=measure,
        verdict=verdict,
        difference=mean,
        interval=interval,
        wins=wins,
        losses=losses,
        ties=len(queries) - wins - losses,
        worst=list_most_negative(differences),
        best=list_most_negative(-differences),
        model_labelled=model_labelled,
    )


def compute_margin_of_error(sample: np.ndarray, tail: float) -> float:
    """Return the one-sided margin of error of a sample's mean.

    Args:
        sample: At least two values.
        tail: The accepted probability that the sample's mean exceeds the true mean by more than the margin.
    """
    count = len(sample)
    return float(compute_t_quantile(count - 1, tail) * sample.std(ddof=1) / np.sqrt(count))


@cache
def compute_t_quantile(degrees_of_freedom: int, tail: float) -> float:
    """Return the value that Student's t exceeds with the probability `tail`, which must be small.

    Example:
        >>> round(compute_t_quantile(9, 0.025), 3)
        2.262
    """
    # Most runs have no judgements, so they should not pay for this import.
    import mpmath

    # mpmath changes a context's precision while it computes, so threads must not share one.
    context = mpmath.MPContext()

    def probability_within(t: float) -> float:
        """Return the probability of a value between -t and t."""
        return context.betainc(0.5, degrees_of_freedom / 2, 0, t**2 / (degrees_of_freedom + t**2), regularized=True)

    return float(context.findroot(lambda t: probability_within(t) - (1 - 2 * tail), _QUANTILE_GUESSES))
