"""The store's blocks, past and present.

A *block* is an order to leave a document out of every ranking, as for a takedown request. Each version of the block
list is an immutable file that a commit to the Delta table names (see `store.commits`). A commit's id is its time in
nanoseconds. A lifted block stays in the list, so the list can tell what was blocked as of any earlier commit, and
only its newest version has to be kept.
"""

from datetime import UTC, datetime
from functools import cached_property, lru_cache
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


class BlockList(Record):
    """Every block that was ever made in a store.

    Attributes:
        commit_id: The id of the commit that made this version of the list, or 0 if nothing was ever blocked.
        entries: The blocks, oldest first.
    """

    commit_id: Annotated[int, stored_as("marker")] = 0
    entries: list[BlockEntry] = []

    @classmethod
    @lru_cache(maxsize=1)
    def from_json(cls, content: bytes, location: str) -> "BlockList":
        """Check and parse the list's file. A long list is slow to parse, and a command reads it many times."""
        return super().from_json(content, location)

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
        return self._select(document, made_by=commit_id, not_lifted_by=commit_id, only_lifted=False)

    def filter_for(self, release: "Draft | None") -> BlockFilter:
        """Return what is blocked now in a release. Pass None for rows whose release is unknown."""
        return self.build_filter(release.fusion.document if release else None)

    def filter_at_fusion(self, release: "Draft") -> BlockFilter:
        """Return what a release's fusion has left out. Fusing it again without these gives the same rows."""
        return self._select_at_fusion(release, only_lifted=False)

    def lifted_since_fusion(self, release: "Draft") -> BlockFilter:
        """Return the blocks that a release's fusion has applied, and that are no longer in force."""
        return self._select_at_fusion(release, only_lifted=True)

    def lifted_since(self, commit_id: int, document: str | None) -> BlockFilter:
        """Return the blocks that were in force as of this commit, and have been lifted since."""
        return self._select(document, made_by=commit_id, not_lifted_by=commit_id, only_lifted=True)

    def find_block(self, doc_id: str, release: "Draft") -> BlockEntry | None:
        """Return the oldest block in force that covers this id in a release, or None if there is none."""
        for block in self.active:
            if doc_id in _build_filter([block], release.fusion.document):
                return block
        return None

    def _select_at_fusion(self, release: "Draft", only_lifted: bool) -> BlockFilter:
        made_by = release.fusion_block_commit_id
        not_lifted_by = max(made_by, release.fusion_unblock_commit_id)
        return self._select(release.fusion.document, made_by, not_lifted_by, only_lifted)

    def _select(self, document: str | None, made_by: int, not_lifted_by: int, only_lifted: bool) -> BlockFilter:
        """Return the filter of the blocks that were made by one commit, and not yet lifted by another."""
        key = (document, made_by, not_lifted_by, only_lifted)
        if key not in self._filters:
            made = [block for block in self.entries if block.block_commit_id <= made_by]
            blocks = [block for block in made if block.unblock_commit_id and block.unblock_commit_id > not_lifted_by]
            if not only_lifted:
                blocks += [block for block in made if not block.unblock_commit_id]
            self._filters[key] = _build_filter(blocks, document)
        return self._filters[key]

    @cached_property
    def _filters(self) -> dict[tuple[str | None, int, int, bool], BlockFilter]:
        """The filters that have been built, since every night of the table asks for the same few."""
        return {}


def _build_filter(blocks: list[BlockEntry], document: str | None) -> BlockFilter:
    return BlockFilter(
        ids=frozenset(block.doc_id for block in blocks if not block.is_prefix),
        prefixes=frozenset(block.doc_id for block in blocks if block.is_prefix),
        patterns=frozenset(pattern for block in blocks for pattern in (block.document, document) if pattern),
    )
