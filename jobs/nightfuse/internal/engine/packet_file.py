"""The scratch files that hold the packets of a shuffle on one machine, so that memory does not grow with the input."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from tempfile import gettempdir
from threading import Lock
from typing import IO, NamedTuple

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from nightfuse.errors import TransientError
from nightfuse.internal.engine.protocol import Packet


class StoredPacket(NamedTuple):
    """Where a packet's data is, and what is needed to check and rebuild the packet.

    `file` is a path, or the descriptor of an open file that has no name.
    """

    bucket: int
    tag: int
    file: str | int
    offset: int
    size: int
    checksum: int


class PacketFile:
    """A scratch file that packets are appended to. Several threads may use it concurrently."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lock = Lock()

    def write(self, packet: Packet) -> StoredPacket:
        """Append a packet to the file."""
        checksum = xxh3_64_intdigest(packet.data)
        with self._lock:
            offset = self._file.tell()
            self._file.write(packet.data)
            # `read_packets` would not see data that is still in Python's buffer.
            self._file.flush()
        return StoredPacket(packet.bucket, packet.tag, self._file.name, offset, packet.data.size, checksum)


def group_by_bucket(results: Iterable[list[StoredPacket]]) -> dict[int, list[StoredPacket]]:
    """Return the packets that some tasks have written, by bucket. A bucket without packets has an empty list."""
    packets_by_bucket = defaultdict(list)
    for stored_packets in results:
        for stored in stored_packets:
            packets_by_bucket[stored.bucket].append(stored)
    return packets_by_bucket


def read_packets(stored_packets: Iterable[StoredPacket]) -> Iterator[Packet]:
    """Yield the packets, reading each one only when it is asked for.

    Raises:
        TransientError: A packet changed on the disk. Decoding it could crash the process or give wrong rows.
    """
    for stored in stored_packets:
        has_path = isinstance(stored.file, str)
        with open(stored.file, "rb", buffering=0, closefd=has_path) as file:
            data = os.pread(file.fileno(), stored.size, stored.offset)
        if xxh3_64_intdigest(data) != stored.checksum:
            folder = os.path.dirname(str(stored.file)) if has_path else gettempdir()
            raise TransientError(
                f"A scratch file in {folder} is damaged. Run the job again. If this happens again, check that disk, or "
                "name a folder on another one in TMPDIR, or for Spark in `spark.local.dir`."
            )
        yield Packet(stored.bucket, stored.tag, pa.py_buffer(data))
