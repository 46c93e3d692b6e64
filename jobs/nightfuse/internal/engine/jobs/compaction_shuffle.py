"""What crosses compaction's shuffle: partial lists to their bucket, and each task's evidence to every bucket.

So every bucket makes the same decision about a dump, and none has to wait for a driver.
"""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from xxhash import xxh3_64_digest

from nightfuse.errors import DumpError, TransientError
from nightfuse.internal.dumps.compaction import packets
from nightfuse.internal.dumps.compaction.merge import ListMerger
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.engine import usage
from nightfuse.internal.engine.protocol import Packet

# Any other tag is the number of the dump whose partial lists a block holds.
_REPORT = -1
_CHECKSUM_BYTES = 8


class _Report(NamedTuple):
    task: int
    dump: int
    evidence: DumpEvidence
    peak: int


def pickle_aligned(value: Any) -> pa.Buffer:
    """Padded, so that blocks behind it in the same buffer stay aligned."""
    data = pickle.dumps(value)
    return pa.py_buffer(data + bytes(-len(data) % 8))


def _checksum(block: Packet) -> bytes:
    """Return a checksum of a block's data that also depends on its bucket and tag."""
    return xxh3_64_digest(block.data, seed=block.bucket << 32 | block.tag & 0xFFFFFFFF)


def add_checksum(block: Packet) -> Packet:
    """Return the block with a checksum appended to its data."""
    return block._replace(data=pa.py_buffer(b"".join([block.data, _checksum(block)])))


def verify_checksum(block: Packet) -> Packet:
    """Return the block as it was before `add_checksum`.

    Raises:
        TransientError: The block changed on its way. Decoding it could crash the process or give wrong rows.
    """
    size = max(block.data.size - _CHECKSUM_BYTES, 0)
    original = block._replace(data=block.data.slice(0, size))
    if block.data.slice(size).to_pybytes() != _checksum(original):
        raise TransientError(
            f"A shuffled block of bucket {block.bucket} is damaged. Run the job again. "
            "If this happens again, check the disks that hold the scratch files (`spark.local.dir` on Spark)."
        )
    return original


def send_partial_lists(
    task: int, dump: int, partials: Iterable[pa.RecordBatch], evidence: DumpEvidence, buckets: int
) -> Iterator[Packet]:
    """`partials` add to `evidence` as they are read. A refusal goes there too, so that no engine retries bad data."""
    try:
        for bucket, data in packets.split_into_packets(partials, buckets):
            yield add_checksum(Packet(bucket, dump, data))
    except DumpError as error:
        evidence.fatal_error = error
    yield add_checksum(Packet(0, _REPORT, pickle_aligned(_Report(task, dump, evidence, usage.peak()))))
    brief = pickle_aligned(_Report(task, dump, evidence.trim_example_rows(), 0))
    yield from (add_checksum(Packet(bucket, _REPORT, brief)) for bucket in range(1, buckets))


class ReceivedPackets:
    """One bucket's blocks. Only bucket 0 gets every bad row, and the senders' peak memory."""

    def __init__(self, blank: Sequence[DumpEvidence], blocks: Iterable[Packet]) -> None:
        self._evidence = [DumpEvidence(evidence.read_options, evidence.file_count) for evidence in blank]
        self._blocks: list[list[pa.Buffer]] = [[] for _ in blank]
        reports: list[_Report] = []
        refused: set[int] = set()
        for block in map(verify_checksum, blocks):
            if block.tag == _REPORT:
                reports.append(report := pickle.loads(block.data))
                if report.evidence.fatal_error:  # its lists are not needed, and their size may be the reason
                    refused.add(report.dump)
                    self._blocks[report.dump].clear()
            elif block.tag not in refused:
                self._blocks[block.tag].append(block.data)
        for report in sorted(reports, key=lambda report: report.task):
            self._evidence[report.dump].merge_from(report.evidence)
        self.senders_peak = max((report.peak for report in reports), default=0)

    def pop_merge(self, dump: int) -> ListMerger:
        blocks, self._blocks[dump] = self._blocks[dump], []
        return ListMerger(self._evidence[dump], [packets.decode_packet(block) for block in blocks])
