"""Copies of the live release in other systems. A new kind is a module here, and a field of the config's `Sinks`."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.config.project import Config
from nightfuse.errors import NightfuseError, SinkError
from nightfuse.fusion.blocked import NOTHING
from nightfuse.serving.release import Served, Texts, served
from nightfuse.store import naming
from nightfuse.store.outside import PublishedRankings
from nightfuse.store.records import Record, digest
from nightfuse.store.store import RecordFile, Store
from nightfuse.store.table import Snapshot

log = logging.getLogger("nightfuse.sync")
_CATCH_UP = "`nightfuse sync` catches up."


@dataclass(frozen=True)
class Live:
    served: Served
    rankings: PublishedRankings
    texts: Texts


class Sink(Protocol):
    """While it is open, nobody else writes to it."""

    def state(self) -> str | None: ...

    def replace(self, live: Live | None, state: str) -> None:
        """In one step for its readers."""

    def probe(self) -> None:
        """Try what `replace` needs, and change nothing."""

    def ids(self) -> Iterator[pa.RecordBatch]:
        """Every `doc_id` and `chunk_id` that it holds, and in how many `rows`."""


def opened(kind: str, config: Config) -> AbstractContextManager[Sink]:
    return import_module(f"nightfuse.sinks.{kind}").opened(config.sinks.configured[kind], f"{config.prefix}_fused")


class Synced(Record):
    """A sink's last attempt, so that `status` need not reach the sink."""

    state: str | None = None
    failure: str | None = None


def _live(snapshot: Snapshot, config: Config) -> tuple[Live | None, str]:
    """Its state is the store's id, and a digest of what the store serves."""
    store = snapshot.store
    if snapshot.live_night is None and not store.has_history():  # a store that is not mounted must not empty the sink
        snapshot.published_night(None)
    owner = naming.claim(store, config.name).id
    if snapshot.live_night is None:
        return None, f"{owner} nothing"
    now_served, rankings = served(snapshot, None)
    state = digest([now_served.manifest.name, now_served.table_version, snapshot.blocks.marker])
    return Live(now_served, rankings, Texts(store, now_served.manifest)), f"{owner} {state}"


def sync(store: Store, config: Config, anew: bool = False, takes_over: bool = False) -> None:
    """One sink that fails does not stop the others."""
    failures = []
    for kind in config.sinks.configured:
        try:
            synced = Synced(state=_sync(kind, store, config, anew, takes_over))
        except NightfuseError as error:
            synced = Synced(failure=f"The sink {kind} is behind the table: {error} {_CATCH_UP}")
            failures.append(str(synced.failure))
        with suppress(OSError):
            if store.exists(store.delta_log()):
                RecordFile(store, store.sink_note(kind), Synced).save(synced)
    if failures:
        raise SinkError(" ".join(failures))


def _sync(kind: str, store: Store, config: Config, anew: bool, takes_over: bool) -> str:
    with opened(kind, config) as sink:
        live, state = _live(
            Snapshot(store), config
        )  # only now, so that a slower writer cannot put back an earlier state
        held = sink.state()
        if held and held.split()[0] != state.split()[0] and not takes_over:
            raise NightfuseError(
                f"{config.prefix}_fused is another store's. Give this table a `name` of its own, or add --force:"
            )
        if is_due := anew or held != state:
            sink.replace(live, state)
    holds = f"release {live.served.manifest.release_id} of {live.served.manifest.night}" if live else "no rows"
    log.info("%s %s %s", kind, "now has" if is_due else "already has", holds)
    return state


def behind(snapshot: Snapshot, config: Config) -> Iterator[str]:
    """By what their last attempts have noted."""
    store = snapshot.store
    for kind in config.sinks.configured if config.sinks.configured and store.has_history() else []:
        last = RecordFile(store, store.sink_note(kind), Synced).find_sound() or Synced()
        if last.state != _live(snapshot, config)[1]:
            yield last.failure or f"The sink {kind} is behind the table. {_CATCH_UP}"


def faults(store: Store, config: Config) -> Iterator[str]:
    """What `verify` finds in the sinks themselves."""
    for kind in config.sinks.configured if store.has_history() else []:
        try:
            with opened(kind, config) as sink:
                live, state = _live(Snapshot(store), config)
                blocked, rows, found = live.rankings.blocked if live else NOTHING, 0, set[str]()
                for ids in sink.ids():
                    rows, found = rows + pc.sum(ids["rows"]).as_py(), found | blocked.names_in(ids)
                expected = sum(map(len, live.rankings.batches())) if live else 0
                if found:
                    yield f"The sink {kind} holds {min(found)!r}, which is blocked."
                elif sink.state() != state:
                    yield f"The sink {kind} is behind the table."
                elif rows != expected:
                    yield f"The sink {kind} has {rows:,} rows, not {expected:,}."
        except NightfuseError as error:
            yield f"The sink {kind} cannot be checked: {error}"
