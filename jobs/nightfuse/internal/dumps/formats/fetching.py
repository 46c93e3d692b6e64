"""Fetch a task's small files whole, ahead of the code that decodes them.

A request to an object store takes tens of milliseconds, and decoding a small file takes less than one. So dozens of
requests are kept in flight, within a budget of memory. This happens inside the task, and so on Spark's executors too.

Fetching ahead only saves time. If anything goes wrong, the file is handed on without its content. `file_reader` then
opens it in the usual way, and reports a missing file or a refusal as it always does.
"""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from nightfuse.internal import files
from nightfuse.internal.dumps.discovery.listing import DumpFile

# A larger file is read in parts, so that the columns which are not needed can be left out.
_MAX_LOCAL_FILE_BYTES = 1 << 20
_MAX_REMOTE_FILE_BYTES = 4 << 20
# These two limits apply to each task. The bytes are those of the files that are on their way or wait to be decoded.
_MAX_REQUESTS = 64
_MAX_BYTES_AHEAD = 16 << 20


def fetch_small_files(dump: Sequence[DumpFile]) -> Iterator[bytes | None]:
    """Yield the content of each file in turn, or None if the file is large or could not be fetched."""
    if dump and files.is_remote(dump[0].location):
        return _fetch_ahead(dump)
    return map(_read_local_file, dump)


def _read_local_file(file: DumpFile) -> bytes | None:
    if file.size > _MAX_LOCAL_FILE_BYTES:
        return None
    # Arrow would release the GIL more often, and this thread may have to wait for it after each release.
    with suppress(OSError):
        descriptor = os.open(file.location, os.O_RDONLY)
        try:
            # Asking for one byte more than was listed shows whether the file has grown.
            content = os.read(descriptor, file.size + 1)
        finally:
            os.close(descriptor)
        return content if len(content) == file.size else None
    return None


def _read_if_unchanged(file: DumpFile) -> bytes | None:
    """Return a file's content, provided that it still has its listed size. It may have grown beyond the budget."""
    with suppress(OSError), files.open_file(file.location) as opened:
        if opened.size() == file.size:
            return opened.read(file.size)
    return None


def _fetch_ahead(dump: Sequence[DumpFile]) -> Iterator[bytes | None]:
    small_files = [file for file in dump if file.size <= _MAX_REMOTE_FILE_BYTES]
    is_s3 = dump[0].location.startswith("s3://")
    fetch = _S3Fetcher(small_files).fetch if is_s3 and len(small_files) > 1 else _read_if_unchanged
    not_requested = deque(small_files)
    requested: deque[Future[bytes | None]] = deque()
    bytes_ahead = 0
    pool = ThreadPoolExecutor(_MAX_REQUESTS)
    try:
        for file in dump:
            # Twice as many are queued as can be in flight, so that the threads stay busy while the caller decodes.
            while not_requested and len(requested) < 2 * _MAX_REQUESTS:
                if bytes_ahead + not_requested[0].size > _MAX_BYTES_AHEAD:
                    break
                bytes_ahead += not_requested[0].size
                requested.append(pool.submit(fetch, not_requested.popleft()))
            if file.size > _MAX_REMOTE_FILE_BYTES:
                yield None
            else:
                bytes_ahead -= file.size
                yield requested.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class _S3Fetcher:
    """Fetches each of some files from one S3 bucket in a single request.

    Arrow asks for a file's size before it reads the file, and cannot be told the size from a listing. The client of
    delta-rs can, and it takes a third of the CPU time too. After its first failure, Arrow takes over.
    """

    def __init__(self, dump: Sequence[DumpFile]) -> None:
        # The import is slow, and local dumps do not need it.
        from deltalake.fs import DeltaStorageHandler

        from nightfuse.internal.store.delta_options import options_for

        self._bucket = "/".join(dump[0].location.split("/")[:3])
        # Asking for one byte more than was listed shows whether a file has grown.
        sizes = {self._get_key(file): file.size + 1 for file in dump}
        self._client = None
        with suppress(Exception):
            # Retries are left to Arrow, so that an outage is not waited out twice.
            options = options_for(dump[0].location) | {"max_retries": "0"}
            self._client = DeltaStorageHandler(self._bucket, options, sizes)

    def fetch(self, file: DumpFile) -> bytes | None:
        """Return a file's content, or None if it cannot be read or no longer has its listed size."""
        client = self._client
        if client and file.size:  # S3 refuses any range of an empty file.
            try:
                content = client.open_input_file(self._get_key(file)).read(file.size + 1)
                return content if len(content) == file.size else None
            except BaseException:  # In a forked process delta-rs panics, which is not an `Exception`.
                self._client = None
        return _read_if_unchanged(file)

    def _get_key(self, file: DumpFile) -> str:
        return file.location.removeprefix(f"{self._bucket}/")
