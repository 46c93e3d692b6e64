"""Compare two systems query by query."""

from typing import Literal

import numpy as np

from nightfuse.internal.store.records import Record


class QueryDifference(Record):
    query_id: str
    ours: float
    theirs: float


class PairedComparison(Record):
    against: str
    measure: str
    verdict: Literal["better", "worse", "no evidence"]
    difference: float
    interval: tuple[float, float] | None
    """The 95% paired t interval of the difference. One query gives none."""
    wins: int
    losses: int
    ties: int
    worst: list[QueryDifference]
    best: list[QueryDifference] = []
    model_labelled: bool = False

    def sentence(self, subject: str) -> str:
        inside, measure = subject[0].lower() + subject[1:], "model-labelled " * self.model_labelled + self.measure
        finding = {
            "better": f"{subject} is better than {self.against}",
            "worse": f"{subject} is worse than {self.against}",
            "no evidence": f"There is no evidence that {inside} is better or worse than {self.against}",
        }[self.verdict]
        interval = f", 95% interval {self.interval[0]:+.4f} to {self.interval[1]:+.4f}" if self.interval else ""
        counts = f"{self.wins:,} queries won, {self.losses:,} lost, {self.ties:,} tied"
        return f"{finding}: {measure} {self.difference:+.4f}{interval}; {counts}."


def margin(differences: np.ndarray, error_rate: float) -> np.ndarray:
    """How far the mean over the last axis may be off on one side, but for that rate of error."""
    from scipy.special import stdtrit  # slow to import, and most runs have no judgements

    count = differences.shape[-1]
    return stdtrit(count - 1, 1 - error_rate) * differences.std(axis=-1, ddof=1) / np.sqrt(count)


def compare(
    ours: np.ndarray, theirs: np.ndarray, queries: list[str], against: str, measure: str, model_labelled: bool = False
) -> PairedComparison:
    differences = np.round(ours - theirs, 12)
    mean = float(differences.mean())
    half = float(margin(differences, 0.025)) if len(queries) > 1 else np.inf
    wins, losses = int((differences > 0).sum()), int((differences < 0).sum())
    # Five queries all falling one way by chance is likelier than 5%, however alike their differences are.
    decided = abs(mean) > half and wins + losses > 5

    def lowest(values: np.ndarray) -> list[QueryDifference]:
        places = (at for at in np.argsort(values, kind="stable")[:5] if values[at] < 0)
        return [QueryDifference(query_id=queries[at], ours=ours[at], theirs=theirs[at]) for at in places]

    return PairedComparison(
        against=against,
        measure=measure,
        verdict="no evidence" if not decided else "better" if mean > 0 else "worse",
        difference=mean,
        interval=(mean - half, mean + half) if len(queries) > 1 else None,
        wins=wins,
        losses=losses,
        ties=len(queries) - wins - losses,
        worst=lowest(differences),
        best=lowest(-differences),
        model_labelled=model_labelled,
    )
