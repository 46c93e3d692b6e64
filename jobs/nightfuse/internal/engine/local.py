"""The local engine, which runs tasks on the threads of this process and needs neither Spark nor Java.

Threads are enough, because Arrow and the compiled loops release the GIL. A shuffle writes its packets (the messages
from a task to a numbered bucket, see `protocol.Packet`) to a scratch file, so memory does not grow with the size of the
input.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from tempfile import TemporaryFile, gettempdir
from threading import Event, Lock
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from nightfuse.errors import TransientError
from nightfuse.internal.engine import usage
from nightfuse.internal.engine.protocol import (
    TEXTS_SCHEMA,
    WANTED_SCHEMA,
    Batches,
    Packet,
    ProgressCallback,
    T,
    Tasks,
    classify_job_failure,
    ignore_progress,
)
from nightfuse.internal.lists.buckets import compute_buckets

# The packets of a join are tagged with the kind of rows that they hold.
_WANTED_TAG = 0
_TEXTS_TAG = 1


class LocalEngine:
    """An implementation of `protocol.Engine` that uses a pool of threads.

    Args:
        threads: How many tasks run concurrently.
        job: The job's name, for error messages.
        progress: Is called with the numbers of finished tasks and of all tasks, as the results come in.

    Example:
        >>> LocalEngine(threads=2, job="example").map([lambda: 1 + 1, lambda: 2 + 2])
        [2, 4]
    """

    def __init__(self, threads: int, job: str, progress: ProgressCallback = ignore_progress) -> None:
        self._threads = threads
        self._job = job
        self._progress = progress
        usage.reset_peak_memory()

    def count_task_slots(self) -> int:
        """Return the number of threads."""
        return self._threads

    def map(self, tasks: Tasks[T]) -> list[T]:
        """Run the tasks and return their results in the order of `tasks`."""
        return self._run_tasks(tasks, Event())

    def shuffle(
        self, senders: Tasks[Iterable[Packet]], buckets: int, receive: Callable[[int, Iterable[Packet]], T]
    ) -> list[T]:
        """Write all the senders' packets to a scratch file, and then call `receive` with each bucket's packets."""
        with TemporaryFile() as scratch:
            packet_file = _PacketFile(scratch)
            stopping = Event()
            self._run_tasks([partial(_run_sender, sender, packet_file, stopping) for sender in senders], stopping)
            return self.map([partial(receive, bucket, packet_file.read(bucket)) for bucket in range(buckets)])

    def join(self, wanted: Tasks[Batches], texts: Tasks[Batches], receive: Callable[[int, Batches], T]) -> list[T]:
        """Call `receive` with the texts that each bucket wants.

        Both sides are first shuffled into partitions by a hash of the key, so that no thread has to hold all the texts.
        Each partition is then joined, and its rows wait in a second scratch file for the buckets that asked for them.
        """
        # `compute_buckets` needs a power of two.
        partitions = 1 << max(len(wanted), len(texts)).bit_length()
        senders = [partial(_send_by_key, task, _WANTED_TAG, partitions) for task in wanted]
        senders += [partial(_send_by_key, task, _TEXTS_TAG, partitions) for task in texts]
        with TemporaryFile() as scratch:
            joined = _PacketFile(scratch)
            self.shuffle(senders, partitions, partial(_join_partition, joined))
            return self.map([partial(receive, bucket, _read_texts(joined, bucket)) for bucket in range(len(wanted))])

    def _run_tasks(self, tasks: Tasks[T], stopping: Event) -> list[T]:
        """Run tasks on the threads, and return their results in the order of `tasks`.

        Args:
            tasks: The functions to call.
            stopping: An event for this call alone. It is set after a failure, so that running tasks can end early.
        """
        results: list[T] = []
        with ThreadPoolExecutor(self._threads) as pool:
            try:
                for result in pool.map(lambda task: task(), tasks):
                    results.append(result)
                    self._progress(len(results), len(tasks))
            except (MemoryError, pa.ArrowException) as error:
                raise classify_job_failure(self._job, f"{type(error).__name__}: {error}") from error
            finally:
                # The pool waits for its running tasks. Without the event, Ctrl-C would wait for whole files to be read.
                if len(results) < len(tasks):
                    stopping.set()
        return results


class _PacketEntry(NamedTuple):
    """Where a packet's data is in a scratch file, and what is needed to check and rebuild the packet."""

    tag: int
    offset: int
    size: int
    checksum: int


