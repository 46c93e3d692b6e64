"""The model's lists are in an order, and the other models bear it out."""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult

_LEAST_LISTS = 10


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    now, least = model.profile, model.limits.min_lead
    if not (now and least):
        return
    # A published release that was no better has confirmed that this is how the model is.
    confirmed = [before.profile for before in model.baselines if before.profile]
    usual = max((before.flat for before in confirmed), default=None)
    if now.flat > (0.5 if usual is None else usual + 0.1) and now.flat * now.queries >= _LEAST_LISTS:
        yield model.build_result(
            "order", False, f"has all hits tied in {now.flat:.0%} of its lists, so they have no order.", "min_lead"
        )
    elif now.lead is not None and now.lead_error is not None:
        least = min(
            [least, *(0.8 * before.lead for before in confirmed if before.lead is not None and before.lead < least)]
        )
        finding = (
            f"has {now.lead:.2f} times as much support from other models at the head of its lists as at their tail; "
            "shuffled lists have 1, and reversed ones less."
        )
        yield model.build_result("order", now.lead + 2.5 * now.lead_error >= least, finding, "min_lead")
