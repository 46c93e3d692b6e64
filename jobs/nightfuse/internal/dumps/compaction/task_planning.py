"""Divide a dump's files among tasks of about equal size, by grouping small files and slicing large ones.

The jobs in `engine.jobs` use this for a model's dump (its files of hits for one night), and for corpus files too.
"""

from nightfuse.internal.dumps.compaction.partial_lists import FileSlice
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.dumps.formats.source import MAX_ROUND_ROBIN_READERS
from nightfuse.internal.files import CODECS

# Opening a file costs about as much as reading this many bytes.
_OPENING_COST_BYTES = 64 << 10
# A file takes about this long however small it is. In a text file, the format and the header have to be worked out.
_SECONDS_PER_PARQUET_FILE = 0.0002
_SECONDS_PER_OTHER_FILE = 0.001
_BYTES_PER_SECOND = 100e6


def estimate_read_cost(dump: list[DumpFile]) -> int:
    """Return the work of reading the files, in bytes: their sizes plus a fixed cost for opening each."""
    return sum(file.size + _OPENING_COST_BYTES for file in dump)


def are_mostly_tiny(dump: list[DumpFile]) -> bool:
    """Return whether opening the files is more work than reading their bytes."""
    return sum(file.size for file in dump) < _OPENING_COST_BYTES * len(dump)


def estimate_seconds(slices: list[FileSlice]) -> float:
    """Return roughly how long a task will take to read these files."""
    seconds = 0.0
    for file_slice in slices:
        file = file_slice.file
        seconds += _SECONDS_PER_PARQUET_FILE if file.name.endswith(".parquet") else _SECONDS_PER_OTHER_FILE
        seconds += file.size / file_slice.slice_count / _BYTES_PER_SECOND
    return seconds


def assign_files_to_tasks(dump: list[DumpFile], task_bytes: int) -> list[list[FileSlice]]:
    """Return the files, or the slice (share) of a file, that each task should read. The files keep their order.

    Args:
        dump: The dump's files.
        task_bytes: The work that one task should have, in the unit of `estimate_read_cost`. A file of at least twice
            this size is sliced.
    """
    tasks: list[list[FileSlice]] = []
    bytes_left_in_task = 0
    for file_number, file in enumerate(dump):
        slice_count = file.size // task_bytes
        if file.name.lower().endswith(tuple(CODECS)):
            # Every task that shares a compressed file has to decompress all of it, so more tasks soon stop helping.
            slice_count = min(slice_count, MAX_ROUND_ROBIN_READERS)
        if slice_count > 1:
            tasks += [[FileSlice(file, file_number, index, slice_count)] for index in range(slice_count)]
            bytes_left_in_task = 0
            continue
        if bytes_left_in_task <= 0:
            tasks.append([])
            bytes_left_in_task = task_bytes
        tasks[-1].append(FileSlice(file, file_number))
        bytes_left_in_task -= file.size + _OPENING_COST_BYTES
    return tasks
