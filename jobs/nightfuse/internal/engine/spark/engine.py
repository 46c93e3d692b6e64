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

from nightfuse.errors import NightfuseError
from nightfuse.internal.arrays import keep_freed_memory, prevent_pandas_import
from nightfuse.internal.engine import usage
from nightfuse.internal.engine.protocol import MISMATCH, Packet, T, Tasks, classify_job_failure
from nightfuse.internal.engine.spark.launch import WORKER_VARIABLE
from nightfuse.version import __version__

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

Batches = Iterable[pa.RecordBatch]
PACKET_SCHEMA = "bucket int, tag int, data binary, route int"


class SparkEngine:
    def __init__(self, spark: "SparkSession", job: str) -> None:
        self._spark, self._job = spark, job
        # Spark passes a session's settings on to its jobs. Unlike `setJobDescription`, that works on Connect too.
        spark.conf.set("spark.job.description", f"nightfuse {job}")

    def count_task_slots(self) -> int:
        if not hasattr(self._spark, "sparkContext"):  # a Connect server does not tell
            return int(self._spark.conf.get("spark.default.parallelism", None) or 8)
        return self._spark.sparkContext.defaultParallelism

    def map(self, tasks: Tasks[T]) -> list[T]:
        return self._collect(self._spread(tasks), len(tasks), _perform)

    def shuffle(
        self, senders: Tasks[Iterable[Packet]], buckets: int, receive: Callable[[int, Iterable[Packet]], T]
    ) -> list[T]:
        with self._scratch() as scratch:
            blocks = map_in_arrow(self._spread(senders), partial(_send, scratch), PACKET_SCHEMA)
            return self._collect(blocks.repartition(buckets, "route"), buckets, partial(_receive, scratch, receive))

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
        keys = map_in_arrow(self._spread(wanted), _routed, "key string, bucket int, route int").repartition(
            shares, "key"
        )
        known = map_in_arrow(self._spread(texts), _produce, "key string, text string").repartition(shares, "key")
        # Spark takes a side to be as small as the list of its tasks, and would broadcast the corpus.
        joined = keys.join(known.hint("merge"), "key", "left")
        return self._collect(joined.repartition(len(wanted), "route"), len(wanted), receive)

    def _spread(self, tasks: Tasks[Any]) -> "DataFrame":
        """A partition for each task."""
        numbers = pa.array(range(len(tasks)), pa.int32())
        table = pa.table({"bucket": numbers, "task": pa.array(map(pickle.dumps, tasks), pa.binary())})
        table = table.append_column("route", route_to(numbers))
        return self._spark.createDataFrame(table).repartition(len(tasks), "route")

    def _collect(self, frame: "DataFrame", count: int, work: Callable[[int, Batches], T]) -> list[T]:
        try:
            rows = map_in_arrow(frame, partial(_answer, work), "bucket int, result binary").collect()
        except Exception as error:
            said = _text_of(error)
            print(said, file=sys.stderr)
            raise classify_job_failure(self._job, said) from None
        rows.sort(key=lambda row: row.bucket)
        if [row.bucket for row in rows] != list(range(count)):
            raise NightfuseError(f"In `{self._job}`, Spark answered for {len(rows)} partitions and not for {count}.")
        results = [pickle.loads(row.result) for row in rows]
        for result in results:
            if isinstance(result, NightfuseError):
                raise result
        return results


def route_to(partitions: pa.Array) -> pa.Array:
    """The values that `repartition` sends to these partitions: Spark's Murmur3 hash of an int, run backwards."""

    def divided(values: np.ndarray, odd: int) -> np.ndarray:
        return values * np.uint32(pow(odd, -1, 1 << 32))

    def turned_right(values: np.ndarray, bits: int) -> np.ndarray:
        return values >> bits | values << (32 - bits)

    state = partitions.to_numpy().astype(np.uint32)
    state = divided(state ^ state >> 16, 0xC2B2AE35)
    state = divided(state ^ state >> 13 ^ state >> 26, 0x85EBCA6B)
    state = state ^ state >> 16 ^ 4  # the length in bytes
    mixed = turned_right(divided(state - 0xE6546B64, 5), 13) ^ 42  # the seed
    return pa.array(divided(turned_right(divided(mixed, 0x1B873593), 15), 0xCC9E2D51).view(np.int32))


