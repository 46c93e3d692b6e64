"""The Spark engine, which runs a job's tasks on Spark's executors.

It implements `protocol.Engine`, which also explains tasks, packets and buckets. Bucket n is always Spark's partition n,
and `spark.packets` explains the `route` column that makes it so.

The engine pickles the tasks into a DataFrame with one partition for each task, and runs them with `mapInArrow`. Results
come back as pickled rows. It uses only public DataFrame calls, so it also works with Spark Connect. In local mode,
`spark.local_mode` does all but the joins.

`SparkEngine` runs on the driver, and the functions below it run on the executors.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from nightfuse.errors import NightfuseError
from nightfuse.internal import connections
from nightfuse.internal.engine.protocol import Batches, Packet, T, Tasks
from nightfuse.internal.engine.spark.packets import (
    PACKET_SCHEMA,
    batches_to_packets,
    compute_routes,
    verify_checksum,
)
from nightfuse.internal.engine.spark.results import load_results, pickle_result, report_job_failure
from nightfuse.internal.engine.spark.tasks import (
    count_task_slots,
    distribute_tasks,
    is_spark_3,
    run_producing_tasks,
    run_sending_tasks,
)
from nightfuse.internal.engine.spark.workers import call_with_connections, map_in_arrow, prepare_worker_for_task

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
        """Shuffle the senders' packets, and call `receive` with each bucket's packets."""
        self._limit_batches_on_spark_3(rows=1)  # Each row is a whole packet.
        packets = self._map_in_arrow(distribute_tasks(self._spark, senders), run_sending_tasks, PACKET_SCHEMA)
        return self._process_partitions(packets.repartition(buckets, "route"), buckets, partial(_receive, receive))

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
        return map_in_arrow(frame, partial(call_with_connections, self._handover, function), schema)

    def _limit_batches_on_spark_3(self, rows: int) -> None:
        """Keep a whole bucket from filling the JVM's memory. Spark 3.5 ignores the limit in bytes from `tuning`."""
        if is_spark_3():
            self._spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", rows)

    def _process_partitions(self, frame: "DataFrame", count: int, process: Callable[[int, Batches], T]) -> list[T]:
        """Run the Spark job that calls `process` on every partition, and return the results by partition number.

        Args:
            frame: A DataFrame whose partition n is not empty and has n in its column `bucket`.
            count: The number of partitions.
            process: Is called on an executor with a partition's number and its rows.

        Raises:
            NightfuseError: `process` raised this error, or the Spark job failed.
        """
        with report_job_failure(self._job):
            result_rows = self._map_in_arrow(frame, partial(_process_partition, process), "bucket int, result binary")
            rows = result_rows.collect()

        rows.sort(key=lambda row: row.bucket)
        if [row.bucket for row in rows] != list(range(count)):
            raise NightfuseError(
                f"The job `{self._job}` failed: Spark returned results for {len(rows)} partitions instead of one "
                f"result for each of {count}."
            )
        return load_results(row.result for row in rows)


def _process_partition(process: Callable[[int, Batches], Any], batches: Batches) -> Iterator[pa.RecordBatch]:
    """Call `process` with a partition's number and rows, and yield one row with its pickled result or error."""
    prepare_worker_for_task()
    remaining_batches = iter(batches)
    first_batch = next(remaining_batches)
    result = pickle_result(partial(process, first_batch["bucket"][0].as_py(), chain([first_batch], remaining_batches)))
    # Spark does not reuse a worker that leaves input unread.
    for _ in remaining_batches:
        pass
    yield pa.record_batch({"bucket": first_batch["bucket"][:1], "result": pa.array([result], pa.binary())})


def _run_single_task(_partition: int, task_rows: Batches) -> Any:
    """Run the only task in a partition of `distribute_tasks`, and return its result."""
    (batch,) = task_rows
    task = pickle.loads(batch["task"][0].as_py())
    return task()


def _produce_routed_keys(task_rows: Batches) -> Iterator[pa.RecordBatch]:
    """Yield a join's wanted keys, with the route that leads each joined row back to its bucket."""
    for batch in run_producing_tasks(task_rows):
        yield batch.append_column("route", compute_routes(batch["bucket"]))


def _receive(receive: Callable[[int, Iterable[Packet]], T], bucket: int, packet_rows: Batches) -> T:
    """Turn a bucket's shuffled rows back into the packets that were sent, and call `receive` with them."""
    return receive(bucket, map(verify_checksum, batches_to_packets(packet_rows)))
