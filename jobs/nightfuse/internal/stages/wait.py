"""The `wait` stage, which gives a model's dump time to become complete.

A dump is the model's files of hits for the night. In Airflow, a sensor for each model polls `is_wait_over` until the
run's deadline. A run without a scheduler does not wait for late dumps, and only calls `wait_for_quiet_period`. The
quiet period is the time for which files must stay unchanged when no `_SUCCESS` marker shows that they are finished. The
module `dump_status` has the rules.

A late or invalid dump never fails this stage. `ingest` decides what such a dump means for the night.
"""

import logging
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta

from nightfuse.errors import DumpError
from nightfuse.internal.release.identity import compute_fingerprint
from nightfuse.internal.stages import chain
from nightfuse.internal.stages.dump_status import (
    DumpStatus,
    ListingFirstSeen,
    Searched,
    inspect_dump,
    is_from_current_path,
)
from nightfuse.internal.store.records import now
from nightfuse.internal.store.runs import Run

log = logging.getLogger("nightfuse.wait")

# A dump that changes during its quiet period gets a second one. One that never stops must not hold up the run.
_MAX_QUIET_PERIODS = 2


def is_wait_over(run: Run, name: str) -> bool:
    """Look at the named model's dump once, and return whether the run should stop waiting for it.

    The wait is over if the dump is complete or invalid, if the night can be fused without it, or if the deadline has
    passed. An incremental model also waits for a run of the night before, since it needs that night's lists.
    """
    if name not in run.models or not run.models[name].weight:
        return True
    try:
        status = _inspect_and_remember(run, name)
    except DumpError:
        return True
    if not status.problem:
        return not _must_wait_for_night_before(run, name)
    if status.is_missing and _was_compacted_before(run, name):
        return True  # The producer has deleted the dump, and `ingest` will use the copy that `compact` stored.

    deadline = run.deadline
    if status.quiet_seconds_left:
        # The dump has arrived, so it may finish its quiet period even after the deadline.
        deadline += timedelta(seconds=_MAX_QUIET_PERIODS * run.quiet_seconds)
    log.info("%s: %s Waiting until %s.", name, status.problem, f"{deadline:%Y-%m-%d %H:%M %Z}")
    return now() >= deadline


def wait_for_quiet_period(run: Run, names: Collection[str]) -> dict[str, DumpStatus]:
    """Sleep until the named models' dumps have had their quiet period. Missing dumps are not waited for.

    Returns:
        The status of each dump that has just been looked at, which saves `ingest` from listing it again.
    """

    def inspect(name: str) -> DumpStatus | None:
        with suppress(DumpError):  # `ingest` meets the same error, and reports it.
            return _inspect_and_remember(run, name)
        return None

    for _ in range(_MAX_QUIET_PERIODS):
        statuses = {name: status for name, status in run.map_models(inspect, names).items() if status}
        # A file that is dated in the future must not lengthen the wait.
        seconds_left = {
            name: min(status.quiet_seconds_left, run.quiet_seconds)
            for name, status in statuses.items()
            if status.quiet_seconds_left
        }
        if not seconds_left:
            return statuses
        pause = max(seconds_left.values())
        log.info(
            "waiting %.0f s to see that %s stays unchanged, because it has no marker that is as new as its files",
            *(pause, ", ".join(seconds_left)),
        )
        time.sleep(pause)
    return {}


def describe_incomplete_dump(run: Run, name: str) -> str | None:
    """Return why the named model's dump cannot be read yet, or None if it needs at most its quiet period."""
    try:
        status = inspect_dump(run, name)
    except DumpError as error:
        return str(error)
    return None if status.quiet_seconds_left else status.problem


def _must_wait_for_night_before(run: Run, name: str) -> bool:
    deadline = run.previous_night_deadline
    if deadline is None or now() >= deadline or not chain.is_night_before_pending(run, name):
        return False
    log.info(
        "%s: the night before has not been run to its end. Waiting until %s.", name, f"{deadline:%Y-%m-%d %H:%M %Z}"
    )
    return True


def _inspect_and_remember(run: Run, name: str) -> DumpStatus:
    """Inspect a dump, and save the run records that the next inspection builds on."""
    status = inspect_dump(run, name)
    if status.has_no_selected_rows:
        run.record_file(Searched, name).save(Searched(fingerprint=compute_fingerprint(status.files)))
    if status.quiet_seconds_left:
        present_fingerprint = compute_fingerprint(status.files)
        first_seen_file = run.record_file(ListingFirstSeen, name)
        first_seen = first_seen_file.find()
        if first_seen is None or first_seen.fingerprint != present_fingerprint:
            first_seen_file.save(ListingFirstSeen(fingerprint=present_fingerprint, at=now()))
    return status


def _was_compacted_before(run: Run, name: str) -> bool:
    earlier_records = run.store.load_compacted_lists(run.night, name)
    return any(is_from_current_path(run, name, lists_record) for lists_record in earlier_records)
