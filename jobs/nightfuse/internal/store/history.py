"""The record of which releases a night has had, which of them is current, and what its rollbacks exclude.

A release is one version of a night's rankings, and the *current* one is the one that the Delta table holds. A history
is immutable. To publish, roll back or vacuum, a writer derives a new one with the `with_...` methods, and `commits`
stores it together with the matching change to the table's rows.
"""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.records import Record, now, stored_as


class ReleaseState(StrEnum):
    """What has become of a release. Each member is equal to its string value, such as "rolled back".

    Attributes:
        CURRENT: The table holds this release for its night.
        SUPERSEDED: A later release of the same night has replaced it.
        ROLLED_BACK: A rollback has taken it out of the table.
        EXPIRED: Its night has left the table, because of `keep_nights` or because another writer deleted the rows.
        REBUILT: The release has been given new files, for example by a block (a takedown) or a repair. This state marks
            the old files until vacuum removes them, and never appears in a list of releases.
        LIVE: It is the current release of the newest night, which readers get by default.
        HELD: It failed the audit, and was not published.
        DRY_RUN: A dry run made it, so it was not published.
        NOT_PUBLISHED: It was not held, but its run has not published it.
    """

    CURRENT = "current"
    SUPERSEDED = "superseded"
    ROLLED_BACK = "rolled back"
    EXPIRED = "expired"
    REBUILT = "rebuilt"
    # The remaining states are worked out when releases are listed, and are never stored in a history.
    LIVE = "live"
    HELD = "held"
    DRY_RUN = "dry run"
    NOT_PUBLISHED = "not published"


class HistoryEntry(Record):
    """One publication of a release. A release that is published twice has two entries.

    Attributes:
        release_id: The release's id.
        manifest_name: The name of its manifest, which is `Manifest.name`.
        published_at: When it was published.
        replaced: The index of the entry that was current before this one, which a rollback restores. It is None if the
            night had no current release.
        state: Whether the release is current, or else why not.
        ended_at: When it stopped being current, or None while it is current.
        vacuumed: Whether vacuum has given up its files, after which it cannot be restored.
        dumps: The content digest of each fused model's dump (its hits for the night), or None unless all of them are
            known.
        lineage: The id by which rollbacks recognised a release in version 0.1.0. Only `format_1.releases` uses it.
        ranking_id: The id that the release would have without its texts, or None if that was not recorded.
    """

    release_id: str
    manifest_name: Annotated[str, stored_as("manifest")]
    published_at: datetime
    replaced: int | None
    state: ReleaseState = ReleaseState.CURRENT
    ended_at: datetime | None = None
    vacuumed: bool = False
    dumps: dict[str, str] | None = None
    lineage: str | None = None
    ranking_id: str | None = None


class RollbackExclusion(Record):
    """What a rollback forbids later runs to publish, unless they are told to republish.

    Without this record, the next run would publish the very release that was just rolled back. It also names the dumps
    that are suspect, so that a change of weights cannot bring a bad dump back.

    Attributes:
        release_id: The id of the release that was rolled back. Where possible this is its `ranking_id`, so that edited
            texts do not let the same ranking back in.
        dumps: The content digests, by model, of that release's lists that the restored release does not have.
        fingerprints: The fingerprints, by model, of that release's dump files that the restored release did not read.
            They identify a dump even if other read options give it other content.
        lineage: The `HistoryEntry.lineage` to exclude, if version 0.1.0 made the release.
    """

    release_id: str
    dumps: dict[str, str] = {}
    fingerprints: dict[str, str] = {}
    lineage: str | None = None

    def excludes(self, dumps: Mapping[str, str]) -> bool:
        """Return whether a run is excluded because of its dumps, which are given as content digests by model.

        A rollback does not say which of several suspect dumps was bad. So once any of them has been fixed, the others
        are allowed again.

        Example:
            >>> exclusion = RollbackExclusion(release_id="r1", dumps={"bm25": "aaa", "e5": "bbb"})
            >>> exclusion.excludes({"bm25": "aaa", "e5": "bbb"})
            True
            >>> exclusion.excludes({"bm25": "aaa", "e5": "ccc"})
            False
        """
        is_any_fixed = any(
            model in dumps and dumps[model] != content_digest for model, content_digest in self.dumps.items()
        )
        uses_suspect_dump = any(content_digest in self.dumps.values() for content_digest in dumps.values())
        return uses_suspect_dump and not is_any_fixed


class History(Record):
    """All releases that were published for one night.

    Attributes:
        entries: The publications, oldest first. At most one is current. Entries refer to each other by index, so none
            is ever removed or moved.
        exclusions: What the night's rollbacks exclude. It is None in a history that does not record them, so read them
            with `release.exclusions.read_exclusions`, which works them out in that case.
    """

    entries: list[HistoryEntry] = []
    exclusions: Annotated[list[RollbackExclusion] | None, stored_as("holds")] = None

    @property
    def current_index(self) -> int | None:
        """The index of the current release's entry, or None if no release is current."""
        for index, entry in enumerate(self.entries):
            if entry.state == ReleaseState.CURRENT:
                return index
        return None

    @property
    def current(self) -> HistoryEntry | None:
        """The current release's entry, or None if no release is current."""
        index = self.current_index
        return None if index is None else self.entries[index]

    def with_entry_changed(self, index: int, **fields: object) -> "History":
        """Return a copy in which one entry has new values for these fields."""
        entries = list(self.entries)
        entries[index] = entries[index].model_copy(update=fields)
        return self.model_copy(update={"entries": entries})

    def with_current_ended(self, state: ReleaseState) -> "History":
        """Return a copy in which the current release has moved to this state, or this history if none is current."""
        index = self.current_index
        if index is None:
            return self
        return self.with_entry_changed(index, state=state, ended_at=now())

    def with_exclusions(self, exclusions: list[RollbackExclusion]) -> "History":
        """Return a copy that has these rollback exclusions in place of its own."""
        return self.model_copy(update={"exclusions": exclusions})

    def with_published(self, release: Manifest) -> "History":
        """Return a copy in which this release is current, and the one that was current is superseded."""
        new_entry = HistoryEntry(
            release_id=release.release_id,
            manifest_name=release.name,
            published_at=now(),
            replaced=self.current_index,
            dumps=release.dump_digests,
            ranking_id=release.ranking_id,
        )
        return self.with_current_ended(ReleaseState.SUPERSEDED)._with_appended(new_entry)

    def with_rebuilt(self, index: int, release: Manifest) -> "History":
        """Return a copy in which an entry names a new manifest of the same release, as after a block or a repair.

        The entry keeps its place and its state, so a rollback still restores the same predecessor. The old manifest
        gets an entry of its own in the state `REBUILT`, which keeps its files until vacuum may remove them.
        """
        old_entry = self.entries[index].model_copy(update={"state": ReleaseState.REBUILT, "ended_at": now()})
        history = self.with_entry_changed(
            index,
            release_id=release.release_id,
            manifest_name=release.name,
            dumps=release.dump_digests,
            ranking_id=release.ranking_id,
        )
        return history._with_appended(old_entry)

    def _with_appended(self, entry: HistoryEntry) -> "History":
        return self.model_copy(update={"entries": [*self.entries, entry]})