def map_in_arrow(frame: "DataFrame", work: Callable[[Batches], Batches], schema: Any) -> "DataFrame":
    """`mapInArrow` behind a check. Spark sends a nested function itself, so it runs also where nightfuse is not."""
    pickled, ours, mark = pickle.dumps(work), __version__, MISMATCH

    def checked(batches: Batches) -> Any:
        from importlib import import_module, util

        is_there = util.find_spec("nightfuse") is not None
        theirs = getattr(import_module("nightfuse"), "__version__", "0.1.0") if is_there else None
        if theirs != ours:
            has = f"nightfuse {theirs}" if theirs else "no nightfuse"
            raise RuntimeError(f"{mark}the driver has nightfuse {ours}, but an executor's {sys.executable} has {has}")
        return pickle.loads(pickled)(batches)

    return frame.mapInArrow(checked, schema)


def _text_of(error: Exception) -> str:
    # A Java error's text is fetched from the JVM, which may be gone.
    said = "".join(traceback.format_exception_only(error))
    return "Py4JNetworkError: the JVM is gone" if isinstance(error, ConnectionError) or "str() failed" in said else said


def prepare_worker_for_task() -> None:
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
    prevent_pandas_import()
    keep_freed_memory()
    gc.freeze()  # PySpark collects garbage after every task


def packets_to_batches(blocks: Iterable[Packet]) -> Iterator[pa.RecordBatch]:
    for bucket, tag, data in blocks:
        ends = pa.py_buffer(np.array([0, data.size], np.int32))
        numbers = [pa.array([number], pa.int32()) for number in (bucket, tag)]
        columns = [*numbers, pa.Array.from_buffers(pa.binary(), 1, [None, ends, data]), _route(bucket)]
        yield pa.record_batch(columns, [*Packet._fields, "route"])


@cache
def _route(bucket: int) -> pa.Array:
    return route_to(pa.array([bucket]))


def batches_to_packets(batches: Batches) -> Iterator[Packet]:
    for batch in batches:
        for bucket, tag, data in zip(*batch.columns[:3], strict=True):
            yield Packet(bucket.as_py(), tag.as_py(), data.as_buffer())


def _produce(batches: Batches) -> Iterator[Any]:
    prepare_worker_for_task()
    for batch in batches:
        for task in batch["task"].to_pylist():
            yield from pickle.loads(task)()


def _routed(batches: Batches) -> Iterator[pa.RecordBatch]:
    return (batch.append_column("route", route_to(batch["bucket"])) for batch in _produce(batches))


def _send(scratch: str | None, batches: Batches) -> Iterator[pa.RecordBatch]:
    blocks = _produce(batches)
    return packets_to_batches(_set_down(scratch, blocks) if scratch else blocks)


def _set_down(scratch: str, blocks: Iterable[Packet]) -> Iterator[Packet]:
    with NamedTemporaryFile(dir=scratch, delete=False) as file:
        for block in blocks:
            place = (file.name, file.tell(), file.write(block.data))
            yield block._replace(data=pa.py_buffer(pickle.dumps(place)))


def _picked_up(block: Packet) -> Packet:
    path, start, size = pickle.loads(block.data)
    with pa.OSFile(path) as file:
        file.seek(start)
        return block._replace(data=file.read_buffer(size))


def _perform(_: int, batches: Batches) -> Any:
    (batch,) = batches
    return pickle.loads(batch["task"][0].as_py())()


def _receive(scratch: str | None, receive: Callable[[int, Iterable[Packet]], T], bucket: int, batches: Batches) -> T:
    blocks = batches_to_packets(batches)
    return receive(bucket, map(_picked_up, blocks) if scratch else blocks)


def _answer(work: Callable[[int, Batches], Any], batches: Batches) -> Iterator[pa.RecordBatch]:
    prepare_worker_for_task()
    rest = iter(batches)
    first = next(rest)
    try:
        result = work(first["bucket"][0].as_py(), chain([first], rest))
    except NightfuseError as error:
        result = error  # Spark would retry it, and then bury its message
    for _ in rest:
        pass  # a worker that leaves input unread is not used again
    yield pa.record_batch({"bucket": first["bucket"][:1], "result": pa.array([pickle.dumps(result)], pa.binary())})