class _PacketFile:
    """A scratch file of packets, with an index by bucket in memory. Several threads may use it concurrently."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lock = Lock()
        self._entries_by_bucket: dict[int, list[_PacketEntry]] = defaultdict(list)

    def write(self, packet: Packet) -> None:
        """Append a packet to the file."""
        checksum = xxh3_64_intdigest(packet.data)
        with self._lock:
            entry = _PacketEntry(packet.tag, self._file.tell(), packet.data.size, checksum)
            self._entries_by_bucket[packet.bucket].append(entry)
            self._file.write(packet.data)
            # `read` uses the file descriptor, so it would not see data that is still in Python's buffer.
            self._file.flush()

    def read(self, bucket: int) -> Iterator[Packet]:
        """Yield a bucket's packets, reading each one only when it is asked for.

        Raises:
            TransientError: A packet changed on the disk. Decoding it could crash the process or give wrong rows.
        """
        for entry in self._entries_by_bucket[bucket]:
            data = os.pread(self._file.fileno(), entry.size, entry.offset)
            if xxh3_64_intdigest(data) != entry.checksum:
                raise TransientError(
                    f"A scratch file in {gettempdir()} is damaged. Run the job again. "
                    "If this happens again, check that disk or set TMPDIR to a folder on another one."
                )
            yield Packet(bucket, entry.tag, pa.py_buffer(data))


def _run_sender(sender: Callable[[], Iterable[Packet]], packet_file: _PacketFile, stopping: Event) -> None:
    """Write a sender's packets to the file, and give up early once `stopping` is set."""
    for packet in sender():
        if stopping.is_set():
            return
        packet_file.write(packet)


def _send_by_key(task: Callable[[], Batches], tag: int, partitions: int) -> Iterator[Packet]:
    """Yield a task's rows as packets, addressed by a hash of the column `key`."""
    for batch in task():
        yield from _split_into_packets(batch, pa.array(compute_buckets(batch["key"], partitions)), tag)


def _join_partition(output: _PacketFile, _partition: int, packets: Iterable[Packet]) -> None:
    """Join one partition's keys with its texts, and write the rows to `output` for the buckets that want them."""
    wanted_batches = []
    text_batches = []
    for packet in packets:
        if packet.tag == _WANTED_TAG:
            wanted_batches.append(pa.ipc.read_record_batch(packet.data, WANTED_SCHEMA))
        else:
            text_batches.append(pa.ipc.read_record_batch(packet.data, TEXTS_SCHEMA))
    wanted = pa.Table.from_batches(wanted_batches, WANTED_SCHEMA)
    texts = pa.Table.from_batches(text_batches, TEXTS_SCHEMA)
    for batch in wanted.join(texts, "key", join_type="left outer", use_threads=False).to_batches():
        for packet in _split_into_packets(batch.select(TEXTS_SCHEMA.names), batch["bucket"], _TEXTS_TAG):
            output.write(packet)


def _split_into_packets(batch: pa.RecordBatch, bucket_of_row: pa.Array, tag: int) -> Iterator[Packet]:
    """Yield one packet for each distinct value in `bucket_of_row`, with the rows that have that value."""
    rows = pa.table({"bucket": bucket_of_row, "row": np.arange(len(batch))})
    groups = rows.group_by("bucket", use_threads=False).aggregate([("row", "list")])
    for bucket, row_numbers in zip(groups["bucket"], groups["row_list"], strict=True):
        yield Packet(bucket.as_py(), tag, batch.take(row_numbers.values).serialize())


def _read_texts(joined: _PacketFile, bucket: int) -> Iterator[pa.RecordBatch]:
    """Yield the rows that `_join_partition` wrote for a bucket."""
    for packet in joined.read(bucket):
        yield pa.ipc.read_record_batch(packet.data, TEXTS_SCHEMA)
