"""How much a dump will hold once decoded, from a look at a few of its files."""

from contextlib import closing
from dataclasses import dataclass
from math import ceil

from nightfuse.dumps import opening
from nightfuse.dumps.evidence import Evidence
from nightfuse.dumps.listing import DumpFile
from nightfuse.dumps.partial_lists import partial_lists_of
from nightfuse.errors import about
from nightfuse.lists.packed import lengths_of

_FILES_TO_SAMPLE = 4


@dataclass(frozen=True)
class Volume:
    rows: int
    decoded_bytes: int
    whole_file_bytes: int = 0
    """The most that one file needs in memory at once, for formats that cannot be streamed."""


def estimate(dump: list[DumpFile], evidence: Evidence) -> Volume:
    """Adds to `evidence`, and raises `DumpError` for what the sample shows to be wrong."""
    by_size = sorted(dump, key=lambda file: -file.size)
    by_size = [file for file in by_size if not file.is_read_with_another]
    sample = by_size[:: max(1, ceil(len(by_size) / _FILES_TO_SAMPLE))]
    rows = decoded = stored = whole = 0.0
    reading = evidence.reading
    for file in sample:
        with about(file.location), opening.source_of(file) as source:
            format = opening.format_of(source, reading)
            if format == "json" and (size := source.expected_size()) > 1 << 20:
                rows, decoded, stored = rows + size / 20, decoded + 2 * size, stored + file.size
                whole = max(whole, 5 * size)
                continue
            with closing(
                partial_lists_of(opening.rows_of(source, format, reading), file.location, 0, evidence)
            ) as partials:
                for batch in partials:
                    rows, decoded = rows + lengths_of(batch).sum(), decoded + batch.nbytes
                    if source.is_sampled():
                        break
            stored += file.size * source.done
        evidence.check_bad_rows()
    scale = sum(file.size for file in by_size) / max(stored, 1)
    return Volume(int(rows * scale), int(decoded * scale), int(whole))
