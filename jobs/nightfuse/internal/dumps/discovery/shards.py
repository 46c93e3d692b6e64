"""Notice missing shards from the numbers in a dump's file names.

`stages.ingest` calls this for each model's dump (its files of hits for one night), and `audit.checks.shards` judges the
result. A name such as `part-3-of-16` states how many shards there are, so a missing one is certain. A name such as
`part-3` does not, and a gap in those numbers only suggests a loss.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from nightfuse.internal.store.lists import MissingShards

# Shard numbers have at most six digits, so that a date such as 20260110 is not taken for one.
_NUMBER_WITH_TOTAL = re.compile(
    r"(?P<prefix>.*?)(?P<number>\d{1,6})[-_.]?of[-_.]?(?P<total>\d{1,6})(?!\d)", re.IGNORECASE
)
# Without a total, the number must start the file's name or follow a word for a shard, unlike that in `top100.csv`.
_NUMBER_WITHOUT_TOTAL = re.compile(
    r"""
    (?P<prefix>
        (?:.*/)?
        (?:
            [^/]*(?:part|shard|chunk|split|batch)[-_.=]?
            (?:[mr]-)?  # Hadoop marks the output of mappers and reducers, as in part-r-00003.
        )?
    )
    (?P<number>\d{1,6})(?!\w)
    """,
    re.IGNORECASE | re.VERBOSE,
)


def find_missing_shards(names: Iterable[str]) -> MissingShards | None:
    """Return what the names of a dump's files show to be missing, or None if their numbers have no gaps.

    Files with the same prefix and total form one series, and a dump can have several, such as one in each folder. The
    result's example comes from the worst series, and its `share` (the fraction of shards missing) is the mean over all
    series.

    Args:
        names: The files' paths within the dump.

    Example:
        >>> missing = find_missing_shards(["part-0-of-4.csv", "part-1-of-4.csv", "part-3-of-4.csv"])
        >>> missing.example, missing.share, missing.is_certain
        ('part-2 of 4', 0.25, True)
    """
    numbers_by_series: dict[tuple[str, int], set[int]] = defaultdict(set)
    for name in names:
        if match := _NUMBER_WITH_TOTAL.match(name):
            numbers_by_series[match["prefix"], int(match["total"])].add(int(match["number"]))
        elif match := _NUMBER_WITHOUT_TOTAL.match(name):
            numbers_by_series[match["prefix"], 0].add(int(match["number"]))

    gaps = []
    for (prefix, total), numbers in numbers_by_series.items():
        if gap := _find_gap(prefix, total, numbers):
            gaps.append(gap)
    if not gaps:
        return None
    worst_gap = max(gaps, key=lambda gap: (gap.is_certain, gap.share))
    average_share = sum(gap.share for gap in gaps) / len(numbers_by_series)
    return worst_gap.model_copy(update={"share": average_share})


def _find_gap(prefix: str, total: int, numbers: set[int]) -> MissingShards | None:
    """Return what is missing from one series of shards. `total` is 0 if the names do not state one."""
    # Some producers count from 0, and others from 1.
    if total:
        first = 1 if total in numbers and 0 not in numbers else 0
        expected = range(first, first + total)
    else:
        first = 0 if 0 in numbers else 1
        expected = range(first, max(numbers) + 1)
    if len(numbers) >= len(expected):
        return None

    # The first number may be only a guess, so any other missing number makes a better example.
    missing_number = next((number for number in expected[1:] if number not in numbers), first)
    example = f"{prefix}{missing_number} of {total}" if total else f"{prefix}{missing_number}"
    return MissingShards(example=example, share=1 - len(numbers) / len(expected), is_certain=total > 0)
