"""The record of one model's compacted lists for one night.

A model's *dump* is its files of hits for one night, and a *list* is its hits for one query. Compaction checks a dump
and rewrites it as one Arrow file for each bucket (a hash partition of the queries). `CompactedLists` holds no hits. It
names those files, and says which dump they came from and how it was read. With it, a later run can reuse the lists
without reading the dump again. The other classes here are its parts. Their field names are the keys of the stored JSON.
"""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Annotated

from nightfuse.errors import DumpError, Remedy
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.store.records import Record, StoredFile, StoredSettings, stored_as

_DROPPED_ROW_NAMES = {
    "filler": ("row of padding", "rows of padding"),
    "duplicate": ("duplicate", "duplicates"),
    "bad_row": ("bad row", "bad rows"),
    "where": ("row that `where` leaves out", "rows that `where` leaves out"),
    "deleted": ("hit of a deleted document", "hits of deleted documents"),
}


class DumpSummary(Record):
    """How a dump was understood, and what became of its rows.

    For an incremental dump, `queries` and `rows_kept` also count the lists that were carried over.

    Attributes:
        formats: The formats of its files, such as "parquet".
        columns: The column that was read for each role, such as `{"doc_id": "docno"}`.
        order: What each list was sorted by: "rank", "score", or the hits' "position" in the file.
        first_rank: Whether the dump's ranks count from 0 or from 1. It is None if the scores gave the order.
        scores: "similarity" if the highest score is best, "distance" if the lowest is, or None if there are no scores.
        first_without_score: The file and the place in it of the first hit that has no usable score, if there is one.
        queries: The number of queries in the dump.
        rows_read: The number of rows in the dump, each of which was either kept or dropped.
        rows_kept: The number of hits in the compacted lists.
        dropped: The number of dropped rows for each reason: "filler", "duplicate", "bad_row", "where" or "deleted".
        file_with_null_list: The first file that has null in place of a query's list of hits, if any.
    """

    formats: list[str]
    columns: dict[str, str]
    order: str
    first_rank: int | None
    scores: str | None
    first_without_score: str | None
    queries: int
    rows_read: int
    rows_kept: int
    dropped: dict[str, int]
    file_with_null_list: str | None = None

    @property
    def has_all_scores(self) -> bool:
        """Whether every hit has a score, which is also true of a dump without hits."""
        if not self.rows_kept:
            return True
        return bool(self.scores) and not self.first_without_score

    def require_usable_for(self, fusion: Fusion) -> None:
        """Raise a DumpError if the fusion method needs scores and a hit has none."""
        if self.has_all_scores or not fusion.method_info.needs_scores:
            return
        if not self.scores:
            raise DumpError(
                f"This model has no scores, which `method: {fusion.method}` needs. Provide its scores, or use RRF, "
                "which needs only ranks."
            )
        raise DumpError(
            f"{self.first_without_score}: the score, which `method: {fusion.method}` needs, is missing, infinite or "
            "not a number. Fix the score, or set such rows aside with ",
            Remedy("max_bad_rows", "100"),
            ".",
        )

    def require_no_null_list(self) -> None:
        """Raise a DumpError if a list is null. In an incremental dump, that could mean to keep a list or to drop it."""
        if self.file_with_null_list:
            raise DumpError(
                f"{self.file_with_null_list} has null in place of a query's hits, which is ambiguous in an incremental "
                "dump. Leave the query out to keep its list, or write an empty list if it has no hits any more."
            )

    @property
    def dropped_in_words(self) -> list[str]:
        """A phrase for each reason for which rows were dropped, such as "2 duplicates"."""
        phrases = []
        for reason, count in self.dropped.items():
            singular, plural = _DROPPED_ROW_NAMES.get(reason, (reason, reason))
            if count:
                phrases.append(f"1 {singular}" if count == 1 else f"{count:,} {plural}")
        return phrases

    @property
    def row_counts_text(self) -> str:
        """The counts as one line, such as "10 rows read = 8 kept + 2 dropped (2 duplicates); 4 queries"."""
        dropped = f"{sum(self.dropped.values()):,} dropped"
        if self.dropped_in_words:
            dropped += f" ({', '.join(self.dropped_in_words)})"
        rows = "1 row" if self.rows_read == 1 else f"{self.rows_read:,} rows"
        queries = "1 query" if self.queries == 1 else f"{self.queries:,} queries"
        return f"{rows} read = {self.rows_kept:,} kept + {dropped}; {queries}"


def models_with_distances(summaries: Mapping[str, DumpSummary]) -> list[str]:
    """Return the names of the models whose lowest score is best, given each model's summary."""
    return [name for name, summary in summaries.items() if summary.scores == "distance"]


class MissingShards(Record):
    """A gap in the numbering of a dump's files, which suggests that some of them are missing.

    Attributes:
        example: One missing file, for a message.
        share: The share of the expected files that is missing.
        is_certain: Whether the names state their total, as `part-3-of-16` does. Otherwise the numbers only have gaps.
    """

    example: str
    share: float
    is_certain: bool


class DumpInputs(Record):
    """A dump's files as they were when they were listed.

    Attributes:
        path: The dump's path or URL.
        place: The dump's path relative to the store, which stays the same when a whole project is moved. It equals
            `path` if the dump or the store is in an object store, and is None in older records.
        files: The number of files.
        bytes: Their total size.
        fingerprint: A digest of each file's name, size, modification time and ctime. If it changes, the dump is read
            again.
        as_written: The same digest without the ctime, which a copy or a change of permissions alters.
        missing_shards: The gap that was found in the files' numbering, if any.
    """

    path: str
    place: str | None = None
    files: int
    bytes: int
    fingerprint: str
    as_written: str
    missing_shards: MissingShards | None = None


