"""Check that different queries get different documents.

A *hub* is a document that is near the top for many questions, as spam is. Hubs are looked for among the questions that
were also asked on the previous night, because new questions about one trending topic rightly share their documents.

If the questions were lost or the embeddings have collapsed, a few documents come first for nearly every query, whether
it is new or not. The figure `concentration` in the model's profile measures that.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from nightfuse.internal.audit.baseline import Usual
from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.audit.comparison import BEST_HITS, ListPair, are_enough
from nightfuse.internal.store.manifest import CheckResult

_MIN_QUERIES = 30
# This limit has to suit a corpus of a dozen documents. Shorter lists may mean an even smaller corpus, so they are
# judged only against a usual value.
_MAX_CONCENTRATION = 0.85
_MIN_LIST_LENGTH_AT_FIRST = 10


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model that has the same first hits for nearly all queries, or has a new hub."""
    result = _check_concentration(model)
    if model.comparisons and (result is None or result.passed):
        comparison = model.comparisons[0]
        pairs = comparison.pairs.get(model.name, {})
        if are_enough(pairs.values()):
            result = _check_hubs(model, pairs, model.baseline.describe(comparison.release))
    if result:
        yield result


def _check_concentration(model: ModelCheckInput) -> CheckResult | None:
    profile = model.profile
    if profile is None or profile.concentration is None or profile.queries < _MIN_QUERIES:
        return None
    finding = f"{model.name} ranks one of only five documents first for {profile.concentration:.0%} of its queries"
    usual = model.find_usual_in_profile(lambda earlier: earlier.concentration)
    if usual:
        finding += f", compared with {usual.value:.0%} {usual.when}"
    elif profile.depth < _MIN_LIST_LENGTH_AT_FIRST:
        return None
    limit = max(_MAX_CONCENTRATION, model.limits.max_concentration_rise + (usual.value if usual else 0))
    return model.build_result(
        "spread",
        passed=profile.concentration <= limit,
        finding=f"{finding}.",
        example=model.examples.concentrated,
        advice="Check that the producer searched for each query's own text.",
        setting="max_concentration_rise",
    )


def _check_hubs(model: ModelCheckInput, pairs: Mapping[str, ListPair], when: str) -> CheckResult:
    """Compare tonight's most common top hit with the earlier night's, the second with the second, and so on.

    They need not be the same documents, so a popular document may get a new id, or give way to its new edition.
    """
    tonight = Counter(doc for pair in pairs.values() for doc in pair.tonight[:BEST_HITS]).most_common(BEST_HITS)
    earlier = Counter(doc for pair in pairs.values() for doc in pair.earlier[:BEST_HITS]).most_common(BEST_HITS)
    place = max(range(min(len(tonight), len(earlier))), key=lambda place: tonight[place][1] - earlier[place][1])
    hub, count = tonight[place]
    share = count / len(pairs)
    before = Usual(earlier[place][1] / len(pairs), len(pairs), when)
    has_risen = share > before.value + model.limits.max_concentration_rise
    return model.build_result(
        "spread",
        passed=not (has_risen and before.differs_beyond_chance(share, len(pairs))),
        finding=(
            f"{model.name} has the document {hub!r} in its top five for {share:.0%} of the repeated questions, "
            f"compared with {before.value:.0%} for its counterpart {when}."
        ),
        example=min(query_id for query_id, pair in pairs.items() if hub in pair.tonight[:BEST_HITS]),
        advice="Check whether that document is spam or has a broken embedding, or whether the producer pins it.",
        setting="max_concentration_rise",
    )
