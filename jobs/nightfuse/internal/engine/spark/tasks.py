"""Handing tasks, which are Python functions, to a Spark session as the rows of a DataFrame.

`spark.engine` and `spark.dataframes` both do this. It needs only public DataFrame calls, so it also works with Spark
Connect.
"""

import pickle
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from nightfuse.internal.engine.protocol import Batches, Tasks
from nightfuse.internal.engine.resources import ASSUMED_CONNECT_SLOTS
from nightfuse.internal.engine.spark.packets import add_checksum, compute_routes, packets_to_batches
from nightfuse.internal.engine.spark.workers import prepare_worker_for_task

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def distribute_tasks(spark: "SparkSession", tasks: Tasks[Any]) -> "DataFrame":
    """Return a DataFrame whose partition n has one row, with the pickled task n and with n as its `bucket`."""
    numbers = pa.array(range(len(tasks)), pa.int32())
    pickled_tasks = pa.array(map(pickle.dumps, tasks), pa.binary())
    table = pa.table({"bucket": numbers, "task": pickled_tasks, "route": compute_routes(numbers)})
    # Spark 3.5 takes no Arrow table. Rows are slower, because a Python worker has to convert them.
    rows = [tuple(row.values()) for row in table.to_pylist()] if is_spark_3() else table
    frame = spark.createDataFrame(rows, "bucket int, task binary, route int")
    return frame.repartition(len(tasks), "route")


def run_producing_tasks(task_rows: Batches) -> Iterator[Any]:
    """Run the tasks in a partition of `distribute_tasks`, and yield the packets or batches that they produce."""
    prepare_worker_for_task()
    for batch in task_rows:
        for pickled_task in batch["task"].to_pylist():
            task = pickle.loads(pickled_task)
            yield from task()


def run_sending_tasks(task_rows: Batches) -> Iterator[pa.RecordBatch]:
    """Run tasks that produce packets, and return the packets as rows for Spark to shuffle."""
    return packets_to_batches(map(add_checksum, run_producing_tasks(task_rows)))


def count_task_slots(spark: "SparkSession") -> int:
    """Return Spark's default parallelism, or an assumed number if a Connect server does not reveal it."""
    if _is_connect_session(spark):
        return int(spark.conf.get("spark.default.parallelism", None) or ASSUMED_CONNECT_SLOTS)
    return spark.sparkContext.defaultParallelism


def _is_connect_session(spark: "SparkSession") -> bool:
    """Return whether a session is a Spark Connect session. It has the same methods, but is of a separate class."""
    from pyspark.sql import SparkSession

    return not isinstance(spark, SparkSession)


def is_spark_3() -> bool:
    """Return whether the PySpark in use is version 3.5."""
    # `spark-submit` brings the PySpark of SPARK_HOME, whose version may differ from that of the installed package.
    import pyspark

    return pyspark.__version__.startswith("3.")
