"""A night's ordered history of releases, and the changes that can be made to it."""

from datetime import datetime
from enum import StrEnum

from nightfuse.store.manifest import Manifest
from nightfuse.store.records import Record, now


class ReleaseState(StrEnum):
    CURRENT = "current"
    SUPERSEDED = "superseded"
    ROLLED_BACK = "rolled back"
    EXPIRED = "expired"
    # A history never holds the rest.
    LIVE = "live"
    HELD = "held"
    DRY_RUN = "dry run"
    NOT_PUBLISHED = "not published"


class Entry(Record):
    release_id: str
    lineage: str
    """Like the id, but unmoved by new texts or by a change of the files' permissions. A rollback holds for it."""
    manifest: str
    published_at: datetime
    replaced: int | None
    """The entry that was current before this one, which a rollback restores."""
    state: ReleaseState = ReleaseState.CURRENT
    ended_at: datetime | None = None
    vacuumed: bool = False


class History(Record):
    entries: list[Entry] = []

    @property
    def current_index(self) -> int | None:
        return next((index for index, entry in enumerate(self.entries) if entry.state == ReleaseState.CURRENT), None)

    @property
    def current(self) -> Entry | None:
        return None if self.current_index is None else self.entries[self.current_index]

    def was_rolled_back(self, lineage: str) -> bool:
        entries = [entry for entry in self.entries if entry.lineage == lineage]
        return (
            bool(entries) and max(entries, key=lambda entry: entry.ended_at or now()).state == ReleaseState.ROLLED_BACK
        )

    def changed(self, index: int, **fields: object) -> "History":
        entries = list(self.entries)
        entries[index] = entries[index].model_copy(update=fields)
        return self.model_copy(update={"entries": entries})

    def ended(self, state: ReleaseState) -> "History":
        """With no release current."""
        return self if self.current_index is None else self.changed(self.current_index, state=state, ended_at=now())

    def published(self, release: Manifest) -> "History":
        entry = Entry(
            release_id=release.release_id,
            lineage=release.lineage,
            manifest=release.name,
            published_at=now(),
            replaced=self.current_index,
        )
        return self.model_copy(update={"entries": [*self.ended(ReleaseState.SUPERSEDED).entries, entry]})
