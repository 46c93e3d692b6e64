"""Sinks are copies of the live release in other systems, such as PostgreSQL.

To add a kind of sink, write a module in this package whose function `opened` yields a `Sink`, and add a field of the
same name to the config's `Sinks`.
"""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import date
from importlib import import_module
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import DamagedError, NightfuseError, SinkError
from nightfuse.internal.config.schema import Config
from nightfuse.internal.serving.served_release import ReleaseTexts, ServedState, load_served_state
from nightfuse.internal.store import table_name
from nightfuse.internal.store.other_writers import PublishedRankings
from nightfuse.internal.store.records import Record, digest
from nightfuse.internal.store.store import RecordFile, Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.block_filter import NOTHING_BLOCKED

log = logging.getLogger("nightfuse.sync")
_CATCH_UP = "`nightfuse sync` catches up."


@dataclass(frozen=True)
class Live:
    """The live release, with its rankings and texts."""

    served: ServedState
    rankings: PublishedRankings
    texts: ReleaseTexts


class Sink(Protocol):
    """An open sink. While it is open, no other sync writes to it.

    A sink records a state with its rows: the id of their store, a space, and a digest of what that store served.
    """

    def read_state(self, store_id: str) -> str | None:
        """Return the state of the copy that a sync from this store would replace, or None if there is no copy."""

    def replace(self, live: Live | None, state: str) -> None:
        """Replace the rows and the state, in one step for readers. Without a live release, no rows are left."""

    def describe_stray_copies(self, store_id: str) -> str | None:
        """Return a message about copies of this store that `replace` does not update, or None if there are none."""

    def probe(self) -> None:
        """Check that the sink can be written to, without changing it."""

    def read_ids(self, store_id: str) -> Iterator[pa.RecordBatch]:
        """Yield each pair of `doc_id` and `chunk_id` in this store's copy, with its number of `rows`."""


class Synced(Record):
    """The outcome of a sink's last sync. The store keeps it, so that `status` need not connect to the sink."""

    state: str | None = None
    failure: str | None = None


def store_id_in(state: str) -> str:
    """Return the id of the store that a sink's state names."""
    return state.partition(" ")[0]


def opened(kind: str, config: Config) -> AbstractContextManager[Sink]:
    """Open the configured sink of this kind, such as "postgres"."""
    module = import_module(f"nightfuse.internal.sinks.{kind}")
    return module.opened(config.sinks.configured[kind], f"{config.prefix}_fused")


def sync(store: Store, config: Config, anew: bool = False, takes_over: bool = False) -> None:
    """Load the live release into each sink that lacks it. A sink that fails does not stop the others.

    Args:
        store: The store to copy from.
        config: The config that names the sinks.
        anew: Whether to load a sink even if it is up to date.
        takes_over: Whether to overwrite a copy that another store has made.

    Raises:
        SinkError: At least one sink is not up to date.
    """
    failures = []
    for kind in config.sinks.configured:
        try:
            synced = Synced(state=_sync_one(kind, store, config, anew, takes_over))
        except NightfuseError as error:
            failure = f"The sink {kind} is behind the table: {error} {_CATCH_UP}"
            failures.append(failure)
            synced = Synced(failure=failure)
        with suppress(OSError):
            if store.exists(store.delta_log()):
                RecordFile(store, store.sink_status_file(kind), Synced).save(synced)
    if failures:
        raise SinkError(" ".join(failures))


def behind(snapshot: Snapshot, config: Config) -> Iterator[str]:
    """Yield a message for each sink whose last sync did not load what the store now serves."""
    store = snapshot.store
    if not config.sinks.configured or not store.has_history():
        return
    try:
        _, state = _read_live(snapshot, config)
    except DamagedError as error:
        yield f"The sinks cannot follow the table: {error}"
        return
    for kind in config.sinks.configured:
        last = RecordFile(store, store.sink_status_file(kind), Synced).find_intact() or Synced()
        if last.state != state:
            yield last.failure or f"The sink {kind} is behind the table. {_CATCH_UP}"


