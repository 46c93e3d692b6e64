"""Check that the night has not lost many of its queries.

If every model ran on a truncated set of queries, each would still have full coverage. The night's own questions show
such a loss best, because they also tell a quiet night from a broken one. Without them, only the total can show it.
"""

from collections.abc import Iterator
from dataclasses import replace

from nightfuse.internal.audit.baseline import Baseline, Usual
from nightfuse.internal.audit.check_input import NightCheckInput, build_result
from nightfuse.internal.store.manifest import CheckResult, Manifest

# A file of questions lists the night's own queries if this share of them has hits. Otherwise it also has many others.
_MIN_ANSWERED_SHARE_OF_OWN_QUESTIONS = 0.8
_MIN_LOST_QUESTIONS = 10

# The defaults of `min_query_ratio`.
_MIN_RATIO = 0.5
_MIN_RATIO_ON_FIRST_WEEKEND = 0.25
_MIN_RATIO_WITH_OWN_QUESTIONS = 0.1
_SATURDAY = 5


def check(night: NightCheckInput) -> Iterator[CheckResult]:
    """Fail a release that leaves unusually many questions without hits, or that has far fewer queries than before."""
    yield from _check_answered_questions(night)
    for earlier, min_ratio in _choose_comparisons(night):
        queries = night.draft.queries
        noun = "query" if queries == 1 else "queries"
        # Manifests store this check under the name "volume".
        yield build_result(
            "volume",
            night.limits,
            passed=queries >= min_ratio * earlier.queries,
            finding=f"The night has {queries:,} {noun}, compared with {earlier.queries:,} "
            f"{night.baseline.describe(earlier)}.",
            advice="Check that the producers ran all the queries.",
            setting="min_query_ratio",
        )


def _check_answered_questions(night: NightCheckInput) -> Iterator[CheckResult]:
    match = night.draft.question_match
    usual = _find_usual_answered_share(night.baseline)
    if match is None or not match.sampled_questions:
        return
    if usual is None or usual.value < _MIN_ANSWERED_SHARE_OF_OWN_QUESTIONS:
        return
    share = match.answered_share
    drop = usual.value - share
    has_dropped = drop > night.limits.max_coverage_drop and drop * match.questions >= _MIN_LOST_QUESTIONS
    yield build_result(
        "volume",
        night.limits,
        passed=not (has_dropped and usual.differs_beyond_chance(share, match.sampled_questions)),
        finding=(
            f"{share:.0%} of the night's {match.questions:,} questions have hits, compared with {usual.value:.0%} "
            f"{usual.when}."
        ),
        example=match.example_without_hits,
        advice=f"Check that the producers ran all the questions in {night.draft.texts.queries}.",
        setting="max_coverage_drop",
    )


def _find_usual_answered_share(baseline: Baseline) -> Usual | None:
    usual = baseline.compute_usual(
        (release, release.question_match.answered_share, release.question_match.sampled_questions)
        for release in baseline.releases
        if release.question_match and release.question_match.sampled_questions
    )
    # If the file of questions stays the same all week, a quiet day leaves many of them unasked every week.
    same_weekday = baseline.find_same_weekday()
    if usual is None or same_weekday is None or same_weekday.question_match is None:
        return usual
    share = same_weekday.question_match.answered_share
    return replace(usual, value=share, when=baseline.describe(same_weekday)) if share < usual.value else usual


def _choose_comparisons(night: NightCheckInput) -> list[tuple[Manifest, float]]:
    """Return the releases to compare the number of queries with, each with the lowest ratio that passes."""
    baseline = night.baseline
    replaced = [release for release in baseline.releases if release.night == baseline.night]
    earlier = [release for release in baseline.releases if release.night < baseline.night]
    if night.limits.min_query_ratio is not None:
        return [(release, night.limits.min_query_ratio) for release in earlier[:1] + replaced]

    comparisons = [(release, _MIN_RATIO) for release in replaced]
    if earlier:
        comparable = baseline.find_same_weekday() or min(earlier, key=lambda release: release.queries)
        min_ratio = _MIN_RATIO
        match = night.draft.question_match
        if match and match.answered_share >= _MIN_ANSWERED_SHARE_OF_OWN_QUESTIONS:
            min_ratio = _MIN_RATIO_WITH_OWN_QUESTIONS
        elif baseline.night.weekday() >= _SATURDAY > comparable.night.weekday():
            min_ratio = _MIN_RATIO_ON_FIRST_WEEKEND
        comparisons.append((comparable, min_ratio))
    return comparisons
