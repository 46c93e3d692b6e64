"""The local engine, which runs tasks on the threads of this process and needs neither Spark nor Java.

Threads are enough for most work, because Arrow and the compiled loops release the GIL. Only the reading of thousands of
tiny files is shared with helper processes (`sender_process`). A shuffle writes its packets (the messages from a task to
a numbered bucket, see `protocol.Packet`) to scratch files, so memory does not grow with the size of the input.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from queue import SimpleQueue
from tempfile import TemporaryFile
from threading import Event

import numpy as np
import pyarrow as pa

from nightfuse.internal.engine import usage
from nightfuse.internal.engine.packet_file import PacketFile, StoredPacket, group_by_bucket, read_packets
from nightfuse.internal.engine.protocol import (
    TEXTS_SCHEMA,
    WANTED_SCHEMA,
    Batches,
    GilBoundTask,
    Packet,
    ProgressCallback,
    T,
    Tasks,
    classify_job_failure,
    ignore_progress,
)
from nightfuse.internal.engine.sender_process import Sender, SenderRunner, start_sender_process
from nightfuse.internal.lists.buckets import compute_buckets

# The packets of a join are tagged with the kind of rows that they hold.
_WANTED_TAG = 0
_TEXTS_TAG = 1
# A helper process takes about 0.3 s to start, so it pays only if each process has more work than that.
_MIN_SECONDS_PER_PROCESS = 0.75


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
        """Write all the senders' packets to scratch files, and then call `receive` with each bucket's packets."""
        with TemporaryFile() as scratch, ExitStack() as helpers:
            # Each task takes a free runner from the queue. A runner sends the task to a helper, or runs it here.
            helper_count, thread_count = _divide_cores(senders, self._threads)
            runners = SimpleQueue[SenderRunner]()
            for _ in range(helper_count):
                runners.put(helpers.enter_context(start_sender_process(self._job)))
            run_here = partial(_run_sender_here, PacketFile(scratch))
            for _ in range(thread_count):
                runners.put(run_here)

            stopping = Event()
            tasks = [partial(_run_on_free_runner, runners, sender, stopping) for sender in senders]
            stored = group_by_bucket(self._run_tasks(tasks, stopping))
            return self.map([partial(receive, bucket, read_packets(stored[bucket])) for bucket in range(buckets)])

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
            joined = group_by_bucket(self.shuffle(senders, partitions, partial(_join_partition, PacketFile(scratch))))
            return self.map([partial(receive, bucket, _read_texts(joined[bucket])) for bucket in range(len(wanted))])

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


def _divide_cores(senders: Tasks[Iterable[Packet]], cores: int) -> tuple[int, int]:
    """Return how many helper processes and how many threads of this process should run the senders."""
    seconds = sum(sender.seconds for sender in senders if isinstance(sender, GilBoundTask))
    if not seconds:
        return 0, cores
    process_count = min(int(seconds / _MIN_SECONDS_PER_PROCESS), cores)
    # A second thread would lose about as much by waiting for the GIL as it gains.
    return max(process_count - 1, 0), 1


def _run_sender_here(packet_file: PacketFile, sender: Sender, stopping: Event) -> list[StoredPacket]:
    """Write a sender's packets to the file, and give up early once `stopping` is set."""
    stored_packets = []
    for packet in sender():
        if stopping.is_set():
            break
        stored_packets.append(packet_file.write(packet))
    return stored_packets


def _run_on_free_runner(free_runners: SimpleQueue[SenderRunner], sender: Sender, stopping: Event) -> list[StoredPacket]:
    run = free_runners.get()
    try:
        return [] if stopping.is_set() else run(sender, stopping)
    finally:
        free_runners.put(run)


def _send_by_key(task: Callable[[], Batches], tag: int, partitions: int) -> Iterator[Packet]:
    """Yield a task's rows as packets, addressed by a hash of the column `key`."""
    for batch in task():
        yield from _split_into_packets(batch, pa.array(compute_buckets(batch["key"], partitions)), tag)


def _join_partition(output: PacketFile, _partition: int, packets: Iterable[Packet]) -> list[StoredPacket]:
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
    stored_packets = []
    for batch in wanted.join(texts, "key", join_type="left outer", use_threads=False).to_batches():
        for packet in _split_into_packets(batch.select(TEXTS_SCHEMA.names), batch["bucket"], _TEXTS_TAG):
            stored_packets.append(output.write(packet))
    return stored_packets


def _split_into_packets(batch: pa.RecordBatch, bucket_of_row: pa.Array, tag: int) -> Iterator[Packet]:
    """Yield one packet for each distinct value in `bucket_of_row`, with the rows that have that value."""
    rows = pa.table({"bucket": bucket_of_row, "row": np.arange(len(batch))})
    groups = rows.group_by("bucket", use_threads=False).aggregate([("row", "list")])
    for bucket, row_numbers in zip(groups["bucket"], groups["row_list"], strict=True):
        yield Packet(bucket.as_py(), tag, batch.take(row_numbers.values).serialize())


def _read_texts(stored_packets: list[StoredPacket]) -> Iterator[pa.RecordBatch]:
    """Yield the rows that `_join_partition` wrote for a bucket."""
    for packet in read_packets(stored_packets):
        yield pa.ipc.read_record_batch(packet.data, TEXTS_SCHEMA)
