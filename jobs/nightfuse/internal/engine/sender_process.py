"""A helper process that runs some of a local shuffle's sending tasks.

The local engine's threads share Python's global interpreter lock (GIL). Most tasks hardly need it, but one that opens
thousands of files holds it for nearly half of its time, so further threads add little. The engine gives such tasks to
helper processes as well. Each has a scratch file of its own, which the engine reads through the same file descriptor.

We avoid `multiprocessing.Process`, because it would either fork a process that has threads, or run the user's main
script again.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from tempfile import TemporaryFile
from threading import Event

from nightfuse.internal.arrays import keep_freed_memory, prevent_pandas_import
from nightfuse.internal.engine.packet_file import PacketFile, StoredPacket
from nightfuse.internal.engine.protocol import Packet, classify_job_failure

Sender = Callable[[], Iterable[Packet]]
# This runs a sender and returns its packets. It gives up early once the event is set.
SenderRunner = Callable[[Sender, Event], list[StoredPacket]]

_SECONDS_BETWEEN_CHECKS = 0.1


@contextmanager
def start_sender_process(job: str) -> Iterator[SenderRunner]:
    """Start a helper, and yield the function that gives it one task at a time.

    Its packets can be read until the `with` block ends. A task's error is raised here as it is.
    """
    connection, helpers_end = Pipe()
    with connection, TemporaryFile() as scratch:
        with helpers_end:
            descriptors = [helpers_end.fileno(), scratch.fileno()]
            process = subprocess.Popen(
                # With -P, a file in the current folder cannot take the place of a library.
                [sys.executable, "-P", "-m", __name__, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                # Ctrl-C then reaches only the engine, which ends the helper.
                start_new_session=True,
            )

        def run_sender(sender: Sender, stopping: Event) -> list[StoredPacket]:
            try:
                connection.send(sender)
                while not connection.poll(_SECONDS_BETWEEN_CHECKS):
                    if stopping.is_set():
                        process.kill()
                        return []
                result = connection.recv()
            except (EOFError, ConnectionError):
                raise classify_job_failure(job, f"a helper process ended with exit code {process.wait()}.") from None
            if isinstance(result, Exception):
                raise result
            return result

        try:
            yield run_sender
        finally:
            process.kill()
            process.wait()


def _serve(connection: Connection, packet_file: PacketFile) -> None:
    """Run the tasks that arrive, until the engine has gone."""
    with suppress(EOFError, ConnectionError):
        while True:
            sender = connection.recv()
            result: list[StoredPacket] | Exception
            try:
                result = [packet_file.write(packet) for packet in sender()]
            except Exception as error:
                result = error
            connection.send(result)


if __name__ == "__main__":
    prevent_pandas_import()
    keep_freed_memory()
    connection_descriptor, scratch_descriptor = map(int, sys.argv[1:])
    _serve(Connection(connection_descriptor), PacketFile(os.fdopen(scratch_descriptor, "wb")))
