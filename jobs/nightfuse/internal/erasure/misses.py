"""The place that holds the questions which the server did not find in the table."""

from collections.abc import Iterator
from functools import partial

from nightfuse.internal.erasure.sweep import Change, Sweep
from nightfuse.internal.store import miss_files


def erase_misses(sweep: Sweep) -> Iterator[Change]:
    """Remove the erased questions from every file of misses, and delete any such file that is damaged."""
    store = sweep.store
    if not sweep.queries:
        return
    for name in store.list_files(store.misses_folder()):
        misses = miss_files.read(store, name)
        if misses is None:
            yield from sweep.delete([name])
            continue
        kept = [miss for miss in misses if miss.question not in sweep.queries]
        if len(kept) < len(misses):
            yield Change([name], partial(miss_files.write, store, name, kept))
