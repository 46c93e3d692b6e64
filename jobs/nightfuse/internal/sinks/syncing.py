"""Load the live release into the sinks, and find out whether they are up to date.

A *sink* is another system, such as PostgreSQL, and the *live release* is the published rankings of the newest night. A
sink is up to date if the state string that it has stored (see `protocol`) is the one that `_read_live` computes from
the Delta table.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress

import pyarrow.compute as pc

from nightfuse.errors import DamagedError, NightfuseError, SinkError
from nightfuse.extensions import FilteredRelease
from nightfuse.internal.config.schema import Config
from nightfuse.internal.erasure.erasure_list import load_erasures
from nightfuse.internal.release import catalog
from nightfuse.internal.sinks.configured import ConfiguredSink, list_sinks
from nightfuse.internal.sinks.protocol import Sink, store_id_in
from nightfuse.internal.store import table_name
from nightfuse.internal.store.folder import RecordFile
from nightfuse.internal.store.records import Record, digest
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import reading
from nightfuse.internal.takedowns.block_filter import NOTHING_BLOCKED

log = logging.getLogger("nightfuse.sync")
_CATCH_UP = "Run `nightfuse sync` to bring it up to date."
_MAX_RELOADS = 2


class Synced(Record):
    """The outcome of a sink's last sync. The store keeps it, so that `status` need not connect to the sink.

    Attributes:
        state: The state that the sink was left in, if the sync succeeded.
        failure: The error message, if it failed.
    """

    state: str | None = None
    failure: str | None = None


def sync(store: Store, config: Config, even_if_up_to_date: bool = False, overwrite_other_store: bool = False) -> None:
    """Load the live release into each sink that is out of date. A sink that fails does not stop the others.

    Args:
        store: The store to copy from.
        config: The config that names the sinks.
        even_if_up_to_date: Whether to load a sink even if it is up to date.
        overwrite_other_store: Whether to overwrite a copy that another store has made.

    Raises:
        SinkError: At least one sink is not up to date.
    """
    failures = []
    for configured in list_sinks(config):
        try:
            synced = Synced(state=_sync_one(configured, store, config, even_if_up_to_date, overwrite_other_store))
        except NightfuseError as error:
            failure = f"The sink {configured.name} is behind the table: {error} {_CATCH_UP}"
            failures.append(failure)
            synced = Synced(failure=failure)
        # The outcome is only a hint for `status`, and writing it must not create a store that is not mounted.
        with suppress(OSError):
            if store.exists(store.delta_log()):
                RecordFile(store, store.sink_status_file(configured.name), Synced).save(synced)
    if failures:
        raise SinkError(" ".join(failures))


def describe_sinks_behind(snapshot: Snapshot, config: Config) -> Iterator[str]:
    """Yield a message for each sink whose last sync did not load what the store now serves."""
    store = snapshot.store
    if not config.sinks.configured or not store.has_history():
        return
    try:
        _, state = _read_live(snapshot, config)
    except DamagedError as error:
        yield f"The sinks cannot follow the table: {error}"
        return
    for configured in list_sinks(config):
        last = RecordFile(store, store.sink_status_file(configured.name), Synced).find_intact() or Synced()
        if last.state != state + configured.state_suffix:
            yield last.failure or f"The sink {configured.name} is behind the table. {_CATCH_UP}"


def verify_sinks(store: Store, config: Config) -> Iterator[str]:
    """Read each sink for `verify`, and yield a message for each one that differs from the live release."""
    if not store.has_history():
        return
    for configured in list_sinks(config):
        try:
            with configured.open() as sink:
                problem = _find_problem(configured, sink, Snapshot(store), config)
        except NightfuseError as error:
            problem = f"cannot be checked: {error}"
        if problem:
            yield f"The sink {configured.name} {problem}"


def _sync_one(
    configured: ConfiguredSink, store: Store, config: Config, even_if_up_to_date: bool, overwrite_other_store: bool
) -> str:
    """Bring one sink up to date, and return its state."""
    with configured.open() as sink:
        # The store is read only once the sink is locked, so that a slower sync cannot put back an earlier release.
        live, state = _read_live(Snapshot(store), config)
        state += configured.state_suffix
        store_id = store_id_in(state)
        old_state = sink.read_state(store_id)
        if old_state and store_id_in(old_state) != store_id and not overwrite_other_store:
            raise NightfuseError(
                f"{sink.describe_foreign_copy()}, or overwrite that copy with `nightfuse sync --force`."
            )
        needs_loading = even_if_up_to_date or old_state != state
        if needs_loading:
            sink.replace(live, state)
            if not sink.is_locked:
                live, state = _reload_until_current(configured, sink, store, config)
        strays = sink.describe_stray_copies(store_id)
    content = f"release {live.release_id} of {live.night}" if live.night else "no rows"
    log.info("%s %s %s", configured.name, "now has" if needs_loading else "already has", content)
    # This is raised after the commit, so that a stray copy does not keep the release out of the proper one.
    if strays:
        raise NightfuseError(strays)
    return state


def _reload_until_current(
    configured: ConfiguredSink, sink: Sink, store: Store, config: Config
) -> tuple[FilteredRelease, str]:
    """Make sure that a sink without a lock, which was just loaded, holds what is live now. Return that and its state.

    In such a sink, a slow sync can overwrite what a later one has loaded, and put back a blocked document. Every sync
    therefore looks at the store again after it has written.
    """
    reloads = 0
    while True:
        live, state = _read_live(Snapshot(store), config)
        state += configured.state_suffix
        if sink.read_state(store_id_in(state)) == state:
            return live, state
        if reloads == _MAX_RELOADS:
            raise NightfuseError("its `read_state` does not return the newest state that its `replace` was given.")
        sink.replace(live, state)
        reloads += 1


def _read_live(snapshot: Snapshot, config: Config) -> tuple[FilteredRelease, str]:
    """Find out what the sinks should hold.

    Returns:
        The live release, which is `NO_RELEASE` if every night was withdrawn, and the state of a sink that holds it.

    Raises:
        DamagedError: The Delta log is too damaged to tell which release is live.
        NightfuseError: Nothing was ever published in the store.
    """
    store = snapshot.store
    snapshot.require_newest_commits()
    if snapshot.live_night is None and not store.has_history():
        # This raises. A store that is not mounted looks the same as a new one, and must not empty the sink.
        snapshot.require_published(None)
    store_id = table_name.claim_store(store, config.name).id
    if snapshot.live_night is None:
        return reading.NO_RELEASE, f"{store_id} nothing"
    manifest = catalog.find_release(snapshot, name=None)
    rankings = reading.open_rankings(snapshot, manifest)
    erased_questions = load_erasures(store).questions
    content = digest([manifest.name, rankings.table_version, snapshot.block_list.commit_id, *erased_questions])
    return reading.open_release(snapshot, manifest, rankings), f"{store_id} {content}"


def _find_problem(configured: ConfiguredSink, sink: Sink, snapshot: Snapshot, config: Config) -> str | None:
    """Return what is wrong with a sink, as the end of a sentence about it, or None if nothing is."""
    live, state = _read_live(snapshot, config)
    store_id = store_id_in(state)
    blocked = snapshot.block_list.filter_for(catalog.find_release(snapshot, None)) if live.night else NOTHING_BLOCKED
    row_count = 0
    blocked_ids: set[str] = set()
    for ids in sink.read_ids(store_id):
        row_count += pc.sum(ids["rows"]).as_py() if "rows" in ids.schema.names else len(ids)
        blocked_ids |= blocked.find_blocked_ids(ids)
    if blocked_ids:
        return f"holds {min(blocked_ids)!r}, which is blocked."
    strays = sink.describe_stray_copies(store_id)
    if strays:
        return f"is behind the table: {strays}"
    if sink.read_state(store_id) != state + configured.state_suffix:
        return "is behind the table."
    expected_rows = sum(map(len, live.read_hits()))
    if row_count != expected_rows:
        noun = "row" if row_count == 1 else "rows"
        return f"has {row_count:,} {noun}, not {expected_rows:,}."
    changed = sink.find_changed_texts(live, store_id)
    return f"has other {changed} than the live release." if changed else None
