"""A night's ordered history of releases, and the changes that can be made to it."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.records import Record, now, stored_as


class ReleaseState(StrEnum):
    CURRENT = "current"
    SUPERSEDED = "superseded"
    ROLLED_BACK = "rolled back"
    EXPIRED = "expired"
    REBUILT = "rebuilt"
    """A release's earlier manifest and files, which wait for vacuum."""
    # A history never holds the rest.
    LIVE = "live"
    HELD = "held"
    DRY_RUN = "dry run"
    NOT_PUBLISHED = "not published"


class HistoryEntry(Record):
    release_id: str
    manifest: str
    published_at: datetime
    replaced: int | None
    """The entry that was current before this one, which a rollback restores."""
    state: ReleaseState = ReleaseState.CURRENT
    ended_at: datetime | None = None
    vacuumed: bool = False
    dumps: dict[str, str] | None = None
    """The content digest of each fused model's lists, if all are known."""
    lineage: str | None = None
    """Only `format_1.releases` uses this."""
    ranking_id: str | None = None


class RollbackExclusion(Record):
    """What a rollback keeps out until it is republished."""

    release_id: str
    dumps: dict[str, str] = {}
    """Those that the restored release does not have."""
    fingerprints: dict[str, str] = {}
    """Of their files, unless the restored release read the same ones."""
    lineage: str | None = None

    def excludes(self, dumps: Mapping[str, str]) -> bool:
        """Nobody has said which of several dumps was bad, so mending any one lets the others back in."""
        mended = any(dumps.get(model, content) != content for model, content in self.dumps.items())
        return not mended and not set(dumps.values()).isdisjoint(self.dumps.values())


class History(Record):
    entries: list[HistoryEntry] = []
    exclusions: Annotated[list[RollbackExclusion] | None, stored_as("holds")] = None
    """None if they are not recorded. Read them with `release.exclusions.exclusions_in`."""

    @property
    def current_index(self) -> int | None:
        return next((index for index, entry in enumerate(self.entries) if entry.state == ReleaseState.CURRENT), None)

    @property
    def current(self) -> HistoryEntry | None:
        return None if self.current_index is None else self.entries[self.current_index]

    def with_entry_changed(self, index: int, **fields: object) -> "History":
        entries = list(self.entries)
        entries[index] = entries[index].model_copy(update=fields)
        return self.model_copy(update={"entries": entries})

    def with_current_ended(self, state: ReleaseState) -> "History":
        """With no release current."""
        return (
            self
            if self.current_index is None
            else self.with_entry_changed(self.current_index, state=state, ended_at=now())
        )

    def with_exclusions(self, holds: list[RollbackExclusion]) -> "History":
        return self.model_copy(update={"exclusions": holds})

    def with_published(self, release: Manifest) -> "History":
        entry = HistoryEntry(
            release_id=release.release_id,
            manifest=release.name,
            published_at=now(),
            replaced=self.current_index,
            dumps=release.dump_digests,
            ranking_id=release.ranking_id,
        )
        return self.model_copy(update={"entries": [*self.with_current_ended(ReleaseState.SUPERSEDED).entries, entry]})

    def with_rebuilt(self, index: int, release: Manifest) -> "History":
        """The same release in the same place, from other files."""
        before = self.entries[index].model_copy(update={"state": ReleaseState.REBUILT, "ended_at": now()})
        after = self.with_entry_changed(
            index,
            release_id=release.release_id,
            manifest=release.name,
            dumps=release.dump_digests,
            ranking_id=release.ranking_id,
        )
        return after.model_copy(update={"entries": [*after.entries, before]})
