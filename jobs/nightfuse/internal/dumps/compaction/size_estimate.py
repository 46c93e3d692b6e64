"""How much a dump will hold once decoded, from a look at a few of its files."""

from contextlib import closing
from dataclasses import dataclass
from math import ceil

from nightfuse.errors import errors_about
from nightfuse.internal.dumps.compaction.partial_lists import build_partial_lists
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.dumps.formats import file_reader
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.lists.packed import count_hits_per_list

_FILES_TO_SAMPLE = 4


@dataclass(frozen=True)
class SizeEstimate:
    rows: int
    decoded_bytes: int
    whole_file_bytes: int = 0
    """The most that one file needs in memory at once, for formats that cannot be streamed."""


def estimate_dump_size(dump: list[DumpFile], evidence: DumpEvidence) -> SizeEstimate:
    """Adds to `evidence`, and raises `DumpError` for what the sample shows to be wrong."""
    by_size = sorted(dump, key=lambda file: -file.size)
    by_size = [file for file in by_size if not file.is_companion_array]
    sample = by_size[:: max(1, ceil(len(by_size) / _FILES_TO_SAMPLE))]
    rows = decoded = stored = whole = 0.0
    read_options = evidence.read_options
    for file in sample:
        with errors_about(file.location), file_reader.open_source(file) as source:
            format = file_reader.resolve_format(source, read_options)
            if format == "json" and (size := source.estimate_uncompressed_size()) > 1 << 20:
                rows, decoded, stored = rows + size / 20, decoded + 2 * size, stored + file.size
                whole = max(whole, 5 * size)
                continue
            with closing(
                build_partial_lists(
                    file_reader.read_source_rows(source, format, read_options), file.location, 0, evidence
                )
            ) as partials:
                for batch in partials:
                    rows, decoded = rows + count_hits_per_list(batch).sum(), decoded + batch.nbytes
                    if source.has_read_enough_to_estimate():
                        break
            stored += file.size * source.fraction_read
        evidence.check_bad_rows()
    scale = sum(file.size for file in by_size) / max(stored, 1)
    return SizeEstimate(int(rows * scale), int(decoded * scale), int(whole))
