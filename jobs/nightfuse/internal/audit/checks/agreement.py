"""The model agrees with the others about as much as before."""

from collections.abc import Iterator
from math import sqrt
from statistics import fmean

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult, ModelProfile

_LEAST_QUERIES = 30


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    for before in model.baselines_with_peers:
        now, then = model.profile, before.profile
        if now and then and min(now.queries, then.queries) >= _LEAST_QUERIES and now.agreement.keys() & then.agreement:
            yield _overall(model, now, then, str(before))
            if now.agreement.keys() >= then.agreement.keys():  # with fewer models to meet, more queries stray
                yield _strays(model, now, then, str(before))


def _is_evident(change: float, share: float, now: ModelProfile, then: ModelProfile) -> bool:
    return change > 3 * sqrt(share * (1 - share) / min(now.queries, then.queries))


def _overall(model: ModelCheckInput, now: ModelProfile, then: ModelProfile, when: str) -> CheckResult:
    peers, ratio = sorted(now.agreement.keys() & then.agreement), model.limits.min_agreement_ratio
    for peer in (peer for peer in peers if ratio and now.agreement[peer] == 1 and then.agreement[peer] < 0.9):
        finding = f"has the very top tens of {peer}, and shared {then.agreement[peer]:.1%} {when}. Is one a copy?"
        return model.build_result("agreement", False, finding, "min_agreement_ratio")
    share, was = (fmean(each.agreement[peer] for peer in peers) for each in (now, then))
    has_left = all(now.agreement[peer] < ratio * then.agreement[peer] for peer in peers)
    failed = has_left and _is_evident(was - share, was, now, then)
    finding = f"shares {share:.1%} of its top ten with {', '.join(peers)}, and shared {was:.1%} {when}."
    hint = f" It needs {ratio * was:.1%}. Are its query or doc ids mixed up?" * failed
    return model.build_result("agreement", not failed, finding + hint, "min_agreement_ratio")


def _strays(model: ModelCheckInput, now: ModelProfile, then: ModelProfile, when: str) -> CheckResult:
    """A fault in one shard moves the mean too little."""
    rise = now.stray - then.stray
    failed = rise > model.limits.max_stray_rise and _is_evident(rise, now.stray, now, then)
    finding = f"shares none of its top ten for {now.stray:.1%} of its queries, against {then.stray:.1%} {when}."
    return model.build_result("agreement", not failed, finding, "max_stray_rise")
