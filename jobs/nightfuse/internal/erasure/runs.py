"""Erase what a run has stored without knowing of an erasure.

The jobs leave out whatever is on the erasure list when they start. That misses an erasure that is made during the run,
and the rows and queries that an error or an evaluation quotes from the producers' files.
"""

from datetime import datetime

from nightfuse.errors import IncompleteError
from nightfuse.internal.config.schema import Config
from nightfuse.internal.erasure import places, quotes
from nightfuse.internal.erasure.erasure_list import load_erasures
from nightfuse.internal.erasure.sweep import Sweep
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.rewrite_lock import holding_rewrite_lock, is_rewrite_in_progress
from nightfuse.internal.store.runs import Run

LOCK_WAIT_SECONDS = 3600
"""How long to wait for another erasure, which may have to rewrite every night."""


class Erased(Record):
    """The run record that says which erasures the run has obeyed. A run without this record has obeyed none.

    Attributes:
        erased_at: The time of the last one.
    """

    erased_at: datetime | None = None


def record_known_erasures(run: Run) -> None:
    """Note the erasures that were made before a run begins."""
    erased_at = load_erasures(run.store).erased_at
    # An erasure that is still at work may not have reached the files that this run is going to reuse.
    if erased_at and not is_rewrite_in_progress(run.store):
        run.record_file(Erased).save(Erased(erased_at=erased_at))


def catch_up(run: Run, config: Config) -> None:
    """Sweep the store if something was erased during a run, and otherwise only what the run's night quotes.

    Raises:
        IncompleteError: Some place may still hold an erased text.
    """
    store = run.store
    if not load_erasures(store).erased_at:
        return
    known = run.record_file(Erased).find_intact() or Erased()
    with holding_rewrite_lock(store, LOCK_WAIT_SECONDS):
        sweep = Sweep(store, config, load_erasures(store))
        if known.erased_at == sweep.erasures.erased_at:
            for change in quotes.erase_quotes_of_night(sweep, run.night):
                change.apply()
            return
        failures = places.sweep_until_clean(sweep).failures
    if failures:
        raise IncompleteError("Something was erased during this run, and is not gone yet.\n  " + "\n  ".join(failures))
    run.record_file(Erased).save(Erased(erased_at=sweep.erasures.erased_at))
