"""Copies of the live release in other systems. A new kind is a module here, and a field of the config's `Sinks`."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol

import pyarrow as pa

from nightfuse.config.project import Sinks
from nightfuse.errors import NightfuseError, SinkError
from nightfuse.release.troubles import Unsynced
from nightfuse.serving.release import Served, Texts, served
from nightfuse.store.outside import PublishedRankings
from nightfuse.store.records import digest, now
from nightfuse.store.store import RecordFile, Store
from nightfuse.store.table import Snapshot

log = logging.getLogger("nightfuse.sync")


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

    def ids(self) -> Iterator[pa.RecordBatch]:
        """Every `doc_id` and `chunk_id` that it holds."""


def _opened(name: str, settings: Any) -> AbstractContextManager[Sink]:
    return import_module(f"nightfuse.sinks.{name}").opened(settings)


def _live(store: Store) -> tuple[Live | None, str]:
    snapshot = Snapshot(store)
    if snapshot.live_night is None:
        if snapshot.delta is None:  # a store that is not mounted must not empty the sink
            snapshot.published_night(None)
        return None, "nothing"
    now_served, rankings = served(snapshot, None)
    state = digest([now_served.manifest.name, now_served.table_version, snapshot.blocks.marker])
    return Live(now_served, rankings, Texts(store, now_served.manifest)), state


def sync(store: Store, sinks: Sinks, anew: bool = False) -> dict[str, bool]:
    """Whether each sink had to be loaded. One that fails does not stop the others."""
    loaded, failures = {}, []
    for name, settings in sinks.configured.items():
        note = RecordFile(store, store.sink_note(name), Unsynced)
        try:
            with _opened(name, settings) as sink:
                live, state = _live(store)  # only now, so that a slower writer cannot put back an earlier state
                loaded[name] = anew or sink.state() != state
                if loaded[name]:
                    sink.replace(live, state)
        except NightfuseError as error:
            failures.append(f"The sink {name} is behind the table: {error} `nightfuse sync` catches up.")
            with suppress(OSError):
                if store.exists(store.delta_log()):
                    note.save(Unsynced(cause=failures[-1], at=now()))
            continue
        note.delete()
        holds = f"release {live.served.manifest.release_id} of {live.served.manifest.night}" if live else "no rows"
        log.info("%s %s %s", name, "now has" if loaded[name] else "already has", holds)
    if failures:
        raise SinkError(" ".join(failures))
    return loaded


def faults(store: Store, sinks: Sinks) -> Iterator[str]:
    """What `verify` finds in the sinks."""
    for name, settings in sinks.configured.items():
        try:
            with _opened(name, settings) as sink:
                live, state = _live(store)
                blocked = live.rankings.blocked if live else None
                if blocked and (found := {doc for rows in sink.ids() for doc in blocked.names_in(rows)}):
                    yield f"The sink {name} holds {min(found)!r}, which is blocked."
                elif sink.state() != state:
                    yield f"The sink {name} is behind the table."
        except NightfuseError as error:
            yield f"The sink {name} cannot be checked: {error}"
