"""Check that few hits were taken out of an incremental night's lists because their documents have left the corpus.

Later nights carry the shortened lists, so a corpus that was only half written would do lasting harm.
"""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import NightCheckInput, build_result
from nightfuse.internal.store.manifest import CheckResult

# On a small night, a few documents are a large share of the hits.
_MIN_REMOVED_HITS = 500


def check(night: NightCheckInput) -> Iterator[CheckResult]:
    """Fail a release in which a model has lost more than `max_missing_text_rise` of its hits in this way."""
    if night.baseline.with_same_lists:
        return  # These very lists have passed, or were confirmed.
    for name, lists_record in night.draft.input_lists.items():
        changes = lists_record.carried or lists_record.shortened
        removed = changes.removed_hits if changes else 0
        if removed:
            share = removed / (removed + lists_record.summary.rows_kept)
            yield build_result(
                "removed_hits",
                night.limits,
                passed=share <= night.limits.max_missing_text_rise or removed < _MIN_REMOVED_HITS,
                finding=f"{share:.1%} of {name}'s hits were removed, because their documents have left the corpus.",
                advice=f"Check that {night.draft.texts.corpus} is complete.",
                setting="max_missing_text_rise",
            )
