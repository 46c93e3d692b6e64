"""Share a dump's files out among tasks of about equal size."""

from nightfuse.dumps.formats.source import MOST_READERS_IN_TURNS
from nightfuse.dumps.listing import DumpFile
from nightfuse.dumps.partial_lists import FileSlice
from nightfuse.files import CODECS

# Opening a file costs about as much as reading this many bytes.
OPENING_BYTES = 64 << 10


def cost_of(dump: list[DumpFile]) -> int:
    return sum(file.size + OPENING_BYTES for file in dump)


def share_out(dump: list[DumpFile], task_bytes: int) -> list[list[FileSlice]]:
    tasks: list[list[FileSlice]] = []
    room = 0
    for file_number, file in enumerate(dump):
        slices = file.size // task_bytes
        if file.name.lower().endswith(tuple(CODECS)):
            slices = min(slices, MOST_READERS_IN_TURNS)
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
