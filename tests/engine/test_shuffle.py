"""A shuffle delivers exactly what was sent, or fails with a clear error."""

import os
import signal
import time
from functools import partial
from tempfile import TemporaryFile
from threading import Event

import psutil
import pyarrow as pa
import pytest

from nightfuse.errors import OutOfMemoryError, TransientError
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.compaction.partial_lists import FileSlice, read_slices
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.engine import local
from nightfuse.internal.engine.jobs import compaction_shuffle
from nightfuse.internal.engine.local import LocalEngine
from nightfuse.internal.engine.protocol import GilBoundTask, Packet
from nightfuse.internal.engine.sender_process import start_sender_process
from nightfuse.internal.engine.spark import local_mode
from nightfuse.internal.engine.spark.packets import add_checksum, verify_checksum
from nightfuse.internal.lists import flat


def send_greeting():
    yield Packet(0, 0, pa.py_buffer(b"greeting"))


def receive_bytes(bucket, packets):
    return [packet.data.to_pybytes() for packet in packets]


def test_the_local_engine_shuffles_after_a_failed_task():
    engine = LocalEngine(2, "test")
    with pytest.raises(ZeroDivisionError):
        engine.map([lambda: 1 / 0])
    assert engine.shuffle([send_greeting], 1, receive_bytes) == [[b"greeting"]]


def test_a_failed_sender_stops_the_others_but_not_the_next_shuffle():
    sent = []

    def send_many():
        for number in range(1_000_000):
            sent.append(number)
            yield from send_greeting()

    engine = LocalEngine(2, "test")
    with pytest.raises(ZeroDivisionError):
        engine.shuffle([lambda: 1 / 0, send_many], 1, receive_bytes)
    assert len(sent) < 1_000_000
    assert engine.shuffle([send_greeting], 1, receive_bytes) == [[b"greeting"]]


@pytest.mark.parametrize(
    "damage", [lambda file: os.pwrite(file, b"X", 3), lambda file: os.ftruncate(file, 3)], ids=["changed", "truncated"]
)
def test_a_damaged_scratch_file_is_reported(monkeypatch, damage):
    with TemporaryFile() as scratch:
        monkeypatch.setattr(local, "TemporaryFile", lambda: scratch)

        def send_and_damage():
            yield from send_greeting()
            damage(scratch.fileno())

        with pytest.raises(TransientError, match=r"scratch file in .* is damaged"):
            LocalEngine(1, "test").shuffle([send_and_damage], 1, receive_bytes)


def send_process_id():
    yield Packet(0, 0, pa.py_buffer(b"%8d" % os.getpid()))


def test_a_helper_process_shares_long_gil_bound_work_and_then_ends():
    (received,) = LocalEngine(2, "test").shuffle([GilBoundTask(send_process_id, seconds=1)] * 4, 1, receive_bytes)
    (helper_id,) = set(map(int, received)) - {os.getpid()}
    assert len(received) == 4 and not psutil.pid_exists(helper_id)


def test_short_work_starts_no_helper_process():
    (received,) = LocalEngine(2, "test").shuffle([GilBoundTask(send_process_id, seconds=0.1)] * 4, 1, receive_bytes)
    assert list(map(int, received)) == [os.getpid()] * 4


@pytest.mark.parametrize(
    ("send", "error"),
    [(partial(divmod, 1, 0), ZeroDivisionError), (partial(signal.raise_signal, signal.SIGKILL), OutOfMemoryError)],
    ids=["raises", "is killed"],
)
def test_the_failure_of_a_helper_process_is_reported(send, error):
    # The first task goes to the helper.
    with pytest.raises(error):
        LocalEngine(2, "test").shuffle([GilBoundTask(send, seconds=9)], 1, receive_bytes)


def test_a_helper_process_gives_up_its_task_once_the_job_is_stopping():
    stopping = Event()
    stopping.set()
    with start_sender_process("test") as run_sender:
        assert run_sender(partial(time.sleep, 3600), stopping) == []


def test_a_damaged_scratch_file_of_local_mode_is_reported(tmp_path):
    stored_packets = local_mode._send(str(tmp_path), send_greeting)
    assert local_mode._receive(receive_bytes, (0, stored_packets)) == [b"greeting"]
    (scratch_file,) = tmp_path.iterdir()
    scratch_file.write_bytes(scratch_file.read_bytes().upper())
    with pytest.raises(TransientError, match=f"scratch file in {tmp_path} is damaged"):
        local_mode._receive(receive_bytes, (0, stored_packets))


@pytest.fixture
def packets(tmp_path):
    """The packets that compaction sends for a dump of two hits, with the checksums that the Spark engine adds."""
    (tmp_path / "run.trec").write_text("q Q0 a 1 2 run\nq Q0 b 2 1 run\n")
    evidence = DumpEvidence(ReadOptions())
    partials = read_slices([FileSlice(list_dump(str(tmp_path)).files[0], 0)], evidence)
    return [add_checksum(packet) for packet in compaction_shuffle.send_partial_lists(0, 0, partials, evidence, 1)]


def arrive(packets):
    empty_evidence = [DumpEvidence(ReadOptions(), 1), DumpEvidence(ReadOptions(), 1)]
    return compaction_shuffle.ReceivedPackets(empty_evidence, map(verify_checksum, packets))


def test_intact_packets_arrive_whole(packets):
    (lists,) = arrive(packets).pop_merger(0).partial_lists
    assert flat.to_packed(lists)["doc_ids"].to_pylist() == [["a", "b"]]


def test_every_changed_byte_and_every_truncation_of_a_packet_is_reported(packets):
    assert len(packets) == 2
    for packet in packets:
        data = packet.data.to_pybytes()
        for position in range(len(data)):
            changed = bytearray(data)
            changed[position] ^= 1
            for damaged in (changed, data[:position]):
                with pytest.raises(TransientError, match="damaged"):
                    arrive([packet._replace(data=pa.py_buffer(damaged))])


def test_a_packet_that_names_another_dump_is_reported(packets):
    with pytest.raises(TransientError, match="damaged"):
        arrive([packets[0]._replace(tag=1)])
