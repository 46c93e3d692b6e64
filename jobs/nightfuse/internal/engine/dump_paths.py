"""Listing and sizing a dump (a model's files of hits) that is given by its path, and belongs to no night.

`scratch_store` and `spark.paths` both read such dumps. They use this module so that they refuse the same ones, in the
same words. A nightly run waits for its dumps instead, in the stages `wait` and `ingest`.
"""

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.compaction.size_estimate import estimate_dump_size
from nightfuse.internal.dumps.discovery.listing import DumpFile, DumpListing, list_dump
from nightfuse.internal.dumps.validation.evidence import DumpEvidence

NO_HITS_MESSAGE = "The dump holds no hits. Leave it out, or have it written again."
CHANGED_MESSAGE = "{path} changed while it was read. Try again when its producer has finished."

# A plain text dump below this size is not worth sampling, so its size on disk serves as its size in memory.
_SMALL_DUMP_BYTES = 4 << 20
_PLAIN_TEXT_SUFFIXES = (".trec", ".res", ".run", ".txt", ".tsv", ".csv", ".jsonl")
# A file up to this size is too small to matter for the estimate, even if it is compressed.
_TINY_FILE_BYTES = 4096


def list_complete_dump(path: str, read_options: ReadOptions, needs_files: bool = True) -> DumpListing:
    """List a dump's files, or raise a `DumpError` if the dump is missing or unfinished."""
    listing = list_dump(path, read_options.where)
    if listing.unfinished_files:
        raise DumpError(f"{path} is still being written: it holds {listing.unfinished_files[0]}.")
    if needs_files and not listing.files:
        raise DumpError(f"There is no dump at {path}.")
    return listing


def estimate_decoded_bytes(files: list[DumpFile], read_options: ReadOptions) -> int:
    """Return about how large a dump's lists are in memory."""
    stored_bytes = sum(file.size for file in files)
    if stored_bytes < _SMALL_DUMP_BYTES and not any(_may_be_compressed(file) for file in files):
        return stored_bytes
    return estimate_dump_size(files, DumpEvidence(read_options)).decoded_bytes


def _may_be_compressed(file: DumpFile) -> bool:
    return file.size > _TINY_FILE_BYTES and not file.name.lower().endswith(_PLAIN_TEXT_SUFFIXES)
