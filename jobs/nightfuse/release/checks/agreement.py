"""The model agrees with the others about as much as before. It fails only if it has left all of them."""

from collections.abc import Iterator
from math import sqrt
from statistics import fmean

from nightfuse.release.checks.subject import Subject
from nightfuse.store.manifest import Check

_LEAST_QUERIES = 30


def check(model: Subject) -> Iterator[Check]:
    now, ratio = model.profile, model.limits.min_agreement_ratio
    for before in model.baselines:
        if not (now and before.profile and (peers := now.agreement.keys() & before.profile.agreement.keys())):
            continue
        share, was = (fmean(each.agreement[peer] for peer in peers) for each in (now, before.profile))
        queries = min(now.queries, before.profile.queries)
        is_evident = queries >= _LEAST_QUERIES and was - share > 3 * sqrt(was * (1 - was) / queries)
        has_left = all(now.agreement[peer] < ratio * before.profile.agreement[peer] for peer in peers)
        finding = f"shares {share:.1%} of its top ten with another model, and shared {was:.1%} {before}."
        yield model.verdict("agreement", not (is_evident and has_left), finding, "min_agreement_ratio")
