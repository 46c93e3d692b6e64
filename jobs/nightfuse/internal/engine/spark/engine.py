"""The Spark engine, which runs a job's tasks on Spark's executors.

It implements `protocol.Engine`, which also explains tasks, packets and buckets. Bucket n is always Spark's partition n,
and `spark.packets` explains the `route` column that makes it so.

The engine pickles the tasks into a DataFrame with one partition for each task, and runs them with `mapInArrow`. Results
come back as pickled rows. It uses only public DataFrame calls, so it also works with Spark Connect.

`SparkEngine` runs on the driver, and the functions below it run on the executors.
"""

import pickle
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from nightfuse.errors import NightfuseError
from nightfuse.internal import connections
from nightfuse.internal.engine.protocol import Batches, Packet, T, Tasks, classify_job_failure
from nightfuse.internal.engine.spark.packets import (
    PACKET_SCHEMA,
    add_checksum,
    batches_to_packets,
    compute_routes,
    packets_to_batches,
    verify_checksum,
)
from nightfuse.internal.engine.spark.tasks import (
    count_task_slots,
    distribute_tasks,
    is_connect_session,
    is_spark_3,
    run_producing_tasks,
)
from nightfuse.internal.engine.spark.workers import map_in_arrow, prepare_worker_for_task

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# Texts of 16 kB each fill the 4 MiB that a batch has on Spark 4.
_TEXTS_PER_BATCH = 256


class SparkEngine:
    """An implementation of `protocol.Engine` that uses a Spark session.

    Args:
        spark: A classic session or a Spark Connect session.
        job: The job's name, for error messages and Spark's UI.
        handover: The Airflow Connections that the tasks may use.
    """

    def __init__(self, spark: "SparkSession", job: str, handover: connections.Handover | None = None) -> None:
        self._handover = handover
        self._spark = spark
        self._job = job
        # Without a description, Spark's UI cannot tell the jobs apart. `setJobDescription` does not work with Connect,
        # but Spark passes a session's settings on to its jobs.
        spark.conf.set("spark.job.description", f"nightfuse {job}")

    def count_task_slots(self) -> int:
        """Return how many tasks the session can run concurrently."""
        return count_task_slots(self._spark)

    def map(self, tasks: Tasks[T]) -> list[T]:
        """Run each task as one Spark task, and return the results in the order of `tasks`."""
        return self._process_partitions(distribute_tasks(self._spark, tasks), len(tasks), _run_single_task)

    def shuffle(
        self, senders: Tasks[Iterable[Packet]], buckets: int, receive: Callable[[int, Iterable[Packet]], T]
    ) -> list[T]:
        """Shuffle the senders' packets, and call `receive` with each bucket's packets.

        In local mode, the packets' data is written to scratch files and only its location is shuffled. All tasks see
        the same disk there, so passing the data through the JVM would only copy it.
        """
        self._limit_batches_on_spark_3(rows=1)  # Each row is a whole packet.
        with self._open_scratch_folder() as scratch_folder:
            packets = self._map_in_arrow(
                distribute_tasks(self._spark, senders), partial(_send, scratch_folder), PACKET_SCHEMA
            )
            by_bucket = packets.repartition(buckets, "route")
            return self._process_partitions(by_bucket, buckets, partial(_receive, scratch_folder, receive))

    def join(self, wanted: Tasks[Batches], texts: Tasks[Batches], receive: Callable[[int, Batches], T]) -> list[T]:
        """Join the wanted keys with the texts in Spark, and call `receive` with each bucket's rows."""
        self._limit_batches_on_spark_3(rows=_TEXTS_PER_BATCH)
        partitions = max(len(wanted), len(texts))
        key_rows = self._map_in_arrow(
            distribute_tasks(self._spark, wanted), _produce_routed_keys, "key string, bucket int, route int"
        )
        text_rows = self._map_in_arrow(
            distribute_tasks(self._spark, texts), run_producing_tasks, "key string, text string"
        )
        key_rows = key_rows.repartition(partitions, "key")
        # Spark estimates a side's size from its short list of tasks. Without the hint it would broadcast the corpus.
        text_rows = text_rows.repartition(partitions, "key").hint("merge")
        by_bucket = key_rows.join(text_rows, "key", "left").repartition(len(wanted), "route")
        return self._process_partitions(by_bucket, len(wanted), receive)

    def _map_in_arrow(self, frame: "DataFrame", function: Callable[[Batches], Batches], schema: Any) -> "DataFrame":
        """Apply `map_in_arrow`, and send the connections along as part of the function.

        Spark shows its settings in logs and in its UI, and writes rows to shuffle files. It does neither with this.
        """
        return map_in_arrow(frame, partial(_call_with_connections, self._handover, function), schema)

    def _limit_batches_on_spark_3(self, rows: int) -> None:
        """Keep a whole bucket from filling the JVM's memory. Spark 3.5 ignores the limit in bytes from `tuning`."""
        if is_spark_3():
            self._spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", rows)

    def _open_scratch_folder(self) -> AbstractContextManager[str | None]:
        """Return a context that gives a temporary folder in local mode, and None otherwise."""
        is_local_mode = not is_connect_session(self._spark) and re.match(
            r"local(\[|$)", str(self._spark.sparkContext.master)
        )
        if not is_local_mode:
            return nullcontext()
        from pyspark import SparkFiles

        # The folder is among Spark's own scratch files, which the JVM removes even if this process is killed.
        return TemporaryDirectory(dir=SparkFiles.getRootDirectory(), ignore_cleanup_errors=True)

    def _process_partitions(self, frame: "DataFrame", count: int, process: Callable[[int, Batches], T]) -> list[T]:
        """Run the Spark job that calls `process` on every partition, and return the results by partition number.

        Args:
            frame: A DataFrame whose partition n is not empty and has n in its column `bucket`.
            count: The number of partitions.
            process: Is called on an executor with a partition's number and its rows.

        Raises:
            NightfuseError: `process` raised this error, or the Spark job failed.
        """
        try:
            rows = self._map_in_arrow(
                frame, partial(_process_partition, process), "bucket int, result binary"
            ).collect()
        except Exception as error:
            error_text = _format_spark_error(error)
            # The whole text goes to Spark's log, since the raised error keeps only one line of it.
            print(error_text, file=sys.stderr)
            raise classify_job_failure(self._job, error_text) from None

        rows.sort(key=lambda row: row.bucket)
        if [row.bucket for row in rows] != list(range(count)):
            raise NightfuseError(
                f"The job `{self._job}` failed: Spark returned results for {len(rows)} partitions instead of one "
                f"result for each of {count}."
            )
        results = [pickle.loads(row.result) for row in rows]
        errors = [result for result in results if isinstance(result, NightfuseError)]
        if errors:
            raise errors[0]
        return results


