"""The store's blocks, past and present.

A *block* is an order to leave a document out of every ranking, as for a takedown request. Each version of the block
list is an immutable file that a commit to the Delta table names (see `store.commits`). A commit's id is its time in
nanoseconds. A lifted block stays in the list, so the list can tell what was blocked as of any earlier commit.
"""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

from nightfuse.internal.store.records import Record, stored_as
from nightfuse.internal.takedowns.block_filter import BlockFilter

if TYPE_CHECKING:
    from nightfuse.internal.store.manifest import Draft


class BlockEntry(Record):
    """One block, which may have been lifted since.

    Attributes:
        doc_id: The blocked id or prefix.
        is_prefix: Whether the block covers every id that starts with `doc_id`.
        reason: The note that was given with the block.
        document: The setting `fusion.document` at the time, which is a regular expression that finds a document's id in
            a chunk's id. With it, the block also finds chunks in nights that were fused without that setting.
        block_commit_id: The id of the commit that made the block.
        unblock_commit_id: The id of the commit that lifted it, or None while it is in force.
    """

    doc_id: str
    is_prefix: bool
    reason: str | None
    document: str | None
    block_commit_id: Annotated[int, stored_as("since")]
    unblock_commit_id: Annotated[int | None, stored_as("until")] = None

    @property
    def blocked_at(self) -> datetime:
        """When the block was made, to the second."""
        return datetime.fromtimestamp(self.block_commit_id // 10**9, UTC)

    def was_in_force_at(self, commit_id: int) -> bool:
        """Return whether the block had been made, and not yet lifted, as of this commit."""
        return self.block_commit_id <= commit_id and (not self.unblock_commit_id or commit_id < self.unblock_commit_id)


class BlockList(Record):
    """Every block that was ever made in a store.

    Attributes:
        commit_id: The id of the commit that made this version of the list, or 0 if nothing was ever blocked.
        entries: The blocks, oldest first.
    """

    commit_id: Annotated[int, stored_as("marker")] = 0
    entries: list[BlockEntry] = []

    @property
    def active(self) -> list[BlockEntry]:
        """The blocks that are in force."""
        return [block for block in self.entries if block.unblock_commit_id is None]

    def build_filter(self, document: str | None, at: int | None = None) -> BlockFilter:
        """Return the filter for lists that are fused with a certain `fusion.document`.

        Args:
            document: The setting `fusion.document`.
            at: The id of an earlier commit, to get what was blocked then. The default is what is blocked now.
        """
        commit_id = self.commit_id if at is None else at
        return _build_filter([block for block in self.entries if block.was_in_force_at(commit_id)], document)

    def filter_for(self, release: "Draft | None") -> BlockFilter:
        """Return what is blocked now in a release. Pass None for rows whose release is unknown."""
        return self.build_filter(release.fusion.document if release else None)

    def filter_at_fusion(self, release: "Draft") -> BlockFilter:
        """Return what was blocked when a release was fused. Fusing it again without these gives the same rows."""
        return self.build_filter(release.fusion.document, release.fusion_block_commit_id)

    def find_block(self, doc_id: str, release: "Draft") -> BlockEntry | None:
        """Return the oldest block in force that covers this id in a release, or None if there is none."""
        for block in self.active:
            if doc_id in _build_filter([block], release.fusion.document):
                return block
        return None

    def has_unblocked_since(self, commit_id: int) -> bool:
        """Return whether a block that was in force as of this commit has been lifted since."""
        return any(block.unblock_commit_id and block.was_in_force_at(commit_id) for block in self.entries)


def _build_filter(blocks: list[BlockEntry], document: str | None) -> BlockFilter:
    return BlockFilter(
        ids=frozenset(block.doc_id for block in blocks if not block.is_prefix),
        prefixes=frozenset(block.doc_id for block in blocks if block.is_prefix),
        patterns=frozenset(pattern for block in blocks for pattern in (block.document, document) if pattern),
    )
