"""The dumps that `nightfuse.spark.fuse` is given by path, and the checks that only such dumps need.

A dump is a model's files of hits. The driver lists and samples it. The executors then read it with the reading tasks of
`jobs.compaction`, and `spark.dataframes` merges and fuses what they send to each bucket (a group of queries).

`nightfuse fuse` makes its last checks after its job has ended. A lazy DataFrame has no such moment, so here the buckets
make them, which start only once every file has been read.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
from xxhash import xxh3_128_digest

from nightfuse.errors import DumpError, Remedy, TransientError, errors_about
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.compaction.merge import ListMerger
from nightfuse.internal.dumps.discovery.listing import DumpFile, list_dump
from nightfuse.internal.engine import dump_paths
from nightfuse.internal.engine.jobs import compaction


@dataclass(frozen=True)
class ListingDigest:
    """What a bucket knows of a dump's files. The list itself may be too long to send to every bucket.

    Attributes:
        path: The dump's path.
        digest: A hash of the names, sizes and times that the driver listed.
    """

    path: str
    digest: bytes

    def require_unchanged(self, files: list[DumpFile]) -> None:
        """Raise a `TransientError` unless these are the files that the driver listed."""
        if _hash_listing(files) != self.digest:
            raise TransientError(dump_paths.CHANGED_MESSAGE.format(path=self.path))


@dataclass(frozen=True)
class ListedDump(compaction.DumpToRead):
    """A dump that the driver has listed and sampled.

    Attributes:
        listing: The digest of `files`.
        decoded_bytes: About how large the dump's lists are in memory.
    """

    listing: ListingDigest
    decoded_bytes: int


def list_dumps(
    paths: Mapping[str, str], read_options: Mapping[str, ReadOptions], format_remedy: Callable[[str, Remedy], str]
) -> dict[str, ListedDump]:
    """List and sample each model's dump, given its absolute path.

    Raises:
        DumpError: Some dumps are missing or unfinished, or their samples are invalid. The message names each of them.
    """
    dumps = {}
    problems = []
    for model, path in paths.items():
        try:
            with errors_about(model, format_remedy):
                files = dump_paths.list_complete_dump(path, read_options[model]).files
                decoded_bytes = dump_paths.estimate_decoded_bytes(files, read_options[model])
        except DumpError as error:
            problems.append(str(error))
        else:
            listing = ListingDigest(path, _hash_listing(files))
            dumps[model] = ListedDump(files, read_options[model], listing, decoded_bytes)
    if problems:
        raise DumpError("\n".join(problems))
    return dumps


@dataclass(kw_only=True)
class DumpMerger(ListMerger):
    """A merger of one bucket's hits from a dump, which also refuses a dump that is empty or has changed.

    Attributes:
        listing: The dump's files as the driver saw them.
        bucket: The bucket's number.
    """

    listing: ListingDigest
    bucket: int

    def merge_lists(self) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
        """Do what `ListMerger.merge_lists` does, and then make the checks."""
        try:
            yield from super().merge_lists()
            self._require_hits()
        except DumpError as error:
            files = self._list_again()
            if not files:  # The error already says so if the dump is gone, or if the executors cannot see it.
                raise
            # A file that is being written looks invalid, so a change is the better explanation.
            self.listing.require_unchanged(files)
            raise compaction.add_file_names(error, files) from None
        # One bucket is enough to fail the job, and listing a large dump is slow.
        if self.bucket == 0:
            self.listing.require_unchanged(self._list_again())

    def _require_hits(self) -> None:
        bad_row_count, _ = self.evidence.collect_bad_rows()
        if self.evidence.rows_read == self.evidence.filler_count + bad_row_count:
            raise DumpError(dump_paths.NO_HITS_MESSAGE)

    def _list_again(self) -> list[DumpFile]:
        return list_dump(self.listing.path, self.evidence.read_options.where).files


def _hash_listing(files: list[DumpFile]) -> bytes:
    return xxh3_128_digest(repr(files).encode())