class StoredReadOptions(StoredSettings):
    """The read options that a dump was compacted with. `config.ranking.ReadOptions` has the details.

    Attributes:
        format: The files' format, or None if it was left to be detected.
        columns: The columns that the config named, by role.
        scores: "similarity" or "distance", or None if it was left to be detected.
        order: Whether "rank" or "score" orders a list in which they disagree, or None if the config did not say.
        first_rank: Whether ranks count from 0 or from 1, or None if it was left to be detected.
        where: The values, by column, that a row had to have in order to be read.
        float_ids: What was done with ids that look like floats: "refuse", "whole" or "keep".
        filler: The document id that pads short lists and was dropped, or None to keep every hit.
        max_bad_rows: How many invalid rows could be skipped.
        require_scores: Whether a hit without a score counted as an invalid row.
    """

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
    """One state of a dump's files, together with one way of reading them.

    Attributes:
        id: A digest of the files' fingerprint, the read options and the version of the reading code. Compacted lists
            are filed under it.
        inputs: The dump's files.
    """

    id: str
    inputs: DumpInputs


class Carried(Record):
    """How a model's lists were made from an incremental dump and from its *base*, the release of the night before.

    Attributes:
        base_night: The base's night.
        base_digest: The content digest of the model's lists in the base.
        dump_digest: The content digest of the *fresh* lists, which are those of the dump.
        questions_digest: The digest of the questions that the lists were matched with, or None if there were none.
        lists_by_night: The number of lists that come from each night's dump, oldest night first.
        fresh_hits: The number of hits in the fresh lists.
        removed_hits: The number of hits that were removed because their documents have left the corpus.
        dropped_lists: The number of lists that were not carried over because their questions have left or changed.
        origins: The name of the file that has the night of each list (`store.list_keys`).
        unknown_queries: The number of fresh lists whose query ids seem to be a mistake (`sources.unknown_queries`).
        unknown_keys: The keys of a few of those queries. Unlike an id, a key holds no text to be erased.
    """

    base_night: date
    base_digest: str
    dump_digest: str
    questions_digest: str | None
    lists_by_night: dict[date, int]
    fresh_hits: int
    removed_hits: int
    dropped_lists: int
    origins: str
    unknown_queries: int = 0
    unknown_keys: list[int] = []


class Shortened(Record):
    """What was taken out of an incremental model's full dump, because its index still had deleted documents.

    Attributes:
        dump_digest: The content digest of the lists as the dump had them.
        removed_hits: The number of hits that were removed.
    """

    dump_digest: str
    removed_hits: int


class CompactionResult(Record):
    """The files that compacting one dump produced. Their names are relative to the store.

    Attributes:
        summary: How the dump was understood, and what became of its rows.
        decoded_bytes: The memory that all lists take once they are read, from which later jobs are sized.
        buckets: The name of each bucket's file, indexed by bucket number.
        bad_rows: The name of the file that lists the rows that were set aside, or None if there were none.
        checksums: The checksum of each file, by name. It is empty if version 0.1.0 wrote the files.
        content_digest: A digest of the lists themselves, whatever files and buckets they are in. It is None if
            `checksums` is empty.
        documents: The name of the file that says which documents the corpus has (`store.list_keys`). It is None unless
            the model is incremental and the night has a corpus.
        carried: What was carried over from the night before, or None if the dump was a full one.
        shortened: What was taken out of a full dump, or None if nothing was.
    """

    summary: DumpSummary
    decoded_bytes: int
    buckets: list[str]
    bad_rows: str | None
    checksums: dict[str, str] = {}
    content_digest: Annotated[str | None, stored_as("content")] = None
    documents: str | None = None
    carried: Carried | None = None
    shortened: Shortened | None = None

    @property
    def dump_digest(self) -> str | None:
        """The content digest of the lists that the dump itself held."""
        changes = self.carried or self.shortened
        return changes.dump_digest if changes else self.content_digest

    @property
    def documents_file(self) -> StoredFile | None:
        """The file that `documents` names, if any."""
        return self.file(self.documents) if self.documents else None

    def file(self, name: str) -> StoredFile:
        """Return one of the files together with its checksum, ready to be opened."""
        return StoredFile(name, self.checksums.get(name))

    @property
    def bucket_files(self) -> list[StoredFile]:
        """The buckets' files, indexed by bucket number."""
        return [self.file(name) for name in self.buckets]

    @property
    def files(self) -> list[StoredFile]:
        """All files: those of the buckets, and any that hold bad rows, known documents or the lists' origins."""
        origins = self.carried.origins if self.carried else None
        return [self.file(name) for name in [*self.buckets, self.bad_rows, self.documents, origins] if name]


class CompactedLists(CompactionResult, DumpVersion):
    """One model's compacted lists for one night: the files of a `CompactionResult`, and the `DumpVersion` behind them.

    Attributes:
        created_at: When the dump was compacted.
        read_options: The read options that were used.
        reader_version: The value of `dumps.READER_VERSION` in the code that read the dump.
    """

    created_at: datetime
    read_options: Annotated[StoredReadOptions, stored_as("reading")]
    reader_version: int
