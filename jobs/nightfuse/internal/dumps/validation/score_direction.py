"""Which way scores run, and whether that agrees with their name, the ranks and what the user has declared."""

from dataclasses import dataclass

import numpy as np

from nightfuse.errors import DumpError, Remedy
from nightfuse.internal.compiled import Float64Array, Int32Array, Int64Array, compiled_loop
from nightfuse.internal.compiled.checks import checked_bounds
from nightfuse.internal.config.ranking import ScoreDirection

BY_SCORE, BY_RANK = Remedy("order", "score"), Remedy("order", "rank")
_NEARLY_ALL, _STRAY = 0.9, 0.02
_BEST = {"distance": "lowest", "similarity": "highest"}


@dataclass(frozen=True)
class Steps:
    """How often the score falls, and rises, from one hit of a list to the next."""

    falls: int = 0
    rises: int = 0

    def __add__(self, other: "Steps") -> "Steps":
        return Steps(self.falls + other.falls, self.rises + other.rises)

    @property
    def total(self) -> int:
        return self.falls + self.rises

    @property
    def mostly(self) -> ScoreDirection | None:
        return None if self.falls == self.rises else "similarity" if self.falls > self.rises else "distance"

    @property
    def clearly(self) -> ScoreDirection | None:
        """What the scores are if the lists start with their best."""
        return self.mostly if max(self.falls, self.rises) >= _NEARLY_ALL * self.total else None

    @property
    def is_mixed(self) -> bool:
        return min(self.falls, self.rises) > _STRAY * self.total


def steps_of(lengths: np.ndarray, ranks: np.ndarray, scores: np.ndarray) -> tuple[Steps, Steps]:
    """Within each of these lists: in the order of its hits, and from a lower rank to a higher one."""
    counts = np.zeros(4, np.int64)
    _count_steps(len(lengths), checked_bounds(lengths, ranks, scores), ranks, scores, counts)
    return Steps(*counts[:2].tolist()), Steps(*counts[2:].tolist())


@compiled_loop
def _count_steps(lists: int, bounds: Int64Array, ranks: Int32Array, scores: Float64Array, counts: Int64Array) -> int:
    falls = rises = falls_by_rank = rises_by_rank = 0
    for number in range(lists):
        for at in range(bounds[number] + 1, bounds[number + 1]):
            fell, rose = scores[at] < scores[at - 1], scores[at] > scores[at - 1]
            onward, back = ranks[at] > ranks[at - 1], ranks[at] < ranks[at - 1]
            falls, rises = falls + fell, rises + rose
            falls_by_rank += fell & onward | rose & back
            rises_by_rank += rose & onward | fell & back
    counts[0], counts[1], counts[2], counts[3] = falls, rises, falls_by_rank, rises_by_rank
    return lists


def declare(*first: ScoreDirection) -> tuple[str | Remedy, ...]:
    one, other = first[0], "similarity" if first[0] == "distance" else "distance"
    return (
        "Set ",
        Remedy("scores", one),
        f" if the {_BEST[one]} is best, or ",
        Remedy("scores", other),
        f" if the {_BEST[other]} is.",
    )


def of_scores_alone(column: str, named: ScoreDirection | None, in_file: Steps) -> ScoreDirection:
    """`in_file` counts only where it is too regular for chance."""
    shown, assumed = in_file.clearly, named or "similarity"
    if shown == "distance" != assumed:
        raise DumpError("the scores rise down every list, so they are probably distances. ", *declare(shown))
    if shown == "similarity" != assumed:
        fault = f"the column {column!r} is named as a distance, but falls down every list, as a similarity would. "
        raise DumpError(fault, *declare("similarity"))
    return assumed


def require_agreement(
    column: str, told: ScoreDirection | None, is_declared: bool, by_rank: Steps, in_file: Steps
) -> None:
    """Refuse ranks that put the worst score first.

    Args:
        column: The name of the score column.
        told: The scores' direction according to the settings or the column's name, if either says.
        is_declared: Whether `told` comes from the settings.
        by_rank: What the scores do from one rank to the next.
        in_file: What the scores do from one row to the next.
    """
    shown = by_rank.clearly
    # Without a name to go by, rows that are saved with their highest score first show what their producer meant.
    meant = told or ("similarity" if in_file.clearly == "similarity" and in_file.total >= 2 else None)
    if shown and meant and shown != meant:
        fault = f"rank 1 has the {_BEST[shown]} {column!r}, but for a {meant} the {_BEST[meant]} is best. "
        keep = BY_RANK if is_declared else Remedy("scores", shown)
        raise DumpError(fault, "Use ", BY_SCORE, " if the ranks run the wrong way, or ", keep, " if they are right.")
