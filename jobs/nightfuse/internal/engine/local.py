"""The engine on this process's threads. A scratch file stands in for the shuffle, so memory stays flat."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from tempfile import TemporaryFile, gettempdir
from threading import Event, Lock
from typing import IO

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from nightfuse.errors import TransientError
from nightfuse.internal.engine import usage
from nightfuse.internal.engine.protocol import TEXTS, WANTED, Packet, T, Tasks, classify_job_failure
from nightfuse.internal.lists.buckets import compute_buckets

_SIDES = (WANTED, TEXTS)


class _Spill:
    """Blocks in a scratch file. Each block's tag, position, size and checksum stay in memory."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch, self._lock = scratch, Lock()
        self._places: dict[int, list[tuple[int, int, int, int]]] = defaultdict(list)

    def put(self, block: Packet) -> None:
        checksum = xxh3_64_intdigest(block.data)
        with self._lock:
            self._places[block.bucket].append((block.tag, self._scratch.tell(), block.data.size, checksum))
            self._scratch.write(block.data)
            self._scratch.flush()

    def get(self, bucket: int) -> Iterator[Packet]:
        for tag, start, size, checksum in self._places[bucket]:
            data = os.pread(self._scratch.fileno(), size, start)
            if xxh3_64_intdigest(data) != checksum:
                raise TransientError(
                    f"A scratch file in {gettempdir()} is damaged. Run the job again. "
                    "If this happens again, check that disk or set TMPDIR to a folder on another one."
                )
            yield Packet(bucket, tag, pa.py_buffer(data))


class LocalEngine:
    def __init__(self, threads: int, job: str, progress: Callable[[int, int], None] = lambda done, total: None) -> None:
        self._threads, self._job, self._progress = threads, job, progress
        usage.forget_peak()

    def count_task_slots(self) -> int:
        return self._threads

    def map(self, tasks: Tasks[T]) -> list[T]:
        return self._run(tasks, Event())

    def _run(self, tasks: Tasks[T], stopping: Event) -> list[T]:
        """Run tasks on the threads, and return their results in order.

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
                if len(results) < len(tasks):
                    stopping.set()  # or Ctrl-C would wait for whole files to be read
        return results

    def shuffle(
        self, senders: Tasks[Iterable[Packet]], buckets: int, receive: Callable[[int, Iterable[Packet]], T]
    ) -> list[T]:
        with TemporaryFile() as scratch:
            spill = _Spill(scratch)
            stopping = Event()
            self._run([partial(self._send, sender, spill, stopping) for sender in senders], stopping)
            return self.map([partial(receive, bucket, spill.get(bucket)) for bucket in range(buckets)])

    def _send(self, sender: Callable[[], Iterable[Packet]], spill: _Spill, stopping: Event) -> None:
        for block in sender():
            if stopping.is_set():
                return
            spill.put(block)

    def join(
        self,
        wanted: Tasks[Iterable[pa.RecordBatch]],
        texts: Tasks[Iterable[pa.RecordBatch]],
        receive: Callable[[int, Iterable[pa.RecordBatch]], T],
    ) -> list[T]:
        """Both sides are shuffled by key, so that no thread holds more than its share of the texts."""
        shares = 1 << max(len(wanted), len(texts)).bit_length()
        senders = [partial(_by_key, side, task, shares) for side, tasks in enumerate((wanted, texts)) for task in tasks]
        with TemporaryFile() as scratch:
            joined = _Spill(scratch)
            self.shuffle(senders, shares, partial(_join_share, joined))
            arrivals = [map(_texts_of, joined.get(bucket)) for bucket in range(len(wanted))]
            return self.map([partial(receive, bucket, batches) for bucket, batches in enumerate(arrivals)])


def _split(batch: pa.RecordBatch, places: pa.Array, tag: int) -> Iterator[Packet]:
    groups = pa.table({"place": places, "row": pa.arange(0, len(batch))}).group_by("place", use_threads=False)
    for place, rows in zip(*groups.aggregate([("row", "list")]).columns, strict=True):
        yield Packet(place.as_py(), tag, batch.take(rows.values).serialize())


def _by_key(side: int, task: Callable[[], Iterable[pa.RecordBatch]], shares: int) -> Iterator[Packet]:
    for batch in task():
        yield from _split(batch, pa.array(compute_buckets(batch["key"], shares)), side)


def _join_share(joined: _Spill, _: int, blocks: Iterable[Packet]) -> None:
    sides: tuple[list[pa.RecordBatch], ...] = ([], [])
    for block in blocks:
        sides[block.tag].append(pa.ipc.read_record_batch(block.data, _SIDES[block.tag]))
    wanted, texts = map(pa.Table.from_batches, sides, _SIDES)
    for batch in wanted.join(texts, "key", join_type="left outer", use_threads=False).to_batches():
        for block in _split(batch.select(TEXTS.names), batch["bucket"], 0):
            joined.put(block)


def _texts_of(block: Packet) -> pa.RecordBatch:
    return pa.ipc.read_record_batch(block.data, TEXTS)
