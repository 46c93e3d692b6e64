"""Notice judgements that favour one of two rankings because they were collected from it, as click logs are.

A hit without a judgement counts as not relevant. If only the hits that users were shown could get a judgement, the
ranking that was shown wins against any other, however good that is. There are three signs of this:

- The log has a grade for every hit that was shown. One ranking's top 10 is then judged far more fully than the other's.
- The log has only the clicks. Nearly all judgements then lie in one ranking's top 10, and not in the other's.
- The log has only the clicks on a longer page. The judgements then reach down to one ranking's last shown position, and
  stop there abruptly.

Complete judgements can show these signs too, when one ranking is simply much worse. `Evaluator.find_bias` therefore
ignores a sign if the hits that may never have been shown are too few to explain the difference.
"""

from collections.abc import Sequence
from typing import NamedTuple

# A ranking counts as fully judged from this share on. Sparse judgements cover a good ranking better than a bad one
# simply because they list the relevant documents, so a gap at a lower level proves nothing.
_FULLY_JUDGED = 0.8
_MIN_GAP = 0.2
# A log of all shown hits has many that are not relevant. Without those, a fully judged ranking is just a good one.
_MIN_IRRELEVANT_SHARE = 0.1
# For the second sign, the other ranking must miss this many of the judgements, and this many times more.
_MIN_MISSED_SHARE = 0.05
_MIN_MISSED_COUNT = 10
_MIN_MISSED_RATIO = 10
# For the third sign, this many judgements must lie in the last fifth of the page. Real ones thin out instead.
_MIN_COUNT_AT_PAGE_END = 15
# A ranking that is nearly perfect holds all the judged documents on its merits.
_NEARLY_PERFECT_NDCG = 0.9


class JudgedTop(NamedTuple):
    """How well the judgements cover the top of one system's rankings, counted over all judged queries.

    Attributes:
        name: The system in words, such as "the fusion".
        hits: The number of hits down to the cutoff.
        judged_hits: How many of those have a judgement of any grade.
        ndcg: The system's mean nDCG.
        depth: The length of its longest ranking, or the cutoff if that is less.
        irrelevant_hits: How many of the judged hits have a grade that is not relevant.
        judged_ranks: The rank of every hit that has a judgement, including those below the cutoff.
    """

    name: str
    hits: int
    judged_hits: int
    ndcg: float
    depth: int
    irrelevant_hits: int
    judged_ranks: Sequence[int] = ()

    @property
    def judged_share(self) -> float:
        """The share of the hits that have a judgement."""
        return self.judged_hits / max(self.hits, 1)

    @property
    def in_words(self) -> str:
        """The hits that were counted, such as "the top 10 of the fusion"."""
        return f"the top {self.depth} of {self.name}"


def describe_bias(first: JudgedTop, second: JudgedTop, judgement_count: int) -> str | None:
    """Return why the judgements cannot compare two systems, or None if they can.

    Example:
        >>> shown = JudgedTop("bm25", hits=500, judged_hits=500, ndcg=0.6, depth=10, irrelevant_hits=350)
        >>> describe_bias(shown, shown._replace(name="the fusion", judged_hits=300, ndcg=0.5), 500)
        'they cover 100% of the top 10 of bm25, but only 60% of the top 10 of the fusion'
    """
    favoured, other = sorted([first, second], key=lambda top: top.judged_share, reverse=True)
    if favoured.ndcg >= _NEARLY_PERFECT_NDCG:
        return None
    has_skipped_hits = favoured.irrelevant_hits >= _MIN_IRRELEVANT_SHARE * favoured.hits
    if (
        has_skipped_hits
        and favoured.judged_share >= _FULLY_JUDGED
        and favoured.judged_share - other.judged_share >= _MIN_GAP
    ):
        return (
            f"they cover {favoured.judged_share:.0%} of {favoured.in_words}, but only "
            f"{other.judged_share:.0%} of {other.in_words}"
        )

    favoured, other = sorted([first, second], key=lambda top: top.judged_hits, reverse=True)
    missed_by_favoured = judgement_count - favoured.judged_hits
    missed_by_other = judgement_count - other.judged_hits
    least = max(_MIN_MISSED_COUNT, _MIN_MISSED_SHARE * judgement_count, _MIN_MISSED_RATIO * missed_by_favoured)
    if missed_by_other >= least:
        return (
            f"{favoured.judged_hits / judgement_count:.0%} of them lie in {favoured.in_words}, but "
            f"only {other.judged_hits / judgement_count:.0%} in {other.in_words}"
        )
    return _describe_page(first, second, judgement_count) or _describe_page(second, first, judgement_count)


def _describe_page(shown: JudgedTop, other: JudgedTop, judgement_count: int) -> str | None:
    """Return a description of the bias if all judgements seem to come from a page of the first system's hits."""
    if len(shown.judged_ranks) < judgement_count or shown.ndcg >= _NEARLY_PERFECT_NDCG:
        return None
    page_length = max(shown.judged_ranks)
    count_at_end = sum(rank > 0.8 * page_length for rank in shown.judged_ranks)
    found_by_other = sum(rank <= page_length for rank in other.judged_ranks)
    least_missed = max(_MIN_MISSED_COUNT, _MIN_MISSED_SHARE * judgement_count)
    if count_at_end < _MIN_COUNT_AT_PAGE_END or judgement_count - found_by_other < least_missed:
        return None
    return (
        f"all of them lie in the top {page_length} of {shown.name}, but only {found_by_other / judgement_count:.0%} in "
        f"that of {other.name}"
    )
