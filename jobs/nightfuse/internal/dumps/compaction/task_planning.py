"""Share a dump's files out among tasks of about equal size."""

from nightfuse.internal.dumps.compaction.partial_lists import FileSlice
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.dumps.formats.source import MAX_ROUND_ROBIN_READERS
from nightfuse.internal.files import CODECS

# Opening a file costs about as much as reading this many bytes.
OPENING_BYTES = 64 << 10


def estimate_read_cost(dump: list[DumpFile]) -> int:
    return sum(file.size + OPENING_BYTES for file in dump)


def assign_files_to_tasks(dump: list[DumpFile], task_bytes: int) -> list[list[FileSlice]]:
    tasks: list[list[FileSlice]] = []
    room = 0
    for file_number, file in enumerate(dump):
        slices = file.size // task_bytes
        if file.name.lower().endswith(tuple(CODECS)):
            slices = min(slices, MAX_ROUND_ROBIN_READERS)
        if slices > 1:
            tasks += [[FileSlice(file, file_number, index, slices)] for index in range(slices)]
            room = 0
            continue
        if room <= 0:
            tasks.append([])
            room = task_bytes
        tasks[-1].append(FileSlice(file, file_number))
        room -= file.size + OPENING_BYTES
    return tasks
