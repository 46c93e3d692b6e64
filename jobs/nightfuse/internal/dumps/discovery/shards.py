"""Shards that the numbers in a dump's file names call for, and that are not there."""

import re
from collections import defaultdict
from collections.abc import Iterable

from nightfuse.internal.store.lists import MissingShards

_OF = re.compile(r"(.*?)(\d{1,6})([-_.]?of[-_.]?)(\d{1,6})(?!\d)", re.I)
_NUMBERED = re.compile(r"((?:.*/)?(?:[^/]*(?:part|shard|chunk|split|batch)[-_.=]?(?:[mr]-)?)?)(\d{1,6})(?!\w)", re.I)


def find_missing_shards(names: Iterable[str]) -> MissingShards | None:
    groups: dict[tuple[str, int], set[int]] = defaultdict(set)
    for name in names:
        if found := _OF.match(name):
            groups[found[1], int(found[4])].add(int(found[2]))
        elif found := _NUMBERED.match(name):
            groups[found[1], 0].add(int(found[2]))
    gaps = []
    for (prefix, total), numbers in groups.items():
        first = 0 if 0 in numbers or (total and total not in numbers) else 1
        wanted = range(first, first + total if total else max(numbers) + 1)
        if len(numbers) < len(wanted):
            lost = next(number for number in [*wanted[1:], first] if number not in numbers)
            example = f"{prefix}{lost}" + (f" of {total}" if total else "")
            gaps.append(MissingShards(example=example, share=1 - len(numbers) / len(wanted), is_certain=bool(total)))
    worst = max(gaps, key=lambda gap: (gap.is_certain, gap.share), default=None)
    return worst and worst.model_copy(update={"share": sum(gap.share for gap in gaps) / len(groups)})
