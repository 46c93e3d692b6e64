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
    """Where a packet's data is, and what is needed to check and rebuild the packet."""

    bucket: int
    tag: int
    file_descriptor: int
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
            # `read_packets` uses the file descriptor, so it would not see data that is still in Python's buffer.
            self._file.flush()
        return StoredPacket(packet.bucket, packet.tag, self._file.fileno(), offset, packet.data.size, checksum)


def group_by_bucket(results: Iterable[list[StoredPacket]]) -> dict[int, list[StoredPacket]]:
    """Return the packets that some tasks have written, by bucket. A bucket without packets has an empty list."""
    packets_by_bucket = defaultdict(list)
    for stored_packets in results:
        for stored in stored_packets:
            packets_by_bucket[stored.bucket].append(stored)
    return packets_by_bucket


def read_packets(stored_packets: Iterable[StoredPacket]) -> Iterator[Packet]:
    """Yield packets whose files are still open, reading each one only when it is asked for.

    Raises:
        TransientError: A packet changed on the disk. Decoding it could crash the process or give wrong rows.
    """
    for stored in stored_packets:
        data = os.pread(stored.file_descriptor, stored.size, stored.offset)
        if xxh3_64_intdigest(data) != stored.checksum:
            raise TransientError(
                f"A scratch file in {gettempdir()} is damaged. Run the job again. "
                "If this happens again, check that disk or set TMPDIR to a folder on another one."
            )
        yield Packet(stored.bucket, stored.tag, pa.py_buffer(data))
