"""The store's blocks, past and present. Like a night's history, they are an immutable file that a commit names."""

from datetime import UTC, datetime

from nightfuse.internal.store.records import Record
from nightfuse.internal.takedowns.block_filter import BlockFilter


class BlockEntry(Record):
    doc_id: str
    is_prefix: bool
    reason: str | None
    document: str | None
    """`fusion.document` at the time, so that the block also finds chunks in nights that were fused without it."""
    since: int
    until: int | None = None
    """The markers of the commits that made it and lifted it."""

    @property
    def blocked_at(self) -> datetime:
        return datetime.fromtimestamp(self.since // 10**9, UTC)


class BlockList(Record):
    marker: int = 0
    entries: list[BlockEntry] = []

    @property
    def active(self) -> list[BlockEntry]:
        return [block for block in self.entries if block.until is None]

    def build_filter(self, document: str | None, at: int | None = None) -> BlockFilter:
        """For a release with this `fusion.document`: now, or as of an earlier marker."""
        at = self.marker if at is None else at
        return build_filter([block for block in self.entries if block.since <= at < (block.until or at + 1)], document)

    def has_unblocked_since(self, marker: int) -> bool:
        """Whether a block that held at this marker no longer does."""
        return any(block.since <= marker < (block.until or 0) for block in self.entries)


def build_filter(blocks: list[BlockEntry], document: str | None) -> BlockFilter:
    patterns = {pattern for block in blocks for pattern in (block.document, document) if pattern}
    ids, prefixes = ({block.doc_id for block in blocks if block.is_prefix == kind} for kind in (False, True))
    return BlockFilter(frozenset(ids), frozenset(prefixes), frozenset(patterns))
