"""The Spark engine in local mode, where the driver and all tasks share one machine.

Spark SQL takes seconds to start, which is a large part of a night on one machine. `spark.engine` needs it to shuffle
packets between machines, and to talk to a Connect server. Neither happens here, so this engine runs its tasks with
Spark's core API, as an RDD. It starts Spark SQL only for a join.

`LocalModeEngine` runs on the driver, and the functions below it run in Spark's Python workers.
"""

import operator
import pickle
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import TYPE_CHECKING, Any

from nightfuse.internal.connections import Handover
from nightfuse.internal.engine.packet_file import PacketFile, StoredPacket, group_by_bucket, read_packets
from nightfuse.internal.engine.protocol import Batches, Engine, Packet, T, Tasks
from nightfuse.internal.engine.resources import is_local_mode
from nightfuse.internal.engine.spark.engine import SparkEngine
from nightfuse.internal.engine.spark.results import load_results, pickle_result, report_job_failure
from nightfuse.internal.engine.spark.workers import add_version_check, call_with_connections, prepare_worker_for_task

if TYPE_CHECKING:
    from pyspark import SparkContext


def create_engine(context: "SparkContext", job: str, handover: Handover | None) -> Engine:
    """Return the engine that suits a Spark context's master. `LocalModeEngine` describes the arguments."""
    if is_local_mode(str(context.master)):
        return LocalModeEngine(context, job, handover)
    return _create_sql_engine(job, handover)


def _create_sql_engine(job: str, handover: Handover | None) -> SparkEngine:
    """Start Spark SQL on the running context, unless it has been started already, and return an engine on it."""
    from pyspark.sql import SparkSession

    return SparkEngine(SparkSession.builder.getOrCreate(), job, handover)


class LocalModeEngine:
    """An implementation of `protocol.Engine` for a master such as `local[*]`.

    Args:
        context: The running Spark context.
        job: The job's name, for error messages and Spark's UI.
        handover: The Airflow Connections that the tasks may use.
    """

    def __init__(self, context: "SparkContext", job: str, handover: Handover | None) -> None:
        self._context = context
        self._job = job
        self._handover = handover

    def count_task_slots(self) -> int:
        """Return Spark's default parallelism."""
        return self._context.defaultParallelism

    def map(self, tasks: Tasks[T]) -> list[T]:
        """Run each task as one Spark task, and return the results in the order of `tasks`."""
        return self._apply(operator.call, tasks)

    def shuffle(
        self, senders: Tasks[Iterable[Packet]], buckets: int, receive: Callable[[int, Iterable[Packet]], T]
    ) -> list[T]:
        """Have the senders write their packets to scratch files, and then call `receive` with each bucket's packets.

        All tasks see the same disk, so passing the packets through the JVM would only copy them.
        """
        from pyspark import SparkFiles

        # The folder is among Spark's own scratch files, which the JVM removes even if this process is killed.
        with TemporaryDirectory(dir=SparkFiles.getRootDirectory(), ignore_cleanup_errors=True) as folder:
            stored = group_by_bucket(self._apply(partial(_send, folder), senders))
            return self._apply(partial(_receive, receive), [(bucket, stored[bucket]) for bucket in range(buckets)])

    def join(self, wanted: Tasks[Batches], texts: Tasks[Batches], receive: Callable[[int, Batches], T]) -> list[T]:
        """Join the wanted keys with the texts in Spark SQL, and call `receive` with each bucket's rows."""
        return _create_sql_engine(self._job, self._handover).join(wanted, texts, receive)

    def _apply(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Run a Spark job that has a task for each item, and return what `function` gives for the items.

        Raises:
            NightfuseError: `function` raised this error, or the Spark job failed.
        """
        # Spark would unpickle the items before the version check, and those of another version could fail obscurely.
        pickled_items = [pickle.dumps(item) for item in items]
        run_task = add_version_check(partial(call_with_connections, self._handover, partial(_run_task, function)))
        with report_job_failure(self._job):
            self._context.setJobDescription(f"nightfuse {self._job}")
            results = self._context.parallelize(pickled_items, len(items)).map(run_task).collect()
        return load_results(results)


def _run_task(function: Callable[[Any], Any], pickled_item: bytes) -> bytes:
    prepare_worker_for_task()
    return pickle_result(partial(function, pickle.loads(pickled_item)))


def _send(folder: str, sender: Callable[[], Iterable[Packet]]) -> list[StoredPacket]:
    """Write a sender's packets to a new scratch file, and return where each of them is."""
    with NamedTemporaryFile(dir=folder, delete=False) as file:
        return list(map(PacketFile(file).write, sender()))


def _receive(receive: Callable[[int, Iterable[Packet]], T], bucket_and_packets: tuple[int, list[StoredPacket]]) -> T:
    bucket, stored_packets = bucket_and_packets
    return receive(bucket, read_packets(stored_packets))
