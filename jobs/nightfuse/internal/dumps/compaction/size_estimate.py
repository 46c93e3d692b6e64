"""Estimate how large a dump is once decoded, by reading the start of a few of its files.

`stages.ingest` estimates each model's dump (its files of hits for one night). The estimate decides how many buckets
(shuffle partitions) and how much memory a run needs. File sizes alone would mislead, because formats and compression
differ so much. The sample goes through the usual checks, so it also finds many broken dumps early.
"""

from contextlib import closing
from dataclasses import dataclass
from math import ceil

from nightfuse.errors import errors_about
from nightfuse.internal.dumps.compaction.partial_lists import build_partial_lists
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.dumps.formats import fetching, file_reader
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.lists.packed import count_hits_per_list

_FILES_TO_SAMPLE = 4

# A JSON document can only be parsed whole. One that is larger than this is therefore not read, and rules of thumb
# estimate it from its uncompressed size.
_MAX_SAMPLED_JSON_BYTES = 1 << 20
_JSON_BYTES_PER_HIT = 20
_DECODED_BYTES_PER_JSON_BYTE = 2
_PARSER_BYTES_PER_JSON_BYTE = 5


@dataclass(frozen=True)
class SizeEstimate:
    """The estimated size of a dump.

    Attributes:
        rows: The number of hits.
        decoded_bytes: The size of all hits in memory, in the Arrow layout of `lists.packed`.
        whole_file_bytes: The most memory that parsing one file needs, for a format that cannot be streamed.
    """

    rows: int
    decoded_bytes: int
    whole_file_bytes: int = 0


@dataclass(frozen=True)
class _FileSample:
    """The part of one file that was sampled: its size in the file, and the measures that `SizeEstimate` has."""

    stored_bytes: float
    rows: float
    decoded_bytes: float
    whole_file_bytes: float = 0


def estimate_dump_size(dump: list[DumpFile], evidence: DumpEvidence) -> SizeEstimate:
    """Sample a few files of different sizes, and scale the result up to the whole dump.

    Args:
        dump: The dump's files.
        evidence: Supplies the dump's settings, and receives what the sampled rows show.

    Raises:
        DumpError: A sampled file cannot be read, or has too many bad rows.
    """
    # A companion array, such as the scores beside a `.npy` file of ids, is read together with its main file.
    main_files = [file for file in dump if not file.is_companion_array]
    largest_first = sorted(main_files, key=lambda file: -file.size)
    stride = max(1, ceil(len(largest_first) / _FILES_TO_SAMPLE))
    sampled_files = largest_first[::stride]
    samples = []
    for file, content in zip(sampled_files, fetching.fetch_small_files(sampled_files), strict=True):
        samples.append(_sample_file(file, content, evidence))
        evidence.check_bad_rows()

    sampled_bytes = sum(sample.stored_bytes for sample in samples)
    scale = sum(file.size for file in main_files) / max(sampled_bytes, 1)
    return SizeEstimate(
        rows=int(scale * sum(sample.rows for sample in samples)),
        decoded_bytes=int(scale * sum(sample.decoded_bytes for sample in samples)),
        whole_file_bytes=int(max((sample.whole_file_bytes for sample in samples), default=0)),
    )


def _sample_file(file: DumpFile, content: bytes | None, evidence: DumpEvidence) -> _FileSample:
    with errors_about(file.location), file_reader.open_source(file, content=content) as source:
        format = file_reader.resolve_format(source, evidence.read_options)
        if format == "json":
            json_bytes = source.estimate_uncompressed_size()
            if json_bytes > _MAX_SAMPLED_JSON_BYTES:
                return _FileSample(
                    stored_bytes=file.size,
                    rows=json_bytes / _JSON_BYTES_PER_HIT,
                    decoded_bytes=json_bytes * _DECODED_BYTES_PER_JSON_BYTE,
                    whole_file_bytes=json_bytes * _PARSER_BYTES_PER_JSON_BYTE,
                )

        rows = 0
        decoded_bytes = 0
        # Only the outer generator refers to the reader, so closing it releases the reader before the file is closed.
        partial_lists = build_partial_lists(
            file_reader.read_source_rows(source, format, evidence.read_options),
            file.location,
            file_number=0,
            evidence=evidence,
        )
        with closing(partial_lists):
            for batch in partial_lists:
                rows += int(count_hits_per_list(batch).sum())
                decoded_bytes += batch.nbytes
                if source.has_read_enough_to_estimate():
                    break
        return _FileSample(file.size * source.fraction_read, rows, decoded_bytes)
