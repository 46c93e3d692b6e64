"""Work out whether a dump's scores are similarities or distances, and refuse it if the signs disagree.

`evidence` applies these rules to each model's dump (its files of hits). The best hit has the highest similarity, but
the lowest distance. Confusing the two reverses every list, so up to four signs are compared: the `scores` setting, the
score column's name, the ranks, and the order of the rows. The ranks and the row order are measured in *steps*: from one
hit of a list to the next, the score either falls, rises or stays the same.
"""

from dataclasses import dataclass

import numpy as np

from nightfuse.errors import DumpError, Remedy
from nightfuse.internal.compiled import Float64Array, Int32Array, Int64Array, compiled_loop
from nightfuse.internal.compiled.checks import compute_checked_offsets
from nightfuse.internal.config.ranking import ScoreDirection

# Messages offer these two settings when the ranks and the scores disagree.
BY_SCORE = Remedy("order", "score")
BY_RANK = Remedy("order", "rank")

# A direction is clear if at least this share of the steps goes that way.
_CLEAR_SHARE = 0.9
# Correct dumps have a few steps in the wrong direction too, so up to this share is tolerated.
_TOLERATED_SHARE = 0.02
# A single step is too little to show what the order of the rows means.
_MIN_STEPS_IN_ROW_ORDER = 2
_BEST_SCORE = {"distance": "lowest", "similarity": "highest"}


@dataclass(frozen=True)
class ScoreSteps:
    """How often the score falls, and how often it rises, from one hit of a list to the next.

    The directions below assume that each list starts with its best hit, so falling scores are similarities.

    Example:
        >>> steps = ScoreSteps(falls=7, rises=3)
        >>> steps.majority_direction, steps.clear_direction, steps.is_mixed
        ('similarity', None, True)
    """

    falls: int = 0
    rises: int = 0

    def __add__(self, other: "ScoreSteps") -> "ScoreSteps":
        return ScoreSteps(self.falls + other.falls, self.rises + other.rises)

    @property
    def total(self) -> int:
        """The number of steps at which the score changes."""
        return self.falls + self.rises

    @property
    def majority_direction(self) -> ScoreDirection | None:
        """The direction that most steps suggest, or None if there are as many falls as rises."""
        if self.falls == self.rises:
            return None
        return "similarity" if self.falls > self.rises else "distance"

    @property
    def clear_direction(self) -> ScoreDirection | None:
        """The direction that nearly all steps suggest, or None if there is none."""
        is_clear = max(self.falls, self.rises) >= _CLEAR_SHARE * self.total
        return self.majority_direction if is_clear else None

    @property
    def is_mixed(self) -> bool:
        """Whether more than a few steps go against the others."""
        return min(self.falls, self.rises) > _TOLERATED_SHARE * self.total


def count_score_steps(lengths: np.ndarray, ranks: np.ndarray, scores: np.ndarray) -> tuple[ScoreSteps, ScoreSteps]:
    """Count the steps between neighbouring hits of each list.

    Args:
        lengths: The number of hits in each list.
        ranks: The ranks of all lists, laid end to end, as int32.
        scores: The hits' scores, as float64. A step to or from NaN is not counted.

    Returns:
        The steps in the order in which the hits are given, and the same steps taken from the lower rank to the higher
        one. The second count leaves out neighbours that have the same rank.

    Example:
        >>> count_score_steps(np.array([3]), np.array([3, 2, 1], np.int32), np.array([0.1, 0.5, 0.9]))
        (ScoreSteps(falls=0, rises=2), ScoreSteps(falls=2, rises=0))
    """
    counts = np.zeros(4, np.int64)
    _count_steps(len(lengths), compute_checked_offsets(lengths, ranks, scores), ranks, scores, counts)
    falls, rises, falls_by_rank, rises_by_rank = counts.tolist()
    return ScoreSteps(falls, rises), ScoreSteps(falls_by_rank, rises_by_rank)


