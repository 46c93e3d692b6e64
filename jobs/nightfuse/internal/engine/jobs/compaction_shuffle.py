"""The packets that compaction's reading tasks send to the buckets, and how a bucket takes them in.

`jobs.compaction` and `spark.dataframes` use this shuffle to regroup a dump (a model's hits) into buckets, which are
groups of queries. A packet, `protocol.Packet`, is one tagged message from a task to a bucket.

There are two kinds of packet:

- Partial lists go to the bucket of their queries. A partial list is the part of a query's hits that one task has read.
- A report goes from every reading task to every bucket. It has the task's evidence: what its rows show about the dump,
  such as the lowest rank and the bad rows.

Some rules need the whole dump, such as whether its ranks count from 0 or from 1. Since every bucket gets the evidence
of all tasks, all buckets make the same decisions without waiting for the driver.
"""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from nightfuse.errors import DumpError
from nightfuse.internal.dumps.compaction.merge import ListMerger
from nightfuse.internal.dumps.compaction.packets import decode_packet, split_into_packets
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.engine import usage
from nightfuse.internal.engine.protocol import Packet, pickle_aligned

# A packet of partial lists is tagged with its dump's number, so a report needs a negative tag.
_REPORT_TAG = -1


class _Report(NamedTuple):
    """What one reading task tells the buckets when it has finished."""

    task_number: int
    dump_number: int
    evidence: DumpEvidence
    peak_mib: int


def send_partial_lists(
    task_number: int, dump_number: int, partial_lists: Iterable[pa.RecordBatch], evidence: DumpEvidence, buckets: int
) -> Iterator[Packet]:
    """Yield the packets of one reading task: first its partial lists, and then a report for every bucket.

    Args:
        task_number: The task's position among the reading tasks.
        dump_number: The dump's position among the job's dumps.
        partial_lists: The hits that the task reads, grouped by query. Iterating over them fills `evidence`.
        evidence: What the task finds out about the dump.
        buckets: The number of buckets.
    """
    try:
        for bucket, data in split_into_packets(partial_lists, buckets):
            yield Packet(bucket, dump_number, data)
    except DumpError as error:
        # The error travels in the report. If it were raised here, Spark would retry a task that can never succeed.
        evidence.fatal_error = error

    # Only bucket 0 returns the bad rows and the peak memory to the driver, so the others get a smaller report.
    full_report = _Report(task_number, dump_number, evidence, usage.read_peak_memory_mib())
    yield Packet(0, _REPORT_TAG, pickle_aligned(full_report))
    short_report = pickle_aligned(_Report(task_number, dump_number, evidence.trim_example_rows(), peak_mib=0))
    for bucket in range(1, buckets):
        yield Packet(bucket, _REPORT_TAG, short_report)


class ReceivedPackets:
    """The packets of one bucket, sorted by dump, with each dump's evidence combined from all reading tasks.

    Args:
        empty_evidence: For each dump, an evidence that has only its read options and number of files. It is not
            changed, so several buckets can share it.
        packets: Everything that `send_partial_lists` sent to this bucket.

    Attributes:
        senders_peak_mib: The highest peak memory of any reading task. It is 0 except in bucket 0.
    """

    def __init__(self, empty_evidence: Sequence[DumpEvidence], packets: Iterable[Packet]) -> None:
        self._evidence_by_dump = [DumpEvidence(empty.read_options, empty.file_count) for empty in empty_evidence]
        self._payloads_by_dump: list[list[pa.Buffer]] = [[] for _ in empty_evidence]
        reports: list[_Report] = []
        refused_dumps: set[int] = set()
        for packet in packets:
            if packet.tag == _REPORT_TAG:
                report = pickle.loads(packet.data)
                reports.append(report)
                if report.evidence.fatal_error:
                    # A refused dump's lists are not needed, and their size may be the very reason for the refusal.
                    refused_dumps.add(report.dump_number)
                    self._payloads_by_dump[report.dump_number].clear()
            elif packet.tag not in refused_dumps:
                self._payloads_by_dump[packet.tag].append(packet.data)

        # Packets arrive in any order. Sorting makes every bucket, and every run, report the same first error.
        for report in sorted(reports, key=lambda report: report.task_number):
            self._evidence_by_dump[report.dump_number].merge_from(report.evidence)
        self.senders_peak_mib = max((report.peak_mib for report in reports), default=0)

    def pop_merger(self, dump_number: int) -> ListMerger:
        """Return a merger of one dump's partial lists, and let go of them so that they are freed once merged."""
        payloads = self._payloads_by_dump[dump_number]
        self._payloads_by_dump[dump_number] = []
        return ListMerger(self._evidence_by_dump[dump_number], [decode_packet(payload) for payload in payloads])
