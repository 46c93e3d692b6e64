"""Run the user's own checks, which the config names under `audit.custom`, on a release that is not published yet."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from nightfuse.errors import NightfuseError
from nightfuse.extensions import Check, CheckOutcome, UnpublishedRelease
from nightfuse.internal import user_code
from nightfuse.internal.audit.check_input import NightCheckInput
from nightfuse.internal.config.extensions import Extension
from nightfuse.internal.store.manifest import CheckResult, Draft
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import reading


def check(night: NightCheckInput) -> Iterator[CheckResult]:
    """Yield one result for each of the user's checks. A check that cannot give an answer has failed."""
    if not night.limits.custom:
        return
    release = _open_draft(night.draft, night.snapshot)
    for name, extension in night.limits.custom.items():
        try:
            outcome = _run_check(extension, release)
        except NightfuseError as error:
            outcome = CheckOutcome(passed=False, finding=f"The check could not be run. {error}")
        yield CheckResult(name=f"custom.{name}", passed=bool(outcome.passed), finding=f"{name}: {outcome.finding}")


def _open_draft(draft: Draft, snapshot: Snapshot) -> UnpublishedRelease:
    rankings = reading.open_rankings(snapshot, draft)

    # The user gets plain functions, since a bound method would lead back to the unfiltered rows.
    def read_hits() -> Iterator[pa.RecordBatch]:
        return rankings.batches()

    def read_ranking(query_id: str) -> list[str]:
        # All ids are stored as text, so a number would silently find nothing.
        query_id = str(query_id)
        rows = rankings.get([query_id]).get(query_id)
        return [] if rows is None else rows["doc_id"].to_pylist()

    return UnpublishedRelease(
        draft.night, draft.release_id, draft.degraded, draft.queries, draft.rows, read_hits, read_ranking
    )


def _run_check(extension: Extension, release: UnpublishedRelease) -> CheckOutcome:
    user_check = user_code.create_instance(extension, Check)
    with user_code.reporting_failures(extension):
        outcome = user_check.check(release)
    # Any other value for `passed`, such as "no" or NaN, would count as true.
    if not (
        isinstance(outcome, CheckOutcome)
        and isinstance(outcome.passed, bool | np.bool_)
        and isinstance(outcome.finding, str)
    ):
        raise NightfuseError(f"{extension.use} must return a `CheckOutcome` with True or False and a sentence.")
    return outcome