def _format_spark_error(error: Exception) -> str:
    """Return the text of an error from PySpark, even if the JVM has died."""
    # The text of a Java error is fetched from the JVM. If that fails, `traceback` writes "str() failed" instead.
    text = "".join(traceback.format_exception_only(error))
    if isinstance(error, ConnectionError) or "str() failed" in text:
        return "Py4JNetworkError: the JVM is gone"
    return text


def _call_with_connections(
    handover: connections.Handover | None, function: Callable[[Batches], Batches], batches: Batches
) -> Batches:
    """Call a function in a Python worker, which first forgets the connections of any job that it ran before."""
    connections.accept(handover)
    return function(batches)


def _process_partition(process: Callable[[int, Batches], Any], batches: Batches) -> Iterator[pa.RecordBatch]:
    """Call `process` with a partition's number and rows, and yield one row with its pickled result or error."""
    prepare_worker_for_task()
    remaining_batches = iter(batches)
    first_batch = next(remaining_batches)
    try:
        result = process(first_batch["bucket"][0].as_py(), chain([first_batch], remaining_batches))
    except NightfuseError as error:
        # If the error were raised, Spark would retry the task and then bury the message in a stack trace.
        result = error
    # Spark does not reuse a worker that leaves input unread.
    for _ in remaining_batches:
        pass
    pickled_result = pa.array([pickle.dumps(result)], pa.binary())
    yield pa.record_batch({"bucket": first_batch["bucket"][:1], "result": pickled_result})


def _run_single_task(_partition: int, task_rows: Batches) -> Any:
    """Run the only task in a partition of `distribute_tasks`, and return its result."""
    (batch,) = task_rows
    task = pickle.loads(batch["task"][0].as_py())
    return task()


def _produce_routed_keys(task_rows: Batches) -> Iterator[pa.RecordBatch]:
    """Yield a join's wanted keys, with the route that leads each joined row back to its bucket."""
    for batch in run_producing_tasks(task_rows):
        yield batch.append_column("route", compute_routes(batch["bucket"]))


def _send(scratch_folder: str | None, task_rows: Batches) -> Iterator[pa.RecordBatch]:
    """Run a shuffle's sender, and return its packets as rows for Spark to shuffle."""
    packets: Iterable[Packet] = map(add_checksum, run_producing_tasks(task_rows))
    if scratch_folder:
        packets = _write_to_scratch_file(scratch_folder, packets)
    return packets_to_batches(packets)


def _receive(
    scratch_folder: str | None, receive: Callable[[int, Iterable[Packet]], T], bucket: int, packet_rows: Batches
) -> T:
    """Turn a bucket's shuffled rows back into the packets that `_send` was given, and call `receive` with them."""
    packets = batches_to_packets(packet_rows)
    if scratch_folder:
        packets = map(_read_from_scratch_file, packets)
    return receive(bucket, map(verify_checksum, packets))


def _write_to_scratch_file(folder: str, packets: Iterable[Packet]) -> Iterator[Packet]:
    """Write the packets' data to a new file, and yield packets that hold only the location of that data."""
    with NamedTemporaryFile(dir=folder, delete=False) as file:
        for packet in packets:
            offset = file.tell()
            size = file.write(packet.data)
            location = pickle.dumps((file.name, offset, size))
            yield packet._replace(data=pa.py_buffer(location))


def _read_from_scratch_file(packet: Packet) -> Packet:
    """Replace the location in a packet from `_write_to_scratch_file` with the data that is stored there."""
    path, offset, size = pickle.loads(packet.data)
    with pa.OSFile(path) as file:
        file.seek(offset)
        return packet._replace(data=file.read_buffer(size))
