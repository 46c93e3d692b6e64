"""How packets travel through Spark's shuffle: as DataFrame rows, with a route and a checksum.

A packet (`protocol.Packet`) is a payload that a task addresses to a numbered bucket, such as a group of queries.
`spark.engine` processes each bucket in one task, so each bucket has to end up in a partition of its own. Repartitioning
by the bucket's number would not do that, because Spark hashes the number, so some partitions would get several buckets
and others none. Each row therefore has a `route`, which is a value whose hash is the bucket's number.
`repartition(buckets, "route")` then puts bucket n in partition n.
"""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_digest

from nightfuse.errors import TransientError
from nightfuse.internal.engine.protocol import Batches, Packet

PACKET_SCHEMA = "bucket int, tag int, data binary, route int"

_CHECKSUM_BYTES = 8
# Spark hashes an int column with 32-bit Murmur3 and this seed.
_SPARK_HASH_SEED = 42
_INT_BYTES = 4


def add_checksum(packet: Packet) -> Packet:
    """Return the packet with a checksum appended to its data."""
    return packet._replace(data=pa.py_buffer(b"".join([packet.data, _compute_checksum(packet)])))


def verify_checksum(packet: Packet) -> Packet:
    """Return the packet as it was before `add_checksum`.

    Raises:
        TransientError: The packet changed on its way. Decoding it could crash the process or give wrong rows.
    """
    size = max(packet.data.size - _CHECKSUM_BYTES, 0)
    original = packet._replace(data=packet.data.slice(0, size))
    if packet.data.slice(size).to_pybytes() != _compute_checksum(original):
        raise TransientError(
            f"A shuffled packet of bucket {packet.bucket} is damaged. Run the job again. "
            "If this happens again, check the disks that hold Spark's scratch files (`spark.local.dir`)."
        )
    return original


def _compute_checksum(packet: Packet) -> bytes:
    """Return a checksum of a packet's data that also depends on its bucket and tag."""
    unsigned_tag = packet.tag & 0xFFFFFFFF
    return xxh3_64_digest(packet.data, seed=(packet.bucket << 32) | unsigned_tag)


def packets_to_batches(packets: Iterable[Packet]) -> Iterator[pa.RecordBatch]:
    """Yield each packet as a batch with one row of `PACKET_SCHEMA`, without copying its data."""
    for packet in packets:
        offsets = pa.py_buffer(np.array([0, packet.data.size], np.int32))
        columns = {
            "bucket": pa.array([packet.bucket], pa.int32()),
            "tag": pa.array([packet.tag], pa.int32()),
            "data": pa.Array.from_buffers(pa.binary(), 1, [None, offsets, packet.data]),
            "route": _compute_route(packet.bucket),
        }
        yield pa.record_batch(list(columns.values()), list(columns))


def batches_to_packets(batches: Batches) -> Iterator[Packet]:
    """Yield the packet in each row of `PACKET_SCHEMA`, without copying its data."""
    for batch in batches:
        for bucket, tag, data in zip(batch["bucket"], batch["tag"], batch["data"], strict=True):
            yield Packet(bucket.as_py(), tag.as_py(), data.as_buffer())


def compute_routes(partitions: pa.Array) -> pa.Array:
    """Return, for each partition number, the int32 value that Spark's `repartition` sends to that partition.

    Every step of Murmur3 can be undone for a single int, so this function runs the hash backwards. The constants are
    Murmur3's own.
    """
    state = partitions.to_numpy().astype(np.uint32)

    # These steps undo the final mixing, which also folds in the length of the input.
    state = state ^ (state >> 16)
    state = _undo_multiplication(state, 0xC2B2AE35)
    state = state ^ (state >> 13) ^ (state >> 26)
    state = _undo_multiplication(state, 0x85EBCA6B)
    state = state ^ (state >> 16) ^ _INT_BYTES

    # These steps undo the round that combines the scrambled input with the seed.
    state = _undo_multiplication(state - 0xE6546B64, 5)
    state = _rotate_right(state, 13) ^ _SPARK_HASH_SEED

    # These steps undo the scrambling of the input.
    state = _undo_multiplication(state, 0x1B873593)
    state = _rotate_right(state, 15)
    state = _undo_multiplication(state, 0xCC9E2D51)
    return pa.array(state.view(np.int32))


@cache
def _compute_route(bucket: int) -> pa.Array:
    """Return the `route` column of a single packet."""
    return compute_routes(pa.array([bucket]))


def _undo_multiplication(values: np.ndarray, odd_factor: int) -> np.ndarray:
    """Multiply 32-bit values by the inverse of an odd number, modulo 2**32."""
    return values * np.uint32(pow(odd_factor, -1, 1 << 32))


def _rotate_right(values: np.ndarray, bits: int) -> np.ndarray:
    return (values >> bits) | (values << (32 - bits))
