"""The engine on Spark. It makes public DataFrame calls only, so it also runs on Spark Connect."""

import gc
import os
import pickle
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from itertools import chain
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import TYPE_CHECKING, Any
from zipimport import zipimporter

import numpy as np
import pyarrow as pa

from nightfuse.arrays import do_without_pandas
from nightfuse.engine import usage
from nightfuse.engine.launch import WORKER_VARIABLE
from nightfuse.engine.protocol import Block, T, Tasks, failure_of
from nightfuse.errors import NightfuseError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

Batches = Iterable[pa.RecordBatch]
BLOCKS = "bucket int, tag int, data binary"


class SparkEngine:
    def __init__(self, spark: "SparkSession", job: str) -> None:
        self._spark, self._job = spark, job
        # Spark passes a session's settings on to its jobs. Unlike `setJobDescription`, that works on Connect too.
        spark.conf.set("spark.job.description", f"nightfuse {job}")

    def slots(self) -> int:
        if not hasattr(self._spark, "sparkContext"):  # a Connect server does not tell
            return int(self._spark.conf.get("spark.default.parallelism", None) or 8)
        return self._spark.sparkContext.defaultParallelism

    def map(self, tasks: Tasks[T]) -> list[T]:
        return self._collect(self._spread(tasks), len(tasks), _perform)

    def shuffle(
        self, senders: Tasks[Iterable[Block]], buckets: int, receive: Callable[[int, Iterable[Block]], T]
    ) -> list[T]:
        with self._scratch() as scratch:
            blocks = (
                self._spread(senders).mapInArrow(partial(_send, scratch), BLOCKS).repartitionById(buckets, "bucket")
            )
            return self._collect(blocks, buckets, partial(_receive, scratch, receive))

    def _scratch(self) -> AbstractContextManager[str | None]:
        """In local mode, blocks wait in files and only their places are shuffled: the JVM would only copy them."""
        if not (
            hasattr(self._spark, "sparkContext") and re.match(r"local(\[|$)", str(self._spark.sparkContext.master))
        ):
            return nullcontext()
        from pyspark import SparkFiles

        # Among Spark's scratch files, which the JVM removes even if this process is killed.
        return TemporaryDirectory(dir=SparkFiles.getRootDirectory(), ignore_cleanup_errors=True)

    def join(self, wanted: Tasks[Batches], texts: Tasks[Batches], receive: Callable[[int, Batches], T]) -> list[T]:
        shares = max(len(wanted), len(texts))
        keys = self._spread(wanted).mapInArrow(_produce, "key string, bucket int").repartition(shares, "key")
        known = self._spread(texts).mapInArrow(_produce, "key string, text string").repartition(shares, "key")
        # Spark takes a side to be as small as the list of its tasks, and would broadcast the corpus.
        joined = keys.join(known.hint("merge"), "key", "left")
        return self._collect(joined.repartitionById(len(wanted), "bucket"), len(wanted), receive)

    def _spread(self, tasks: Tasks[Any]) -> "DataFrame":
        """A partition for each task."""
        numbers = pa.array(range(len(tasks)), pa.int32())
        table = pa.table({"bucket": numbers, "task": pa.array(map(pickle.dumps, tasks), pa.binary())})
        return self._spark.createDataFrame(table).repartitionById(len(tasks), "bucket")

    def _collect(self, frame: "DataFrame", count: int, work: Callable[[int, Batches], T]) -> list[T]:
        try:
            rows = frame.mapInArrow(partial(_answer, work), "bucket int, result binary").collect()
        except Exception as error:
            said = _text_of(error)
            print(said, file=sys.stderr)
            raise failure_of(self._job, said) from None
        rows.sort(key=lambda row: row.bucket)
        if [row.bucket for row in rows] != list(range(count)):
            raise NightfuseError(f"In `{self._job}`, Spark answered for {len(rows)} partitions and not for {count}.")
        results = [pickle.loads(row.result) for row in rows]
        for result in results:
            if isinstance(result, NightfuseError):
                raise result
        return results


def _text_of(error: Exception) -> str:
    # A Java error's text is fetched from the JVM, which may be gone.
    said = "".join(traceback.format_exception_only(error))
    return "Py4JNetworkError: the JVM is gone" if isinstance(error, ConnectionError) or "str() failed" in said else said


def start_task() -> None:
    # Before each task, PySpark has every cached importer read its archive's directory again, for over 0.1 s.
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]
    if os.environ.get(WORKER_VARIABLE):
        _settle_in()
    usage.forget_peak()


@cache
def _settle_in() -> None:
    """Only in a worker that runs nothing but our tasks."""
    do_without_pandas()
    gc.freeze()  # PySpark collects garbage after every task


def as_rows(blocks: Iterable[Block]) -> Iterator[pa.RecordBatch]:
    for bucket, tag, data in blocks:
        ends = pa.py_buffer(np.array([0, data.size], np.int32))
        numbers = [pa.array([number], pa.int32()) for number in (bucket, tag)]
        yield pa.record_batch([*numbers, pa.Array.from_buffers(pa.binary(), 1, [None, ends, data])], Block._fields)


def as_blocks(batches: Batches) -> Iterator[Block]:
    for batch in batches:
        for bucket, tag, data in zip(*batch.columns, strict=True):
            yield Block(bucket.as_py(), tag.as_py(), data.as_buffer())


def _produce(batches: Batches) -> Iterator[Any]:
    start_task()
    for batch in batches:
        for task in batch["task"].to_pylist():
            yield from pickle.loads(task)()


def _send(scratch: str | None, batches: Batches) -> Iterator[pa.RecordBatch]:
    blocks = _produce(batches)
    return as_rows(_set_down(scratch, blocks) if scratch else blocks)


def _set_down(scratch: str, blocks: Iterable[Block]) -> Iterator[Block]:
    with NamedTemporaryFile(dir=scratch, delete=False) as file:
        for block in blocks:
            place = (file.name, file.tell(), file.write(block.data))
            yield block._replace(data=pa.py_buffer(pickle.dumps(place)))


def _picked_up(block: Block) -> Block:
    path, start, size = pickle.loads(block.data)
    with pa.OSFile(path) as file:
        file.seek(start)
        return block._replace(data=file.read_buffer(size))


def _perform(_: int, batches: Batches) -> Any:
    (batch,) = batches
    return pickle.loads(batch["task"][0].as_py())()


def _receive(scratch: str | None, receive: Callable[[int, Iterable[Block]], T], bucket: int, batches: Batches) -> T:
    blocks = as_blocks(batches)
    return receive(bucket, map(_picked_up, blocks) if scratch else blocks)


def _answer(work: Callable[[int, Batches], Any], batches: Batches) -> Iterator[pa.RecordBatch]:
    start_task()
    rest = iter(batches)
    first = next(rest)
    try:
        result = work(first["bucket"][0].as_py(), chain([first], rest))
    except NightfuseError as error:
        result = error  # Spark would retry it, and then bury its message
    for _ in rest:
        pass  # a worker that leaves input unread is not used again
    yield pa.record_batch({"bucket": first["bucket"][:1], "result": pa.array([pickle.dumps(result)], pa.binary())})
