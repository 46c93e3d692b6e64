"""Look up fused rankings in the published table."""

import logging
import os
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial, wraps
from pathlib import Path
from threading import Lock, Thread
from typing import Any, ParamSpec, TypeVar

import pyarrow as pa

from nightfuse.errors import DamagedError, NightfuseError, TransientError
from nightfuse.internal import files
from nightfuse.internal.config.loading import absolute_location, parse_night
from nightfuse.internal.release import catalog
from nightfuse.internal.release.text_reader import ReleaseTexts
from nightfuse.internal.serving.hit import Hit
from nightfuse.internal.serving.local_copy import LocalCopy
from nightfuse.internal.serving.served_release import ServedRelease, load_served_state
from nightfuse.internal.serving.unpacked import WarmingRankings
from nightfuse.internal.store.lookup import FileRankings, KnownQueries
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.records import now
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.block_list import BlockList
from nightfuse.internal.takedowns.watcher import BlockWatcher

log = logging.getLogger("nightfuse.reader")
P = ParamSpec("P")
T = TypeVar("T")
_LOOK_SECONDS = 0.5


def translate_storage_errors(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def guarded(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except DamagedError as error:
            raise DamagedError(*error.args, " If the release has been superseded since, call refresh().") from None
        except (OSError, pa.ArrowException) as error:
            raise TransientError(f"The store cannot be read just now: {error}") from error

    return guarded


@dataclass(frozen=True)
class _Commit:
    """A commit in the Delta log. Its file's size and time tell it from the same version in another store."""

    version: int
    size_and_time: tuple[int | None, int | None]

    @classmethod
    def at(cls, store: Store, version: int) -> "_Commit":
        file = files.info(store.locate(store.delta_log(version)))
        return cls(version, (file.size, file.mtime_ns))

    @classmethod
    def last_of(cls, snapshot: Snapshot) -> "_Commit | None":
        return cls.at(snapshot.store, snapshot.delta.version()) if snapshot.delta else None

    def is_still_last(self, store: Store) -> bool:
        return _Commit.at(store, self.version) == self and not store.exists(store.delta_log(self.version + 1))


def _save_blocks(copy: LocalCopy | None, blocks: BlockList) -> None:
    """Record the blocks in the local copy, so that they still hold after a restart during an outage."""
    if copy:
        try:
            copy.save_blocks(blocks)
        except OSError as error:
            log.warning("The new blocks apply, but cannot be saved in the local copy: %s", error)


class Reader:
    """Stays on one release until it is refreshed, but always follows the block list. Threads may share it."""

    def __init__(self, store: Store, name: str | None, corpus: str | None, cache: str | None) -> None:
        self._store, self._name, self._corpus = store, name, corpus
        self._copy = LocalCopy(cache, store, name, corpus) if cache else None
        self._blocks = BlockWatcher(store, partial(_save_blocks, self._copy))
        self._release: ServedRelease | None = None
        self._last_commit: _Commit | None = None
        self._lock = Lock()
        self._process_id = os.getpid()
        self._is_following = False
        self.trouble: str | None = None
        """Why the last refresh failed."""

    def start(self) -> None:
        """With a local copy, this succeeds also while the store is away."""
        self._release = translate_storage_errors(self._copy.load_last)() if self._copy else None
        if self._release:
            self._blocks.update(self._release.served.blocks)
        try:
            self.refresh()
        except NightfuseError as error:
            if self._release is None:
                raise
            log.warning("release %s is served from the local copy: %s", self.release_id, error)

    def refresh(self) -> bool:
        """Move to the rows that the table holds now. Returns whether those may be others."""
        self._require_same_process()
        with self._lock:
            before = self._release
            try:
                self._move()
            except NightfuseError as error:
                self.trouble = str(error)
                raise
            self.trouble = None
            return self._release is not before

    def _require_same_process(self) -> None:
        if os.getpid() != self._process_id:
            raise NightfuseError(
                "This reader was opened before the process forked, so it cannot move to new releases. Open it after "
                "the fork instead, for example in gunicorn's `post_fork` hook or in the application's startup handler."
            )

    @translate_storage_errors
    def _move(self) -> None:
        snapshot = Snapshot(self._store)
        last_commit = _Commit.last_of(snapshot)
        # Blocks come first, so that they hold even if the rest takes long or fails.
        if snapshot.delta and self._release and self._release.served.blocks != snapshot.block_list:
            self._blocks.update(snapshot.block_list)
            self._release = self._release.with_block_list(snapshot.block_list)
            _save_blocks(self._copy, snapshot.block_list)
        if snapshot.delta and _is_withdrawn(snapshot, self._name):
            self._release = None
            if self._copy:
                self._copy.clear()
        wanted, source = load_served_state(snapshot, self._name)
        if not self._release or self._release.served.rows_id != wanted.rows_id:
            release = wanted.manifest
            if self._copy:
                self._release = self._copy.fetch(wanted, source)
            else:
                found = WarmingRankings(source) if isinstance(source, FileRankings) else source
                asked = KnownQueries(self._store, release, wanted.table_version is not None)
                self._release = ServedRelease(
                    wanted, found, asked.find_known, ReleaseTexts(self._store, release, self._corpus)
                )
        self._blocks.reset(snapshot.block_list)
        self._last_commit = last_commit

    def follow(self) -> None:
        """Refresh in the background, for as long as the reader is in use."""
        self._is_following = True
        Thread(target=_follow, args=(weakref.ref(self),), name="nightfuse-follow", daemon=True).start()

    def refresh_if_changed(self) -> None:
        """Refresh if anything was committed. A failure is logged once, and the release stays."""
        before = self.trouble
        try:
            if not before and self._last_commit and self._last_commit.is_still_last(self._store):
                self._blocks.mark_checked()
            elif self.refresh():
                log.info("serving release %s of %s", self.release_id, self.night)
        except Exception as error:  # whatever it is, the thread must live to see the next block
            self.trouble = str(error)
            if before is None:
                log.warning("cannot follow the store: %s", error)

    @property
    def release(self) -> ServedRelease:
        """The one release of this moment, for several questions whose answers must agree."""
        if self._is_following:
            self._require_same_process()
        if (release := self._release) is None:
            raise TransientError(self.trouble or "The night has been withdrawn.")
        return release.with_block_list(self._blocks.current())

    @property
    def manifest(self) -> Manifest:
        return self.release.manifest

    @property
    def night(self) -> date:
        return self.manifest.night

    @property
    def release_id(self) -> str:
        return self.manifest.release_id

    @property
    def degraded(self) -> bool:
        """Whether an optional model was left out."""
        return self.manifest.degraded

    @property
    def age(self) -> timedelta:
        """The time since the release was first published."""
        return now() - self.release.served.published_at

    @translate_storage_errors
    def top_k(self, query_id: str | int, k: int = 10, texts: bool = False) -> list[Hit]:
        """The query's best hits. Empty if it was asked but has none; `UnknownQueryError` if it was not asked."""
        return self.release.top_k(query_id, k, texts)

    @translate_storage_errors
    def top_k_many(
        self, query_ids: Iterable[str | int], k: int = 10, texts: bool = False
    ) -> dict[str | int, list[Hit]]:
        """The hits of each query that the release knows. Unknown queries are left out."""
        return self.release.top_k_many(query_ids, k, texts)

    @translate_storage_errors
    def query_id_of(self, question: str) -> str:
        """Whatever its case, width, spacing and closing punctuation. `UnknownQueryError` if it was not asked."""
        return self.release.query_id_of(question)

    def fuse(self, rankings: Mapping[str, Any], k: int = 10) -> list[Hit]:
        """Fuse one live query's lists, with the release's settings and blocks."""
        return self.release.fuse(rankings, k)


def _is_withdrawn(snapshot: Snapshot, name: str | None) -> bool:
    is_gone = (
        parse_night(name) not in snapshot.files
        if name and catalog.looks_like_night(name)
        else not (name or snapshot.files)
    )
    for night in snapshot.store.nights() if is_gone else []:
        snapshot.require_no_lost_commit(night)  # a log that has lost its commits withdraws nothing
    return is_gone and snapshot.store.has_history()  # nor does a new store in the place of one that is away


def _follow(reference: "weakref.ref[Reader]") -> None:
    while reader := reference():
        reader.refresh_if_changed()
        del reader
        time.sleep(_LOOK_SECONDS)


def open(
    store: str | Path,
    night: date | str | None = None,
    corpus: str | Path | None = None,
    cache: str | Path | None = None,
    follow: bool = False,
) -> Reader:
    """The live release, a night's current one, or in place of a night the release with that id.

    `corpus` replaces the release's texts. `cache` is a folder for a local copy. `follow` refreshes in the background.
    """
    if cache and files.is_remote(str(cache)):
        raise NightfuseError("`cache` is a folder on this machine.")
    corpus, cache = (absolute_location(path) if path else None for path in (corpus, cache))
    reader = Reader(Store(absolute_location(store)), str(night).strip() if night else None, corpus, cache)
    reader.start()
    if follow:
        reader.follow()
    return reader