@compiled_loop
def _count_steps(
    list_count: int, bounds: Int64Array, ranks: Int32Array, scores: Float64Array, counts: Int64Array
) -> int:
    """Write the four counts to `counts`. The result is unused, but a compiled loop has to return an integer."""
    falls = 0
    rises = 0
    falls_by_rank = 0
    rises_by_rank = 0
    for list_index in range(list_count):
        for hit in range(bounds[list_index] + 1, bounds[list_index + 1]):
            score_fell = scores[hit] < scores[hit - 1]
            score_rose = scores[hit] > scores[hit - 1]
            rank_rose = ranks[hit] > ranks[hit - 1]
            rank_fell = ranks[hit] < ranks[hit - 1]
            falls += score_fell
            rises += score_rose
            falls_by_rank += (score_fell & rank_rose) | (score_rose & rank_fell)
            rises_by_rank += (score_rose & rank_rose) | (score_fell & rank_fell)
    counts[0] = falls
    counts[1] = rises
    counts[2] = falls_by_rank
    counts[3] = rises_by_rank
    return list_count


def offer_both_directions(likelier: ScoreDirection) -> tuple[str | Remedy, ...]:
    """Return a sentence for an error that offers both values of the `scores` setting, the likelier one first."""
    other = "similarity" if likelier == "distance" else "distance"
    return (
        "Set ",
        Remedy("scores", likelier),
        f" if the {_BEST_SCORE[likelier]} score is best, or ",
        Remedy("scores", other),
        f" if the {_BEST_SCORE[other]} is.",
    )


def infer_direction_without_ranks(
    column: str, named_direction: ScoreDirection | None, steps_in_file: ScoreSteps
) -> ScoreDirection:
    """Return the direction of scores that order a dump by themselves. They are similarities unless named otherwise.

    Args:
        column: The name of the score column.
        named_direction: The direction that this name suggests, if any.
        steps_in_file: The steps in the order of the rows. They count only if they are too regular to be chance.

    Raises:
        DumpError: The rows are clearly sorted in the opposite direction.
    """
    assumed = named_direction or "similarity"
    observed = steps_in_file.clear_direction
    if observed is None or observed == assumed:
        return assumed
    if observed == "distance":
        problem = "the scores rise down every list, so they are probably distances. "
    else:
        problem = f"the column {column!r} is named as a distance, but falls down every list, as a similarity would. "
    raise DumpError(problem, *offer_both_directions(observed))


def require_best_score_first(
    column: str,
    stated_direction: ScoreDirection | None,
    is_declared: bool,
    steps_by_rank: ScoreSteps,
    steps_in_file: ScoreSteps,
) -> None:
    """Raise a `DumpError` if a dump's ranks clearly put the worst score first.

    Args:
        column: The name of the score column.
        stated_direction: The scores' direction according to the settings or the column's name, if either says.
        is_declared: Whether `stated_direction` comes from the settings.
        steps_by_rank: The steps from one rank to the next.
        steps_in_file: The steps from one row to the next.
    """
    expected = stated_direction
    is_saved_highest_first = (
        steps_in_file.clear_direction == "similarity" and steps_in_file.total >= _MIN_STEPS_IN_ROW_ORDER
    )
    if expected is None and is_saved_highest_first:
        # A producer that saves the highest score first considers it the best.
        expected = "similarity"
    observed = steps_by_rank.clear_direction
    if observed is None or expected is None or observed == expected:
        return
    keep_ranks = BY_RANK if is_declared else Remedy("scores", observed)
    raise DumpError(
        f"rank 1 has the {_BEST_SCORE[observed]} {column!r}, "
        f"but for a {expected} the {_BEST_SCORE[expected]} is best. Use ",
        BY_SCORE,
        " if the ranks run the wrong way, or ",
        keep_ranks,
        " if they are right.",
    )
