"""Check that a model's lists are sorted with the best hits first.

The check uses two figures from the model's profile, which `audit.profiles` measures on a sample of the queries:

- `lead` is the other models' support for the first quarter of this model's lists, divided by their support for the last
  quarter. It is above 1 for sorted lists, about 1 for shuffled ones and below 1 for reversed ones.
- `tied_share` is the share of the lists in which all hits are tied, and which therefore have no order. Under a fusion
  by score, equal scores are a tie whatever the ranks say.

A working model can fail too, such as a Boolean keyword search that gives every match the same score. A user can publish
such a night with `--skip-audit`. That night's figures then relax the limits for the next one.
"""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult

# A model without a baseline has a fixed limit on its share of tied lists. Later, only a rise in that share counts.
_MAX_TIED_SHARE_AT_FIRST = 0.5
_MAX_TIED_SHARE_RISE = 0.1
# Fewer tied lists than this may be chance.
_MIN_TIED_LISTS = 10

# If a lead below `min_lead` was published, the model only needs this fraction of that lead, which allows for noise.
_FRACTION_OF_PUBLISHED_LEAD = 0.8
# The lead is estimated from a sample, so it fails only if it is this many standard errors below the limit.
_MIN_STANDARD_ERRORS = 2.5


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model with too many fully tied lists, or with a lead below `min_lead`.

    The setting `min_lead: 0` turns off the whole check, including the test for ties.
    """
    profile = model.profile
    if profile is None or not model.limits.min_lead:
        return

    usual_ties = model.find_usual_in_profile(lambda earlier: earlier.tied_share)
    allowed_tied_share = usual_ties.value + _MAX_TIED_SHARE_RISE if usual_ties else _MAX_TIED_SHARE_AT_FIRST
    if profile.tied_share > allowed_tied_share and profile.tied_share * profile.queries >= _MIN_TIED_LISTS:
        yield model.build_result(
            "order",
            passed=False,
            finding=f"{model.name} gives all hits the same rank or score in {profile.tied_share:.0%} of its lists.",
            example=model.examples.tied,
            advice="Those lists have no order. Check that the producer writes each hit's own rank and score.",
            setting="min_lead",
        )
        return

    if profile.lead is None or profile.lead_error is None:
        return
    required_lead = model.limits.min_lead
    usual_lead = model.find_usual_in_profile(lambda earlier: earlier.lead)
    if usual_lead and usual_lead.value < required_lead:
        required_lead = _FRACTION_OF_PUBLISHED_LEAD * usual_lead.value
    passed = profile.lead + _MIN_STANDARD_ERRORS * profile.lead_error >= required_lead
    conclusion = "pass the check of their order" if passed else "seem to be in the wrong order"
    yield model.build_result(
        "order",
        passed=passed,
        finding=(
            f"{model.name}'s lists {conclusion}: the other models agree with its top hits {profile.lead:.2f} times as "
            "much as with its last ones, where shuffled lists give about 1."
        ),
        example=model.examples.worst_order,
        advice="Check that the producer sorts by score, with the best hit first.",
        setting="min_lead",
    )
