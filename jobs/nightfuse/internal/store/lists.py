"""The record of one model's compacted lists for one night. It names an Arrow file for each bucket."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated

from nightfuse.errors import DumpError, Remedy
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.store.records import Record, StoredFile, StoredSettings, stored_as


class DumpSummary(Record):
    formats: list[str]
    columns: dict[str, str]
    order: str
    """By `rank`, `position` or `score`."""
    first_rank: int | None
    scores: str | None
    """`similarity` or `distance`."""
    first_without_score: str | None
    queries: int
    rows_read: int
    rows_kept: int
    dropped: dict[str, int]

    @property
    def has_all_scores(self) -> bool:
        return not self.rows_kept or bool(self.scores and not self.first_without_score)

    def require_usable_for(self, fusion: Fusion) -> None:
        if self.has_all_scores or not fusion.method_info.needs_scores:
            return
        if not self.scores:
            raise DumpError(
                f"It has no scores, which `method: {fusion.method}` needs. Use RRF, which needs only ranks."
            )
        raise DumpError(
            f"{self.first_without_score}: the score, which `method: {fusion.method}` needs, is missing, infinite or "
            "not a number. Mend it, or set such rows aside with ",
            Remedy("max_bad_rows", "100"),
            ".",
        )

    @property
    def row_counts_text(self) -> str:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items() if count)
        dropped = f"{sum(self.dropped.values()):,} dropped" + (f" ({reasons})" if reasons else "")
        return f"{self.rows_read:,} rows read = {self.rows_kept:,} kept + {dropped}; {self.queries:,} queries"


def models_with_distances(summaries: Mapping[str, DumpSummary]) -> list[str]:
    return [name for name, summary in summaries.items() if summary.scores == "distance"]


class MissingShards(Record):
    """What the files' names say is missing."""

    example: str
    share: float
    is_certain: bool
    """The names state their total, as `part-3-of-16` does. Otherwise their numbers only have gaps."""


class DumpInputs(Record):
    path: str
    place: str | None = None
    """The path from the store, which stays the same when a whole project is moved."""
    files: int
    bytes: int
    fingerprint: str
    """Of each file's name, size and times."""
    as_written: str
    """The same without the time of the last change of status."""
    missing_shards: MissingShards | None = None


class StoredReadOptions(StoredSettings):
    format: str | None
    columns: dict[str, str]
    scores: str | None
    order: str | None
    first_rank: int | None = None
    where: dict[str, str] = {}
    float_ids: str = "refuse"
    filler: str | None
    max_bad_rows: int
    require_scores: bool


class DumpVersion(Record):
    """A dump's files as they were listed, and how they are to be read."""

    id: str
    inputs: DumpInputs


class CompactionResult(Record):
    summary: DumpSummary
    decoded_bytes: int
    buckets: list[str]
    """Each bucket's file."""
    bad_rows: str | None
    checksums: dict[str, str] = {}
    content: str | None = None
    """A digest of the lists themselves, whatever their files and buckets. It is None if `checksums` is empty."""

    def file(self, name: str) -> StoredFile:
        return StoredFile(name, self.checksums.get(name))

    @property
    def bucket_files(self) -> list[StoredFile]:
        return [self.file(name) for name in self.buckets]

    @property
    def files(self) -> list[StoredFile]:
        return [self.file(name) for name in filter(None, [*self.buckets, self.bad_rows])]


class CompactedLists(CompactionResult, DumpVersion):
    created_at: datetime
    read_options: Annotated[StoredReadOptions, stored_as("reading")]
    reader_version: int