def faults(store: Store, config: Config) -> Iterator[str]:
    """Read each sink for `verify`, and yield a message for each one that differs from the live release."""
    if not store.has_history():
        return
    for kind in config.sinks.configured:
        try:
            with opened(kind, config) as sink:
                fault = _find_fault(sink, *_read_live(Snapshot(store), config))
        except NightfuseError as error:
            fault = f"cannot be checked: {error}"
        if fault:
            yield f"The sink {kind} {fault}"


def _sync_one(kind: str, store: Store, config: Config, anew: bool, takes_over: bool) -> str:
    """Bring one sink up to date, and return its state."""
    with opened(kind, config) as sink:
        # The store is read only once the sink is ours, so that a slower sync cannot put back an earlier release.
        live, state = _read_live(Snapshot(store), config)
        store_id = store_id_in(state)
        old_state = sink.read_state(store_id)
        if old_state and store_id_in(old_state) != store_id and not takes_over:
            raise NightfuseError(
                f"{config.prefix}_fused is another store's. Give this table a `name` of its own, or add --force:"
            )
        needs_loading = anew or old_state != state
        if needs_loading:
            sink.replace(live, state)
        strays = sink.describe_stray_copies(store_id)
    content = f"release {live.served.manifest.release_id} of {live.served.manifest.night}" if live else "no rows"
    log.info("%s %s %s", kind, "now has" if needs_loading else "already has", content)
    # This is raised after the commit, so that a stray copy does not keep the release out of the proper one.
    if strays:
        raise NightfuseError(strays)
    return state


def _read_live(snapshot: Snapshot, config: Config) -> tuple[Live | None, str]:
    """Find out what the sinks should hold.

    Returns:
        The live release, or None if every night was withdrawn, and the state of a sink that holds it.

    Raises:
        DamagedError: The Delta log is too damaged to tell which release is live.
        NightfuseError: Nothing was ever published in the store.
    """
    store = snapshot.store
    _require_newest_commits(snapshot)
    if snapshot.live_night is None and not store.has_history():
        # This raises. A store that is not mounted looks the same as a new one, and must not empty the sink.
        snapshot.require_published(None)
    store_id = table_name.claim_store(store, config.name).id
    if snapshot.live_night is None:
        return None, f"{store_id} nothing"
    now_served, rankings = load_served_state(snapshot, None)
    content = digest([now_served.manifest.name, now_served.table_version, snapshot.block_list.marker])
    return Live(now_served, rankings, ReleaseTexts(store, now_served.manifest)), f"{store_id} {content}"


def _require_newest_commits(snapshot: Snapshot) -> None:
    """Raise a DamagedError if the Delta log has lost a commit of the live night or of a later night.

    A log that has lost a night's commits looks as if the night had been withdrawn, so the store's other records
    have to confirm it. Damage to earlier nights cannot change the live release, and must not hold up a block.
    """
    store, live_night = snapshot.store, snapshot.live_night or date.min
    for night in store.nights():
        if night < live_night:
            continue
        snapshot.require_no_lost_commit(night)
        if night > live_night and snapshot.has_lost_history(night):
            raise DamagedError.for_file(store.locate(store.delta_log()), f"lacks {night}, which was published")


def _find_fault(sink: Sink, live: Live | None, state: str) -> str | None:
    """Return what is wrong with a sink, as the end of a sentence about it, or None if nothing is."""
    store_id = store_id_in(state)
    blocked = live.rankings.blocked if live else NOTHING_BLOCKED
    rows, blocked_ids = 0, set[str]()
    for ids in sink.read_ids(store_id):
        rows += pc.sum(ids["rows"]).as_py()
        blocked_ids |= blocked.find_blocked_ids(ids)
    if blocked_ids:
        return f"holds {min(blocked_ids)!r}, which is blocked."
    if strays := sink.describe_stray_copies(store_id):
        return f"is behind the table: {strays}"
    if sink.read_state(store_id) != state:
        return "is behind the table."
    expected_rows = sum(map(len, live.rankings.batches())) if live else 0
    if rows != expected_rows:
        return f"has {rows:,} rows, not {expected_rows:,}."
    return None
