"""Check that a degraded release, one without some optional model, does not replace a fuller release of its night.

This could happen when a night is run again after an optional model's dump has been deleted or damaged.
"""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import NightCheckInput
from nightfuse.internal.store.manifest import CheckResult


def check(night: NightCheckInput) -> Iterator[CheckResult]:
    """Fail a degraded release if the night's current release is fuller.

    The current release is fuller if it is not degraded, or if it has a model that the draft is missing.
    """
    draft = night.draft
    if not draft.missing_models:
        return
    current = night.snapshot.current_release(draft.night)
    if current is None:
        return
    lost_models = [name for name in draft.missing_models if name in current.input_lists or not current.degraded]
    if not lost_models:
        return
    finding = (
        f"This release is missing {', '.join(lost_models)}, and would replace the fuller release {current.release_id}."
    )
    if not night.limits.allow_downgrade:
        finding += " Restore what is missing, or set `audit.allow_downgrade: true`."
    yield CheckResult(name="downgrade", passed=night.limits.allow_downgrade, finding=finding)
