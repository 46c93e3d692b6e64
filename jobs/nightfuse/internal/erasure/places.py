"""List the places in a store where a text can be, and sweep them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from nightfuse.errors import NightfuseError
from nightfuse.internal.erasure import caches, delta_log, misses, queries, quotes, texts
from nightfuse.internal.erasure.sweep import Change, Sweep

PLACES: dict[str, Callable[[Sweep], Iterator[Change]]] = {
    "rankings": queries.erase_rankings,
    "change data feed": queries.erase_change_feed,
    "compacted lists": queries.erase_lists,
    # A cached score is found by its texts, so the scores come before those.
    "cached scores": caches.erase_scores,
    "cached vectors": caches.erase_vectors,
    "stored questions": texts.erase_stored_questions,
    "stored texts": texts.erase_stored_texts,
    "texts of reranking runs": texts.erase_reranking_texts,
    "missed questions": misses.erase_misses,
    "bad rows": quotes.erase_bad_rows,
    "records and reports": quotes.erase_quotes,
    "Delta log": delta_log.erase_log_statistics,
    "damaged files": texts.erase_damaged_files,
    "unfinished files": quotes.erase_unfinished_files,
}
"""The function for each place, under the name that the receipt shows. They run in this order."""

# One pass erases and the next one confirms it. Further ones are needed only if another process has written meanwhile.
_MAX_PASSES = 4


@dataclass
class SweepResult:
    """What a sweep has found.

    Attributes:
        files: For each place, the files that held something erased.
        failures: A message for each place that may still hold something.
    """

    files: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    failures: list[str] = field(default_factory=list)


def preview(sweep: Sweep) -> SweepResult:
    """Find the files that `sweep_until_clean` would rewrite or delete, and change nothing."""
    result = SweepResult()
    _sweep_once(sweep, result, applies=False)
    return result


def sweep_until_clean(sweep: Sweep) -> SweepResult:
    """Erase from every place, until a whole pass finds nothing. The caller holds `store.rewrite_lock`."""
    result = SweepResult()
    for _ in range(_MAX_PASSES):
        if not _sweep_once(sweep, result, applies=True):
            return result
    result.failures.append("Another process keeps writing erased texts to the store.")
    return result


def _sweep_once(sweep: Sweep, result: SweepResult, applies: bool) -> bool:
    """Go through the places, and return whether any had a change. One that fails does not stop the others."""
    has_changed = False
    result.failures.clear()
    for place, find_changes in PLACES.items():
        try:
            for change in find_changes(sweep):
                if applies:
                    change.apply()
                result.files[place].update(change.files)
                has_changed = True
        except (NightfuseError, OSError) as error:
            result.failures.append(f"{place}: {error}")
    return has_changed
